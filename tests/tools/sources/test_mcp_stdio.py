import asyncio
import json
import sys
from pathlib import Path

import psutil
import pytest

from surecall import Allow, Approval, DeclarationError, Grounded, MCPServers, OutcomeUnknown, SurecallError, ToolError
from surecall.guards.refusal import Refusal
from surecall.protocol.errors import ToolCrashed
from surecall.tools.declaration import TOOL_NAME
from surecall.tools.faults import classify
from surecall.tools.sources import mcp_connection

SCRIPT = str(Path(__file__).with_name("unruly_server.py"))


def listed(name, schema=None, **more):
    return {"name": name, "inputSchema": schema or {"type": "object", "additionalProperties": True}, **more}


def server(*tools):
    return {"command": sys.executable, "args": ["-S", SCRIPT], "env": {"TOOLS": json.dumps(tools or [listed("t")])}}


def running():
    return [child for child in psutil.Process().children() if child.status() != "zombie" and SCRIPT in child.cmdline()]


async def gone(pid):
    async with asyncio.timeout(10):
        while psutil.pid_exists(pid):
            await asyncio.sleep(0.01)


async def test_names_are_valid_distinct_stable_and_mapped_back(opened, use):
    names = ["catalog.get", "catalog_get", "catalog/get", "查询", "删除", "x" * 90 + "1", "x" * 90 + "2", "_b", "b"]
    tools = await opened(
        {"a": server(*map(listed, names)), "a_": server(listed("b")), "店": server(listed("read_result"))}
    )
    assert all(TOOL_NAME.fullmatch(name) for name in tools)
    reached = {name: (await use(tool))["tool"] for name, tool in tools.items()}
    assert sorted(reached.values()) == sorted([*names, "b", "read_result"])
    assert reached["a__catalog_get"] == "catalog_get"
    assert "read_result" not in tools
    (alone,) = await opened({"a": server(listed("catalog.get"))})
    assert reached[alone] == "catalog.get"


HINTED = (
    listed("look", annotations={"readOnlyHint": True}),
    listed("add", annotations={"destructiveHint": False, "idempotentHint": True}),
    listed("drop", annotations={"readOnlyHint": False}),
    listed("plain"),
)


async def test_hints_count_only_where_they_are_trusted(opened):
    tools = await opened({"ours": server(*HINTED), "theirs": server(*HINTED)}, trust_hints=["ours"])
    assert {name: (tool.policy.effect, tool.policy.idempotent) for name, tool in tools.items()} == {
        "ours__look": ("read", False),
        "ours__add": ("write", True),
        **dict.fromkeys(["ours__drop", "ours__plain"], ("dangerous", False)),
        **{f"theirs__{tool['name']}": ("dangerous", False) for tool in HINTED},
    }
    assert not any(tool.policy.trusted for tool in tools.values())


