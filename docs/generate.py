"""Writes the pages in docs/reference from the code: `python -m docs.generate`.

A name's text is its docstring. A field's text is the comment beside or above it, or its pydantic description.
"""

import ast
import copy
import functools
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import typer.main
from pydantic import BaseModel

from surecall import Tool, cli
from surecall.console.messengers import dingtalk, slack
from surecall.console.server import create_app
from surecall.console.settings import ConsoleSettings
from surecall.protocol import limits
from surecall.telemetry.metrics import Metrics
from surecall.telemetry.settings import TelemetrySettings
from surecall.tools import ops
from surecall.tools.options import ToolPolicy

FOLDER = Path(__file__).with_name("reference")
MODULES = ("", ".testing", ".tools", ".tools.ops", ".notify", ".models", ".routing", ".codec", ".telemetry")
MODULES += (".web", ".workflows", ".contract")
# Users get these objects from Surecall, or hand them to it, and are promised only the methods named here.
ONLY = {"Tool": {"from_schema", "as_batch"}, "Session": {"say", "call", "tools", "langchain_tools"}}
ONLY |= {"Router": {"__init__", "compile"}, "Guard": {"permits"}, "TestClient": {"skip_time"}}
ONLY |= {name: {"__init__"} for name in ("Allow", "Deny", "Grounded", "MCPServers", "OpenAPI", "RateLimit")}
ONLY |= {name: set() for name in ("Approval", "ByAmount", "Limit", "RunFailed")}
READ_DIRECTLY = {
    "SURECALL_CODEC_KEYS": "Switches encryption on. It is a list of `ID:KEY`, of which the first encrypts",
    "SURECALL_CODEC": "A payload codec of your own, as `module:name`",
    "SURECALL_EMBEDDER": "The router's embedder: a Hugging Face repository, a folder, or `none`",
}


def pages() -> dict[Path, str]:
    made = {"python": _python(), "commands": _commands(), "settings": _settings(), "http": _http()}
    notice = "<!-- Written by `python -m docs.generate`. To change this page, change the code. -->"
    return {FOLDER / f"{name}.md": "\n\n".join([*filter(None, parts), notice]) + "\n" for name, parts in made.items()}


def _python() -> Iterator[str]:
    yield "# Python"
    yield (
        "These names keep working in later releases, and the package's other modules are internal. A `Duration` is a "
        "number of seconds or a `timedelta`. The models in `surecall.contract` are also Temporal's JSON payloads."
    )
    seen = set()
    for module in (import_module(f"surecall{suffix}") for suffix in MODULES):
        yield f"## {module.__name__}"
        for name in module.__all__:
            if id(thing := getattr(module, name)) not in seen:
                seen.add(id(thing))
                yield "### The decorator tool" if name == "tool" else f"### {name}"  # its anchor differs from Tool's
                yield from _describe(name, thing)
            if name == "tool":
                yield _table(["Option", "Type", "Default", "Meaning"], _fields(ToolPolicy).values())


def _describe(name: str, thing: Any) -> Iterator[str]:
    if isinstance(thing, Tool):
        yield f"A ready tool. The model is told: {thing.schema.description.splitlines()[0]}"
    elif inspect.isclass(thing):
        node, _ = _source(thing)
        methods = [each for each in node.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)]
        public = {each.name for each in methods if not each.name.startswith("_")}
        shown = ONLY.get(name, public if name == "Run" else {*public, "__init__"})
        yield ast.get_docstring(node) or ""
        if name != "Tool":
            yield _table(["Field", "Type", "Default", "Meaning"], _fields(thing).values())
        if not issubclass(thing, BaseModel):
            for method in (each for each in methods if each.name in shown):
                yield from _function(method, name if method.name == "__init__" else f"{name}.{method.name}")
    elif inspect.isfunction(inspect.unwrap(thing)):
        yield from _function(_source(inspect.unwrap(thing))[0], name)
    else:
        yield "One of " + ", ".join(f"`{each.__name__}`" for each in thing.__args__) + "."


@functools.cache
def _source(thing: Any) -> tuple[Any, list[str]]:
    text = inspect.getsource(thing)
    if inspect.ismodule(thing):
        return ast.parse(text), text.splitlines()
    return ast.parse(text := textwrap.dedent(text)).body[0], text.splitlines()


