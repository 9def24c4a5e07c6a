"""Judging decisions one at a time, in the order of their arrival, and replying to each."""

import contextlib
from collections import Counter
from datetime import datetime

from temporalio import workflow
from temporalio.exceptions import ActivityError

from surecall import earlier_releases
from surecall._utils.text import clip, digest
from surecall.core import call as machine
from surecall.core import waits
from surecall.core.machine import Variant
from surecall.protocol import records
from surecall.protocol.calls import Call
from surecall.protocol.messages import (
    Arrival,
    CheckAgain,
    CheckedAgain,
    CheckEdit,
    FindArrival,
    Refused,
    Withdraw,
    Withdrawn,
)
from surecall.protocol.payloads import Decision, DecisionReply
from surecall.protocol.reasons import reason
from surecall.protocol.signals import Forwarded
from surecall.workflows.approvals import Approvals
from surecall.workflows.children import Child
from surecall.workflows.scheduler import Scheduler, cause_of
from surecall.workflows.state import OpenCall

_KEPT_REPLIES = 256
_KEPT_CHARS = 600


class Decisions:
    def __init__(self, scheduler: Scheduler, approvals: Approvals) -> None:
        self._scheduler, self._state, self._approvals = scheduler, scheduler.state, approvals
        self._changes = scheduler.changes
        self.objections = Counter[str]()  # by call id: queued decisions that could still stop the call
        self._unjudged: set[str] = set()

    async def take(self, decision: Decision, arrived: datetime, signal_number: int = 0) -> DecisionReply:
        """Decisions with one id count as one. A refusal uses no id, so a corrected decision may have the same."""
        id, state, content = decision.id, self._state, digest(decision.model_dump())[:12]
        if id in self._unjudged and self._changes.apply("one-reply-for-each-id"):
            await workflow.wait_condition(lambda: id not in self._unjudged)
        if id in state.replies:
            if state.refused.get(id, content) == content or not self._changes.apply("refusals-use-no-id"):
                return state.replies[id]
            del state.replies[id], state.refused[id]
        self._unjudged |= {id} - {""}
        child = next((each for each in self._scheduler.children.values() if decision.call_id in each.calls), None)
        is_forwarded = child is not None and self._changes.by_arrival()
        if child and is_forwarded:
            reply = await self._forward(child, decision, arrived, signal_number)
        else:
            reply = await self._take(decision, arrived, signal_number, child)
        self._unjudged.discard(id)
        if reply.accepted and waits.is_withdrawal(decision, state.run.user):
            state.withdrawn = [*state.withdrawn, decision.call_id][-_KEPT_REPLIES:]
        elif reply.cause and reply.cause.code == "not_waiting" and decision.call_id in state.withdrawn:
            reply = DecisionReply.refused(reason("was_withdrawn"))
        if id and id not in state.replies:
            is_long = len(reply.reason) > _KEPT_CHARS
            state.replies[id] = reply.model_copy(
                update={"reason": clip(reply.reason, _KEPT_CHARS), "cause": None} if is_long else {}
            )
            state.refused |= {id: content} if reply.state == "refused" else {}
            if len(state.replies) > _KEPT_REPLIES:
                state.refused.pop(oldest := next(iter(state.replies)), None)
                del state.replies[oldest]
        if reply.state != "refused" and not is_forwarded:
            await self._approvals.announce()
        return reply

    async def _take(
        self, decision: Decision, arrived: datetime, signal_number: int, child: Child | None
    ) -> DecisionReply:
        approvals, call_id = self._approvals, decision.call_id
        each = next((each for each in self._state.open_calls if each.call.id == call_id), None)
        release = each and each.progress.release
        wait = each and (each.progress.wait or (release and release.poll))
        seen = approvals.context.shown(each.progress, wait) if each and wait else None
        objects = seen is not None and waits.overrules(seen.kind, decision)
        may_reopen = bool(objects and (release or approvals.lock.locked()) and self._changes.by_arrival())
        self.objections[call_id] += may_reopen
        async with approvals.lock:
            try:
                if child:
                    item = next((item for item in child.pending if item.call_id == call_id), None)
                    reply = await earlier_releases.forward(child.workflow_id, decision, item, approvals.context)
                elif each and seen:
                    at = await self._time_of(each, arrived, signal_number)
                    reply = await self._judge(
                        each, machine.Decided(decision=decision, arrived_at=at, seen=seen, may_reopen=may_reopen)
                    )
                else:
                    reply = DecisionReply.refused(reason("not_waiting"))
            except ActivityError as error:
                reply = DecisionReply.refused(reason("decision_unchecked", cause=cause_of(error)))
            self.objections[call_id] -= may_reopen
            # The store may know better: of a write in doubt, or of a decision that counted before a reset.
            is_for_write = decision.verdict in waits.DECISION_KINDS["unknown_outcome"] or reply.state == "refused"
            has_ended = (each is None or each.settled) and is_for_write
            with contextlib.suppress(ActivityError):  # the store is gone, and the run's next step will say so
                noted = await approvals.audit(
                    records.Decided.of(decision, reply), each, decision if has_ended else None
                )
                reply = noted.reply or reply
        return reply

    async def recheck(self, call_id: str) -> None:
        """If there is a new reason to ask about a waiting call, it becomes a new version, with no votes."""
        async with self._approvals.lock:
            for each in self._state.open_calls:
                if each.call.id == call_id and isinstance(each.progress.state, waits.AwaitingApproval):
                    checked = await self._scheduler.local(CheckAgain(run=self._state.run, call=each.call), CheckedAgain)
                    if checked.call:
                        await self._approvals.handle(each, machine.Rechecked(call=checked.call))
                    return

    async def _forward(self, child: Child, decision: Decision, arrived: datetime, signal_number: int) -> DecisionReply:
        if any(item.call_id == decision.call_id and waits.is_past(item, arrived) for item in child.pending):
            arrived = await self._true_arrival(arrived, signal_number)
        sent = decision.model_copy(update={"id": decision.id or self._scheduler.new_id()})
        return await child.forward(Forwarded(decision=sent, arrived=arrived))

    async def _time_of(self, each: OpenCall, arrived: datetime, signal_number: int) -> datetime:
        """A decision is judged by when it reached Temporal, which matters only if the wait has expired since."""
        now, item = self._scheduler.now(), self._approvals.shown(each)
        if not (item and waits.is_past(item, now) and self._changes.by_arrival()):
            return now
        return await self._true_arrival(arrived, signal_number) if waits.is_past(item, arrived) else arrived

    async def _true_arrival(self, arrived: datetime, signal_number: int) -> datetime:
        """Looks up in the history when a signal arrived. The workflow itself sees it only once a worker is running."""
        if not signal_number:
            return arrived
        found = await self._scheduler.local(FindArrival(number=signal_number), Arrival)
        return found.at + self._state.skipped if found.at else arrived

    async def _judge(self, each: OpenCall, decided: machine.Decided) -> DecisionReply:
        run, decision, before = self._state.run, decided.decision, each.progress
        event: Variant = decided
        while True:  # each event leads on to the next kind, and the last gives a reply
            *notices, last = self._approvals.step(each, event)
            for command in notices:
                await self._approvals.tell(each, command)
            if isinstance(last, machine.Withdraw):
                withdrawn = await self._scheduler.local(Withdraw(run=run, call=each.call), Withdrawn)
                event = machine.Withdrawal(decision=decision, in_time=withdrawn.in_time)
            elif isinstance(last, machine.CheckEdit):
                request = CheckEdit(run=run, call=each.call, arguments=decision.arguments or {}, by=decision.by)
                checked: Call | Refused = await self._scheduler.local(request, Call | Refused)
                event = machine.EditChecked(decision=decision, checked=checked, is_reopened=last.is_reopened)
            else:
                assert isinstance(last, DecisionReply)
                if ending := self._changes.settled_alone(
                    before.wait or (before.release and before.release.poll), decision, last
                ):
                    each.progress, last = each.progress.to(ending), DecisionReply.counted("happened")
                return last
