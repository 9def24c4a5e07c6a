"""The `surecall` command. Only the module of the command that is asked for is imported."""

import inspect
import io
import os
import sys
from collections.abc import Callable
from importlib import import_module

import typer

from surecall.cli.output import note
from surecall.protocol.errors import SurecallError

# A command is a typer function, `def` or `async def`, in a module of this package.
COMMANDS = {
    "demo": ("demo:demo", "Watch one request run, with everything started for you."),
    "dev": ("serving:dev", "Run a Temporal dev server, a worker and the console."),
    "worker": ("serving:worker", "Serve an agent."),
    "mcp": ("gateway:mcp", "Serve guarded tools to any MCP client."),
    "console": ("console:console", "Serve the web console for approvers."),
    "accounts": ("console:account_commands", "Manage who can sign in to the console."),
    "manifest": ("manifest:manifest", "Print what Slack or DingTalk needs to show cards."),
    "run": ("running:run", "Start a request, and show its steps."),
    "chat": ("running:chat", "Talk with an agent."),
    "batch": ("batch:batch", "Call a tool for each row of a file, under one approval."),
    "runs": ("listing:runs", "List the latest runs."),
    "approvals": ("listing:approvals", "List the calls that wait for a person."),
    "approve": ("deciding:approve", "Let a waiting call run, as it is or edited."),
    "reject": ("deciding:reject", "Refuse a waiting call."),
    "settle": ("deciding:settle", "Say whether a write of unknown outcome happened."),
    "answer": ("answering:answer", "Answer a question that the model has put to the user."),
    "complete": ("answering:complete", "Give a deferred call its result."),
    "status": ("running:status", "Say what a run is doing, and what it waits for."),
    "resume": ("running:resume", "Carry on a run that failed or reached a limit."),
    "cancel": ("running:cancel", "Stop a run."),
    "undo": ("running:undo", "Take back the writes of a run that has ended."),
    "pause": ("pausing:pause", "Stop an agent's writes."),
    "unpause": ("pausing:unpause", "Let an agent's writes go on."),
    "pauses": ("pausing:pauses", "List the pauses that are in force."),
    "key": ("keys_and_limits:key", "Show the write that holds a key."),
    "free-key": ("keys_and_limits:free_key", "Let an operation with a key happen again."),
    "limits": ("keys_and_limits:limits", "Show how much of each limit is used."),
    "writes": ("ledger:writes", "List, add up or export the ledger's writes."),
    "reconcile": ("reconcile:reconcile", "Hold the ledger against another service's export."),
    "audit": ("audit:audit", "Show, verify or export a run's record, or try new rules on it."),
    "prune": ("prune:prune", "Delete old runs from the store."),
    "forget": ("prune:forget", "Erase someone's words from the store and Temporal."),
    "recover": ("recover:recover", "Enter the writes that a restored store lacks."),
    "migrate": ("migrate:migrate", "Bring the store's tables up to this release."),
    "describe": ("releases:describe", "Print what an agent may do, on one page."),
    "diff": ("releases:diff", "List what a release makes looser or stricter."),
    "trial": ("review:trial", "Say what the writes of dry runs would have done."),
    "doctor": ("doctor:doctor", "Check Temporal, the store, the model and the workers."),
    "init": ("init:init", "Write a small project."),
    "route": ("route:route", "Show which tools a request is offered, and why."),
    "lint": ("lint:lint", "Find what makes a model choose tools badly."),
    "eval": ("evaluate:evaluate", "Compare models on a file of cases."),
}


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Temporal and other libraries read their own variables, which a shell may have loaded from a file with CRLF.
    os.environ.update({name: value[:-1] for name, value in os.environ.items() if value.endswith("\r")})
    try:
        _app(sys.argv[1:2])(prog_name="surecall")
    except SurecallError as error:
        note(f"error: {' '.join(str(error).split())}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _app(chosen: list[str]) -> typer.Typer:
    app = typer.Typer(
        help="A durable runtime for agents whose tool calls matter.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, (target, summary) in COMMANDS.items():
        command = _load(target) if name in chosen else _not_loaded
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, short_help=summary)(command)
    return app


def _load(target: str) -> Callable[..., None]:
    module, _, name = target.partition(":")
    command: Callable[..., None] = getattr(import_module(f"{__name__}.{module}"), name)
    if inspect.iscoroutinefunction(command):
        from surecall.cli.stopping import stoppable

        return stoppable(command)
    return command


def _not_loaded() -> None:
    raise SurecallError("the command must come first: see `surecall --help`")