def _function(node: Any, name: str) -> Iterator[str]:
    arguments = copy.deepcopy(node.args)
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    returns = f" -> {ast.unparse(node.returns)}" if node.returns and node.name != "__init__" else ""
    is_entered = any("contextmanager" in ast.unparse(each) for each in node.decorator_list)
    is_iterated = any(isinstance(each, ast.Yield) for each in ast.walk(node))
    opening = "with " if is_entered else ""
    if isinstance(node, ast.AsyncFunctionDef):
        opening = "async with " if is_entered else "async for … in " if is_iterated else "await "
    call = f"{name}({ast.unparse(arguments).replace('=', ' = ')})"
    if any(ast.unparse(each) == "property" for each in node.decorator_list):
        call = name
    parts = re.split(r"(?<=,) (?=[*\w]+[:,])", opening + call + ("" if is_entered else returns))
    lines = [parts[0]]
    for part in parts[1:]:
        lines[-1:] = [f"{lines[-1]} {part}"] if len(lines[-1] + part) < 100 else [lines[-1], f"    {part}"]
    yield "\n".join(["```python", *lines, "```"])
    yield ast.get_docstring(node) or ""


def _fields(kind: type) -> dict[str, list[str]]:
    """The name, type, default and meaning of each field, with those that are inherited."""
    found = {}
    for base in (each for each in reversed(kind.__mro__) if each.__module__.startswith("surecall")):
        node, lines = _source(base)
        for each in (each for each in node.body if isinstance(each, ast.AnnAssign)):
            if not (name := ast.unparse(each.target)).startswith("_"):
                described = getattr(getattr(kind, "model_fields", {}).get(name), "description", None)
                meaning = described or _comment(each, lines)
                found[name] = [f"`{name}`", f"`{_type(each.annotation)}`", _default(each.value), meaning]
    return found


def _type(node: Any) -> str:
    if isinstance(node, ast.Subscript) and ast.unparse(node.value) == "Annotated":
        return _type(node.slice.elts[0])
    return node.value if isinstance(node, ast.Constant) else ast.unparse(node)


def _default(node: Any) -> str:
    if isinstance(node, ast.Call) and ast.unparse(node.func).lower() == "field":
        given = {each.arg: each.value for each in node.keywords}
        if factory := given.get("default_factory"):
            return f"`{ast.unparse(factory.body) if isinstance(factory, ast.Lambda) else ast.unparse(factory) + '()'}`"
        node = given.get("default")
    return f"`{ast.unparse(node)}`" if node and not ast.unparse(node).startswith("cast(") else ""


def _comment(node: Any, lines: list[str]) -> str:
    above = [lines[node.end_lineno - 1].partition("  # ")[2]]
    for line in reversed(lines[: node.lineno - 1]):
        if not line.lstrip().startswith("# "):
            break
        above.insert(0, line.lstrip()[2:])
    text = " ".join(above).strip()
    return "" if text.startswith(("noqa", "type:")) else text


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "`module:agent` names the variable `agent` in `module.py`, which is in the current folder or is given by its "
        "path. The commands read the same [settings](settings.md) as the workers, and "
        "[troubleshooting](../troubleshooting.md#exit-codes) explains their exit codes."
    )
    yield _table(["Command", "What it does"], ([f"[`{name}`](#{name})", it[1]] for name, it in cli.COMMANDS.items()))
    commands = typer.main.get_command(cli._app(list(cli.COMMANDS))).commands
    for name in cli.COMMANDS:
        yield from _command(name, commands[name])


def _command(name: str, command: Any) -> Iterator[str]:
    yield f"{'###' if ' ' in name else '##'} {name}"
    yield inspect.cleandoc(command.help or "")
    rows = []
    for each in (each for each in command.params if not getattr(each, "hidden", False)):
        is_option = each.opts[0].startswith("-")
        spelled = ", ".join([*each.opts, *each.secondary_opts]) if is_option else each.name.upper()
        default = "required" if each.required else f"`{each.default}`" if each.default else ""
        rows.append([f"`{spelled}`", default, each.help or ""])
    yield _table(["Argument or option", "Default", "Meaning"], rows)
    for inner, it in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {inner}", it)


