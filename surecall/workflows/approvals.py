"""Where calls wait for people, and decisions are taken in, one at a time."""

import asyncio
import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from surecall._utils.text import clip, digest, fold
from surecall.guards.waits import WAIT_KINDS, objection
from surecall.protocol.calls import OpenCall, OpenWait
from surecall.protocol.messages import (
    CHILD_PENDING_SIGNAL,
    DECIDE_SIGNAL,
    ApprovalRule,
    Call,
    CheckEdit,
    ChildPending,
    Noted,
    Notify,
    Refused,
)
from surecall.protocol.packing import pack
from surecall.protocol.payloads import Decision, DecisionReply, Pending, PendingKind
from surecall.workflows import ui_details
from surecall.workflows.scheduler import Scheduler

_NOTIFY_RETRIES = RetryPolicy(initial_interval=timedelta(seconds=5), maximum_attempts=5)


class Approvals:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._state = scheduler, scheduler.state
        self.lock = asyncio.Lock()  # held while a question changes
        self._notifications: list[asyncio.Task[None]] = []

    @property
    def pending(self) -> list[Pending]:
        own = [_pending(each) for each in self._state.open_calls if each.question]
        return [*own, *(item for items in self._scheduler.children.values() for item in items)]

    def find(self, call_id: str) -> Pending | None:
        if each := self._open_call(call_id):
            return _pending(each)
        return next(
            (item for items in self._scheduler.children.values() for item in items if item.call_id == call_id), None
        )

    async def ask(self, each: OpenCall, kind: PendingKind, claim: str = "", detail: str = "") -> None:
        wait = WAIT_KINDS[kind].timeout(each.call.rule or ApprovalRule(), self._state.policy)
        expires_at = None if wait is None else workflow.now() + timedelta(seconds=wait)
        async with self.lock:
            each.question = OpenWait(kind=kind, expires_at=expires_at, claim=claim, detail=detail)
            each.versions += 1
            item = _pending(each)
            asked = item.model_dump(mode="json", include={"digest", "approvers", "quorum", "expires_at", "detail"})
            await self._scheduler.note("asked", {"question": kind, **asked}, each.call, item)
        self._notify(each)
        await self.announce()

    async def wait_for_answer(self, each: OpenCall) -> None:
        """Returns when the question is closed, or has changed."""
        question = each.question
        assert question is not None
        await self._scheduler.wait(
            lambda: each.question is not question, question.expires_at, f"{each.call.tool} expires"
        )
        async with self.lock:
            if each.question is question:
                each.question = None
                if not self._scheduler.stopping:
                    WAIT_KINDS[question.kind].expire(each)
        await self.announce()

    async def decide(self, decision: Decision) -> DecisionReply:
        is_early = self.find(decision.call_id) is None  # its question may come while it queues for the lock
        async with self.lock:
            item, each = None if is_early else self.find(decision.call_id), self._open_call(decision.call_id)
            reason = objection(decision, item, self._state.run.user, workflow.now())
            if reason is None and self._scheduler.stopping:
                reason = "the run is stopping"
            elif reason is None and each is not None:
                reason = await self._apply(each, decision)
            elif reason is None and item is not None:
                reason = await self._forward(item, decision)
            data = {
                **decision.model_dump(exclude={"arguments", "reason"}),
                "reason": clip(decision.reason, 2000),
                "edit": decision.arguments is not None,
                "accepted": reason is None,
                "refusal": reason or "",
            }
            call = each.call if each else None
            await self._scheduler.note("decision", data, call, _pending(each) if each and each.question else None)
        if reason is None:
            await self.announce()
        return DecisionReply(accepted=reason is None, reason=reason or "")

    async def announce(self) -> None:
        """Shows what waits in the web UI, and to the run that this one works for."""
        pending = self.pending
        workflow.set_current_details(ui_details.details(self._state.request, pending))
        if (parent := self._state.parent) is not None:
            news = pack(ChildPending(workflow_id=workflow.info().workflow_id, pending=pending))
            with contextlib.suppress(FailureError):  # the parent has gone, and this run is about to be cancelled
                await workflow.get_external_workflow_handle(parent.workflow_id).signal(CHILD_PENDING_SIGNAL, news)

    def _open_call(self, call_id: str) -> OpenCall | None:
        return next((each for each in self._state.open_calls if each.question and each.call.id == call_id), None)

    async def _apply(self, each: OpenCall, decision: Decision) -> str | None:
        if decision.arguments is not None and (refusal := await self._edit(each, decision)):
            return refusal
        assert each.question is not None
        if WAIT_KINDS[each.question.kind].answer(each, decision, self._state.run.user):
            each.question = None
        return None

    async def _edit(self, each: OpenCall, decision: Decision) -> str | None:
        request = CheckEdit(run=self._state.run, call=each.call, arguments=decision.arguments or {}, by=decision.by)
        checked: Call | Refused = await self._scheduler.local(request, Call | Refused)
        question = each.question
        assert question is not None
        if isinstance(checked, Refused):
            return checked.reason
        if checked.digest == each.call.digest:
            voted = any(fold(vote.by) == fold(decision.by) for vote in question.votes)
            return f"{decision.by} has already voted" if voted else None
        wait = checked.rule.expires if checked.rule else None
        deadlines = (question.expires_at, None if wait is None else workflow.now() + timedelta(seconds=wait))
        each.call, each.versions = checked, each.versions + 1
        each.question = OpenWait(kind="approval", expires_at=min(filter(None, deadlines), default=None))
        self._notify(each)
        return None

    async def _forward(self, item: Pending, decision: Decision) -> str | None:
        try:
            await workflow.get_external_workflow_handle(item.workflow_id).signal(DECIDE_SIGNAL, pack(decision))
        except FailureError:
            return "the agent that made this call has ended"
        return None

    def _notify(self, each: OpenCall) -> None:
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


def _pending(each: OpenCall) -> Pending:
    call, question, rule = each.call, each.question, each.call.rule or ApprovalRule()
    assert question is not None
    return Pending(
        call_id=call.id,
        kind=question.kind,
        tool=call.tool,
        arguments=call.arguments,
        digest=digest(call.digest, each.versions),
        digest_required=each.versions > 1,
        workflow_id=workflow.info().workflow_id,
        approvers=rule.approvers,
        quorum=rule.quorum,
        votes=[vote.by for vote in question.votes],
        expires_at=question.expires_at,
        detail=question.detail,
    )
