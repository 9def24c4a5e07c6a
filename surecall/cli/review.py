"""`surecall audit --against` and `surecall trial`."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Annotated, Any

import typer
from sqlalchemy import select

from surecall._utils.text import clip, dumps
from surecall.admin.loading import load_agent
from surecall.admin.past_calls import MOST_RUNS, PastCall, past_calls
from surecall.admin.rechecking import runtimes
from surecall.admin.review import LOOSER, Change, Verdict, is_reviewable, review
from surecall.admin.trial_report import WOULD, Tally, trial_report
from surecall.cli.options import AgentName, age, agent_name
from surecall.cli.output import AsJson, local_time, note, say, say_json, say_lines, say_table
from surecall.cli.tenants import AllTenants, Tenant, mention_other_tenants, not_found, place, scope
from surecall.guards.amounts import plain_number
from surecall.protocol.errors import SurecallError
from surecall.store import runs, tables
from surecall.store.database import Store
from surecall.store.runs import StoredRun
from surecall.store.tenants import TenantStore

_HEADINGS: dict[Verdict, str] = {
    "unasked": "Would now run unasked",
    "other_approval": "Would pass with fewer or other people",
    "refused": "Would be refused",
    "approval": "Would go to people",
    "not_checked": "Could not be checked",
}


async def against(spec: str, run: str | None, since: str | None, tenant: str | None, as_json: bool) -> None:
    start = _start(since)
    agent = await asyncio.to_thread(load_agent, spec)
    async with Store() as whole, runtimes(agent, whole) as family:
        store = TenantStore(whole, tenant)
        roots = [await _root(store, run, list(family))] if run else await _recent(store, list(family), start)
        calls = list(filter(is_reviewable, await _calls(store, roots)))
        changes = await review(family, calls)
    if as_json:
        return say_json([_as_plain_data(change) for change in changes])
    for change in changes:
        say_lines(_lines(change))
    counts = Counter(change.verdict for change in changes)
    say(f"Looked at {len(calls)} calls in {len(roots)} runs of {agent.name}, in {place(store)}.")
    return say(" ".join(f"{heading}: {counts[verdict]}." for verdict, heading in _HEADINGS.items()))


async def trial(
    agent: AgentName,
    since: Annotated[str | None, typer.Option(help="Only runs as young as this, such as 7d.")] = None,
    tenant: Tenant = "",
    all_tenants: AllTenants = False,
    as_json: AsJson = False,
) -> None:
    """Say, for each tool, which writes of an agent's dry runs would have run, waited or been refused."""
    name, start, members = await agent_name(agent), _start(since), tables.runs.alias()
    async with TenantStore.open(scope(tenant, all_tenants)) as store:
        await mention_other_tenants(store.tenant)
        with_it = tables.runs.c.id.in_(select(members.c.root_id).where(members.c.agent == name))
        roots = await _latest(store, with_it, tables.runs.c.started_at >= start)
        report = trial_report(await _calls(store, roots))
    if as_json:
        rows = (
            {"agent": key[0], "tool": key[1], **{it: _plain(row[it]) for it in WOULD}} for key, row in report.items()
        )
        return say_json(list(rows))
    if not report:
        return say(f"No dry run of {name} has tried a write, in {place(store)}.")
    table = [
        (tool if owner == name else f"{owner}/{tool}", "be refused" if would == "refused" else would, *_cells(tally))
        for (owner, tool), row in report.items()
        for would, tally in row.items()
    ]
    say_table(("TOOL", "WOULD", "CALLS", "TOTALS", "FOR WHOM, OR WHY"), *table)
    ran, waited, refused = (sum(row[would].calls for row in report.values()) for would in WOULD)
    return say(f"In all, {ran} would have run, {waited} would have waited, and {refused} would have been refused.")


def _plain(tally: Tally) -> dict[str, Any]:
    totals = {name: plain_number(amount) for name, amount in tally.totals.items()}
    return {"calls": tally.calls, "totals": totals, "reasons": dict(tally.reasons)}


def _cells(tally: Tally) -> tuple[str, str, str]:
    totals = ", ".join(f"{name}: {plain_number(amount)}" for name, amount in tally.totals.items())
    return str(tally.calls), totals, ", ".join(f"{name}: {count}" for name, count in tally.reasons.most_common())


def _start(since: str | None) -> float:
    return time.time() - age("--since", since).total_seconds() if since else 0


async def _recent(store: TenantStore, agents: Collection[str], start: float) -> list[StoredRun]:
    await mention_other_tenants(store.tenant)
    return await _latest(store, tables.runs.c.agent.in_(agents), tables.runs.c.started_at >= start)


async def _latest(store: TenantStore, *which: Any) -> list[StoredRun]:
    if len(roots := await store.read(runs.latest, MOST_RUNS, *which)) == MOST_RUNS:
        note(f"Only the latest {MOST_RUNS:,} runs are looked at.")
    return roots


async def _calls(store: TenantStore, roots: list[StoredRun]) -> list[PastCall]:
    """The runs are the tenant's already."""
    return [call for root in roots for call in await store.read_shared(past_calls, root)]


async def _root(store: TenantStore, name: str, agents: list[str]) -> StoredRun:
    if (found := await store.read(runs.find, name)) is None:
        raise not_found(store, f"there is no run {name}", "runs")
    root = await store.read(runs.get, found.root_id)
    if root.agent not in agents:
        raise SurecallError(f"run {name} is of the agent {root.agent}, but --against names {agents[0]}")
    return root


def _lines(change: Change) -> list[str]:
    call, outcome = change.call, f" as {change.outcome}" if change.verdict == "refused" else ""
    tenant = f" of the tenant {call.run.tenant}" if call.run.tenant else ""
    return [
        f"{_HEADINGS[change.verdict]}{outcome}: {call.tool} {clip(dumps(call.shown), 400)} ({call.id})",
        f"  {change.reason}",
        f"  Made at {local_time(call.made_at)} in run {call.workflow_id}{tenant}. Its outcome was: {call.outcome}.",
        "",
    ]


def _as_plain_data(change: Change) -> dict[str, Any]:
    call, verdict = change.call, change.verdict
    return {
        "id": call.workflow_id,
        "run_id": call.run.id,
        "tenant": call.run.tenant,
        "call_id": call.id,
        "time": datetime.fromtimestamp(call.made_at, UTC).isoformat(timespec="seconds"),
        "tool": call.tool,
        "arguments": call.shown,
        "outcome": call.outcome,
        "direction": "looser" if verdict in LOOSER else None if verdict == "not_checked" else "stricter",
        "verdict": verdict,
        "refused_as": change.outcome if verdict == "refused" else None,
        "reason": change.reason,
    }
