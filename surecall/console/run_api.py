"""The HTTP API for runs, for a service that has no Temporal client."""

import asyncio
import contextlib
import json
import uuid
from typing import Annotated, Any, Literal

from ag_ui import core as ui
from fastapi import APIRouter, Body, Header, HTTPException, Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field, ValidationError
from sqlalchemy import Connection

from surecall.activities.first_results import result_of
from surecall.client import RunFailed
from surecall.console import ag_ui_runs, conversations
from surecall.console.access import SignedIn
from surecall.console.api import problems
from surecall.console.controls import HAS_ENDED
from surecall.console.conversations import ChosenId, Progress
from surecall.console.exact_json import ExactRoute
from surecall.console.streams import EventStream, Follower, respond
from surecall.protocol.limits import MAX_HISTORY_LINES
from surecall.protocol.payloads import Name, RunReport, RunStatus, Say, SaySignal, Utterance, explain
from surecall.store import executions, transcript
from surecall.store.runs import StoredRun
from surecall.workflows.first_result import AlreadyRun
from surecall.workflows.result import for_hooks

NO_HISTORY = "This run recorded no end, and Temporal no longer has it. Its page and its events are still here."

_ANY = problems(401, 404, 422, 503)
_CHANGES = problems(401, 403, 404, 409, 422, 503)
_OUTPUT_SECONDS = 15  # a very large output is read through a worker

router = APIRouter(route_class=ExactRoute)


class NewRun(Say):
    """Its user, roles and tenant come from the login."""

    agent: Name
    id: ChosenId | None = Field(default=None, description="Yours alone. With it, a retry gives the same run.")
    keep_open: bool = False
    read_only: bool = False
    dry_run: bool = False
    undo_on_failure: bool = False
    history: list[Utterance] = Field(default=[], max_length=MAX_HISTORY_LINES)
    context: dict[str, Any] = Field(default={}, description="Tools trust it, so it needs the role service.")


class Ending(RunReport):
    """For a run that failed, the answer is the cause."""

    status: RunStatus | Literal["failed"]
    answer: str
    output: Any = None


@router.get("/api/agents", responses=problems(401), operation_id="listAgents")
async def list_agents(visit: SignedIn) -> list[str]:
    """The agents that may be started here."""
    return visit.site.settings.console_agents


@router.post("/api/runs", responses=problems(401, 403, 409, 422, 503), operation_id="startRun")
async def start_run(visit: SignedIn, new: NewRun) -> Progress:
    """Start a run. Wherever a path has a run, give your own id, the workflow id or the run id."""
    options = new.model_dump(exclude={"agent", "id", "message", "attachments"}) | {"attachments": new.attachments}
    started = await conversations.start(visit, new.agent, new.id or uuid.uuid4().hex, new.message, **options)
    return await started.progress()


@router.get("/api/runs/{run}", responses=_ANY, operation_id="getRun")
async def get_run(visit: SignedIn, run: str) -> Progress:
    """Where the run stands, and the calls that wait."""
    return await (await conversations.find(visit, run)).progress()


@router.post("/api/runs/{run}/say", responses=_CHANGES, operation_id="say")
async def say(visit: SignedIn, run: str, said: SaySignal) -> Progress:
    """Answer the question that waits, or else begin the next turn. Messages with one id count once."""
    conversation = await conversations.find(visit, run)
    await conversation.say(said)
    return await conversation.progress()


@router.post("/api/runs/{run}/close", responses=_CHANGES, operation_id="closeRun")
async def close_run(visit: SignedIn, run: str) -> Progress:
    """End a conversation, once all that was said has its answer."""
    conversation = await conversations.find(visit, run)
    conversation.require_own()
    if not conversation.is_open:
        raise HTTPException(409, HAS_ENDED)
    await conversation.run.close()
    return await conversation.progress()


@router.post("/api/runs/{run}/cancel", responses=_CHANGES, operation_id="cancelRun")
async def cancel_run(visit: SignedIn, run: str) -> Progress:
    """Ask the run to stop. Writes that have started will finish. An admin may do this to any run."""
    conversation = await conversations.find(visit, run)
    await conversation.cancel()
    return await conversation.progress()


@router.get(
    "/api/runs/{run}/result",
    response_model=Ending,
    responses={202: {"model": Progress, "description": "It is still open."}, **_ANY, **problems(409)},
    operation_id="getResult",
)
async def get_result(
    visit: SignedIn, run: str, wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for it.")] = 0
) -> Response:
    """What the run answered and did, once it has ended."""
    conversation = await conversations.find(visit, run)
    own = conversation.execution
    latest = own and await executions.describe(visit.site.temporal, own.id)
    if not own or not latest or latest.raw_info.first_run_id != own.raw_info.first_run_id:  # the id was used again
        if conversation.stored is None or conversation.stored.status == "open":
            raise HTTPException(409, NO_HISTORY)
        return JSONResponse((await visit.store.read(_from_store, conversation.stored)).model_dump(mode="json"))
    with contextlib.suppress(TimeoutError):
        try:
            result = await asyncio.wait_for(conversation.run.wait(), wait if conversation.is_open else _OUTPUT_SECONDS)
            ending = Ending(**dict(result))
        except RunFailed as failure:
            if failure.report is None:  # it was terminated, and an empty list of writes would be a guess
                raise
            ending = Ending(**dict(failure.report), status="failed", answer=str(failure))
        return JSONResponse(ending.model_dump(mode="json"))
    return JSONResponse((await (await conversation.again()).progress()).model_dump(mode="json"), 202)


def _from_store(connection: Connection, run: StoredRun) -> Ending:
    first = AlreadyRun(result_of(connection, run))
    state, ended = first.state, for_hooks(first.state, first.ending, run.workflow_id, run.agent)
    whole = state.output_handle and transcript.load_artifact(connection, run.id, state.output_handle)
    return Ending(**dict(ended), output=json.loads(whole) if whole else state.output)


@router.get("/api/runs/{run}/events", response_class=EventStream, responses=_ANY, operation_id="followRun")
async def follow_run(visit: SignedIn, run: str, last_event_id: Annotated[int, Header(ge=0)] = 0) -> Response:
    """AG-UI events, from the run's start or from after Last-Event-ID, until it ends or for 15 minutes."""
    return respond(Follower(await conversations.find(visit, run), with_user=True).events(last_event_id))


@router.post("/api/agents/{agent}/ag-ui", response_class=EventStream, responses=_CHANGES, operation_id="runAgUi")
async def run_ag_ui(visit: SignedIn, agent: str, body: Annotated[dict[str, Any], Body()]) -> Response:
    """The address to give an AG-UI front end. It takes a RunAgentInput, and streams one turn."""
    try:
        request = ui.RunAgentInput.model_validate(body)
    except ValidationError as error:
        raise HTTPException(422, explain(error)) from None
    return respond(await ag_ui_runs.run(visit, agent, request))
