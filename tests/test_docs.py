"""The manual's examples run, and its links lead somewhere."""

import ast
import asyncio
import inspect
import json
import re
import shlex
import sys
import types
from pathlib import Path

import pytest

from surecall import Agent, tool
from surecall.local.programs import find_program
from surecall.testing import ScriptedModel, call
from tests.support import waiting

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
async def test_the_examples_run(page, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    monkeypatch.setenv("SURECALL_HOME", str(tmp_path))
    for provider in ("OPENAI", "ANTHROPIC", "DEEPSEEK"):
        monkeypatch.setenv(f"{provider}_API_KEY", "not-a-key")
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for source in blocks(page, "python"):
        outcome = eval(compile(source, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module))
        if inspect.isawaitable(outcome):
            await outcome


async def test_the_temporal_commands_work_as_written(server, serve):
    @tool(effect="dangerous")
    def refund(order_id: str) -> str:
        """Refund an order."""
        return "refunded"

    client = await serve(
        Agent(name="shop", model=ScriptedModel(call("refund", order_id="ORD7"), "Done."), tools=[refund])
    )

    async def run(line):
        arguments = [*shlex.split(line)[1:], "--address", server.address, "--output", "json"]
        process = await asyncio.create_subprocess_exec(await find_program("temporal"), *arguments, stdout=-1)
        output, _ = await process.communicate()
        assert process.returncode == 0
        return output

    start, query, signal, result = blocks(ROOT / "docs/service.md", "sh")[0].splitlines()
    await run(start)
    await waiting(client.run("ticket-43"))
    (item,) = json.loads(await run(query))["queryResult"][0]["pending"]
    await run(signal.replace("CALL_ID", item["call_id"]))
    assert json.loads(await run(result))["result"]["calls"][0]["outcome"] == "ok"


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "x", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    package = ROOT / "surecall"
    assert len(named) > 30
    assert [name for name in named if not any(package.rglob(name)) and not (ROOT / name).exists()] == []
