"""The routes for runs, which the console and a service's own app both serve."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any

from ag_ui import core as ui
from fastapi import APIRouter, Body, Depends, Header, HTTPException, Path, Query, Response
from pydantic import BaseModel, Field, ValidationError

from surecall.protocol.limits import MAX_HISTORY_LINES
from surecall.protocol.payloads import DecisionReply, Name, Say, SaySignal, Utterance, explain
from surecall.web import threads
from surecall.web.ag_ui_events import events_of
from surecall.web.conversations import Caller, ChosenId, Conversation, OwnChoice, Standing
from surecall.web.errors import problems
from surecall.web.exact_json import ExactRoute
from surecall.web.sse import BROKEN_OFF, KEEP_ALIVE, EventStream, for_one_connection, line

Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the run's answer.")]
LastEventId = Annotated[int, Header(ge=0)]

READS = problems(401, 404, 422, 503)
_CHANGES = problems(401, 403, 404, 409, 422, 503)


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


def run_routes(
    signed_in: Callable[..., Awaitable[Caller]], progress: type[Standing], ending: type[BaseModel]
) -> APIRouter:
    """`progress` and `ending` are the types that the caller's conversations answer with."""
    router, login = APIRouter(route_class=ExactRoute, prefix="/api"), Depends(signed_in)
    changes: dict[str, Any] = {"response_model": progress, "responses": _CHANGES}

    async def find(run: str, caller: Annotated[Caller, login]) -> Conversation:
        return await caller.find(run)

    found = Depends(find)

    @router.get("/agents", responses=problems(401), operation_id="listAgents")
    async def list_agents(caller: Annotated[Caller, login]) -> list[str]:
        """The agents that may be started here."""
        return list(caller.agents)

    @router.post("/runs", **changes, operation_id="startRun")
    async def start_run(caller: Annotated[Caller, login], new: NewRun) -> Standing:
        """Start a run. Wherever a path has a run, give your own id or the workflow id."""
        options = new.model_dump(exclude={"agent", "id", "message", "attachments"}) | {"attachments": new.attachments}
        return await (await caller.start(new.agent, new.id or uuid.uuid4().hex, new.message, **options)).progress()

    @router.get("/runs/{run}", response_model=progress, responses=READS, operation_id="getRun")
    async def get_run(conversation: Annotated[Conversation, found]) -> Standing:
        """Where the run stands, and the calls that wait."""
        return await conversation.progress()

    @router.post("/runs/{run}/say", **changes, operation_id="say")
    async def say(conversation: Annotated[Conversation, found], said: SaySignal) -> Standing:
        """Begin the next turn, or answer the question with this call_id. Messages with one id count once."""
        await conversation.say(said)
        return await conversation.progress()

    @router.post("/runs/{run}/stop", **changes, operation_id="stopTurn")
    async def stop_turn(conversation: Annotated[Conversation, found]) -> Standing:
        """Stop the turn that is under way. The conversation stays open."""
        await conversation.stop()
        return await conversation.progress()

    @router.post("/runs/{run}/close", **changes, operation_id="closeRun")
    async def close_run(conversation: Annotated[Conversation, found]) -> Standing:
        """End a conversation, once all that was said has its answer."""
        await conversation.close()
        return await conversation.progress()

    @router.post("/runs/{run}/cancel", **changes, operation_id="cancelRun")
    async def cancel_run(conversation: Annotated[Conversation, found]) -> Standing:
        """Ask the run to stop. Writes that have started will finish."""
        await conversation.cancel()
        return await conversation.progress()

    @router.post(
        "/runs/{run}/calls/{call_id}/decision",
        responses={**_CHANGES, 202: {"description": "Queued."}, 409: {"model": DecisionReply}},
        operation_id="decideOwnCall",
    )
    async def decide_own_call(
        conversation: Annotated[Conversation, found],
        call_id: Annotated[str, Path(pattern=r"^\w{1,64}$")],
        choice: OwnChoice,
        response: Response,
        wait: Wait = 15,
    ) -> DecisionReply:
        """Confirm or edit a call of your own, or take one back. With 200 it is counted."""
        reply = await conversation.decide(call_id, choice, wait)
        response.status_code = {"counted": 200, "queued": 202, "refused": 409}[reply.state]
        return reply.model_copy(update={"detail": reply.detail or reply.reason})

    @router.get(
        "/runs/{run}/result",
        response_model=None,
        responses={200: {"model": ending}, 202: {"model": progress, "description": "It is still open."}, **_CHANGES},
        operation_id="getResult",
    )
    async def get_result(conversation: Annotated[Conversation, found], response: Response, wait: Wait = 0) -> Any:
        """What the run answered and did, once it has ended."""
        if (result := await conversation.result(wait)) is None:
            response.status_code, result = 202, await (await conversation.caller.find(conversation.id)).progress()
        return result.model_dump(mode="json")

    @router.get("/runs/{run}/updates", response_class=EventStream, responses=_CHANGES, operation_id="followUpdates")
    async def follow_updates(conversation: Annotated[Conversation, found], last_event_id: LastEventId = 0) -> Response:
        """What the run's own user may see, until the run ends or for 15 minutes."""
        conversation.require_own()
        if conversation.execution is None:
            raise HTTPException(409, "Temporal no longer has this run.")
        return EventStream(_updates(conversation, last_event_id))

    @router.post("/agents/{agent}/ag-ui", response_class=EventStream, responses=_CHANGES, operation_id="runAgUi")
    async def run_ag_ui(
        caller: Annotated[Caller, login], agent: str, body: Annotated[dict[str, Any], Body()]
    ) -> Response:
        """The address to give an AG-UI front end. It takes a RunAgentInput, and streams one turn."""
        return await _ag_ui_run(caller, agent, body)

    return router


async def _ag_ui_run(caller: Caller, agent: str, body: dict[str, Any]) -> Response:
    caller.require_agent(agent)
    try:
        request = ui.RunAgentInput.model_validate(body)
        return EventStream(events_of(request, await threads.take(caller, agent, request)))
    except ValidationError as error:
        raise HTTPException(422, explain(error)) from None


async def _updates(conversation: Conversation, after_turn: int) -> AsyncIterator[str]:
    with contextlib.suppress(*BROKEN_OFF):  # the client connects again, and is told then
        async with contextlib.aclosing(for_one_connection(conversation.run.updates(after_turn=after_turn))) as updates:
            async for each in updates:
                yield line(each, each.turn if each.kind == "answer" else None) if each else KEEP_ALIVE