async def test_a_tool_s_options_come_before_its_server_s_and_those_before_hints(opened):
    finance, here, grounded = Approval(approvers=["finance"]), Allow(["/repo"]), Grounded()
    commit = listed("commit", {"type": "object", "properties": {"path": {"type": "string"}}})
    tools = await opened(
        {"s": server(*HINTED, commit)},
        trust_hints=["s"],
        options={
            "s": {"timeout": 5, "approval": finance, "guards": {"path": [here]}},
            "s/look": {"effect": "dangerous", "timeout": 9},
            "s/plain": {"effect": "read", "trusted": True, "name": "peek", "description": "Peek."},
            "s/commit": {"guards": {"path": [grounded]}},
        },
    )
    look, peek = tools["s__look"].policy, tools["peek"].policy
    assert (look.effect, look.timeout, look.approval) == ("dangerous", 9, finance)
    assert (peek.effect, peek.timeout, peek.approval, peek.trusted) == ("read", 5, None, True)
    assert (tools["s__add"].policy.effect, tools["s__add"].policy.approval) == ("dangerous", finance)
    assert [guard for _, guard, _ in tools["s__commit"].parameters.guarded("path", "/etc")] == [here, grounded]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"options": {"s/comit": {"effect": "read"}}}, "'s/comit'.*s/commit"),
        ({"options": {"commit": {"effect": "read"}}}, "server/tool"),
        ({"options": {"s/commit": {"efect": "read"}}}, "'efect'.*effect"),
        ({"options": {"s/commit": "read"}}, "give a dict"),
        ({"options": {"s/commit": {"guards": {"pth": [Grounded()]}}}}, "'pth'"),
        ({"options": {"s": {"guards": {"pth": [Grounded()]}}}}, "'pth'"),
        ({"options": {"s": {"name": "same"}}}, "one tool"),
        ({"trust_hints": ["z"]}, "'z'"),
        ({"trust_hints": True}, "name the servers"),
    ],
)
async def test_a_misspelt_option_is_an_error(opened, settings, words):
    with pytest.raises(DeclarationError, match=words):
        await opened({"s": server(listed("commit"))}, **settings)
    assert not running()


async def test_an_unusable_schema_disables_only_its_tool(opened, use, caplog):
    numbers = {"data": {"type": "array", "items": {"type": "integer"}}, "first": {"$ref": "#/properties/data/items"}}
    unusable = {
        "dangling": {"type": "object", "properties": {"x": {"$ref": "#/nowhere"}}},
        "circular": {"type": "object", "properties": {"x": {"$ref": "#/properties/x"}}},
        "array": {"type": "array"},
        "malformed": {"type": "object", "properties": {"x": "string"}, "required": True},
        "text": "none",
    }
    tools = await opened(
        {
            "s": server(
                listed("good", {"type": "object", "properties": {**numbers, "child": {"$ref": "#"}}}, outputSchema=7),
                {"name": "bare"},
                *(listed(name, schema) for name, schema in unusable.items()),
            )
        },
        options={"s/dangling": {"effect": "read"}},
    )
    assert list(tools) == ["s__bare", "s__good"]
    assert all(f"'s/{name}' is left out" in caplog.text for name in unusable)
    assert (await use(tools["s__good"], child={"first": "2"}))["arguments"] == {"child": {"first": 2}}
    assert (await use(tools["s__bare"]))["tool"] == "bare"
    with pytest.raises(Refusal, match="first: must be integer"):
        await use(tools["s__good"], first="one")


def text(words):
    return {"type": "text", "text": words}


RESULTS = [
    ({"content": [], "structuredContent": {"total": 5}}, {"total": 5}),
    ({"content": [text('{"total": 5}')], "structuredContent": {"total": 5}}, {"total": 5}),
    ({"content": [text("1"), text("2")], "structuredContent": {"result": [1, 2]}}, [1, 2]),
    ({"content": [text("Only page 1")], "structuredContent": {"total": 5}}, [{"total": 5}, "Only page 1"]),
    ({"content": [text('[{"名": 1}]')]}, [{"名": 1}]),
    ({"content": [text("1.10")]}, "1.10"),
    ({"content": [text('{"result": 5}')], "structuredContent": {"result": 5}}, {"result": 5}),
    ({"content": [text("[12345678901234567.89]")]}, "[12345678901234567.89]"),
    ({"content": [text("[1e999, NaN]")]}, "[1e999, NaN]"),
    ({"content": [text('{"a": 1, "a": 2}')]}, '{"a": 1, "a": 2}'),
    ({"content": [], "structuredContent": {"id": 10**30, "note": None}}, {"id": 10**30, "note": None}),
    ({"content": [text("[main 1a2b] Fix")]}, "[main 1a2b] Fix"),
    ({"content": [text("")]}, "Done, with no output."),
    (
        {"content": [text("See"), {"type": "image", "mimeType": "image/png", "data": "AAAAAA=="}]},
        ["See", {"type": "image", "mime_type": "image/png", "bytes": 4, "note": "binary content is not shown"}],
    ),
    (
        {"content": [{"type": "image", "mimeType": "image/jpeg", "data": "iVBORw0KGgoAAAAA"}]},
        {"type": "image", "mime_type": "image/png", "data": "iVBORw0KGgoAAAAA"},
    ),
    (
        {"content": [{"type": "resource", "resource": {"uri": "file:///a", "text": "hello"}}]},
        {"type": "resource", "uri": "file:///a", "content": "hello"},
    ),
    (
        {"content": [{"type": "resource_link", "uri": "file:///a", "name": "a"}]},
        {"type": "resource_link", "uri": "file:///a", "name": "a"},
    ),
]


