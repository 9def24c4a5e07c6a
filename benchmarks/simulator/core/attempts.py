"""Stands in for a write's activity. Its worker may die or freeze at each transaction, or never hear of the commit."""

import asyncio
import contextlib
import functools
from datetime import UTC, datetime
from types import SimpleNamespace

from benchmarks.simulator.core.proposals import RECOVERY, reservations_of
from surecall.activities.calls import outcomes
from surecall.core import write as events
from surecall.core.call import Unrecorded
from surecall.core.reservations import reference_reservation
from surecall.protocol.calls import ApprovalRule, CallResult, Settled
from surecall.protocol.messages import HEARTBEAT_SECONDS, AskAgain, InDoubt, RetryLater, Waits
from surecall.protocol.payloads import ApprovalDetails
from surecall.protocol.reasons import reason
from surecall.store import ledger
from surecall.store.database import clock, new_id
from surecall.store.journal import RunNotFound
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.faults import classify

_MISHAPS = ("dies before", "dies after", "freezes before", "freezes after", "commits twice")
_FRESH_SECONDS = 2
_DONE, _WHY = CallResult(text="done"), reason("worker_lost")


class _Died(Exception):
    pass


def end_call(connection, write, caller, result):
    return outcomes.end_call(connection, UnitOfWork(write.run, write.agent), write, caller, result)


