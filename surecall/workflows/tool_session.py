"""The workflow that guards the calls of a loop which runs elsewhere."""

import asyncio
import contextlib
from collections.abc import Sequence
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError

from surecall._utils.language import is_chinese
from surecall._utils.text import digest
from surecall.core.call import BackingOff, Sleeping
from surecall.protocol.calls import Call, RequestId
from surecall.protocol.errors import BAD_REQUEST, SEND_AGAIN
from surecall.protocol.limits import MAX_CALLS_IN_REPLY, MAX_FAILED_WRITES
from surecall.protocol.messages import CheckProposal, ListTools, Replayed
from surecall.protocol.packing import pack
from surecall.protocol.payloads import SaySignal
from surecall.protocol.runs import SESSION_TITLE
from surecall.protocol.sessions import CallReply, SessionCall, SessionRequest, ToolPage
from surecall.protocol.signals import CALL_UPDATE, DELIVERED_SIGNAL, TOOLS_UPDATE
from surecall.workflows import turnless
from surecall.workflows.base import BaseRun
from surecall.workflows.parsing import NOTHING, parse_request
from surecall.workflows.result import record_of
from surecall.workflows.scheduler import cause_of
from surecall.workflows.state import Ending, OpenCall

# Past either limit, an open update is answered with `waiting`, since Temporal would soon refuse the session.
_MOST_EVENTS = 20_000
_MOST_UPDATES = 1900
_MOST_EDITS = 200
_ABANDON = workflow.HandlerUnfinishedPolicy.ABANDON


