"""A model's settings, its facts, its cache and its proxy."""

import asyncio
import json
import socket

import pytest

from surecall import DeclarationError, SurecallError
from surecall.activities.model.prompt import shared_start
from surecall.models import AssistantMessage, ModelRequest, ToolCall, load_model
from surecall.models.facts import find_facts, opentelemetry_provider
from surecall.models.proxy import proxy_for
from surecall.testing import ScriptedModel
from tests.models.conversation import PAY, answered, ask
from tests.standins.provider_rules import unmarked
from tests.standins.providers import Raw


@pytest.mark.parametrize(
    ("dialect", "name", "effort", "sent"),
    [
        ("openai", None, "low", {"max_completion_tokens": 99, "reasoning_effort": "low"}),
        ("openai", "openai:gpt-6-sol", "low", {"max_output_tokens": 99, "reasoning": {"effort": "low"}}),
        ("anthropic", None, "minimal", {"max_tokens": 99, "output_config": {"effort": "low"}}),
        ("anthropic", None, "none", {"thinking": {"type": "disabled"}}),
        ("deepseek", None, "none", {"max_tokens": 99, "thinking": {"type": "disabled"}}),
        ("qwen", None, "high", {"max_tokens": 99, "enable_thinking": True}),
    ],
)
async def test_settings_are_sent_by_each_providers_names(serve, dialect, name, effort, sent):
    settings = {"temperature": 0, "max_output_tokens": 99, "reasoning_effort": effort}
    provider, model = await serve("Hi", dialect=dialect, model=name, **settings)
    await model.complete(ask())
    assert provider.requests[-1].items() >= (sent | {"temperature": 0}).items()


@pytest.mark.parametrize(
    "setting",
    [{"temperature": 3}, {"reasoning_effort": "hard"}, {"max_output_tokens": 0}, {"price": 2}, {"price": (1, -1)}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(DeclarationError, match=next(iter(setting))):
        load_model("openai:a", **setting)


def test_a_setting_that_would_do_nothing_is_refused():
    for model in ScriptedModel(), "local":
        with pytest.raises(SurecallError, match=r"model's name|no reasoning"):
            load_model(model, reasoning_effort="high")


async def test_a_reply_costs_what_its_tokens_do(serve):
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 2000}
    reply = Raw({"content": [], "stop_reason": "end_turn", "usage": usage | {"output_tokens": 100}})
    _, claude = await serve(reply, dialect="anthropic")
    _, unknown = await serve("Hi", dialect="compatible")
    _, priced = await serve("Hi", dialect="compatible", price=(2, 10))
    costs = [(await model.complete(ask())).cost for model in (claude, unknown, priced)]
    assert costs == [pytest.approx((1000 * 3 + 10_000 * 0.3 + 2000 * 3.75 + 100 * 15) / 1e6), None, (11 * 2 + 70) / 1e6]
    assert [model.has_price for model in (claude, unknown, priced, load_model("local"))] == [True, False, True, True]


def test_facts_come_from_the_provider_that_is_reached():
    sizes = {name: load_model(name).context_tokens for name in ("openai:gpt-4.1", "anthropic:claude-new", "openai:new")}
    assert sizes.pop("openai:gpt-4.1") >= 1_000_000
    assert list(sizes.values()) == [200_000, 128_000]
    reached = [
        find_facts("openai", "openai/gpt-oss-120b", "https://api.groq.com/openai/v1"),
        find_facts("openai", "claude-sonnet-4-6", "http://gateway.invalid/v1"),
        find_facts("gemini", "models/gemini-2.5-flash"),
        find_facts("azure", "gpt-4o"),
    ]
    assert [each.provider.id for each in reached] == ["groq", "anthropic", "google", "azure"]
    assert find_facts("openai", "mistral-large-latest", "http://own.invalid/v1") is None


def test_providers_have_opentelemetrys_names():
    names = ["gemini:a", "azure:a", "AzureChatOpenAI:a", "ChatBedrockConverse:a", "ChatAnthropic:a", "openai:a"]
    assert list(map(opentelemetry_provider, names)) == [
        *("gcp.gemini", "azure.ai.openai", "azure.ai.openai", "aws.bedrock", "anthropic", "openai")
    ]


def marked_prefixes(body):
    """What the provider caches: all that stands before each mark."""
    blocks = [*body["tools"], *body["system"], *(block for each in body["messages"] for block in each["content"])]
    return [json.dumps(unmarked(blocks[: at + 1])) for at, block in enumerate(blocks) if "cache_control" in block]


async def test_claude_reads_from_its_cache_all_that_was_sent_before(serve):
    provider, model = await serve(*"abcd", dialect="anthropic")
    start, messages = shared_start("Serve the shop."), list(ask().messages)
    for step in range(3):
        await model.complete(ModelRequest(f"{start}\n\nThe user is li.", messages[:], [PAY], shared_chars=len(start)))
        messages += answered(AssistantMessage("", tuple(ToolCall(f"{step}-{n}", "pay", "{}") for n in range(30))))
    await model.complete(ModelRequest(f"{start}\n\nThe user is bo.", messages[:1], [PAY], shared_chars=len(start)))
    first, second, third, other_run = map(marked_prefixes, provider.requests)
    assert first[-1] in second and second[-1] in third
    assert other_run[1] == first[1] and "Serve the shop" in first[1]


@pytest.fixture
def no_proxies(monkeypatch):
    for name in "all_proxy", "http_proxy", "https_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
async def test_a_socks_proxy_is_used_unless_no_proxy_says_otherwise(serve, monkeypatch, no_proxies, dialect):
    relayed = []

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        await reader.readexactly(3)
        writer.write(b"\x05\x00")
        request = await reader.readexactly(10)
        relayed.append((socket.inet_ntoa(request[4:8]), int.from_bytes(request[8:])))
        far_reader, far_writer = await asyncio.open_connection(*relayed[-1])
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        for no_proxy in "other.invalid", "localhost,127.0.0.1":
            monkeypatch.setenv("NO_PROXY", no_proxy)
            _, model = await serve("Hi", dialect=dialect)
            assert (await model.complete(ask())).message.text == "Hi"
            await model.close()
    assert len(relayed) == 1


def test_proxies_as_people_write_them(monkeypatch, no_proxies):
    monkeypatch.setenv("all_proxy", "socks://proxy.invalid:7890/")
    monkeypatch.setenv("NO_PROXY", "::1, 192.0.2.0/24,*.corp.invalid,gate.invalid:8000")
    exempt = ["[::1]:80", "192.0.2.7", "llm.corp.invalid", "gate.invalid:8000"]
    assert [proxy_for(f"http://{host}/v1") for host in exempt] == [None] * 4
    assert proxy_for("https://gate.invalid/v1") == "socks5://proxy.invalid:7890/"
    monkeypatch.setenv("HTTPS_PROXY", "socks4://proxy.invalid")
    with pytest.raises(SurecallError, match="HTTPS_PROXY is not a proxy"):
        proxy_for("https://gate.invalid/v1")
