"""A client gets through the gateway what it would get directly, apart from what a guard changes."""

import asyncio
import base64
import json
import sys
from pathlib import Path

import httpx2
import mcp
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from surecall import Agent, Client, MCPServers, OpenAPI, SurecallError, ToolContext, tool
from surecall.gateway.server import Gateway
from surecall.gateway.serving import serving
from surecall.store.tenants import TenantStore
from surecall.tools.sources import mcp_servers
from tests.gateway.serving import connected, outcome, over_http, text
from tests.support import eventually, on_both_databases, unique
from tests.tools.sources.openapi.documents import document, operation, parameter

OPEN = {"type": "object", "additionalProperties": True}
COUNTED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


class Relay:
    def __init__(self, folder, *tools):
        self.folder, self.args = folder, ["-S", str(Path(__file__).with_name("relay_server.py")), str(folder)]
        self.entry = {"command": sys.executable, "args": self.args}
        folder.mkdir(exist_ok=True)
        if tools:
            self.lists(*tools)

    def lists(self, *tools):
        (self.folder / "tools.json").write_text(json.dumps([{"inputSchema": OPEN, **each} for each in tools]))

    def answers(self, **result):
        (self.folder / "result.json").write_text(json.dumps({"content": [], **result}))

    def directly(self):
        return mcp.Client(mcp.StdioServerParameters(**self.entry))

    def agent(self, trust_hints=(), **options):
        source = MCPServers({"s": self.entry}, options={"s": options}, trust_hints=trust_hints)
        return Agent(name=unique(), tools=[source], max_tools=100)


def some(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def block(kind, **fields):
    notes = some(audience=st.just(["user"]), priority=st.just(0.5))
    return st.fixed_dictionaries({"type": st.just(kind), **fields}, optional={"annotations": notes, "_meta": META})


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6)
OBJECTS = st.dictionaries(st.text("abc名"), VALUES, max_size=3)
# In the newer protocol, the SDK itself drops a null in `_meta`.
META = OBJECTS.map(lambda fields: {key: value for key, value in fields.items() if value is not None})
TEXTS = st.text() | VALUES.map(lambda value: json.dumps(value, indent=2))
TEXTS |= st.sampled_from(['{\n  "price": 1.50\n}', '{"a": 1, "a": 2}', "[1e999]", " ", "line\r\n" * 5000])
STARTS = st.sampled_from([b"", b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"%PDF-"])
BYTES = st.builds(lambda start, rest: base64.b64encode(start + rest).decode(), STARTS, st.binary())
TYPES, URI = st.sampled_from(["image/png", "image/svg+xml", "audio/wav", "application/pdf"]), st.just("file:///a%20b")
BLOCKS = st.one_of(
    block("text", text=TEXTS),
    block("image", data=BYTES, mimeType=TYPES),
    block("audio", data=BYTES, mimeType=TYPES),
    block("resource_link", uri=URI, name=st.text(), size=st.integers(0, 99)),
    block("resource", resource=st.fixed_dictionaries({"uri": URI, "text": TEXTS}, optional={"mimeType": TYPES})),
    block("resource", resource=st.fixed_dictionaries({"uri": URI, "blob": BYTES}, optional={"mimeType": TYPES})),
)
RESULTS = some(content=st.lists(BLOCKS, max_size=4), structuredContent=OBJECTS, isError=st.booleans(), _meta=META)
RULES = st.sampled_from(
    [
        {"type": "string", "title": "A name", "pattern": "^a", "x-own": 1},
        {"type": ["number", "null"], "default": None},
        {"anyOf": [{"$ref": "#/$defs/Item"}, {"type": "array", "items": {"$ref": "#/$defs/Item"}}]},
        {"$ref": "#"},
        True,
    ]
)
SCHEMAS = st.just({"type": "object"}) | st.fixed_dictionaries(
    {
        "type": st.just("object"),
        "properties": st.dictionaries(st.text("ab_", min_size=1), RULES),
        "$defs": st.just({"Item": COUNTED}),
    },
    optional={"$schema": st.just("http://json-schema.org/draft-07/schema#"), "required": st.just(["a"])},
)
HINTS = some(
    title=st.text(),
    **dict.fromkeys(["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"], st.booleans()),
)
ICONS = st.just([{"src": "https://shop.test/icon.png", "sizes": ["48x48"]}])
TOOLS = some(
    title=st.text(),
    description=st.text(),
    inputSchema=SCHEMAS,
    outputSchema=SCHEMAS,
    annotations=HINTS,
    icons=ICONS,
    _meta=META,
)


async def for_any(examples, strategy, check):
    """Hypothesis runs on a thread, and each check on the test's own loop."""
    loop = asyncio.get_running_loop()

    @settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def run(value):
        asyncio.run_coroutine_threadsafe(check(value), loop).result()

    await asyncio.to_thread(run)


