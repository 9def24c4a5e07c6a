"""`surecall doctor`. It downloads nothing, and sends nothing to a model."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from typing import Annotated

import typer
from temporalio.client import Client

from surecall._utils.settings import Settings
from surecall.admin.loading import load_agent
from surecall.admin.past_calls import PastCall
from surecall.admin.recovering import scope_with_new_agents
from surecall.admin.waiting_calls import waiting_calls, why_unfit
from surecall.agent import Agent
from surecall.cli import going_live
from surecall.cli.connection import connect, explained, no_worker, require_worker
from surecall.cli.output import AsJson, say_json, say_table
from surecall.console import messengers
from surecall.console.settings import read_settings
from surecall.console.site import provider_of
from surecall.core.releases import Current
from surecall.models import load_model
from surecall.models.local import LocalModel
from surecall.protocol.errors import OutcomeUnknown, SurecallError, ToolError
from surecall.store import behind, followers, pauses, releases, runs
from surecall.store.database import Store
from surecall.store.executions import is_open
from surecall.store.releases import LiveWorker
from surecall.store.runs import StoredRun
from surecall.store.tenants import TenantStore

_LATE_SECONDS = 60
_OPEN_RUNS = 100  # the latest are enough to tell which agents need a worker
_LISTED_CALLS = 50
_LOOKS = 40  # at the workers, in the time of four beats


async def doctor(
    agent: Annotated[str | None, typer.Argument(help="module:agent, to check its models and its workers too.")] = None,
    is_live: Annotated[bool, typer.Option("--live", help="Also check the agent for going live.")] = False,
    ignore: Annotated[list[str] | None, typer.Option(help="A check of --live to leave out. May be repeated.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check Temporal, the store, the model, sign-in, cards and the workers. Exits with 1 if something needs fixing."""
    if is_live and not agent:
        raise SurecallError("--live checks an agent: write `surecall doctor module:agent --live`")
    further = going_live.checks_without(ignore or ())
    results, loaded, temporal, unfinished = list[tuple[str, bool, str]](), None, None, []
    live, current, waiting = list[LiveWorker](), dict[str, Current](), list[tuple[StoredRun, PastCall]]()

    @contextlib.asynccontextmanager
    async def check(name: str) -> AsyncIterator[list[str]]:
        """Runs one check. The block reports what it found, or raises an error that says what to fix."""
        try:
            yield (found := list[str]())
            results.append((name, True, ", ".join(found)))
        except (SurecallError, ToolError, OutcomeUnknown) as error:
            results.append((name, False, " ".join(str(error).split())))

    if agent:
        async with check("agent") as found:
            loaded = await asyncio.to_thread(load_agent, agent)
            found.append(loaded.name)
    async with check("temporal") as found:
        temporal = await connect()
        found += [temporal.service_client.config.target_host, f"namespace {temporal.namespace}"]
    troubles: dict[str, str] = {}
    async with check("store") as found, TenantStore.open(None) as store:
        unfinished = await store.read(runs.unfinished, _OPEN_RUNS)
        troubles = await store.read(followers.troubles, _LATE_SECONDS)
        live = await _live_workers(store)
        current = {each.description.agent: each for each in await store.read(releases.all_current)}
        waiting = await store.read(waiting_calls, [*current, *(run.agent for run in unfinished)])
        found.append(store.location)
    if temporal and results[-1][1]:
        async with check("ledger") as found, Store() as whole:
            with explained():
                found.append(await _compared(temporal, whole, [loaded.name] if loaded else []))
    if os.environ.get("SURECALL_OIDC_ISSUER", "").strip():
        async with check("sign-in") as found:
            found += [await provider.check()] if (provider := provider_of(read_settings())) else []
    declared = {getattr(each, "service", None) for each in (loaded.notify if loaded else ())}
    for name in (each for each in messengers.NAMES if each in {*declared, *troubles, *messengers.configured()}):
        async with check(name) as found:
            found.append(await _cards(name, troubles.get(name)))
    if loaded or not agent:
        async with check("model") as found:
            found += await _models(loaded)
    if temporal:
        names = {run.agent for run in unfinished if await is_open(temporal, run)} | ({loaded.name} if loaded else set())
        for name in sorted(names | {each.agent for each in live}):
            async with check("worker") as found:
                await require_worker(temporal, name)
                found.append(f"{name} is served by {_workers(name, live, current.get(name))}")
        results += [("waiting", False, each) for each in await _unserved_calls(temporal, waiting, live, current)]
    if is_live and loaded and temporal:
        for name in further:
            async with check(name) as found:
                found.append(await going_live.CHECKS[name](loaded, temporal))
    if as_json:
        say_json([{"check": name, "ok": ok, "detail": detail} for name, ok, detail in results])
    else:
        say_table(*(("ok" if ok else "FAILED", name, detail) for name, ok, detail in results))
    if not all(ok for _, ok, _ in results):
        raise typer.Exit(1)


