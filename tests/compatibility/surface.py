"""Everything that a program can be written against, as a set of lines. A later release may only add to it."""

import inspect
from importlib import import_module

import typer.main
from pydantic import BaseModel

from surecall import cli, contract
from surecall.console import api
from surecall.console.server import ROUTERS
from surecall.workflows.served import WORKFLOWS

MODULES = ("", ".models", ".notify", ".routing", ".telemetry", ".testing", ".tools.ops", ".workflows")
MODULES += (".codec", ".tools")
PAYLOADS = ("RunRequest", "ToolRequest", "UndoRequest", "Say", "Decision", "DecisionReply", "Status", "Pending")
PAYLOADS += ("RunResult", "CallRecord", "Usage", "Seal", "ResumeRequest", "Completion", "CompletionReply", "RunEnded")
# Of these classes, users are promised less than their attributes.
ONLY = {"surecall.Tool": {"from_schema"}}
ONLY |= {"surecall.Session": {"say", "call", "tools", "langchain_tools"}}
ONLY |= {f"surecall.{name}": set() for name in ("Allow", "Deny", "MCPServers", "OpenAPI", "Router", "routing.Router")}
NEVER_BUILT_BY_USERS = (
    "surecall.Tool",
    "surecall.Run",
    "surecall.RunFailed",
    "surecall.Session",
    "surecall.testing.TestClient",
)
NEVER_BUILT_BY_USERS += ("surecall.tools.ask_user", "surecall.tools.sleep")


def surface():
    lines = set()
    for suffix in MODULES:
        module = import_module(f"surecall{suffix}")
        for name in module.__all__:
            lines |= set(_describe(f"surecall{suffix}.{name}", getattr(module, name)))
    for name in PAYLOADS:
        lines |= set(_describe(f"surecall.contract.{name}", getattr(contract, name)))
    lines |= {f"tool option {name}" for name in import_module("surecall.tools.options").ToolOptions.__annotations__}
    lines |= {f"workflow {each.__name__}" for each in WORKFLOWS}
    routes = [each for router in ROUTERS for each in router.routes if router is api.router or "/api/" in each.path]
    lines |= {f"route {method} {each.path}" for each in routes for method in each.methods}
    lines |= set(_commands("surecall", typer.main.get_command(cli._app(list(cli.COMMANDS)))))
    return lines


def _describe(path, thing):
    yield path
    if inspect.isclass(thing) and issubclass(thing, BaseModel):
        for name, field in thing.model_fields.items():
            yield f"{path}.{name}"
            yield f"{path} requires {name}" if field.is_required() else f"{path}.{name} is optional"
    elif callable(thing) and path not in NEVER_BUILT_BY_USERS and _has_signature(thing):
        for place, each in enumerate(inspect.signature(thing).parameters.values()):
            if each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                yield f"{path}({each.name}=)"
                yield (
                    f"{path} requires {each.name}"
                    if each.default is each.empty
                    else f"{path}({each.name}=) is optional"
                )
                if each.kind != each.KEYWORD_ONLY:
                    yield f"{path}({each.name}=) is at {place}"
    if inspect.isclass(thing):
        promised = ONLY.get(path)
        for name, member in inspect.getmembers(thing, inspect.isfunction):
            ours = member.__module__.startswith("surecall") and not name.startswith("_")
            if ours and (promised is None or name in promised):
                yield from _describe(f"{path}.{name}", member)


def _has_signature(thing):
    return inspect.isfunction(thing) or inspect.isfunction(getattr(thing, "__init__", None))


def _commands(path, command):
    yield path
    for parameter in command.params:
        yield from (f"{path} {flag}" for flag in parameter.opts)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", inner)