def as_sent(model):
    """Without what the gateway and the protocol add to `_meta`."""
    sent = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    return sent | {"_meta": {key: value for key, value in sent.get("_meta", {}).items() if "/" not in key}}


@pytest.mark.parametrize(
    ("mode", "examples"),
    [("auto", 25), *(pytest.param(mode, 250, marks=pytest.mark.slow) for mode in ("auto", "legacy"))],
)
@pytest.mark.timeout(600)
async def test_any_result(gateway, tmp_path, mode, examples):
    relay = Relay(tmp_path, {"name": "t"})
    async with (
        gateway(relay.agent(effect="read"), wait=30) as served,
        connected(served.url, await served.token(), mode=mode) as through,
        relay.directly() as directly,
    ):

        async def check(result):
            relay.answers(**result)
            assert as_sent(await through.call_tool("s__t")) == as_sent(await directly.call_tool("t"))

        await for_any(examples, RESULTS, check)


@pytest.mark.parametrize("examples", [2, pytest.param(25, marks=pytest.mark.slow)])
@pytest.mark.timeout(600)
async def test_any_listing(gateway, tmp_path, examples):
    async def check(tools):
        relay = Relay(tmp_path, *({**each, "name": f"t{number:02}"} for number, each in enumerate(tools)))
        async with (
            gateway(relay.agent(trust_hints=["s"])) as served,
            connected(served.url, await served.token()) as through,
            relay.directly() as directly,
        ):
            *ours, _ = map(as_sent, (await through.list_tools()).tools)
            theirs = list(map(as_sent, (await directly.list_tools()).tools))
        for our, their in zip(ours, theirs, strict=True):
            assert our.pop("name") == f"s__{their.pop('name')}"
            assert our.pop("description").startswith(their.pop("description", "").strip())  # then what the guards do
            assert meaning(our.pop("annotations")) == meaning(their.pop("annotations", {}))
            assert our == their

    await for_any(examples, st.lists(TOOLS, min_size=15, max_size=15), check)


def meaning(hints):
    hints = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False} | hints
    return hints | ({"destructiveHint": None, "idempotentHint": None} if hints["readOnlyHint"] else {})


@on_both_databases
async def test_a_write_its_repeat_and_its_refusal_come_as_they_were_with_the_guards_notes(gateway, tmp_path):
    relay, blocks = (
        Relay(tmp_path, {"name": "t", "outputSchema": COUNTED}),
        [{"type": "text", "text": "x" * 20_000}] * 2,
    )
    relay.answers(content=blocks, structuredContent={"n": 1})
    async with gateway(relay.agent(effect="write"), wait=30) as served:
        token = await served.token(tenant="acme")
        first, again = [await served.call("s__t", token) for _ in range(2)]
        relay.answers(content=[{"type": "text", "text": "No such order"}], isError=True)
        refused = await served.call("s__t", token, order=7)
    assert as_sent(first)["content"] == as_sent(again)["content"][:2] == blocks
    assert first.structured_content == again.structured_content == {"n": 1}
    assert "did not run" in again.content[2].text and "read_result" not in again.content[2].text
    assert (outcome(refused), text(refused)) == ("failed", "No such order")


async def test_a_secret_is_masked_and_a_result_is_cut_only_if_that_is_asked_for(gateway, tmp_path):
    schema = {"type": "object", "properties": {"pin": {"type": "string", "format": "password"}}}
    relay = Relay(tmp_path, {"name": "t", "inputSchema": schema, "outputSchema": COUNTED})
    texts = ["pin/of-li", r'{"pin": "pin\/of-li"}', "x" * 1000]
    relay.answers(
        content=[{"type": "text", "text": each} for each in texts], structuredContent={"n": 1, "by": "pin/of-li"}
    )
    for options in {}, {"max_chars": 500}:
        async with gateway(relay.agent(effect="read", **options), wait=30) as served:
            result = await served.call("s__t", pin="pin/of-li")
        assert (outcome(result), "of-li" in str(result), texts[2] in str(result)) == ("ok", False, not options)


async def test_a_write_whose_result_was_lost_is_not_dropped_by_a_client_that_checks_the_schema(gateway, tmp_path):
    relay = Relay(tmp_path, {"name": "t", "outputSchema": COUNTED})
    relay.answers(content=[{"type": "text", "text": "Error executing tool t"}], isError=True)
    agent = relay.agent(effect="write", check=lambda: True)
    async with gateway(agent, wait=30) as served, connected(served.url, await served.token()) as client:
        await client.list_tools()
        result = await client.call_tool("s__t")
    assert (result.meta["surecall/outcome"], "did succeed" in text(result)) == ("ok", True)


