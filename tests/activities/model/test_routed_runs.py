import pytest

from surecall import Tool, tool
from surecall.store import audit
from surecall.testing import call
from tests.memory import on_a_real_server
from tests.support import history, idle, outcomes, scheduled, scripted

TOPICS = {
    "weather": "Get the weather forecast. 查询天气。",
    "refund": "Refund a payment. 退款。",
    "translate": "Translate a text into another language.",
    "calendar": "Book a meeting in the calendar.",
    **{f"filler_{n}": f"Manage widget number {n}." for n in range(20)},
}
TOOLS = [
    Tool.from_schema(lambda ctx, arguments: "ok", name=name, description=text, parameters={}, effect="read")
    for name, text in TOPICS.items()
]


@tool(effect="read", roles=["hr"])
def payroll() -> str:
    """Translate the payroll into another language."""
    return "secret"


def offered(agent):
    return [[each.name for each in request.tools] for request in agent.model.requests]


async def test_each_turn_is_offered_at_most_max_tools_and_the_audit_says_why(serve, store):
    agent = scripted(TOOLS, "晴", "done", max_tools=4)
    run = await (await serve(agent)).start("深圳天气怎么样", keep_open=True)
    await run.say("now refund my payment")
    await idle(run, 2)
    await run.close()
    first, second = offered(agent)
    assert (len(first) <= 4, len(second) <= 4, "weather" in first, "refund" in second) == (True,) * 4
    routed = [each.data for each in await store.read(audit.records, (await run.wait()).run_id) if each.kind == "routed"]
    assert "keywords" in routed[0]["offered"]["weather"]


async def test_the_model_gets_a_second_chance_and_the_list_only_grows(serve):
    turns = [call("search_tools", query="translate a language"), [call("calendar"), call("payroll")], "done"]
    agent = scripted([*TOOLS, payroll], *turns, max_tools=2)
    assert outcomes(await (await (await serve(agent)).start("the weather")).wait()) == ["ok", "ok", "permission"]
    first, second, third = offered(agent)
    assert (first, second[:3]) == (["search_tools", "weather"], ["search_tools", "weather", "translate"])
    assert (third[: len(second)], "calendar" in third, "payroll" in third) == (second, True, False)


@on_a_real_server
async def test_with_few_tools_there_is_no_routing_activity(serve, temporal):
    run = await (await serve(scripted(TOOLS[:10], call("weather"), "done"))).start("go")
    await run.wait()
    names = [each.activity_type.name for each in scheduled((await history(temporal, run)).events)]
    assert names == ["surecall.think", "weather", "surecall.think"]


async def test_the_list_changes_only_for_a_turn_that_needs_a_tool_which_it_lacks(serve, monkeypatch):
    monkeypatch.setenv("SURECALL_EMBEDDER", "none")
    agent = scripted(TOOLS, call("calendar"), "Sunny.", "Welcome.", "Rain.", "Done.", max_tools=3)
    run = await (await serve(agent)).start("the weather", keep_open=True)
    for turn, text in enumerate(["thanks", "the forecast again", "translate this"], 1):
        await idle(run, turn)
        await run.say(text)
    await idle(run, 4)
    await run.close()
    first, grown, *later, last = offered(agent)
    assert (grown, later) == ([*first, "calendar"], [grown, grown])
    assert (last[0], last[-1], len(last)) == ("search_tools", "translate", 3)


@pytest.mark.parametrize(("options", "size"), [({}, 13), ({"max_tools": 10}, 10), ({"context_tokens": 1500}, 10)])
async def test_only_the_default_list_grows_with_a_requests_parts(serve, monkeypatch, options, size):
    monkeypatch.setenv("SURECALL_EMBEDDER", "none")
    agent = scripted(TOOLS, "Done.", "Done.", **options)
    client = await serve(agent)
    for request in ("the weather", " ".join(f"Manage widget {n}." for n in range(12))):
        await (await client.start(request)).wait()
    single, joined = offered(agent)
    assert (len(single), len(joined)) == (10, size)
