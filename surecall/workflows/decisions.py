"""Judging decisions one at a time, in the order of their arrival, and replying to each."""

import contextlib
from collections import Counter
from datetime import datetime

from temporalio import workflow
from temporalio.exceptions import ActivityError, FailureError

from surecall._utils.text import clip
from surecall.guards.waits import DECISION_KINDS, WAIT_KINDS, objection
from surecall.guards.waits.decision import without
from surecall.protocol.calls import Call, OpenCall, OpenWait
from surecall.protocol.messages import Arrival, CheckEdit, FindArrival, Refused, Withdraw, Withdrawn
from surecall.protocol.packing import pack
from surecall.protocol.payloads import Consequence, Decision, DecisionReply, Pending
from surecall.protocol.signals import DECIDE_SIGNAL, Forwarded
from surecall.workflows.approvals import Approvals
from surecall.workflows.children import Child
from surecall.workflows.scheduler import Scheduler, cause_of

_KEPT_REPLIES = 256
_NOT_WAITING = "no call with this id is waiting for a decision"
_FOLLOWS: dict[Consequence, str] = {
    "approved": "The call is approved. It runs if it passes its last checks.",
    "more_votes": "The vote is counted. The call waits for more votes.",
    "other_approvers": "The edit is saved, but it is not a vote: the call now needs someone else's approval.",
    "repeat": "The edit makes the call a repeat of an earlier write, so it will not run again.",
    "rejected": "The call is rejected, and will not run.",
    "happened": "The call is recorded as having happened.",
    "retry": "The call is recorded as not having happened. It runs again if it passes its last checks.",
    "conflict": "The vote is counted, but people disagree. The call waits until one side has the quorum.",
}


def refused(reason: str) -> DecisionReply:
    return DecisionReply(accepted=False, reason=reason)


