"""`surecall runs` and `surecall approvals`. The store lists them, and Temporal says which are still alive."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated

import typer
from pydantic import ValidationError
from sqlalchemy import Connection
from temporalio.client import Client
from tzlocal import get_localzone

from surecall._utils.text import clip
from surecall.admin.sweeping import Sweep
from surecall.cli.connection import connect, with_local_server
from surecall.cli.output import AsJson, local_time, note, say, say_json, say_lines, say_table
from surecall.cli.questions import described, how_to_answer
from surecall.cli.tenants import AllTenants, Tenant, mention_other_tenants, place, scope
from surecall.core.waits import HEADINGS
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import PendingKind, Waiting, explain
from surecall.store import inbox, indexing, pending, search
from surecall.store.executions import describe, is_running, last_execution
from surecall.store.runs import StoredRun, family, latest
from surecall.store.tenants import TenantStore

Limit = Annotated[int, typer.Option(min=1, max=10_000, help="The most to list.")]

_AT_ONCE = 25  # questions to Temporal


async def runs(
    words: Annotated[list[str] | None, typer.Argument(help="Words and ids in the messages or the arguments.")] = None,
    agent: Annotated[str, typer.Option(help="Only this agent's.")] = "",
    user: Annotated[str, typer.Option(help="Only this user's.")] = "",
    tool: Annotated[str, typer.Option(help="Only those with a call of this tool.")] = "",
    outcome: Annotated[str, typer.Option(help="Only those with a call that ended so, such as rejected.")] = "",
    status: Annotated[str, typer.Option(help="Only those that recorded this status, such as failed.")] = "",
    approver: Annotated[str, typer.Option(help="Only those with a call that this person decided.")] = "",
    since: Annotated[str, typer.Option(help="The first day, such as 2027-01-31, or a time.")] = "",
    until: Annotated[str, typer.Option(help="The last day, or a time.")] = "",
    limit: Limit = 20,
    tenant: Tenant = "",
    all_tenants: AllTenants = False,
    as_json: AsJson = False,
) -> None:
    """List the latest runs, newest first, or search them."""
    given = {"q": " ".join(words or ()), "agent": agent, "user": user, "tool": tool, "outcome": outcome}
    try:
        filters = search.Filters(**given, status=status, approver=approver, since=since, until=until)
    except ValidationError as error:
        raise SurecallError(explain(error)) from None
    temporal, turns = await connect(), asyncio.Semaphore(_AT_ONCE)
    async with TenantStore.open(scope(tenant, all_tenants)) as store:
        await mention_other_tenants(store.tenant)
        found = await _find(store, filters, limit)
        statuses = await asyncio.gather(*(_status(temporal, store, run, turns) for run in found))
    rows = list(zip(found, statuses, strict=True))
    if as_json:
        say_json([_as_plain_data(*row) for row in rows])
    elif rows:
        table = [("TENANT", "RUN", "STARTED", "STATUS", "USER", "REQUEST"), *(_as_cells(*row) for row in rows)]
        say_table(*(cells if all_tenants else cells[1:] for cells in table))
    else:
        say(f"No runs in {place(store)}.")


@with_local_server()
async def approvals(
    kind: Annotated[PendingKind | None, typer.Option(help="Only this kind. Left out, all but external.")] = None,
    limit: Limit = 100,
    tenant: Tenant = "",
    all_tenants: AllTenants = False,
    as_json: AsJson = False,
) -> None:
    """List the calls that wait for a person's approval, verdict or answer. The oldest come first."""
    kinds = [kind] if kind else [each for each in HEADINGS if each != "external"]
    temporal, turns = await connect(), asyncio.Semaphore(_AT_ONCE)
    async with TenantStore.open(scope(tenant, all_tenants)) as store:
        await mention_other_tenants(store.tenant)
        await Sweep(temporal, store).step()  # after a reset, it asks the run which calls still wait
        alive: list[Waiting] = []
        looked_at, found = 0, await store.read(pending.oldest, limit + 1, kinds)
        while len(found) > looked_at and len(alive) <= limit:
            batch, looked_at = found[looked_at:], len(found)
            verdicts = await asyncio.gather(*(_is_alive(temporal, item, turns) for item in batch))
            alive += [item for item, verdict in zip(batch, verdicts, strict=True) if verdict]
            found = await store.read(pending.oldest, 2 * looked_at, kinds)
        left_out = [] if kind else await store.read(pending.oldest, 1, ["external"])
        if left_out:
            note("Some calls wait for a result from outside. To list them, give --kind external.")
    if len(alive) > limit:
        note(f"More than {limit} calls wait: raise --limit to see the rest.")
    if as_json:
        return say_json([item.model_dump(mode="json", exclude={"parameters"}) for item in alive[:limit]])
    for item in alive[:limit]:
        say_lines([*described(item), *how_to_answer(item), ""])
    return (
        None
        if alive
        else say(
            f"No call of the kind {kind} waits in {place(store)}."
            if kind
            else f"Nothing waits for a person in {place(store)}."
        )
    )


async def _find(store: TenantStore, filters: search.Filters, limit: int) -> list[StoredRun]:
    """A plain list needs no index, and so writes nothing."""
    if filters == search.Filters(agent=filters.agent):
        return await store.read(latest, limit, agent=filters.agent)
    if await indexing.catch_up(store, 2):
        note("Indexing the runs that have not been searched before. If you stop it, it keeps what it has done.")
        if left := await indexing.catch_up(store, 3600):
            note(f"warning: at least {left} older runs are not indexed yet, and were not searched")
    return (await store.read(search.find, filters, get_localzone(), limit)).runs


async def _is_alive(temporal: Client, item: Waiting, turns: asyncio.Semaphore) -> bool:
    async with turns:
        return item.has_ended or is_running(await describe(temporal, item.workflow_id))


async def _status(temporal: Client, store: TenantStore, run: StoredRun, turns: asyncio.Semaphore) -> str:
    async with turns:
        execution = await last_execution(temporal, *run.execution)
    if is_running(execution):
        return "waiting" if await store.read(_has_a_waiting_call, run.id) else "running"
    if run.status != "open":
        return run.status
    return execution.status.name.lower() if execution and execution.status else "unknown"


def _has_a_waiting_call(connection: Connection, root_id: str) -> bool:
    return any(inbox.of_run(connection, member.id) for member in family(connection, root_id))


def _as_cells(run: StoredRun, status: str) -> tuple[str, ...]:
    request = clip(" ".join(run.request.split()), 60)
    return run.tenant, run.workflow_id, local_time(run.started_at), status, run.user, request


def _as_plain_data(run: StoredRun, status: str) -> dict[str, str]:
    started_at = datetime.fromtimestamp(run.started_at, UTC).isoformat(timespec="seconds")
    names = {"id": run.workflow_id, "run_id": run.id, "agent": run.agent, "user": run.user, "tenant": run.tenant}
    return {**names, "status": status, "started_at": started_at, "request": run.request}