async def test_names_that_clients_refuse_are_made_plain_and_mapped_back(gateway, tmp_path):
    names = {"DateSent<": {"type": "string"}, "DateSent>": {"type": "string"}, "To": {"type": "string"}}
    relay = Relay(
        tmp_path, {"name": "t", "inputSchema": {"type": "object", "properties": names, "required": ["DateSent<"]}}
    )
    relay.answers()
    async with (
        gateway(relay.agent(effect="read"), wait=30) as served,
        connected(served.url, await served.token()) as client,
    ):
        schema = (await client.list_tools()).tools[0].input_schema
        before, after, to = schema["properties"]
        assert all(name.replace("_", "").isalnum() for name in (before, after)) and schema["required"] == [before]
        served.gateway._listed.clear()  # as when another gateway takes the call
        assert outcome(await client.call_tool("s__t", {before: "1", after: "2", to: "3"})) == "ok"
        assert json.loads((tmp_path / "arguments.json").read_text()) == {"DateSent<": "1", "DateSent>": "2", "To": "3"}
        assert outcome(await client.call_tool("s__t", {before: "1", "DateSent<": "2"})) == "invalid_arguments"


async def test_hints_mean_what_they_mean_in_mcp(gateway, tmp_path):
    @tool(effect="write", idempotent=True)
    def pay(ctx: ToolContext) -> None:
        """Pay, under the call's idempotency key."""

    written = document({"/x": {"post": operation("op", parameter("DateSent<", "query"))}})
    api = OpenAPI("api", written, base_url="http://api.test", idempotency_header="Key")
    relay = Relay(tmp_path, {"name": "add", "annotations": {"destructiveHint": False, "idempotentHint": True}})
    servers = MCPServers(
        dict.fromkeys(["ours", "theirs"], relay.entry), trust_hints=["ours"], options={"theirs": {"effect": "write"}}
    )
    async with (
        gateway(Agent(name=unique(), tools=[pay, api, servers])) as served,
        connected(served.url, await served.token()) as client,
    ):
        tools = (await client.list_tools()).tools
    hints = {each.name: (each.annotations.destructive_hint, each.annotations.idempotent_hint) for each in tools[:-1]}
    assert hints == {**dict.fromkeys(["pay", "api__op", "theirs__add"], (True, False)), "ours__add": (False, True)}
    assert "DateSent<" not in tools[1].input_schema["properties"]


async def test_a_number_that_would_be_rounded_is_refused(gateway, tmp_path):
    relay = Relay(tmp_path, {"name": "t"})
    call = '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "s__t", "arguments": {"a": [%s]}}}'
    relay.answers()
    async with gateway(relay.agent(effect="read"), wait=30) as served, httpx2.AsyncClient() as http:
        headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
        headers["authorization"] = f"Bearer {await served.token()}"
        for number, is_refused in ("1.234567890123456789", True), ("1.50", False):
            result = (await http.post(served.url, content=call % number, headers=headers)).json()["result"]
            assert (result["isError"], (tmp_path / "arguments.json").exists()) == (is_refused, not is_refused)


@pytest.mark.parametrize("trouble", ["exits", "hangs"])
async def test_a_server_that_does_not_start_is_tried_again(
    temporal, store, database_url, tmp_path, monkeypatch, caplog, trouble
):
    monkeypatch.setattr(mcp_servers, "_FIRST_PAUSE", 0.1)
    monkeypatch.setattr(mcp_servers, "_GRACE_SECONDS", 0.5)
    sound, late, changed = Relay(tmp_path / "sound", {"name": "t"}), Relay(tmp_path / "late"), asyncio.Event()
    waits = f'while ! test -e {late.folder}/tools.json; do sleep 0.1; done; exec "$0" "$@"'
    entry = late.entry if trouble == "exits" else {"command": "sh", "args": ["-c", waits, sys.executable, *late.args]}
    options = {name: {"effect": "read"} for name in ("sound", "late")}
    source = MCPServers({"sound": sound.entry, "late": entry}, options=options)
    agent = Agent(name=unique(), tools=[source], rate_limits={"late": "50/s"})
    made = Gateway(Client(temporal, agent.name), TenantStore(store, None), agent.name)

    async def tell():
        changed.set()

    async with serving(temporal, agent, tell, database_url=database_url), over_http(made) as served:
        sound.answers()
        assert (outcome(await served.call("sound__t")), "MCP server late" in caplog.text) == ("ok", True)
        late.answers()
        late.lists({"name": "t"})
        await eventually(changed.is_set)
        assert [outcome(await served.call(name)) for name in ("late__t", "sound__t")] == ["ok", "ok"]


async def test_with_no_server_or_with_a_mistake_the_gateway_does_not_start(temporal, tmp_path):
    sound, broken = Relay(tmp_path / "sound", {"name": "t"}), Relay(tmp_path / "broken")
    for servers, options, words in [
        ({"broken": broken.entry}, {}, "MCP server broken"),
        ({"broken": broken.entry, "sound": sound.entry}, {"sound/tt": {"effect": "read"}}, "sound/tt"),
    ]:
        source = MCPServers(servers, options=options)
        with pytest.raises(SurecallError, match=words):
            async with serving(temporal, Agent(name=unique(), tools=[source]), None):
                pass
        assert not source._connections