class Decisions:
    def __init__(self, scheduler: Scheduler, approvals: Approvals) -> None:
        self._scheduler, self._state, self._approvals = scheduler, scheduler.state, approvals
        self.objections = Counter[str]()  # by call id: queued decisions that could still stop the call
        self._old_steps = 0

    def _judges_by_arrival(self) -> bool:
        """Returns False only while a history of release 0.1 is replayed. Call it only where the two releases differ."""
        is_new = workflow.patched("decisions-by-arrival" + "+" * self._old_steps)  # the SDK remembers each id's answer
        self._old_steps += not is_new
        return is_new

    async def take(self, decision: Decision, arrived: datetime, signal_number: int = 0) -> DecisionReply:
        if decision.id in self._state.replies:
            return self._state.replies[decision.id]
        child = next((each for each in self._scheduler.children.values() if decision.call_id in each.calls), None)
        if child and self._judges_by_arrival():
            if any(item.call_id == decision.call_id and _is_past(item, arrived) for item in child.pending):
                arrived = await self._true_arrival(arrived, signal_number)
            sent = decision.model_copy(update={"id": decision.id or self._scheduler.once()[-64:]})
            return self._keep(decision, await child.forward(Forwarded(decision=sent, arrived=arrived)))
        each = next((each for each in self._state.open_calls if each.call.id == decision.call_id), None)
        wait = each and (each.question or each.released)
        seen = self._approvals.shown(each, wait) if each and wait else None
        objects = bool(wait and WAIT_KINDS[wait.kind].overrules(decision))
        holds = bool(
            objects and each and (each.released or self._approvals.lock.locked()) and self._judges_by_arrival()
        )
        self.objections[decision.call_id] += holds
        async with self._approvals.lock:
            try:
                if child:
                    reply = await self._forward_as_before(child, decision)
                elif each and seen:
                    reply = await self._judge(each, decision, seen, holds, arrived, signal_number)
                else:
                    reply = refused(_NOT_WAITING)
            except ActivityError as error:
                reply = refused(f"the decision could not be checked: {cause_of(error)}")
            self.objections[decision.call_id] -= holds
            with contextlib.suppress(ActivityError):  # the store is gone, and the run's next step will say so
                await self._audit(decision, reply, each)
            self._keep(decision, reply)
        if reply.state != "refused":
            await self._approvals.announce()
        return reply

    async def _judge(
        self, each: OpenCall, decision: Decision, seen: Pending, holds: bool, arrived: datetime, signal_number: int
    ) -> DecisionReply:
        """`seen` is the call as it stood when the decision arrived."""
        wait = each.question or (each.released if holds and not (each.settled or each.ending) else None)
        if wait is None:
            return refused(_NOT_WAITING)
        self._approvals.bring_up_to_date(wait)
        item, starter, now = self._approvals.shown(each, wait), self._state.run.user, self._scheduler.now()
        if _is_past(item, self._scheduler.now()) and each.question and self._judges_by_arrival():
            now = await self._true_arrival(arrived, signal_number) if _is_past(item, arrived) else arrived
        if each.question is None:  # it was released in time, and whoever rejects it needs no digest
            item.expires_at, item.digest_required = None, item.digest_required and decision.verdict != "reject"
        reason = objection(decision, item, starter, now)
        if reason and holds and item.digest != seen.digest and item.kind == seen.kind:
            reason = objection(decision, seen, starter, now)  # an edit arrived first, unknown to this voter
        if decision.tenant not in (None, self._state.run.tenant):
            reason = "the call belongs to another tenant"
        if reason or self._scheduler.stopping:
            return refused(reason or "the run is stopping")
        is_reopened = each.question is None
        if is_reopened and not await self._reopen(each, wait):
            return refused("it came too late: the call has already started")
        if decision.arguments is not None and (reason := await self._edit(each, decision, is_reopened)):
            return refused(reason)
        assert each.question is not None
        if decision.verdict == "happened" and each.question.votes and not self._judges_by_arrival():
            each.question.votes = []
        follows = DECISION_KINDS[wait.kind].answer(each, decision, starter)
        return DecisionReply(accepted=True, follows=follows, detail=_FOLLOWS[follows])

    async def _reopen(self, each: OpenCall, wait: OpenWait) -> bool:
        """Withdraws the approval of a call that has not started.

        If an attempt is starting, the ledger decides which wins.
        """
        if each.is_scheduled:
            if wait.kind != "approval" or not each.call.writes:
                return False
            if not (await self._scheduler.local(Withdraw(run=self._state.run, call=each.call), Withdrawn)).in_time:
                return False
            each.call = each.call.model_copy(update={"revision": each.call.revision + 1})
        each.question, each.released, each.not_happened, each.has_turn = wait.model_copy(), None, "", False
        each.grant = None if wait.kind == "approval" else each.grant
        return True

    async def _edit(self, each: OpenCall, decision: Decision, is_reopened: bool) -> str | None:
        wait = each.question
        assert wait is not None
        votes = wait.votes
        if is_reopened:  # if the edit is refused, the call that it was to replace must not just run
            wait.votes = without(wait.votes[:-1], decision.by)
        request = CheckEdit(run=self._state.run, call=each.call, arguments=decision.arguments or {}, by=decision.by)
        checked: Call | Refused = await self._scheduler.local(request, Call | Refused)
        if isinstance(checked, Refused):
            if checked.call:
                self._ask_about(checked.call, each, wait)
            if is_reopened or checked.call:
                await self._approvals.announce()
            return checked.reason + (
                ". The approval before it is withdrawn, so the call waits again" if is_reopened else ""
            )
        if checked.digest == each.call.digest:
            wait.votes = without(votes, decision.by) if is_reopened else votes
            return f"{decision.by} has already voted" if without(wait.votes, decision.by) != wait.votes else None
        self._ask_about(checked, each, wait)
        return None

    def _ask_about(self, call: Call, each: OpenCall, wait: OpenWait) -> None:
        """Replaces the waiting call with a new version, which starts with no votes."""
        each.call, each.versions = call, each.versions + 1
        clock = wait.model_dump(include={"began_at", "waited", "noticed", "notices"})  # an edit does not restart it
        each.question = self._approvals.new_wait(call, "approval").model_copy(update=clock)
        each.question.expires_at = min(filter(None, (wait.expires_at, each.question.expires_at)), default=None)
        self._approvals.notify(each)

    async def _true_arrival(self, arrived: datetime, signal_number: int) -> datetime:
        """Looks up in the history when a signal arrived. The workflow itself sees it only once a worker is running."""
        if not signal_number:
            return arrived
        found = await self._scheduler.local(FindArrival(number=signal_number), Arrival)
        return found.at + self._state.skipped if found.at else arrived

    async def _forward_as_before(self, child: Child, decision: Decision) -> DecisionReply:
        """Forwards a decision as release 0.1 did, to replay its histories.

        The child's reply is not available this way.
        """
        item = next((item for item in child.pending if item.call_id == decision.call_id), None)
        if reason := objection(decision, item, self._state.run.user, workflow.now()):
            return refused(reason)
        if self._scheduler.stopping:
            return refused("the run is stopping")
        try:
            await workflow.get_external_workflow_handle(child.workflow_id).signal(DECIDE_SIGNAL, pack(decision))
        except FailureError:
            return refused("the agent that made this call has ended")
        return DecisionReply(accepted=False, state="queued", reason="it was passed to the agent that made this call")

    async def _audit(self, decision: Decision, reply: DecisionReply, each: OpenCall | None) -> None:
        data = {
            **decision.model_dump(exclude={"arguments", "reason", "id", "tenant"}),
            **({"id": decision.id} if decision.id else {}),
            "reason": clip(decision.reason, 2000),
            "edit": decision.arguments is not None,
            "accepted": reply.accepted,
            "refusal": reply.reason,
            **({"follows": reply.follows} if reply.follows else {}),
        }
        item = self._approvals.shown(each, each.question) if each and each.question else None
        await self._scheduler.note("decision", data, each.call if each else None, item)

    def _keep(self, decision: Decision, reply: DecisionReply) -> DecisionReply:
        replies = self._state.replies
        if decision.id:
            replies[decision.id] = reply.model_copy(update={"reason": clip(reply.reason, 600)})
            if len(replies) > _KEPT_REPLIES:
                del replies[next(iter(replies))]
        return reply


def _is_past(item: Pending, moment: datetime) -> bool:
    return item.expires_at is not None and moment >= item.expires_at
