"""`surecall run`, `chat`, `status`, `resume`, `cancel` and `undo`."""

import asyncio
import contextlib
import shlex
import sys
from collections.abc import AsyncIterator
from typing import Annotated, Any, TypedDict

import temporalio.client
import typer
from temporalio.client import WorkflowExecutionDescription

from surecall._utils.text import fold
from surecall.cli.connection import connect, no_worker, require_worker
from surecall.cli.options import AgentName, Context, DryRun, ReadOnly, RunName, agent_name, attachment, read_context
from surecall.cli.output import AsJson, note, say, say_json, say_lines, say_text
from surecall.cli.questions import ask_the_starter, described, how_to_answer
from surecall.cli.steps import as_plain_data, report_of, say_ending, say_writes
from surecall.cli.tenants import Tenant, flag
from surecall.cli.terminal import is_attended, login_name, next_message
from surecall.cli.watching import STATES, Watch, ending_of, exit_as
from surecall.client import Client, Run, RunFailed
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import Pending, RunResult, Status
from surecall.store import runs
from surecall.store.executions import describe, is_running, last_execution
from surecall.store.tenants import TenantStore

User = Annotated[str, typer.Option(help="Whom the run is for. Your login name by default.")]
Roles = Annotated[list[str] | None, typer.Option("--role", help="A role of that user. May be repeated.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the run's id, and do not wait.")]

_PICKUP_SECONDS = 10
_CANCEL_SECONDS = 15


class _Caller(TypedDict):
    user: str
    roles: list[str]
    tenant: str


