"""Stepping a run's open calls, and showing the waiting ones to people, to Temporal's web UI and to a parent run."""

import asyncio
import contextlib
import dataclasses
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from surecall.core import call as machine
from surecall.core.machine import Variant
from surecall.core.waits import AwaitingAnswer, AwaitingCompletion
from surecall.protocol.messages import Note, Noted, Notify
from surecall.protocol.packing import pack
from surecall.protocol.payloads import Decision, DecisionReply, Notice, Pending
from surecall.protocol.records import Record
from surecall.protocol.signals import CHILD_PENDING_SIGNAL, Answer, ChildPending, WriteEnded
from surecall.workflows import ui_details
from surecall.workflows.scheduler import Scheduler
from surecall.workflows.state import OpenCall
from surecall.workflows.status import causes

_NOTIFY_RETRIES = RetryPolicy(initial_interval=timedelta(seconds=5), maximum_attempts=5)


class Approvals:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._state = scheduler, scheduler.state
        self.lock = asyncio.Lock()  # held while a wait changes
        self.last_notices: list[asyncio.Task[None]] = []  # the run's end waits for these
        self._notifications: list[asyncio.Task[None]] = []

    @property
    def context(self) -> machine.Context:
        state, scheduler = self._state, self._scheduler
        return machine.Context(
            state.run, state.settings, scheduler.workflow_id, scheduler.now(), bool(scheduler.stopping)
        )

    def step(self, each: OpenCall, event: Variant) -> list[machine.Command | machine.DecisionCommand]:
        each.progress, commands = machine.call_step(each.progress, event, self._context_of(each))
        return commands

    def _context_of(self, each: OpenCall) -> machine.Context:
        return dataclasses.replace(self.context, is_stopping=True) if each.is_stopped else self.context

    def stop_calls(self, calls: list[OpenCall]) -> None:
        """As when the run stops: a write that has begun still finishes."""
        for each in calls:
            each.is_stopped = True
        self._scheduler.stop_work_of({each.call.id for each in calls})

    async def handle(self, each: OpenCall, event: Variant) -> None:
        """For an event whose commands only tell others."""
        for command in self.step(each, event):
            await self.tell(each, command)

    async def tell(self, each: OpenCall, command: object) -> None:
        match command:
            case machine.Audit(record=record):
                await self.audit(record, each)
            case machine.Notify(notice=notice):
                self.notify(each, notice)
            case machine.Announce():
                await self.announce()
            case _:
                raise AssertionError(f"{command} is not expected here")

    @property
    def pending(self) -> list[Pending]:
        calls, children = {each.call.id: each for each in self._state.open_calls}, self._scheduler.children.values()
        own = [item for each in calls.values() if (item := self.shown(each))]
        return own + [_with_said(item, calls[child.call_id]) for child in children for item in child.pending]

    def shown(self, each: OpenCall) -> Pending | None:
        return _with_said(self.context.shown(each.progress, wait), each) if (wait := each.progress.wait) else None

    async def audit(
        self, record: Record | None, each: OpenCall | None = None, verdict: Decision | None = None
    ) -> Noted:
        """With a call, it also brings the store's list of pending calls up to date."""
        note = Note(run=self._state.run, call=each and each.call, pending=each and self.shown(each), verdict=verdict)
        note.kind, note.data = (record.kind, record.data()) if record else ("", {})
        if workflow.current_update_info() is None:
            noted = await self._scheduler.local(note, Noted)
        else:  # a local activity would keep the workflow task open, and a server that crashes then forgets the update
            noted = await self._scheduler.remote(note, Noted, 120, can_stop=False)
        if each and noted.was_rejected:
            self.step(each, machine.RejectedBefore())
        elif each and noted.expires_at:
            self.step(each, machine.AskedBefore(expires_at=noted.expires_at))
        return noted

    async def hear_of_end(self, ended: WriteEnded) -> None:
        """Wakes a deferred or doubtful call whose end the store has recorded meanwhile."""
        async with self.lock:
            for each in self._state.open_calls:
                if each.call.id == ended.call_id or (each.call.write_id or each.call.id) == ended.key:
                    await self.handle(each, machine.WriteSettled())

    def open_question(self, call_id: str = "") -> Pending | None:
        return next((item for item in self.pending if item.kind == "question" and call_id in ("", item.call_id)), None)

    async def deliver(self, answer: Answer) -> None:
        """Brings the user's answer to the call that asked, in this run or in a child agent."""
        for each in self._state.open_calls:
            if each.call.id == answer.call_id:
                self.step(each, machine.Answered(message_id=answer.message_id, is_certain=answer.is_certain))
        for child in list(self._scheduler.children.values()):
            if answer.call_id in child.calls:
                await child.pass_answer(answer)

    async def announce(self, replies: dict[str, DecisionReply] | None = None) -> None:
        """Reports the pending calls to Temporal's web UI, and to the parent run if there is one."""
        state, pending = self._state, self.pending
        workflow.set_current_details(ui_details.details(state.request, pending))
        if state.parent is not None:
            state.announcements += 1
            news = ChildPending(
                workflow_id=workflow.info().workflow_id,
                pending=pending,
                waiting_for=causes(self._scheduler),
                number=state.announcements,
                replies=replies or {},
            )
            with contextlib.suppress(FailureError):  # the parent has gone, and this run is about to be cancelled
                await workflow.get_external_workflow_handle(state.parent.workflow_id).signal(
                    CHILD_PENDING_SIGNAL, pack(news)
                )

    def notify(self, each: OpenCall, notice: Notice = "new") -> None:
        """Tells the notifiers of a poll, or of a write that its call has left in doubt."""
        state, call = each.progress.state, each.call
        if isinstance(state, AwaitingAnswer | AwaitingCompletion):
            return

        async def send(notifier: int) -> None:
            async with self.lock:  # wait until the store's list of pending calls is up to date
                if each.progress.wait is None and not isinstance(state, machine.Ended):
                    return
            with contextlib.suppress(ActivityError):  # the failure is in the audit, and the call still waits
                request = Notify(call_id=call.id, notifier=notifier, notice=notice, number=getattr(state, "notices", 0))
                await self._scheduler.remote(request, Noted, 60, retry_policy=_NOTIFY_RETRIES, summary=call.tool)

        started = [asyncio.create_task(send(index)) for index in range(self._state.settings.notifiers)]
        self._notifications = [task for task in self._notifications if not task.done()] + started
        self.last_notices += started if isinstance(state, machine.Ended) else []


def _with_said(item: Pending, each: OpenCall) -> Pending:
    return item.model_copy(update={"said_since": each.said_since}) if each.said_since else item