class Attempt:
    def __init__(self, execution, request, number):
        self._execution, self._world, self._request, self._call = execution, execution.world, request, request.call
        self._new, self._caller, self._number = execution.write_of(self._call), execution.caller_of(self._call), number
        self._token = self._lock_token = ""
        self.outcome = self._world.loop.create_future()  # None if Temporal gives up on it, though it may go on
        self._world.spawn(self._run())

    def _report(self, outcome=None):
        if not self.outcome.done():
            self.outcome.set_result(outcome)

    def _fall_silent(self):
        self._world.loop.call_later(HEARTBEAT_SECONDS, self._report)

    async def _run(self):
        if self._request.grant and (luck := self._world.network.random()) < 0.5:
            await asyncio.sleep(luck)  # in the task queue, where an objection can overtake it
        try:
            if (finding := self._request.finding) and finding.kind != "completed":
                kind = events.RuledOut if finding.kind == "not_happened" else events.Overdue
                await self._apply(kind(token=finding.about))
            outcome = await self._go_on(RECOVERY.get(self._call.tool, events.Recovery()))
            if self._lock_token and not self._token:
                await self._apply(events.Unlock(token=self._lock_token))
            await self._transact(lambda _: None) if self._world.network.random() < 0.1 else None
            self._report(outcome)
        except (_Died, RunNotFound):
            self._fall_silent()

    async def _transact(self, work, *given):
        world, luck = self._world, self._world.network.random()
        mishap = world.network.choice(_MISHAPS) if luck < 0.03 and world.is_hostile else ""
        if mishap:
            world.note(mishap)
        if mishap.endswith("before"):
            await self._suffer(mishap)
        elif luck < 0.4:
            await asyncio.sleep(luck / 10)
        result = world.store.write_now(work, *given)
        if isinstance(result, events.Step) and result.is_accepted and isinstance(given[-1], events.Start):
            world.note("start", key=result.write.idempotency_key, call=self._call.id)
        if mishap.endswith("after"):
            await self._suffer(mishap)
        elif mishap == "commits twice":
            await asyncio.sleep(luck * 30)
            result = world.store.write_now(work, *given)
        return result

    async def _suffer(self, mishap):
        if mishap.startswith("dies"):
            raise _Died
        if (seconds := self._world.network.choice([1, 4, 6, 12, 30])) > HEARTBEAT_SECONDS:
            self._fall_silent()
        await asyncio.sleep(seconds)

    async def _apply(self, event):
        return await self._transact(ledger.apply, self._new, event)

    def _later(self, seconds, **more):
        return RetryLater(seconds=seconds, attempts_used=self._number - (not self._token), **more)

    async def _go_on(self, recovery, failure=None):
        related, now = await self._transact(lambda it: (ledger.related(it, self._new.run.id, self._call), clock(it)))
        write = events.write_of(self._call, related) or self._new
        replaced = events.other_executions(self._caller, related)
        if replaced and self._execution.is_running:
            self._caller = self._caller.model_copy(update={"supersedes": replaced})
        match action := events.next_action(write, self._call, self._caller, recovery, now):
            case "start" if failure and self._number > self._call.retries:
                return await self._end(failure)
            case "start" | "resend" if self._token:
                return self._later(0.5)
            case "start" | "resend":
                return await self._send(recovery, "" if action == "start" else write.attempt.token)
            case "look_up":
                found = self._world.bank.has_effect(write.idempotency_key)
                deadline = recovery.settles_after if events.may_send_again(write, self._call) else None
                await self._apply(
                    events.LookedUp(token=write.attempt.token, happened=found, at=now, settles_after=deadline)
                )
                return await self._go_on(recovery.after_look_up(found), failure)
            case "await_deadline":
                return self._later(max(write.attempt.started_at + recovery.settles_after - now, 0) + 0.1)
            case "await_completion":
                left = max(write.expires_at - now, 0.001)
                return Waits(waits_for="external", timeout=left, deferral=write.attempt.token)
            case "wait":
                return self._later(0.5, throttled=True, cause="running")
            case "ask":
                return InDoubt(token=write.attempt.token, cause=write.state.cause, attempts_used=self._number)
            case "withdrawn":
                return self._later(0.1)
        return await self._end(CallResult(outcome="unavailable"))

    async def _end(self, result):
        return await self._transact(end_call, self._new, self._caller, result) or self._later(0.1)

    async def _send(self, recovery, replaces):
        call, run, world = self._call, self._new.run, self._world
        wanted = reservations_of(run, call)
        if not replaces and (locks := [each for each in wanted if each.kind == "lock"]):
            self._lock_token = new_id("l")
            if not (await self._apply(events.Lock(token=self._lock_token, seconds=15, reservations=locks))).is_accepted:
                return self._later(0.2, throttled=True, cause="busy")
            if call.arguments["amount"] > world.bank.balance(run.tenant, call.arguments["order"]):
                return await self._end(CallResult(outcome="invalid_arguments"))
        who = {
            "caller": self._caller,
            "call": self._new.call,
            "run": run,
            "reservations": wanted,
            "key_life": recovery.key_life,
        }
        while True:
            began, token = world.now(), new_id("t")
            before = {"replaces": self._token or replaces, "is_renewal": bool(self._token)}
            if not (
                step := await self._apply(events.Start(token=token, lock_token=self._lock_token, **who, **before))
            ).is_accepted:
                return await self._not_started(step)
            self._token = token
            if world.now() <= began + _FRESH_SECONDS:
                break
        event = await self._call_the_bank(step.write, recovery)
        if world.is_hostile and world.network.random() < 0.01:  # the store is down, so both will record it later
            world.loop.call_later(world.network.uniform(0, 12), world.record_late, self._new, event)
            return Unrecorded(unrecorded=event, attempts_used=self._number)
        await self._apply(event)
        if isinstance(event, events.Succeeded):
            return Settled(message_id="")
        return await self._go_on(recovery, CallResult(outcome="unavailable"))

    async def _not_started(self, step):
        call, standing = self._call, [each for each in step.conflicts if each.kind != "busy"]
        if self._token:
            await self._apply(events.NotSent(token=self._token))
        if refusal := next((each for each in standing if not each.can_be_approved), None):
            return await self._end(CallResult(outcome="outcome_unknown" if refusal.kind == "in_doubt" else "duplicate"))
        if standing:
            asked = {
                "reasons": [*call.reasons, *(each.reason for each in standing)],
                "details": ApprovalDetails(cause=_WHY),
            }
            call = call.with_rules(call.rules or [ApprovalRule(confirmer=self._new.run.user)]).model_copy(update=asked)
            return AskAgain(call=call, attempts_used=self._number - 1)
        return self._later(0.5, throttled=True, cause="paused" if step.is_paused else "busy")

    async def _call_the_bank(self, write, recovery):
        call, run, world, token = self._call, write.run, self._world, self._token
        deadline = recovery.settles_after and datetime.fromtimestamp(write.at + recovery.settles_after, UTC)
        who = {"tenant": run.tenant, "user": run.user, "run_id": run.id, "call_id": call.id}
        context = SimpleNamespace(**who, idempotency_key=write.idempotency_key, deadline=deadline)
        webhooks = functools.partial(self._send_webhooks, token) if call.tool == "payout" else None
        renewal = world.loop.call_later(1.5, world.record_late, self._new, events.Alive(token=token))
        try:
            async with asyncio.timeout(call.timeout):
                await world.bank.request(
                    context, call.tool, call.arguments, honours_keys=bool(recovery.key_life), later=webhooks
                )
        except TimeoutError:
            return events.Lost(token=token, cause=_WHY)
        except Exception as error:
            fault = classify(error, writes=True, idempotent=bool(recovery.key_life))
            if fault.kind == "permanent":
                return events.Refused(token=token, result=CallResult(outcome="failed"))
            if fault.kind == "transient":
                return events.NotSent(token=token)
            then = "end" if fault.kind == "unexplained" else "resend"
            return events.Lost(token=token, cause=_WHY, then=then, was_answered=not fault.may_be_under_way)
        finally:
            renewal.cancel()
        if not webhooks:
            return events.Succeeded(result=_DONE)
        accepted, seconds = (
            world.network.choice([None, CallResult(outcome="accepted")]),
            world.network.choice([8, 86400]),
        )
        reference = {"reference": token, "reservations": [reference_reservation(run.tenant, token)]}
        return events.Defer(token=token, seconds=seconds, accepted=accepted, **reference)

    async def _send_webhooks(self, token, happens):
        """One that comes before its write is deferred is kept for a while."""
        world, dice = self._world, self._world.network
        truth = events.Completed(token=token, result=_DONE if happens else CallResult(outcome="failed"))
        for event in dice.choices([[truth], [truth, truth], [truth, events.Contradicted()], []], [6, 2, 1, 1])[0]:
            for pause in (dice.choice([0, 0.1, 2, 10]), 0.3, 3, 10):
                await asyncio.sleep(pause)
                if (write := world.store.write_now(ledger.get, self._new.id)).attempt.reference == token:
                    break
            else:
                return
            if not write.is_pruned:
                world.record_late(self._new, event)
            if write.caller and dice.random() < 0.8:  # otherwise only the sweep tells it
                with contextlib.suppress(KeyError):
                    await world.running[write.caller.workflow_id].hear_of_end(write.caller.call_id)