async def test_results_become_plain_values(opened, use):
    tool = (await opened({"s": server()}))["s__t"]
    for result, expected in RESULTS:
        assert await use(tool, do="reply", reply={"result": result}) == expected


async def test_an_error_is_final_and_an_unreadable_answer_is_unknown(opened, use):
    tool = (await opened({"s": server()}))["s__t"]
    for reply in (
        {"result": {"isError": True, "content": [text("no such branch")]}},
        {"error": {"code": -32602, "message": "no such branch"}},
    ):
        with pytest.raises(ToolError, match="no such branch") as failed:
            await use(tool, do="reply", reply=reply)
        assert not failed.value.retryable
    with pytest.raises(OutcomeUnknown):
        await use(tool, do="reply", reply={"result": {"content": "done"}})


async def test_an_exit_during_a_call_is_unknown_and_the_next_calls_share_a_new_server(opened, use):
    tool = (await opened({"s": server()}))["s__t"]
    with pytest.raises(OutcomeUnknown, match="exited"):
        await use(tool, do="exit")
    assert len({result["pid"] for result in await asyncio.gather(*(use(tool) for _ in range(5)))}) == 1


async def test_a_server_that_exits_at_a_newer_greeting_gets_the_older_one(opened):
    assert list(await opened({"s": {**server(), "args": ["-S", SCRIPT, "--strict"]}})) == ["s__t"]


async def test_an_exit_between_calls_costs_no_call(opened, use):
    tool = (await opened({"s": server()}))["s__t"]
    first = (await use(tool))["pid"]
    psutil.Process(first).kill()
    await gone(first)
    await asyncio.sleep(0.5)  # until the loop has seen the pipe close, a call cannot tell that it was never sent
    assert (await use(tool))["pid"] != first


async def test_a_server_that_cannot_come_back_was_sent_nothing(opened, use, tmp_path):
    (folder := tmp_path / "home").mkdir()
    tool = (await opened({"s": {**server(), "cwd": str(folder)}}))["s__t"]
    with pytest.raises(OutcomeUnknown):
        await use(tool, do="exit")
    folder.rmdir()
    with pytest.raises(ToolError, match="not available") as failed:
        await use(tool)
    assert failed.value.retryable
    folder.mkdir()
    assert (await use(tool))["cwd"] == str(folder)


async def test_a_slow_call_keeps_the_server_and_a_frozen_server_is_replaced(opened, use, monkeypatch):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.1)
    tools = await opened({"s": server(listed("t"), listed("hasty"))}, options={"s/hasty": {"timeout": 0.2}})
    first = (await use(tools["s__t"]))["pid"]
    with pytest.raises(TimeoutError):
        await use(tools["s__hasty"], do="ignore")
    assert (await use(tools["s__t"]))["pid"] == first
    monkeypatch.setattr(mcp_connection, "PROBE_SECONDS", 0.1)
    with pytest.raises(TimeoutError):
        await use(tools["s__hasty"], do="freeze")
    assert (await use(tools["s__t"]))["pid"] != first
    await gone(first)


