"""Where calls wait for people. The classes in `guards/waits` say what each kind of wait means."""

import asyncio
import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from surecall.guards.waits import WAIT_KINDS, pending_of
from surecall.protocol.calls import OpenCall, OpenWait
from surecall.protocol.messages import CHILD_PENDING_SIGNAL, Call, ChildPending, Noted, Notify
from surecall.protocol.packing import pack
from surecall.protocol.payloads import DecisionReply, Pending, PendingKind
from surecall.workflows import ui_details
from surecall.workflows.scheduler import Scheduler

_NOTIFY_RETRIES = RetryPolicy(initial_interval=timedelta(seconds=5), maximum_attempts=5)
_AUDITED = {"digest", "approvers", "quorum", "expires_at", "detail"}
_FOR_APPROVERS_ONLY = {"earlier": {"arguments", "result"}}  # whoever started the run can read its audit


class Approvals:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._state = scheduler, scheduler.state
        self.lock = asyncio.Lock()  # held while a wait changes
        self._notifications: list[asyncio.Task[None]] = []

    @property
    def pending(self) -> list[Pending]:
        own = [self.shown(each, each.question) for each in self._state.open_calls if each.question]
        return [*own, *(item for child in self._scheduler.children.values() for item in child.pending)]

    def shown(self, each: OpenCall, wait: OpenWait) -> Pending:
        return pending_of(each, wait, workflow.info().workflow_id, self._state.run)

    def new_wait(self, call: Call, kind: PendingKind) -> OpenWait:
        seconds = WAIT_KINDS[kind].timeout(call, self._state.policy)
        return OpenWait(kind=kind, expires_at=self._scheduler.now() + timedelta(seconds=seconds) if seconds else None)

    async def ask(self, each: OpenCall, kind: PendingKind, claim: str = "", detail: str = "") -> None:
        wait = self.new_wait(each.call, kind)
        wait.claim, wait.detail = claim, detail
        async with self.lock:
            each.question, each.released, each.versions = wait, None, each.versions + 1
            item = self.shown(each, wait)
            asked = item.model_dump(mode="json", include=_AUDITED)
            if kind == "approval":
                asked |= each.call.briefing.model_dump(mode="json", exclude=_FOR_APPROVERS_ONLY, exclude_defaults=True)
            if (await self._scheduler.note("asked", {"question": kind, **asked}, each.call, item)).outdated:
                each.question, each.versions = None, each.versions - 1
                return
        self.notify(each)
        await self.announce()

    async def wait_for_answer(self, each: OpenCall) -> None:
        """Returns when the wait has ended, or has changed."""
        wait = each.question
        assert wait is not None
        await self._scheduler.wait(lambda: each.question is not wait, wait.expires_at, f"{each.call.tool} expires")
        async with self.lock:
            if each.question is wait:
                each.question = None
                if not self._scheduler.stopping:
                    WAIT_KINDS[wait.kind].expire(each)
        await self.announce()

    async def withdraw_question(self, call_id: str) -> None:
        """A write that people were asked about has reported its own end."""
        async with self.lock:
            for each in self._state.open_calls:
                if each.call.id == call_id and each.question and each.question.kind == "unknown_outcome":
                    each.question = None
                    await self._scheduler.note("withdrawn", {"question": "unknown_outcome"}, each.call)

    async def announce(self, replies: dict[str, DecisionReply] | None = None) -> None:
        """Shows what waits in the web UI, and to the run that this one works for."""
        state, pending = self._state, self.pending
        workflow.set_current_details(ui_details.details(state.request, pending))
        if state.parent is not None:
            state.announcements += 1
            news = ChildPending(
                workflow_id=workflow.info().workflow_id,
                pending=pending,
                number=state.announcements,
                replies=replies or {},
            )
            with contextlib.suppress(FailureError):  # the parent has gone, and this run is about to be cancelled
                await workflow.get_external_workflow_handle(state.parent.workflow_id).signal(
                    CHILD_PENDING_SIGNAL, pack(news)
                )

    def notify(self, each: OpenCall) -> None:
        call = each.call

        async def send(notifier: int) -> None:
            async with self.lock:  # the list of what waits is up to date by then
                if each.question is None:
                    return
            with contextlib.suppress(ActivityError):  # it is in the audit, and the call still waits
                request = Notify(call_id=call.id, notifier=notifier)
                await self._scheduler.remote(request, Noted, 60, retry_policy=_NOTIFY_RETRIES, summary=call.tool)

        self._notifications = [task for task in self._notifications if not task.done()]
        self._notifications += [asyncio.create_task(send(index)) for index in range(self._state.policy.notifiers)]
