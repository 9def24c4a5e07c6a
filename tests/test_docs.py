"""The manual's examples run, and its links lead somewhere."""

import ast
import asyncio
import contextlib
import dataclasses
import importlib
import json
import re
import shlex
import sys
import types
import typing
from pathlib import Path

import pytest

from surecall import Agent, Client, Run, ToolContext, testing, tool
from surecall.local.programs import find_program
from surecall.protocol import payloads
from surecall.testing import ScriptedModel, call
from surecall.tools.options import ToolOptions
from surecall.workflows.served import WORKFLOWS
from tests import diagrams
from tests.compatibility.surface import MODULES, PAYLOADS
from tests.support import in_a_new_namespace, waiting

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*/README.md"))


def blocks(page, language):
    return [text for kind, _, text in _fences(page) if kind == language]


def _fences(page):
    """The language, title and text of each block of code."""
    fence = r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```'
    return re.findall(fence, page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def serve_on_the_shared_server(server, monkeypatch):
    """`serve` gets a new namespace in place of a new Temporal server, which would take most of an example's time."""
    monkeypatch.setattr(testing, "DevServer", lambda *_, **__: contextlib.nullcontext(server))
    monkeypatch.setattr(testing, "Temporal", types.SimpleNamespace(connect=in_a_new_namespace))


@pytest.mark.usefixtures("serve_on_the_shared_server")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
async def test_the_examples_run(page, server, tmp_path, monkeypatch, capsys):
    """A page's Python blocks, in order, are one script. A block with a title is a file of its own, which others may
    import. A block with the title "Output" is what the block before it prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # a file may be rewritten within a second
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", (await in_a_new_namespace(server.address)).namespace)
    monkeypatch.setenv("SURECALL_HOME", str(tmp_path))
    for provider in ("OPENAI", "ANTHROPIC", "DEEPSEEK"):
        monkeypatch.setenv(f"{provider}_API_KEY", "not-a-key")
    script, printed = types.ModuleType("__main__"), None
    for language, title, text in _fences(page):
        if title == "Output":
            assert printed == text
        elif title:
            Path(title).write_text(text, encoding="utf-8")
            importlib.invalidate_caches()
        if language == "console":
            await _run_commands(text)
        if language == "python":
            module = types.ModuleType("__main__") if title else script
            monkeypatch.setitem(sys.modules, "__main__", module)
            try:
                await asyncio.to_thread(
                    _run, text, title or page.name, module
                )  # `asyncio.run` needs a thread with no loop
            finally:
                for file in tmp_path.glob("*.py"):
                    sys.modules.pop(file.stem, None)
            printed = capsys.readouterr().out


async def _run_commands(session):
    """Each `$ surecall …` prints what follows it, up to a `…`."""
    for command, wanted in re.findall(r"^\$ surecall (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
        process = await asyncio.create_subprocess_shell(
            f"{shlex.quote(sys.executable)} -m surecall {command}", stdout=-1
        )
        printed = (await process.communicate())[0].decode()
        assert process.returncode == (3 if command.startswith("diff") else 0)
        assert printed.startswith(wanted.partition("…")[0]) if "…" in wanted else printed == wanted


def _run(source, name, module):
    exec(compile(source, name, "exec"), vars(module))
    if name.startswith("test_"):
        (test,) = (value for key, value in vars(module).items() if key.startswith("test_"))
        test()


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
    for page in [*PAGES, *EXAMPLES]:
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


def _names_in(page):
    code = re.findall(r"`([^`\n]+)`", (ROOT / page).read_text(encoding="utf-8"))
    return {name for each in code for name in re.findall(r"\w+", each)}


def test_the_reference_has_every_public_name():
    modules = [importlib.import_module(f"surecall{suffix}") for suffix in (*MODULES, ".contract")]
    public = {name for module in modules for name in module.__all__}
    public |= {name for kind in (Agent, Client, Run) for name in dir(kind) if not name.startswith("_")}
    public |= {field.name for kind in (Agent, ToolContext) for field in dataclasses.fields(kind)}
    public |= {name for kind in PAYLOADS for name in (kind, *getattr(payloads, kind).model_fields)}
    public |= {*typing.get_args(payloads.ErrorType), *(workflow.__name__ for workflow in WORKFLOWS), "from_schema"}
    assert public - _names_in("docs/reference.md") == set()
    assert ToolOptions.__annotations__.keys() - _names_in("docs/tools.md") == set()


def test_the_troubleshooting_page_quotes_real_messages():
    trees = (ast.parse(file.read_text(encoding="utf-8")) for file in ROOT.glob("surecall/**/*.py"))
    texts = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    messages = re.findall(r"^\| `([^`]* [^`]*)`", page, re.MULTILINE)
    assert len(messages) > 20
    assert [each for each in messages if not all(part.strip() in texts for part in each.split("…"))] == []


def test_the_two_readmes_link_to_the_same_pages():
    english, chinese = (
        set(re.findall(r"\]\(((?:docs|examples)/[^)#]*)", (ROOT / name).read_text(encoding="utf-8")))
        for name in ("README.md", "README.zh.md")
    )
    assert english == chinese


def test_the_state_machines_are_drawn_as_the_code_has_them():
    text = diagrams.PAGE.read_text(encoding="utf-8")
    assert text.count("```mermaid") == 2
    assert diagrams.redrawn(text) == text, "run python -m tests.diagrams"