async def test_the_last_to_close_ends_the_server_from_any_task(use, monkeypatch):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.1)
    source = MCPServers({"s": server()})
    (tool,), _ = await asyncio.gather(source.open(), source.open())
    await asyncio.create_task(source.close())
    frozen = asyncio.create_task(use(tool, do="freeze"))
    await asyncio.wait([frozen], timeout=0.2)
    assert len(running()) == 1
    await asyncio.create_task(source.close())
    assert not running()
    with pytest.raises(OutcomeUnknown):
        await frozen
    with pytest.raises(ToolError, match="closed"):
        await use(tool)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ({"command": "no-such-program"}, "no-such-program: No such file"),
        ({"command": sys.executable, "args": ["-S", "-c", ""]}, "exited"),
        ({"command": sys.executable, "args": ["-S", "-c", "import sys; sys.stdin.read()"]}, "in time"),
        ({"command": "${SURECALL_TEST_UNSET}"}, "set SURECALL_TEST_UNSET"),
        ({"url": "localhost/mcp"}, "http://"),
    ],
)
async def test_a_server_that_does_not_start_is_named_and_leaves_no_other(opened, monkeypatch, broken, words):
    if words == "in time":
        monkeypatch.setattr(mcp_connection, "START_SECONDS", 0.3)
    with pytest.raises(SurecallError, match=f"MCP server broken: .*{words}"):
        await opened({"broken": broken, "fine": server()})
    assert not running()


async def test_a_server_that_is_stopped_as_it_spawns_ends_in_good_order(tmp_path):
    waits = {"command": "sh", "args": ["-c", "cat >/dev/null; touch ended"], "cwd": str(tmp_path)}
    before = set(psutil.Process().children())
    opening = asyncio.create_task(MCPServers({"s": waits}).open())
    async with asyncio.timeout(30):
        while not (spawned := set(psutil.Process().children()) - before):
            await asyncio.sleep(0)  # one turn of the loop, so that its pipes are not yet connected
    opening.cancel()
    await asyncio.wait([opening])
    assert (tmp_path / "ended").exists()
    assert not any(process.is_running() for process in spawned)


async def test_the_usual_file_works_as_it_is(opened, use, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "t0ken")
    (tmp_path / "data").mkdir()
    entry = server(listed("t"), listed("hidden"))
    entry["args"] += ["${SHOP_REGION:-east}", 8080, "$HOME"]
    entry["env"] |= {"TOKEN": "${SHOP_TOKEN}", "AGAIN": "${env:SHOP_TOKEN}", "DEBUG": True}
    entry |= {"type": "STDIO", "cwd": "data", "autoApprove": ["t"], "disabledTools": ["hidden"], "url": None}
    file = tmp_path / "mcp.json"
    servers = {"s": entry, "off": {"command": "${SURECALL_TEST_UNSET}", "disabled": True}}
    file.write_text(json.dumps({"theme": "dark", "mcpServers": servers}, indent=2), "utf-8-sig", newline="\r\n")
    (tool,) = (await opened(file, options={"off/any": {"effect": "read"}})).values()
    seen = await use(tool)
    assert tool.policy.effect == "dangerous"
    assert (seen["argv"], seen["cwd"]) == (["east", "8080", "$HOME"], str(tmp_path / "data"))
    assert [seen["env"].get(name) for name in ("TOKEN", "AGAIN", "DEBUG", "SHOP_TOKEN")] == [
        "t0ken",
        "t0ken",
        "true",
        None,
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "Cannot read"),
        ('{"mcpServers": {/*\n*/ none\n}}', "line 2"),
        ('{"mcpServers": []}', "must look like"),
        (" \n", "the file is empty"),
        ('```json\n{"mcpServers": {}}\n```', "code fence"),
        ('{\n"mcpServers":\u00a0{}}', "line 2: there is a no-break space"),
        ("{“mcpServers”: {}}", "in place of “"),
        ('{"mcpServers": {"a": {"comand": "x"}}}', "server 'a': give either"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "server 'a': args"),
        ('{"servers": {"a": {"url": "http://127.0.0.1", "type": "ws"}}}', "server 'a': type"),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' is given twice"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, words):
    file = tmp_path / "mcp.json"
    if content:
        file.write_text(content)
    with pytest.raises(DeclarationError, match=words):
        MCPServers(file)


