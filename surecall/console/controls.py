"""What an admin can do: pause and unpause, cancel, resume and undo, and see what waits on something outside."""

import asyncio
import contextlib
import time
from typing import Annotated, Literal

from fastapi import APIRouter, Form, HTTPException, Response
from pydantic import BaseModel, Field

from surecall.admin.pausing import unknown_name
from surecall.client import Client, Run, RunFailed
from surecall.console.access import SignedIn, Visit
from surecall.console.deciding import OTHER_TENANT
from surecall.console.rendering import redirect, render
from surecall.console.run_pages import readable
from surecall.protocol import records
from surecall.protocol.payloads import Name, Tenant
from surecall.protocol.reasons import Reason
from surecall.store import batches, executions, journal, pauses, pending, runs
from surecall.store.inbox import Text
from surecall.store.pauses import Pause
from surecall.store.recipients import ADMIN
from surecall.store.runs import StoredRun
from surecall.web.errors import HAS_ENDED

STILL_OPEN = "This run is still open."
NOT_THE_TOP = "This run works for another. Do that to the other one."
NO_SUCH_PAUSE = "There is no such pause, or it is not yours to lift."

_MOST_LISTED = 100
_REFUSAL_SECONDS = 2  # a worker that refuses a resume or an undo does so at once

router = APIRouter(include_in_schema=False)


class Scope(BaseModel):
    agent: Name
    tool: Text = ""
    reason: str = Field(default="", max_length=1000)
    tenant: Tenant = ""  # only the operator's staff may name another, or all
    every_tenant: bool = False


@router.get("/controls")
async def controls_page(visit: SignedIn) -> Response:
    visit.require(ADMIN)
    return await _controls(visit)


async def _controls(visit: Visit, refused: Scope | None = None, error: Reason | None = None) -> Response:
    outside = await visit.store.read(pending.oldest, _MOST_LISTED, ["external"])
    return render(
        visit.request,
        "controls.html",
        422 if error else 200,
        error=error,
        typed=refused or Scope.model_construct(agent=""),
        pauses=await visit.pauses(),
        agents=sorted(await visit.store.read(runs.recent_agents)),
        outside=outside,
        is_cut=len(outside) == _MOST_LISTED,
    )


@router.post("/controls/{switch}")
async def pause(visit: SignedIn, switch: Literal["pause", "unpause"], scope: Annotated[Scope, Form()]) -> Response:
    visit.require(ADMIN)
    person = visit.person
    if not person.all_tenants and (scope.every_tenant or scope.tenant not in ("", person.tenant)):
        raise HTTPException(403, OTHER_TENANT)
    tenant = None if scope.every_tenant else scope.tenant or person.tenant
    wanted = Pause(scope.agent, scope.tool, tenant, person.name, scope.reason)
    if switch == "pause":
        if (unknown := await visit.store.read(unknown_name, wanted)) and unknown.is_mistake:
            return await _controls(visit, scope, unknown.why)
        await visit.store.write(pauses.pause, wanted)
    elif not await visit.store.write(pauses.unpause, wanted):
        raise HTTPException(409, NO_SUCH_PAUSE)
    return redirect("/controls", switch)


@router.post("/runs/{run_id}/{action}")
async def act_on_run(visit: SignedIn, run_id: str, action: Literal["cancel", "resume", "undo"]) -> Response:
    run, person = await readable(visit, run_id), visit.person
    visit.require(ADMIN)
    _require_top(run)
    client = Client(visit.site.temporal, run.agent)
    if action == "cancel":
        await cancel(visit, run)
    elif await executions.is_open(visit.site.temporal, run):
        raise HTTPException(409, STILL_OPEN)
    elif action == "resume":
        await _unless_refused(await client.resume(run.id, tenant=run.tenant, by=person.name))
    else:
        # In a tenant, a staff member's name may be someone else's. With no user, an admin confirms the undo's calls.
        user = person.name if person.tenant == run.tenant else ""
        if not user:
            await record_request(visit, run, "undo")
        await _unless_refused(await client.undo(run.id, user=user, roles=person.roles, tenant=run.tenant))
    is_batch = await visit.store.read(batches.get, run.id) is not None
    return redirect(f"/batches/{run.id}" if is_batch else f"/runs/{run.id}", action)


async def cancel(visit: Visit, run: StoredRun) -> None:
    """An open run is the latest of its workflow id, so this cannot reach another run that used the id."""
    _require_top(run)
    if not await executions.is_open(visit.site.temporal, run):
        raise HTTPException(409, HAS_ENDED)
    await record_request(visit, run, "cancel")
    await Run(visit.site.temporal, run.execution[0]).cancel()


def _require_top(run: StoredRun) -> None:
    if run.id != run.root_id:
        raise HTTPException(409, NOT_THE_TOP)


async def record_request(visit: Visit, run: StoredRun, action: str) -> None:
    """Before the request, so that the seal which follows it covers who asked."""
    await visit.store.write(journal.add, run.id, records.Requested(action=action, by=visit.person.name), time.time())


async def _unless_refused(started: Run) -> None:
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(started.wait(), _REFUSAL_SECONDS)
    except RunFailed as failure:
        if failure.report is None:
            raise
