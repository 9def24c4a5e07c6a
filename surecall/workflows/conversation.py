"""What lets a conversation go on while calls wait: holding writes for unread messages, and telling the model."""

import contextlib
from collections.abc import Callable, Sequence

from temporalio import workflow
from temporalio.exceptions import FailureError

from surecall._utils.text import abridged
from surecall.core import call as machine
from surecall.core.waits import kind_of
from surecall.protocol.messages import FindResult, Noted, SetAside, WaitingCall
from surecall.protocol.packing import pack
from surecall.protocol.signals import MAY_START_SIGNAL, START_SIGNAL, MayStart
from surecall.workflows.result import record_of
from surecall.workflows.scheduler import Scheduler
from surecall.workflows.state import OpenCall

_HELD_UP_SECONDS = 5  # a call that has waited longer for its turn does not keep a message waiting
_KEPT_MESSAGES = 10
_KEPT_RESULTS = 200


class Conversation:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._state = scheduler, scheduler.state
        self.arriving = 0  # messages on their way to the store
        self._asked = self.allowed = 0  # how often this child agent has asked its parent to start a write

    @property
    def has_news(self) -> bool:
        """Whether the model has something to answer."""
        state = self._state
        return state.settings.hears_user and bool(state.queued or state.results or self._ended)

    @property
    def _ended(self) -> list[OpenCall]:
        return [each for each in self._state.open_calls if each.is_set_aside and each.settled]

    @property
    def step_waits(self) -> bool:
        """Whether all that is left of the model's last reply waits for something that may take long."""
        left = [each for each in self._state.step_calls if not each.settled]
        return bool(left) and all(map(self._waits, left))

    @property
    def is_at_rest(self) -> bool:
        """Whether nothing will happen until a person, a webhook or a timer moves the run on."""
        state, children = self._state, self._scheduler.children.values()
        if self.has_news or state.queued or (state.turn and not self.step_waits):
            return False
        is_starting = any(child.is_held for child in children)
        return not is_starting and all(self._waits(each) for each in state.open_calls if not each.settled)

    def _waits(self, each: OpenCall) -> bool:
        state, tries = each.progress.state, each.progress.tries
        if child := self._scheduler.child_of(each.call.id):
            return bool(child.pending or child.waiting_for or child.is_held)
        is_held_up = tries.paused or tries.throttled > _HELD_UP_SECONDS
        return isinstance(state, machine.Waiting) or (isinstance(state, machine.BackingOff) and bool(is_held_up))

    def holds(self, each: OpenCall) -> bool:
        """No approved write starts while a message is unread, since the message may take the request back."""
        state = self._state
        is_reading = each.is_set_aside and state.turn is not None and state.turn.has_message and not self.step_waits
        return state.settings.hears_user and bool(self.arriving or state.queued or is_reading)

    @property
    def must_ask_parent(self) -> bool:
        return bool(self._state.parent and self._state.run.is_conversation and self._state.settings.hears_user)

    async def ask_parent(self, is_moot: Callable[[], bool]) -> None:
        """Only the top run knows whether a message is unread."""
        assert self._state.parent is not None
        self._asked = number = self._asked + 1
        with contextlib.suppress(FailureError):  # the parent has gone, and this run is about to be cancelled
            asking = pack(MayStart(workflow_id=self._scheduler.workflow_id, number=number))
            await workflow.get_external_workflow_handle(self._state.parent.workflow_id).signal(MAY_START_SIGNAL, asking)
        await self._scheduler.wait(lambda: self.allowed >= number or is_moot(), None, "")

    def hear_parent(self, allowed: MayStart) -> None:
        self.allowed = max(self.allowed, allowed.number)

    async def answer_child(self, asking: MayStart) -> None:
        if (child := self._scheduler.children.get(asking.workflow_id)) is None:
            return
        each = next(each for each in self._state.open_calls if each.call.id == child.call_id)
        child.is_held += 1
        if self.must_ask_parent:
            await self.ask_parent(lambda: child.has_ended)
        await self._scheduler.wait(lambda: child.has_ended or not self.holds(each), None, "")
        child.is_held -= 1
        with contextlib.suppress(FailureError):
            if not (self._scheduler.stopping or each.is_stopped):
                await workflow.get_external_workflow_handle(child.workflow_id).signal(START_SIGNAL, pack(asking))

    def waiting(self) -> list[WaitingCall]:
        return [self._described(each) for each in self._state.open_calls if each.is_set_aside and not each.settled]

    def _described(self, each: OpenCall) -> WaitingCall:
        call, wait, child = each.call, each.progress.wait, self._scheduler.child_of(each.call.id)
        return WaitingCall(
            id=call.id,
            tool=call.tool,
            arguments=abridged(call.arguments),
            intent=call.intent if call.writes else "",
            kind=kind_of(wait) if wait else child.pending[0].kind if child and child.pending else None,
            heard=each.heard,
            pending=[item.call_id for item in child.pending] if child else [call.id],
        )

    async def set_aside(self, calls: list[OpenCall]) -> list[str]:
        """Returns a message for each of the step's calls, since providers want a result for each, in order."""
        ids = [each.settled.message_id if each.settled else "" for each in calls]
        left = [each for each in calls if not each.settled]
        for each in left:
            each.is_set_aside = True
        request = SetAside(run=self._state.run, calls=list(map(self._described, left)))
        stand_ins = iter((await self._scheduler.local(request, Noted)).message_ids)
        return [id or next(stand_ins) for id in ids]

    async def remind(self, but: Sequence[str]) -> list[str]:
        """A new turn begins with a note of the calls that still wait, unless the model was told just now."""
        if not (calls := [each for each in self.waiting() if each.id not in but]):
            return []
        return (await self._scheduler.local(SetAside(run=self._state.run, calls=calls, again=True), Noted)).message_ids

    def hear(self, message_id: str) -> None:
        for each in self._state.open_calls:
            each.heard = [*each.heard, message_id][-_KEPT_MESSAGES:]

    def take_results(self) -> list[str]:
        """The messages of the calls that have ended since they were set aside."""
        state, ended = self._state, self._ended
        state.open_calls = [each for each in state.open_calls if not (each.is_set_aside and each.settled)]
        for each in ended:
            state.records.add(record_of(each, state.settings))
        told = (each.settled.message_id for each in ended if each.settled and not each.is_withdrawn)
        results, state.results = [*filter(None, told), *state.results], []
        return results

    async def hear_of_completion(self, write_id: str) -> None:
        """For a write whose call has ended without its result."""
        state = self._state
        calls = [each for each in state.open_calls if each.call.write_id == write_id]
        if not (state.keep_open and state.settings.hears_user) or state.ending:
            return
        with (
            self._scheduler.in_this_execution()
        ):  # or the call would wait for continue-as-new, and that for this handler
            await self._scheduler.wait(lambda: all(each.settled or each.progress.wait for each in calls), None, "")
        if any(not each.settled or each.settled.outcome != "accepted" for each in calls):
            return
        noted = await self._scheduler.local(FindResult(run=state.run, write_id=write_id), Noted)
        if noted.record and state.completed.get(write_id) != noted.record.outcome:
            state.completed = dict([*state.completed.items(), (write_id, noted.record.outcome)][-_KEPT_RESULTS:])
            state.results.append(noted.message_id)
            state.records.settle_later(noted.record)