async def test_arguments_arrive_as_they_were_checked(opened, use):
    arguments = {"none": None, "_meta": {"a": None}, "big": 10**30, "tiny": 1e-7, "text": " [1]\u2028\0", "name": []}
    assert (await use((await opened({"s": server()}))["s__t"], **arguments))["arguments"] == arguments


async def test_a_write_has_failed_only_where_the_server_refuses_it(opened, use):
    tool = (await opened({"s": server()}))["s__t"]
    for reply, kind in [
        ({"error": {"code": -32602, "message": "bad amount"}}, "permanent"),
        ({"error": {"code": 402, "message": "declined"}}, "permanent"),
        ({"result": {"isError": True, "content": [text("Only 500 is left")]}}, "permanent"),
        ({"result": {"isError": True, "content": [], "structuredContent": {"why": "no"}}}, "permanent"),
        ({"error": {"code": -32603, "message": "Internal error"}}, "in_doubt"),
        ({"result": {"isError": True, "content": [text("Request failed with status code 524")]}}, "in_doubt"),
        ({"result": {"isError": True, "content": [text("The read operation timed out")]}}, "in_doubt"),
        *(
            ({"result": {"isError": True, "content": [text(words)]}}, kind)
            for words, kind in [
                ("Error executing tool pay: The card was declined", "permanent"),
                ("Error executing tool pay: declined", "permanent"),
                ("Error executing tool pay", "unexplained"),
                ("Error executing tool pay: Error executing tool charge", "unexplained"),
                ("Error executing tool pay: Error reading resource bank://rates", "unexplained"),
                ("Error executing tool pay: 'receipt'", "in_doubt"),
                ("Error calling tool 'pay'", "unexplained"),
                ("Cannot read properties of undefined (reading 'id')", "in_doubt"),
                ("409 idempotency_key_in_use", "in_doubt"),
                ("", "unexplained"),
            ]
        ),
        ({"error": {"code": 0, "message": "'NoneType' object is not subscriptable"}}, "in_doubt"),
        ({"result": {"is_error": True, "content": [text("no")]}}, "permanent"),
        ({"result": {"content": []}, "error": {"code": -32602, "message": "no"}}, "permanent"),
        ({"result": {}}, "in_doubt"),
    ]:
        with pytest.raises((ToolError, OutcomeUnknown, ToolCrashed)) as failed:
            await use(tool, do="reply", reply=reply)
        assert classify(failed.value, writes=True).kind == kind, reply


@pytest.mark.parametrize("frame", ['{"servers": %s,}', '{"editor.fontSize": 12, "mcp": {"inputs": [], "servers": %s}}'])
async def test_an_editor_s_file_works_as_it_is(opened, use, tmp_path, frame):
    entry = server() | {"envFile": "${workspaceFolder}/.env"}
    entry["args"] += ["${workspaceFolder}${/}data", "${userHome}", "http://a/*b*/,]"]
    (tmp_path / ".env").write_text('# a comment\nTOKEN="t0ken"\n', "utf-8-sig", newline="\r\n")
    (file := tmp_path / ".vscode" / "mcp.json").parent.mkdir()
    file.write_text(frame % f'{{ // the "shop\n"s": {json.dumps(entry)}, /* no\nmore */ }}')
    seen = await use((await opened(file))["s__t"])
    assert seen["argv"] == [str(tmp_path / "data"), str(Path.home()), "http://a/*b*/,]"]
    assert seen["env"]["TOKEN"] == "t0ken"
