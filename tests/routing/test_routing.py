import asyncio
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langsmith.utils import tracing_is_enabled

from surecall.protocol.errors import DeclarationError
from surecall.routing import Intent, Offer, RouteQuery, Router, ToolCard
from surecall.routing.graph import build_graph
from surecall.routing.text import clauses


@pytest.mark.parametrize(
    ("text", "tool"),
    [
        ("forecasts for cities", "get_weather"),
        ("look it up", "lookUpOrder"),
        ("ＥＭＡＩＬ Bo", "send_email"),
        ("请帮我退款，谢谢", "refund_order"),
        ("查一下订单ORD1", "lookUpOrder"),
    ],
)
async def test_keywords_find_stems_identifiers_and_chinese_examples(offered, text, tool):
    assert await offered(text, limit=1) == [tool]


async def test_embeddings_find_what_shares_no_word(offered, topics):
    assert await offered("umbrella?", limit=1) != ["get_weather"]
    assert await offered("umbrella?", limit=1, router=Router(embeddings=topics())) == ["get_weather"]


async def test_an_example_request_has_a_vector_of_its_own(offered, cards, topics):
    tools = [*cards, ToolCard("x1", "Legacy.", {}, requests=["where is my plane", "nothing"])]
    assert "x1" in await offered("flight", tools=tools, router=Router(embeddings=topics()), limit=2)


async def test_an_english_embedder_is_given_no_chinese(offered, topics):
    embeddings = topics()
    router = Router(embeddings=embeddings)
    assert await offered("我想退款", router=router) == await offered("我想退款")
    assert await offered("要带 umbrella 吗", router=router, limit=1) == ["get_weather"]
    assert embeddings.queries[-1] == "umbrella"
    assert all(text.isascii() for text in embeddings.documents)


async def test_a_multilingual_embedder_takes_chinese_to_english_tools(offered, topics):
    assert await offered("明天天气如何", router=Router(embeddings=topics(chinese=True)), limit=1) == ["get_weather"]


async def test_each_intent_gets_a_place_though_one_has_many_matches(offered):
    text = "Read page 7 of the ledger, then get the forecast for Oslo, and send an email to Bo"
    assert set(await offered(text, limit=3)) == {"ledger_7", "get_weather", "send_email"}


def test_clauses():
    assert clauses("Get the weather in Paris, France and book a cheap flight. Thanks!", 5) == [
        "Get the weather in Paris, France",
        "and book a cheap flight.",
        "Thanks!",
    ]
    assert clauses("查询昨天的订单然后发邮件给财务", 5) == ["查询昨天的订单", "然后发邮件给财务"]
    steps = [f"Run step{number}." for number in range(40)]
    assert len(parts := clauses(" ".join(steps), 5)) == 5
    assert " ".join(parts) == " ".join(steps)


@pytest.mark.parametrize(
    ("earlier", "text", "tool"),
    [
        ("When does my flight leave?", "and refund it", "refund_flight"),
        ("What is the status of my order?", "and refund it", "refund_order"),
        ("我的订单到哪了", "那退款吧", "refund_order"),
        ("Shall I send the email?", "yes please", "send_email"),
        ("Refund my order, refund the customer", "weather?", "get_weather"),
    ],
)
async def test_a_follow_up_is_read_with_the_conversation(offered, earlier, text, tool):
    assert await offered(text, earlier=[earlier], limit=1) == [tool]


async def test_recent_tools_stay_behind_the_best_match(offered):
    recent = ["send_email", "gone", "lookUpOrder"]
    assert await offered("weather", recent_tools=recent, limit=3) == ["get_weather", "lookUpOrder", "send_email"]


async def test_pinned_and_needed_tools_count_towards_the_limit_and_say_why(cards):
    changes = {
        "send_email": {"pinned": True},
        "refund_flight": {"needs": ["ledger_3", "missing"]},
        "ledger_3": {"needs": ["ledger_4", "refund_flight"]},
    }
    compiled = await Router().compile([replace(card, **changes.get(card.name, {})) for card in cards])
    assert (await compiled.route(RouteQuery("refund my flight", limit=4))).offers == [
        Offer("send_email", "pinned"),
        Offer("refund_flight", "#1 by keywords for the request"),
        Offer("ledger_3", "needed by refund_flight"),
        Offer("ledger_4", "needed by ledger_3"),
    ]


async def test_a_lesser_candidate_is_passed_over_when_its_needs_do_not_fit(offered, cards):
    tools = [replace(card, needs=["ledger_8"]) if card.name == "refund_order" else card for card in cards]
    assert await offered("refund my flight", tools=tools, limit=2) == ["refund_flight", "ledger_0"]