async def _cards(service: str, trouble: str | None) -> str:
    works = await messengers.load(service).check()
    if trouble is not None:
        raise SurecallError(trouble or "cards wait to be posted: is a console running, with these same settings?")
    return works


async def _compared(temporal: Client, store: Store, served: list[str]) -> str:
    if marks := await store.read(pauses.for_being_behind):
        raise SurecallError(behind.explained(marks[0].reason))
    found = await behind.compare(temporal, store, await scope_with_new_agents(temporal, store, served, _OPEN_RUNS))
    if found.lacks:
        raise SurecallError(behind.explained(found.lacks))
    if found.unreadable:
        raise SurecallError(f"the history of run {found.unreadable[0]} cannot be read: check SURECALL_CODEC")
    paused = sorted({each.agent for each in await store.read(pauses.current)})
    state = "it has Temporal's latest runs" if found.listed else "Temporal has no run of its agents to compare it with"
    return state + (f"; writes of {', '.join(paused)} are paused: see `surecall pauses`" if paused else "")


async def _live_workers(store: TenantStore) -> list[LiveWorker]:
    """Waits for a beat of each, since one that was killed keeps its lease for some seconds."""
    before = {each.id: each.seen_at for each in await store.read(releases.live)}
    for _ in range(_LOOKS):
        found = await store.read(releases.live)
        if len(beating := [each for each in found if each.seen_at != before.get(each.id)]) == len(found):
            break
        await asyncio.sleep(releases.BEAT_SECONDS / 10)
    return beating


def _workers(agent: str, live: list[LiveWorker], current: Current | None) -> str:
    release = current and current.description.release
    listed = [
        f"{each.identity} (release {each.release}{', the current one' if each.release == release else ''})"
        for each in live
        if each.agent == agent
    ]
    if not listed:
        raise no_worker(agent, " with this store")
    return ", ".join(listed)


async def _unserved_calls(
    temporal: Client, waiting: list[tuple[StoredRun, PastCall]], live: list[LiveWorker], current: dict[str, Current]
) -> list[str]:
    found = [(run, call, why) for run, call in waiting if (why := _unserved(call, live, current.get(call.agent)))]
    listed = list[str]()
    for place, (run, call, why) in enumerate(found):
        if len(listed) == _LISTED_CALLS:
            return [*listed, f"and up to {len(found) - place} more"]
        if await is_open(temporal, run):
            listed.append(f"no live worker can run {call.tool} ({call.id}, in run {run.workflow_id}): {why}")
    return listed


def _unserved(call: PastCall, live: list[LiveWorker], current: Current | None) -> str:
    workers = [each for each in live if each.agent == call.agent]
    if current is None or not workers:
        return f"start one of the agent {call.agent}"
    if unfit := why_unfit(call, current.description, current.lineage):
        return (
            f"in release {current.description.release}, {unfit}. Roll back, edit or reject the call, or cancel its run"
        )
    server = current.description.by_name[current.lineage.resolve(call.tool, current.description.by_name) or ""].server
    return f"start the MCP server {server}" if all(server in each.absent for each in workers) else ""


async def _models(agent: Agent | None) -> list[str]:
    first = (agent and agent.model) or Settings().model
    if not first and agent:
        raise SurecallError(f"agent {agent.name} has no model: give Agent(model=…), or set SURECALL_MODEL")
    if not first:
        return ["SURECALL_MODEL is not set, so each agent must name its own"]
    models = [load_model(each) for each in (first, *(agent.fallbacks if agent else ()))]
    for model in models:
        if not isinstance(model, LocalModel):  # it has no settings, and opening it would download it
            await model.open()
            await model.close()
    return [model.name for model in models]