def _settings() -> Iterator[str]:
    yield "# Settings, limits and metrics"
    yield (
        "Settings are environment variables. `TEMPORAL_ADDRESS`, `TEMPORAL_NAMESPACE`, `TEMPORAL_API_KEY` and the "
        "other variables of `temporalio.envconfig` say where Temporal is. [Models](../models.md) lists the providers' "
        "variables. Separate the items of a list with commas."
    )
    columns = ["Variable", "Type", "Default", "Meaning"]
    yield "## Workers, commands and the console"
    direct = [[f"`{name}`", "`str`", "", meaning] for name, meaning in READ_DIRECTLY.items()]
    yield _table(columns, [*_variables(ConsoleSettings), *_variables(TelemetrySettings), *direct])
    yield "## Cards"
    yield _table(columns, [*_variables(slack._Settings), *_variables(dingtalk._Settings)])
    yield "## The toolkit"
    sections = [name for name in ops.__all__ if name != "Toolkit"]
    rows = [row for name in sections for row in _variables(getattr(ops, name), f"OPS_{name}_")]
    yield _table(columns, [*rows, *_variables(ops.Toolkit, "OPS_", leave_out=[name.lower() for name in sections])])
    yield "## Limits"
    yield "Input past a limit is refused at once. These are not settings."
    node, lines = _source(limits)
    named = {ast.unparse(each.targets[0]): each for each in node.body if isinstance(each, ast.Assign)}
    rows = [[f"`{name}`", f"{getattr(limits, name):,}", _comment(each, lines)] for name, each in named.items()]
    yield _table(["Limit", "Value", "Meaning"], (row for row in rows if row[0].startswith(("`MAX", "`HOOK"))))
    yield "## Metrics"
    yield "Every metric has the label `agent`. [Production](../production.md#metrics) says how to read them."
    yield _table(["Metric", "Further labels", "Meaning"], _metrics())


def _variables(kind: type, prefix: str = "", leave_out: Iterable[str] = ()) -> list[list[str]]:
    fields = _fields(kind).items()
    return [[f"`SURECALL_{prefix}{name}`".upper(), *row[1:]] for name, row in fields if name not in leave_out]


def _metrics() -> Iterator[list[str]]:
    metrics = Metrics()
    for each in (each for each in vars(metrics).values() if each is not metrics.registry):
        for family in each.collect():
            labels = getattr(each, "_labelnames", None) or family._labelnames
            name = family.name + "_total" * (family.type == "counter")
            yield [f"`{name}`", ", ".join(f"`{label}`" for label in labels[1:]), family.documentation]


def _http() -> Iterator[str]:
    yield "# HTTP"
    yield (
        "These are the console's routes. [The HTTP API](../http-api.md) shows how to use them, and a running console "
        "serves them with their schemas at `/docs` and `/openapi.json`."
    )
    document = create_app(None).openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"## {method.upper()} {path}"
            yield operation.get("description", "")
            rows = [[it["name"], it["in"], it.get("required"), it] for it in operation.get("parameters", ())]
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            body = document["components"]["schemas"].get(body.get("$ref", "").rpartition("/")[2], {})
            required = body.get("required", ())
            rows += [[name, "body", name in required, it] for name, it in body.get("properties", {}).items()]
            yield _table(
                ["Name", "In", "Required", "Meaning"],
                ([f"`{name}`", at, "yes" if must else "", it.get("description", "")] for name, at, must, it in rows),
            )
            *others, last = sorted(operation["responses"])
            yield f"The status of its answer is {', '.join(others)}{' or ' if others else ''}{last}."


def _table(columns: list[str], rows: Iterable[list[str]]) -> str:
    lines = [" | ".join(_cell(cell) for cell in [*row[:-1], _capitalised(row[-1])]) for row in rows]
    return "\n".join(
        f"| {line} |" for line in [" | ".join(columns), " | ".join(["---"] * len(columns)), *lines] if lines
    )


def _capitalised(text: str) -> str:
    return text if text.startswith("module:") else text[:1].upper() + text[1:]


def _cell(text: str) -> str:
    """No spelling of a bar inside code in a table works both on GitHub and in MkDocs."""
    return " ".join(text.replace(" | ", " or ").replace("|", "/").split())


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
