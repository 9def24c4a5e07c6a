"""Where calls wait for people or for a result. The classes in `guards/waits` say what each kind of wait means."""

import asyncio
import contextlib
from datetime import datetime, timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from surecall.guards.waits import WAIT_KINDS, pending_of, reminders, unmet_rules
from surecall.protocol.calls import Call, OpenCall, OpenWait
from surecall.protocol.messages import Noted, Notify
from surecall.protocol.packing import pack
from surecall.protocol.payloads import DecisionReply, Notice, Pending, PendingKind
from surecall.protocol.signals import CHILD_PENDING_SIGNAL, ChildPending, WriteEnded
from surecall.workflows import ui_details
from surecall.workflows.scheduler import Scheduler
from surecall.workflows.status import causes

_NOTIFY_RETRIES = RetryPolicy(initial_interval=timedelta(seconds=5), maximum_attempts=5)
_TIMER_ROUNDING = 0.001
_FORWARDING_TIME = timedelta(seconds=5)
_AUDITED = {"digest", "approvers", "quorum", "expires_at", "detail"}
_FOR_APPROVERS_ONLY = {"earlier": {"arguments", "result"}}  # kept out of the audit, which the run's user can read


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

    def new_wait(self, call: Call, kind: PendingKind, seconds: float = 0) -> OpenWait:
        now, timeout = self._scheduler.now(), seconds or WAIT_KINDS[kind].timeout(call, self._state.policy)
        return OpenWait(kind=kind, began_at=now, expires_at=now + timedelta(seconds=timeout) if timeout else None)

    def bring_up_to_date(self, wait: OpenWait) -> None:
        if wait.began_at:
            wait.waited = max(wait.waited, (self._scheduler.now() - wait.began_at).total_seconds())

    async def ask(
        self, each: OpenCall, kind: PendingKind, claim: str = "", detail: str = "", seconds: float = 0
    ) -> None:
        wait = self.new_wait(each.call, kind, seconds)
        wait.claim, wait.detail = claim, detail
        async with self.lock:
            each.question, each.released, each.versions = wait, None, each.versions + 1
            item = self.shown(each, wait)
            asked = item.model_dump(mode="json", include=_AUDITED)
            if kind == "approval":
                asked |= each.call.briefing.model_dump(mode="json", exclude=_FOR_APPROVERS_ONLY, exclude_defaults=True)
            elif not WAIT_KINDS[kind].is_decision:
                asked["detail"] = detail
            if (await self._scheduler.note("asked", {"question": kind, **asked}, each.call, item)).outdated:
                each.question, each.versions = None, each.versions - 1
                return
        self.notify(each)
        await self.announce()

    async def wait_for_answer(self, each: OpenCall) -> None:
        """Returns when the wait has ended, or has changed."""
        wait = each.question
        assert wait is not None
        scheduler, due = self._scheduler, self._next_notice(each, wait)
        why = f"{each.call.tool} {'reminds' if due else 'expires'}"
        await scheduler.wait(lambda: each.question is not wait, due or wait.expires_at, why)
        may_be_answered = (
            each.question is wait and not (due or scheduler.stopping) and WAIT_KINDS[wait.kind].is_decision
        )
        if may_be_answered and self._state.parent and workflow.patched("child-waits-for-parent"):
            # A decision that arrived in time, while no worker ran, may still be on its way from the parent.
            await scheduler.wait(lambda: each.question is not wait, scheduler.now() + _FORWARDING_TIME, why)
        async with self.lock:
            has_time = not scheduler.stopping and (wait.expires_at is None or scheduler.now() < wait.expires_at)
            if each.question is wait and due and has_time:
                await self._tell_again(each, wait, due)
            elif each.question is wait:
                each.question = None
                if not scheduler.stopping:
                    WAIT_KINDS[wait.kind].expire(each, wait)
        await self.announce()

    def _next_notice(self, each: OpenCall, wait: OpenWait) -> datetime | None:
        seconds = reminders.next_notice(unmet_rules(each.call, wait, self._state.run.user), wait)
        due = wait.began_at + timedelta(seconds=seconds) if wait.began_at and seconds else None
        return due if due and (wait.expires_at is None or due < wait.expires_at) else None

    async def _tell_again(self, each: OpenCall, wait: OpenWait, due: datetime) -> None:
        rules = unmet_rules(each.call, wait, self._state.run.user)
        self.bring_up_to_date(wait)
        wait.waited = max(wait.waited, (due - (wait.began_at or due)).total_seconds() + _TIMER_ROUNDING)
        notice, item = reminders.take_notice(rules, wait), self.shown(each, wait)
        kind = "escalated" if notice == "escalation" else "reminded"
        await self._scheduler.note(kind, {"approvers": item.approvers}, each.call, item)
        self.notify(each, notice)

    async def hear_of_end(self, ended: WriteEnded) -> None:
        """Wakes a deferred or doubtful call whose end the store has recorded meanwhile."""
        async with self.lock:
            for each in self._state.open_calls:
                is_meant = each.call.id == ended.call_id or (each.call.key or each.call.id) == ended.key
                if is_meant and (wait := each.question) and wait.kind in ("unknown_outcome", "external"):
                    each.question = None
                    kind = "withdrawn" if wait.kind == "unknown_outcome" else ""
                    await self._scheduler.note(kind, {"question": wait.kind}, each.call)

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
        call, number = each.call, each.question.notices if each.question else 0
        if each.question and not WAIT_KINDS[each.question.kind].is_decision:
            return

        async def send(notifier: int) -> None:
            async with self.lock:  # wait until the store's list of pending calls is up to date
                if each.question is None:
                    return
            with contextlib.suppress(ActivityError):  # the failure is in the audit, and the call still waits
                request = Notify(call_id=call.id, notifier=notifier, notice=notice, number=number)
                await self._scheduler.remote(request, Noted, 60, retry_policy=_NOTIFY_RETRIES, summary=call.tool)

        self._notifications = [task for task in self._notifications if not task.done()]
        self._notifications += [asyncio.create_task(send(index)) for index in range(self._state.policy.notifiers)]