@workflow.defn(name="ToolSession", sandboxed=False)
class ToolSession(BaseRun[SessionRequest]):
    kind, request_type = "session", SessionRequest

    @workflow.init
    def __init__(self, request: RawValue = NOTHING) -> None:
        super().__init__(request)
        self._planning = asyncio.Lock()  # so that each call is compared with all that came before it
        self._timer: asyncio.Task[None] | None = None
        self._updates = 0
        self._is_working = False

    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await self.execute(request)

    async def begin(self, request: SessionRequest) -> None:
        self.state.keep_open, self.state.session.turnless = True, request.turnless
        self.state.run.is_conversation = True
        await self.open_in_store(SESSION_TITLE)

    async def work(self) -> Ending:
        state, scheduler = self.state, self.scheduler
        self._is_working = True
        while True:
            self.start_calls()
            self._put_ended_calls_away()
            if self.can_continue_as_new:
                self.continue_as_new()
            if self._is_busy:
                self.phase, state.idle_until = "running_tools", None
                await workflow.wait_condition(lambda: self._needs_attention or not self._is_busy)
                continue
            self.phase = "idle"
            if state.idle_until is None:
                idle = max(timedelta(seconds=state.settings.idle_timeout), turnless.least_idle_time(state.session))
                state.idle_until = scheduler.now() + idle
            if scheduler.stopping or not state.keep_open or scheduler.now() >= state.idle_until:
                return scheduler.stopping or Ending(status="completed")
            await self._wait_while_idle()

    async def _wait_while_idle(self) -> None:
        """Waits for work or for the idle timeout.

        To keep the history small, the timer is only set again when it fires.
        """
        if self._timer is None or self._timer.done():
            self._timer = asyncio.create_task(self.scheduler.wait(lambda: False, self.state.idle_until, "idle"))
        timer = self._timer
        await workflow.wait_condition(
            lambda: timer.done() or self._is_busy or self._needs_attention or not self.state.keep_open
        )

    @property
    def _is_busy(self) -> bool:
        return bool(self.state.open_calls) or self._planning.locked() or self.approvals.lock.locked()

    @property
    def _needs_attention(self) -> bool:
        is_new = any(each.call.id not in self._executions for each in self.state.open_calls)
        return is_new or bool(self._ended_calls()) or self.can_continue_as_new

    def _ended_calls(self) -> list[OpenCall]:
        """Returns the calls that can be closed.

        One stays open while another call repeats it, or is being compared with it.
        """
        calls = self.state.open_calls
        repeated = {each.call.equal_to for each in calls if each.settled is None}
        ended = [each for each in calls if each.call.id in self._executions and self._executions[each.call.id].done()]
        return [] if self._planning.locked() else [each for each in ended if each.call.id not in repeated]

    def _put_ended_calls_away(self) -> None:
        state = self.state
        for each in self._ended_calls():
            self._executions.pop(each.call.id).result()
            state.open_calls = [other for other in state.open_calls if other is not each]
            state.session.edits = dict([*(state.session.edits | _edits([each])).items()][-_MOST_EDITS:])
            record = record_of(each, state.settings)
            if record.is_failed_write and len(state.records.failed_writes) >= MAX_FAILED_WRITES:
                state.records.omitted += 1
            else:
                state.records.add(record)
            if state.session.turnless:
                turnless.keep_until_delivered(state.session, each)

    @workflow.update(name=CALL_UPDATE, unfinished_policy=_ABANDON, description="Makes one guarded call")
    async def call(self, payload: RawValue = NOTHING) -> RawValue:
        wanted = parse_request(SessionCall, payload)
        await self._wait_until_working()
        try:
            with contextlib.nullcontext() if wanted.detach else self.scheduler.in_this_execution():
                return pack(await self._call(wanted))
        except ActivityError as error:
            raise ApplicationError(f"the call could not be checked: {cause_of(error)}", non_retryable=True) from None

    @call.validator
    def _admit(self, payload: RawValue = NOTHING) -> None:
        """Validates the update. A refusal here leaves nothing in the history."""
        detaches = parse_request(SessionCall, payload).detach
        # A refusal does not wake the workflow, so only one that is at work will go on to continue as new.
        is_draining = self.scheduler.history_is_full and (self.scheduler.busy or self._planning.locked())
        if self.state.ending or self._is_too_long or (detaches and is_draining):
            raise ApplicationError("the session is ending or continuing as new: send the call again", type=SEND_AGAIN)

    @property
    def _is_too_long(self) -> bool:
        is_long = self._updates > _MOST_UPDATES or workflow.info().get_current_history_length() > _MOST_EVENTS
        return is_long and workflow.info().is_continue_as_new_suggested() and not self.scheduler.children

    async def _wait_until_working(self) -> None:
        self._updates += 1
        await workflow.wait_condition(lambda: self._is_working)

    async def _call(self, wanted: SessionCall) -> CallReply:
        async with self._planning:
            async with self.approvals.lock:  # wait until earlier messages are in the store
                pass
            each = await self._find_or_plan(wanted)
        if isinstance(each, CallReply):
            return each
        await workflow.wait_condition(
            lambda: each.settled is not None or self._is_too_long or (wanted.detach and self._waits(each))
        )
        if each.settled is None:
            each.was_detached = True
            ids = (each.call.id, each.call.equal_to)
            pending = next((item for item in self.approvals.pending if any(map(item.is_for, ids))), None)
            return CallReply(call_id=each.call.id, outcome="waiting", pending=pending)
        reply = each.call.reply(each.settled)
        reply.needs_receipt = self.state.session.turnless and turnless.needs_receipt(each)
        return reply

    def _waits(self, each: OpenCall) -> bool:
        call, state = each.call, each.progress.state
        is_shown = each.progress.wait and not self.approvals.lock.locked()
        is_child_at_work = call.delegate and (
            not call.item_tool or any(call.id in id and child.has_news for id, child in self.scheduler.children.items())
        )
        waits = isinstance(state, BackingOff | Sleeping) or call.equal_to or is_child_at_work or is_shown
        return bool(waits) or self.scheduler.history_is_full

    async def _find_or_plan(self, wanted: SessionCall) -> OpenCall | CallReply:
        state, session, run = self.state, self.state.session, self.state.run
        request_id = RequestId(request=digest(workflow.info().workflow_id, wanted.tool, wanted.arguments))
        if wanted.id:
            request_id.key = "s_" + digest(
                run.tenant, run.user, workflow.info().task_queue, workflow.info().workflow_id, wanted.id
            )
        for each in (*state.open_calls, *session.undelivered) if wanted.id or session.turnless else ():
            known = each.call.request_id
            if known and (
                known.key == request_id.key if wanted.id else turnless.is_same(each, request_id, wanted.call_id)
            ):
                _require_same(known.request, request_id, wanted)
                return each
        if state.ending or self.scheduler.stopping or not state.keep_open:
            raise ApplicationError("the session is ending: open it again, and send the call again", type=SEND_AGAIN)
        if len(state.open_calls) >= MAX_CALLS_IN_REPLY:
            raise ApplicationError(f"{MAX_CALLS_IN_REPLY} calls of this session are open already", type=BAD_REQUEST)
        session.proposals += 1
        run.turn += session.turnless
        session.step += all(each.settled for each in state.open_calls)
        sent_as = request_id.key or wanted.nonce
        request = CheckProposal(
            run=run.model_copy(update={"lineage": str(session.proposals)}),  # which tells repeatable writes apart
            tool=wanted.tool,
            arguments=wanted.arguments,
            request_id=request_id,
            call_id=wanted.call_id,
            edited_to=(session.edits | _edits(state.open_calls)).get(request_id.request, ""),
            step=session.step,
            write_id=sent_as and digest(run.tenant, run.user, workflow.info().workflow_id, sent_as),
            open_writes=[each.call for each in state.open_calls if _is_first_write(each)],
            recent_writes=turnless.recent_writes(session, state.open_calls, self.scheduler.now()),
        )
        checked: Call | Replayed = await self.scheduler.local(request, Call | Replayed)
        if isinstance(checked, Replayed):
            _require_same(checked.request, request_id, wanted)
            return checked.reply
        state.usage.tool_calls += 1
        state.open_calls.append(OpenCall.of(checked))
        return state.open_calls[-1]

    @workflow.update(name=TOOLS_UPDATE, unfinished_policy=_ABANDON, description="One page of the tools that it may use")
    async def tools(self, offset: int = 0) -> RawValue:
        await self._wait_until_working()
        return pack(await self.scheduler.local(ListTools(run=self.state.run, offset=max(offset, 0)), ToolPage))

    async def take_message(self, say: SaySignal) -> str | None:
        state = self.state
        if self.approvals.open_question():
            return await super().take_message(say)
        if not state.keep_open or state.ending:
            return "the session is closed"
        await self.store_message(say)
        state.run.turn, state.turns, state.chinese = state.run.turn + 1, state.turns + 1, is_chinese(say.message)
        return None

    async def on_signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        if name != DELIVERED_SIGNAL or len(payloads) != 1:
            return await super().on_signal(name, payloads)
        call_id = payloads[0].payload.data.decode(errors="replace").strip('"')
        return turnless.note_delivery(self.state.session, self.state.open_calls, call_id, self.scheduler.now())


def _is_first_write(each: OpenCall) -> bool:
    return each.call.writes and each.settled is None and not each.call.equal_to


def _edits(calls: Sequence[OpenCall]) -> dict[str, str]:
    """Maps proposals to their edited versions. A caller has not heard of the edit, so it repeats its first proposal."""
    return {
        each.call.request_id.request: each.call.intent for each in calls if each.call.edited and each.call.request_id
    }


def _require_same(request: str, request_id: RequestId, wanted: SessionCall) -> None:
    if request != request_id.request:
        message = f"conflict: the id {wanted.id} was already used for another tool or other arguments"
        raise ApplicationError(message, type=BAD_REQUEST, non_retryable=True)