NAMES = [f"tool_{number}" for number in range(8)]
some_names = st.lists(st.sampled_from(NAMES), max_size=5)


@settings(max_examples=20, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(text=st.text(), needs=some_names, pinned=some_names, allowed=some_names, limit=st.integers(0, 6))
def test_offers_are_allowed_distinct_and_within_the_limit(offered, text, needs, pinned, allowed, limit):
    tools = [ToolCard(name, "", {}, needs=needs, pinned=name in pinned) for name in NAMES]
    names = asyncio.run(offered(text, tools=tools, allowed=set(allowed), limit=limit, recent_tools=NAMES))
    assert len(set(names)) == len(names) <= limit
    assert set(names) <= set(allowed)
    if limit >= len(set(allowed)):
        assert set(names) == set(allowed)


@pytest.mark.parametrize("text", ["", " \n", "😀🎉", "the of and", "\x00\ud800"], ids=ascii)
async def test_a_request_that_says_nothing_gets_the_first_tools(offered, topics, text):
    assert await offered(text, router=Router(embeddings=topics()), limit=2) == ["ledger_0", "ledger_1"]


async def test_a_huge_request_is_read_at_both_ends(offered, topics):
    embeddings = topics()
    text = "Weather in Oslo? " + "Lorem ipsum dolor sit. " * 50_000 + "Email a colleague."
    assert set(await offered(text, router=Router(embeddings=embeddings), limit=2)) == {"get_weather", "send_email"}
    assert sum(map(len, embeddings.queries)) < 10_000


async def test_odd_schemas_are_indexed(offered, cards):
    loop = {"properties": {"giraffe": {"$ref": "#"}}}
    loop["properties"]["self"] = loop
    schemas = {
        "loop": loop,
        "defined": {"$defs": {"A": {"anyOf": [{"enum": [None, 3, "zebra"]}, {"$ref": "#/$defs/A"}]}}},
        "wrong": {"properties": ["a"], "items": True, "enum": "x", "description": {}},
    }
    tools = [*cards, *(ToolCard(name, "", schema) for name, schema in schemas.items()), ToolCard("_", "", {})]
    assert await offered("giraffe", tools=tools, limit=1) == ["loop"]
    assert await offered("zebra", tools=tools, limit=1) == ["defined"]


async def test_no_tools(offered, topics):
    assert await offered("weather", tools=[], router=Router(embeddings=topics())) == []


async def test_a_node_can_be_replaced(offered):
    router = Router(nodes={"split": lambda state: {"intents": [Intent(state.query.request[::-1])]}})
    assert await offered("rehtaew", router=router, limit=1) == ["get_weather"]


async def test_a_search_can_be_switched_off(offered, topics):
    router = Router(embeddings=topics(), nodes={"by_keywords": lambda state: {}})
    assert await offered("umbrella ledger page 3", router=router, limit=1) == ["get_weather"]


async def test_a_replaced_node_cannot_offer_what_is_not_allowed(offered, cards):
    everything = [Offer(name, "mine") for name in ["invented", *(card.name for card in cards)] * 2]
    router = Router(nodes={"complete": lambda state: {"offers": everything}})
    assert await offered("x", router=router, allowed={"send_email", "invented"}) == ["send_email"]


async def test_mistakes_in_the_declaration_are_named(cards):
    with pytest.raises(DeclarationError, match=r"no node 'fuze'.*fuse"):
        await Router(nodes={"fuze": print}).compile(cards)
    with pytest.raises(DeclarationError, match="Two tools are named 'send_email'"):
        await Router().compile([*cards, cards[-1]])
    with pytest.raises(DeclarationError, match="SURECALL_EMBEDDER"):
        Router(embeddings="some/model")


async def test_nodes_run_off_the_event_loop_and_untraced(offered, monkeypatch):
    seen = []

    def spy(state):
        seen.append((threading.current_thread() is threading.main_thread(), tracing_is_enabled()))

    monkeypatch.setattr("langsmith.utils.get_env_var", lambda name, **_: "true" if "TRACING" in name else None)
    monkeypatch.setenv("LANGSMITH_ENDPOINT", "unused://")
    assert tracing_is_enabled()
    await offered("x", router=Router(nodes={"restate": spy}))
    assert seen == [(False, False)]


def test_importing_loads_nothing_heavy():
    code = "import sys, surecall.routing; print({'langgraph', 'numpy', 'bm25s', 'onnxruntime'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_docs_show_the_current_graph():
    graph = build_graph(Router(restate=True, choose_groups=True, choose_tools=True)).get_graph()
    page = Path(__file__).parents[2] / "docs" / "architecture.md"
    assert graph.draw_mermaid(with_styles=False).expandtabs(4) in page.read_text(encoding="utf-8")
