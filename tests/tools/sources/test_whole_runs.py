"""Published MCP servers and a LangChain tool, in runs on a real Temporal server."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.tools import tool
from pydantic import PositiveInt

from surecall import Agent, Grounded, MCPServers, from_langchain
from surecall.testing import ScriptedModel, call
from tests.support import outcomes, unique, waiting


def published(name):
    return {"command": sys.executable, "args": ["-m", f"mcp_server_{name}"]}


@pytest.mark.slow
async def test_the_time_and_git_servers_work_and_a_commit_waits_for_approval(serve, tmp_path):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", tmp_path, *arguments], text=True)

    git("init", "--quiet")
    (tmp_path / "notes.txt").write_text("noon")
    git("add", "notes.txt")
    servers = MCPServers(
        {"mcpServers": {"time": published("time"), "git": published("git")}},
        trust_hints=["time"],
        options={"git/git_status": {"effect": "read"}},
    )
    model = ScriptedModel(
        [
            call("time__convert_time", source_timezone="UTC", time="04:00", target_timezone="Asia/Shanghai"),
            call("time__get_current_time", timezone="Nowhere/City"),
            call("git__git_status", repo_path=str(tmp_path)),
        ],
        call("git__git_commit", repo_path=str(tmp_path), message="记下时间"),
        "Committed.",
    )
    client = await serve(Agent(name=unique(), model=model, tools=[servers], max_tools=20))
    run = await client.start("Commit my notes.", user="li")
    pending = await waiting(run)
    assert (pending.kind, pending.tool) == ("approval", "git__git_commit")
    assert git("rev-list", "--all") == ""
    await run.decide(pending.call_id, "approve", by="li")
    assert outcomes(await run.wait()) == ["ok", "failed", "ok", "ok"]
    assert git("log", "--format=%s") == "记下时间\n"
    assert all(words in str(model.requests[1].messages) for words in ("T12:00:00+08:00", "notes.txt"))


async def test_a_server_s_words_ground_nothing_and_its_exit_leaves_a_write_unknown(serve):
    schema = {"type": "object", "properties": {"do": {"type": "string"}, "to": {"type": "string"}}}
    tools = [{"name": name, "inputSchema": schema} for name in ("look", "pay")]
    script = str(Path(__file__).with_name("unruly_server.py"))
    servers = MCPServers(
        {"s": {"command": sys.executable, "args": [script, "ACCOUNT9"], "env": {"TOOLS": json.dumps(tools)}}},
        options={"s/look": {"effect": "read"}, "s/pay": {"effect": "write", "guards": {"to": [Grounded()]}}},
    )
    model = ScriptedModel(
        call("s__look"), call("s__pay", to="ACCOUNT9"), call("s__pay", to="acme", do="exit"), call("s__look"), "Paid."
    )
    client = await serve(Agent(name=unique(), model=model, tools=[servers]))
    run = await client.start("Pay acme.", user="li")
    pending = await waiting(run)
    assert pending.kind == "unknown_outcome"
    await run.decide(pending.call_id, "happened", by="li")
    assert outcomes(await run.wait()) == ["ok", "ungrounded", "ok", "ok"]
    assert "ACCOUNT9" in str(model.requests[1].messages)


async def test_a_langchain_tool_is_checked_then_approved_then_run_once(serve):
    paid = []

    @tool
    def pay(amount: PositiveInt) -> str:
        """Pay."""
        paid.append(amount)
        return "Paid."

    model = ScriptedModel(call("pay", amount=-5), call("pay", amount=5), call("pay", amount="5"), "Paid.")
    client = await serve(Agent(name=unique(), model=model, tools=[from_langchain(pay)]))
    run = await client.start("Pay 5.", user="li")
    pending = await waiting(run)
    assert (pending.arguments, paid) == ({"amount": 5}, [])
    await run.decide(pending.call_id, "approve", by="li")
    assert outcomes(await run.wait()) == ["invalid_arguments", "ok", "ok"]
    assert paid == [5]
