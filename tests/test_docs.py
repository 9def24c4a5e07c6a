"""The manual's examples run, and its links lead somewhere."""

import ast
import asyncio
import importlib
import json
import re
import shlex
import sys
import types
import typing
from pathlib import Path

import django.conf
import pytest
import typer.main
import yaml
from django.test import RequestFactory
from temporalio.envconfig import ClientConfig

from docs import generate
from surecall import Agent, SurecallError, cli, testing, tool
from surecall.cli import going_live
from surecall.local.programs import find_program
from surecall.protocol import payloads
from surecall.testing import ScriptedModel, call
from surecall.testing.serving import serve_in_memory
from surecall.workflows.served import WORKFLOWS
from tests import diagrams
from tests.compatibility.surface import MODULES
from tests.support import in_a_new_namespace, scripted, waiting

ROOT = Path(__file__).parent.parent
MANUAL = sorted(ROOT.glob("docs/*.md"))  # tests/crashes/test_readme.py runs the READMEs
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*/README.md"))


def blocks(page, language):
    return [text for kind, _, text in _fences(page) if kind == language]


def _fences(page):
    """The language, title and text of each block of code."""
    fence = r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```'
    return re.findall(fence, page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in MANUAL if blocks(page, "python")], ids=lambda page: page.name)
async def test_the_examples_run(page, server, tmp_path, monkeypatch, capsys):
    """A page's Python blocks, in order, are one script. A block with a title is a file of its own, which others may
    import. A block with the title "Output" is what the block before it prints."""
    monkeypatch.setattr(testing, "serve", serve_in_memory)  # a new server would take most of an example's time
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
        test(serve_agent=serve_in_memory)


@tool(effect="dangerous")
def refund(order_id: str) -> str:
    """Refund an order."""
    return "refunded"


async def test_the_temporal_commands_work_as_written(server, serve):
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


def test_the_references_are_current_and_have_every_workflow_outcome_and_setting():
    pages = generate.pages()
    stale = [page.name for page, text in pages.items() if page.read_text(encoding="utf-8") != text]
    assert stale == [], "run python -m docs.generate"
    manual = "".join(page.read_text(encoding="utf-8") for page in MANUAL)
    names = {*typing.get_args(payloads.ErrorType), *(workflow.__name__ for workflow in WORKFLOWS)}
    assert {name for name in names if f"`{name}`" not in manual} == set()
    source = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("surecall/**/*.py"))
    settings = set(re.findall(r"SURECALL_\w*[A-Z]\b", source + manual)) - {"SURECALL_DATA"}  # the benchmarks' own
    assert {name for name in settings if f"`{name}`" not in pages[generate.FOLDER / "settings.md"]} == set()
    assert set(generate.MODULES) >= set(MODULES)


def test_every_command_in_the_manual_has_the_options_that_it_is_given():
    commands, wrong = typer.main.get_command(cli._app(list(cli.COMMANDS))).commands, []
    text = "\n".join(page.read_text(encoding="utf-8") for page in MANUAL).replace("\\\n", "")
    for name, rest in re.findall(r"(?:^|`|\$ )surecall ([\w-]+)([^`#\n]*)", text, re.MULTILINE):
        inner = getattr(commands[name], "commands", {}).values()
        options = {flag for each in (commands[name], *inner) for parameter in each.params for flag in parameter.opts}
        wrong += [f"{name} {flag}" for flag in re.findall(r"--[\w-]+", rest) if flag not in options]
    assert wrong == []


def _file(page, title):
    (text,) = (text for _, name, text in _fences(ROOT / "docs" / page) if name == title)
    return text


async def test_the_views_for_django_confirm_a_refund_and_reach_no_other_users_run(server, serve, monkeypatch):
    django.conf.settings.configure()
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    agent = scripted([refund], call("refund", order_id="ORD7"), "Refunded.")
    await serve(agent)
    exec(_file("recipes.md", "views.py").replace('"shop"', repr(agent.name)), views := {})

    async def post(view, user, **form):
        request = RequestFactory().post("/", form)
        request.user = types.SimpleNamespace(pk=f"{agent.name}-{user}", username=user, is_authenticated=True)
        return json.loads((await asyncio.to_thread(views[view], request, ticket=1)).content)

    asked = await post("ask", "li", message="Refund ORD7")
    assert asked["arguments"] == {"order_id": "ORD7"}
    with pytest.raises(SurecallError, match="does not exist"):
        await post("confirm", "wang", call_id=asked["call_id"], digest=asked["digest"])
    assert await post("confirm", "li", call_id=asked["call_id"], digest=asked["digest"]) == {"answer": "Refunded."}


def test_the_settings_for_temporal_cloud_ask_for_tls():
    settings = dict(line.split("=") for line in _file("recipes.md", "cloud.env").splitlines())
    config = ClientConfig.load_client_connect_config(disable_file=True, override_env_vars=settings)
    assert [config[name] for name in ("target_host", "namespace", "api_key")] == list(settings.values())
    assert config["tls"]


def test_the_manifest_for_kubernetes_stops_and_probes_a_worker_as_the_compose_file_does():
    pod = yaml.safe_load(_file("recipes.md", "workers.yaml"))["spec"]["template"]["spec"]
    worker = yaml.safe_load((ROOT / "docker-compose.yml").read_text(encoding="utf-8"))["services"]["worker"]
    assert ["CMD", *pod["containers"][0]["readinessProbe"]["exec"]["command"]] == worker["healthcheck"]["test"]
    assert f":-{pod['terminationGracePeriodSeconds']}s" in worker["stop_grace_period"]


def test_the_checklist_for_going_live_has_each_check_of_doctor():
    section = (ROOT / "docs/recipes.md").read_text(encoding="utf-8").partition("## Go live")[2]
    assert re.findall(r"^\| `(.*?)`", section, re.MULTILINE) == list(going_live.CHECKS)


def test_the_troubleshooting_page_quotes_real_messages():
    trees = (ast.parse(file.read_text(encoding="utf-8")) for file in ROOT.glob("surecall/**/*.py"))
    texts = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    messages = re.findall(r"^\| `([^`]* [^`]*)`", page, re.MULTILINE)
    assert len(messages) > 10
    assert [each for each in messages if not all(part.strip() in texts for part in each.split("…"))] == []


def test_the_two_readmes_link_to_the_same_pages():
    english, chinese = (
        set(re.findall(r"\]\(((?:docs|examples)/[^)#]*)", (ROOT / name).read_text(encoding="utf-8")))
        for name in ("README.md", "README.zh.md")
    )
    assert english == chinese


def test_the_state_machines_are_drawn_as_the_code_has_them():
    text = diagrams.PAGE.read_text(encoding="utf-8")
    assert text.count("stateDiagram") == 2
    assert diagrams.redrawn(text) == text, "run python -m tests.diagrams"
