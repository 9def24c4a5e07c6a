"""`surecall audit --against`."""

import asyncio
import time
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from surecall._utils.text import clip, dumps
from surecall.admin.loading import load_agent
from surecall.admin.review import Change, Verdict, review, runtimes
from surecall.cli.options import age
from surecall.cli.output import local_time, note, say, say_json, say_lines
from surecall.cli.tenants import mention_other_tenants, not_found, place
from surecall.protocol.errors import SurecallError
from surecall.store import runs, tables
from surecall.store.database import Store
from surecall.store.runs import StoredRun
from surecall.store.tenants import TenantStore

_MOST_RUNS = 10_000
_HEADINGS: dict[Verdict, str] = {
    "refused": "Would be refused",
    "approval": "Would go to people",
    "not_checked": "Could not be checked",
}


async def against(spec: str, run: str | None, since: str | None, tenant: str | None, as_json: bool) -> None:
    start = time.time() - age("--since", since).total_seconds() if since else 0
    agent = await asyncio.to_thread(load_agent, spec)
    async with Store() as whole, runtimes(agent, whole) as family:
        store = TenantStore(whole, tenant)
        if run:
            roots = [await _root(store, run, list(family))]
        else:
            await mention_other_tenants(tenant)
            recent = tables.runs.c.agent.in_(family), tables.runs.c.started_at >= start
            roots = await store.read(runs.latest, _MOST_RUNS, *recent)
        if len(roots) == _MOST_RUNS:
            note(f"Only the latest {_MOST_RUNS:,} runs are looked at.")
        count, changes = await review(family, roots)
    if as_json:
        return say_json([_as_plain_data(change) for change in changes])
    for change in changes:
        say_lines(_lines(change))
    counts = Counter(change.verdict for change in changes)
    say(f"Looked at {count} calls in {len(roots)} runs of {agent.name}, in {place(store)}.")
    return say(" ".join(f"{heading}: {counts[verdict]}." for verdict, heading in _HEADINGS.items()))


async def _root(store: TenantStore, name: str, agents: list[str]) -> StoredRun:
    if (found := await store.read(runs.find, name)) is None:
        raise not_found(store, f"there is no run {name}", "runs")
    root = await store.read(runs.get, found.root_id)
    if root.agent not in agents:
        raise SurecallError(f"run {name} is of the agent {root.agent}, but --against names {agents[0]}")
    return root


def _lines(change: Change) -> list[str]:
    call, outcome = change.call, f" as {change.outcome}" if change.outcome else ""
    tenant = f" of the tenant {call.run.tenant}" if call.run.tenant else ""
    return [
        f"{_HEADINGS[change.verdict]}{outcome}: {call.tool} {clip(dumps(call.shown), 400)} ({call.id})",
        f"  {change.reason}",
        f"  Made at {local_time(call.made_at)} in run {call.workflow_id}{tenant}. Its outcome was: {call.outcome}.",
        "",
    ]


def _as_plain_data(change: Change) -> dict[str, Any]:
    call = change.call
    return {
        "id": call.workflow_id,
        "run_id": call.run.id,
        "tenant": call.run.tenant,
        "call_id": call.id,
        "time": datetime.fromtimestamp(call.made_at, UTC).isoformat(timespec="seconds"),
        "tool": call.tool,
        "arguments": call.shown,
        "outcome": call.outcome,
        "verdict": change.verdict,
        "refused_as": change.outcome or None,
        "reason": change.reason,
    }