async def run(
    agent: AgentName,
    request: Annotated[str, typer.Argument(help="What to do.")],
    user: User = "",
    roles: Roles = None,
    tenant: Tenant = "",
    context: Context = None,
    id: Annotated[str | None, typer.Option(help="Starting twice with one id gives one run.")] = None,
    attach: Annotated[
        list[str] | None, typer.Option(metavar="FILE_OR_URL", help="An image or a document. May be repeated.")
    ] = None,
    read_only: ReadOnly = False,
    dry_run: DryRun = False,
    undo_on_failure: Annotated[bool, typer.Option("--undo-on-failure", help="Or when it is cancelled.")] = False,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Start a request on an agent that a worker serves, and show its steps.

    Exits with 3 if a write did not succeed or the run was cancelled or reached a limit, and with 1 if it failed.
    """
    caller, facts = _caller(user, roles, tenant), read_context(context or [])
    options: dict[str, Any] = {"id": id, "read_only": read_only, "undo_on_failure": undo_on_failure}
    options |= {"dry_run": dry_run, "attachments": [attachment(each) for each in attach or ()]}
    temporal, client = await _served(agent)
    started = await client.start(request, **caller, context=facts, **options)
    await _require_pickup(temporal, started, withdraw=id is None)
    if detach:
        _say_id(started, as_json)
    else:
        await _watch_to_the_end(started, caller, as_json)


async def chat(
    agent: AgentName,
    user: User = "",
    roles: Roles = None,
    tenant: Tenant = "",
    context: Context = None,
    read_only: ReadOnly = False,
    dry_run: DryRun = False,
) -> None:
    """Talk with an agent that a worker serves: one message a line. Ctrl-D ends the conversation."""
    caller, facts = _caller(user, roles, tenant), read_context(context or [])
    temporal, client = await _served(agent)
    if (message := await next_message("> ")) is None:
        return
    stream = is_attended() and sys.stdout.isatty()
    options: dict[str, Any] = {"keep_open": True, "read_only": read_only, "dry_run": dry_run, "stream": stream}
    started = await client.start(message, **caller, context=facts, **options)
    await _require_pickup(temporal, started, withdraw=True)
    async with _watching(started, caller) as watch:
        turn = 1
        while (answer := await watch.turn(turn)) is not None:
            if answer.strip() != watch.steps.streamed_text.strip():
                say_text(answer)
            watch.steps.streamed_text, turn = "", turn + 1
            if (message := await watch.unless_ended(next_message("> "))) is None:
                with contextlib.suppress(SurecallError):  # it has ended by itself
                    await started.close()
                break
            await started.say(message)
        ending = await watch.end()
    if getattr(ending, "status", None) == "completed":
        say_writes(report_of(ending))
    else:
        say_ending(ending)
    exit_as(ending)


async def status(run: RunName, tenant: Tenant = "", as_json: AsJson = False) -> None:
    """Say what a run is doing, and what it waits for: people, a result, a model, the store or a timer."""
    temporal = await connect()
    workflow = await _workflow(temporal, run, tenant)
    if is_running(workflow):
        await require_worker(temporal, workflow.task_queue)
        found = await Run(temporal, workflow.id).status()
    else:
        found = Status(state="done", pending=[])
    if as_json:
        return say_json(
            {"id": workflow.id, **found.model_dump(mode="json", include={"state", "pending", "waiting_for"})}
        )
    say(f"Run {workflow.id}: {STATES[found.state]}.")
    say_lines(f"It waits for {cause}." for cause in found.waiting_for)
    for item in found.pending:
        say_lines(described(item))
    if not is_running(workflow):
        say_ending(ending := await ending_of(Run(temporal, workflow.id)))
        say_lines([f"The {ending}"] if isinstance(ending, RunFailed) else [])
    return None


async def resume(
    run: RunName,
    user: Annotated[str, typer.Option(help="Who resumes it. The run stays its own user's.")] = "",
    roles: Roles = None,
    tenant: Tenant = "",
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Carry on a run that failed or reached a limit. Nothing that happened is done again. Exits as `run` does."""
    caller, temporal = _caller(user, roles, tenant), await connect()
    stored, client = await _served_run(temporal, run, tenant)
    started = await client.resume(run, tenant=tenant, by=caller["user"])
    await _require_pickup(temporal, started, withdraw=False)
    if detach:
        return _say_id(started, as_json)
    is_starter = stored is not None and fold(stored.user) == fold(caller["user"])
    async with _watching(started, caller, is_starter) as watch:
        ending = await watch.idle() or await watch.end()
    if not isinstance(ending, Status):
        return _report(started, ending, as_json)
    note(f"The conversation is open again, as {started.id}, and waits for the user's next message.")
    return (
        say_json({"id": started.id, "status": "idle", "answer": ending.answer}) if as_json else say_text(ending.answer)
    )


async def cancel(run: RunName, tenant: Tenant = "") -> None:
    """Stop a run. A write that has begun is waited for, so that the result tells the truth about it."""
    temporal = await connect()
    workflow = await _workflow(temporal, run, tenant)
    if not is_running(workflow):
        audit = f"surecall audit {shlex.quote(run)}{flag(tenant)}"
        raise SurecallError(f"run {run} has already ended: see what it did with `{audit}`")
    stopping = Run(temporal, workflow.id)
    await stopping.cancel()
    note(f"Asked run {workflow.id} to stop.")
    await require_worker(temporal, workflow.task_queue)
    try:
        say_ending(await asyncio.wait_for(ending_of(stopping), _CANCEL_SECONDS))
    except TimeoutError:
        say("It has not ended yet: it waits for a write, an undo or a worker. `surecall runs` shows when it has.")


async def undo(
    run: RunName,
    user: User = "",
    roles: Roles = None,
    tenant: Tenant = "",
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Take back the writes of a run that has ended, from the last to the first. Exits with 3 if one is left."""
    caller, temporal = _caller(user, roles, tenant), await connect()
    _, client = await _served_run(temporal, run, tenant)
    started = await client.undo(run, **caller, dry_run=dry_run)
    await _require_pickup(temporal, started, withdraw=True)
    await _watch_to_the_end(started, caller, as_json)


def _caller(user: str, roles: list[str] | None, tenant: str) -> _Caller:
    return {"user": user or login_name(), "roles": roles or [], "tenant": tenant}


async def _served(agent: str) -> tuple[temporalio.client.Client, Client]:
    agent, temporal = await agent_name(agent), await connect()
    await require_worker(temporal, agent)
    return temporal, Client(temporal, agent)


async def _served_run(
    temporal: temporalio.client.Client, run: str, tenant: str
) -> tuple[runs.StoredRun | None, Client]:
    stored = await _stored(run, tenant)
    agent = stored.agent if stored else (await _workflow(temporal, run, tenant)).task_queue
    await require_worker(temporal, agent)
    return stored, Client(temporal, agent)


async def _stored(name: str, tenant: str) -> runs.StoredRun | None:
    with contextlib.suppress(SurecallError):  # Temporal may know the run all the same
        async with TenantStore.open(tenant) as store:
            return await store.read(runs.find, name)
    return None


async def _workflow(temporal: temporalio.client.Client, name: str, tenant: str) -> WorkflowExecutionDescription:
    """Another tenant's run is reported as missing."""
    workflow = await describe(temporal, name)
    is_first = workflow and is_running(workflow) and workflow.workflow_type != "ResumeRun"
    stored = None if is_first else await _stored(name, tenant)
    if stored and stored.resumed_as:  # the store knows its tenant, which a resume's request may leave out
        if resumed := await last_execution(temporal, *stored.execution):
            return resumed
    elif stored and workflow is None:
        workflow = await describe(temporal, stored.workflow_id)
    if workflow is None or await Run(temporal, workflow.id).tenant() != tenant:
        raise SurecallError(f"Temporal has no run {name}: check --tenant, and see `surecall runs{flag(tenant)}`")
    return workflow


async def _require_pickup(temporal: temporalio.client.Client, started: Run, *, withdraw: bool) -> None:
    """Checks that a worker takes the run, since Temporal still lists a dead worker for a while.

    With `withdraw`, a run that nobody takes is ended, so that a later worker does not carry it out by surprise.
    """
    handle = temporal.get_workflow_handle(started.id)
    for _ in range(_PICKUP_SECONDS * 10):
        if (workflow := await handle.describe()).history_length > 2:  # started, and its first task scheduled
            return
        await asyncio.sleep(0.1)
    if withdraw:
        await handle.terminate(reason="no worker took the run")
    raise no_worker(workflow.task_queue, f", so run {started.id} {'was withdrawn' if withdraw else 'waits for one'}")


@contextlib.asynccontextmanager
async def _watching(started: Run, caller: _Caller, is_starter: bool = True) -> AsyncIterator[Watch]:
    async def answer(run: Run, item: Pending) -> None:
        if is_starter:
            await ask_the_starter(run, item, caller["user"], caller["roles"])
        else:
            note(*how_to_answer(item))

    note(f"Run {started.id}")
    try:
        async with Watch(started, caller["tenant"], answer) as watch:
            yield watch
    except asyncio.CancelledError:
        command = f"surecall cancel {shlex.quote(started.id)}{flag(caller['tenant'])}"
        note(f"The run goes on without you. To stop it: {command}")
        raise


async def _watch_to_the_end(started: Run, caller: _Caller, as_json: bool) -> None:
    async with _watching(started, caller) as watch:
        ending = await watch.end()
    _report(started, ending, as_json)


def _say_id(started: Run, as_json: bool) -> None:
    if as_json:
        say_json({"id": started.id})
    else:
        say(started.id)


def _report(started: Run, ending: RunResult | RunFailed, as_json: bool) -> None:
    if as_json:
        say_json({"id": started.id, **as_plain_data(ending)})
    else:
        say_ending(ending)
    exit_as(ending)
