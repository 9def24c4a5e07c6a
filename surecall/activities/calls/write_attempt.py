"""One attempt at a write. It does what `core.write.next_action` says, and reports what came of that as events."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError
from temporalio import activity

from surecall.activities.calls import deferring, outcomes
from surecall.activities.calls.attempt import Attempt, Failure, MissedSlot, ToolOutcome
from surecall.activities.calls.checks.candidate import MustWait, NeedsPeople
from surecall.activities.calls.compensation import result_to_undo
from surecall.activities.calls.results import caller_of, new_write
from surecall.activities.calls.returned import Returned
from surecall.activities.runtime import Runtime
from surecall.core import write as events
from surecall.core.call import AttemptOutcome, Unrecorded
from surecall.core.write import Recovery, Step, Write, next_action
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.calls import CallResult
from surecall.protocol.deferred import Deferred
from surecall.protocol.errors import HandedBack
from surecall.protocol.limits import HOOK_SECONDS
from surecall.protocol.messages import InDoubt, RetryLater, RunCall, Waits
from surecall.protocol.option_checks import seconds
from surecall.protocol.reasons import Reason, reason
from surecall.store import deferrals, executions, ledger
from surecall.store.behind import CannotTell
from surecall.store.database import clock, is_outage, new_id, patience, unless_outage
from surecall.tools.declaration import bind_hook
from surecall.tools.invoking import Ended, invoke

_FRESH_SECONDS = 2  # a start that is older than this is renewed before the tool is called
_LATE_START_SECONDS = 1  # after this long in the task queue, the workflow may have an unread decision
_LONGEST_OVERRUN = 3000  # past its timeout, a function that never returns stops counting as running
_RECORD_SECONDS = 8  # within the activity's slack, so that a store that hangs cannot cost the result
_LONGEST_OUTAGE = 86400  # how long this worker keeps a result that it could not record


class _NotStarted(Exception):
    def __init__(self, step: Step) -> None:
        self.step = step


class WriteAttempt(Attempt):
    def __init__(self, runtime: Runtime, request: RunCall) -> None:
        super().__init__(runtime, request)
        self._caller, self._new = caller_of(self.call), new_write(runtime, self.run_ref, self.call)
        self._token = ""  # of the latest start that was tried
        self._start: Write | None = None  # as of the latest start that was granted
        self._started_at = 0.0
        self._replaces = ""
        self._is_overrunning = False

    async def run(self) -> AttemptOutcome:
        """A write that has begun is carried through to its record, even if the activity is cancelled."""
        work = asyncio.create_task(self._run_and_let_go())
        while not work.done():
            try:
                await asyncio.wait([work], timeout=1)
                if not (work.done() or self._token):
                    activity.heartbeat()  # a cancellation arrives only in reply to a heartbeat
            except asyncio.CancelledError:
                if not self._token:
                    work.cancel()
                    raise
        return work.result()

    async def _run_and_let_go(self) -> AttemptOutcome:
        info, finding = activity.info(), self.request.finding
        if self.request.may_yield and (info.started_time - info.scheduled_time).total_seconds() > _LATE_START_SECONDS:
            return self._later(0.05, cause="yielded")
        if finding:
            await self.store.write(outcomes.apply_finding, self._new, finding)
        try:
            return await self._go_on()
        finally:
            if not self._is_overrunning:
                self.runtime.watchdog.drop_lease(self._token)
            if (token := hasattr(self, "checked") and self.checked.lock_token) and not self._start:
                with unless_outage():
                    await self.store.write(ledger.apply, self._new, events.Unlock(token=token))

    async def _go_on(
        self, failure: Failure | None = None, recovery: Recovery | None = None, why: Reason | None = None
    ) -> AttemptOutcome:
        """`failure` is what this attempt's own sending came to, and `why` what its look-up or a pause adds to that."""
        write, related, now = await self._read()
        recovery = recovery or await self._recovery(write)
        match action := next_action(write, self.call, self._caller, recovery, now):
            case "start" | "resend" if self._token:  # each sending is an attempt of its own
                return await self._try_again(failure, is_known=action == "start")
            case "start" | "resend":
                return await self._send(write, related)
            case "look_up":
                found, why = await self._look_up(write, recovery, now)
                return await self._go_on(failure, recovery.after_look_up(found), why)
            case "await_deadline":
                return self._later(max(write.attempt.started_at + (recovery.settles_after or 0) - now, 0) + 0.1)
            case "await_completion":
                deferral = await self.store.read(deferrals.latest, write.id)
                assert deferral is not None
                return await deferring.waits(self.runtime, self.request, deferral, self.number - (not self._token))
            case "wait":
                return self._later(0.5, throttled=True, cause="running")
            case "ask" if isinstance(state := write.state, events.InDoubt):
                return InDoubt(token=write.attempt.token, cause=state.cause.and_also(why), attempts_used=self.number)
            case "withdrawn":
                return self._later(0.1)
        return await self.end(CallResult.because("unavailable", reason("not_made")))

    async def _read(self) -> tuple[Write, list[Write], float]:
        def read(connection: Connection) -> tuple[list[Write], float]:
            return ledger.related(connection, self.run_ref.root_id, self.call), clock(connection)

        related, now = await self.store.read(read)
        write = events.write_of(self.call, related) or self._new
        if write.attempt.reference and await deferring.apply_latest(self.runtime, write.id):
            return await self._read()
        replaced = events.other_executions(self._caller, related)
        if replaced and executions.is_running(
            await executions.describe(activity.client(), self._caller.workflow_id, self._caller.execution)
        ):
            self._caller = self._caller.model_copy(update={"supersedes": replaced})
        self.ctx = dataclasses.replace(self.ctx, idempotency_key=write.idempotency_key)
        return write, related, now

    async def _recovery(self, write: Write) -> Recovery:
        """A call that no longer passes its checks is left to people."""
        if isinstance(write.state, events.Running | events.InDoubt):
            with contextlib.suppress(Refusal, NeedsPeople):
                if not self._token:
                    await self.check("recovery")
                policy = self.tool.policy
                deadline = None if policy.settles_after is None else seconds("settles_after", policy.settles_after)
                return Recovery(policy.key_life, policy.check is not None, deadline)
        return Recovery()

    def _later(self, seconds: float, **more: Any) -> RetryLater:
        return RetryLater(seconds=seconds, attempts_used=self.number - (self._start is None), **more)

    async def _try_again(self, failure: Failure | None, *, is_known: bool) -> AttemptOutcome:
        if failure and self.has_retries_left:
            raise await self.retry(failure)
        if failure and is_known and failure.kind == "transient":
            return await self.end(failure.result)
        return self._later(max((failure and failure.retry_after) or 0, 0.5))

    async def _send(self, write: Write, related: list[Write]) -> AttemptOutcome:
        try:
            if isinstance(write.state, events.Prepared):
                await self.check("last_check", related)
            else:
                self._replaces = write.attempt.token
            outcome = await self.enter()
        except Refusal as refusal:
            return await self.refused(refusal)
        except NeedsPeople:
            return await self.ask_again()
        except MustWait:
            return self._later(0.2, throttled=True, cause="busy")
        except CannotTell:
            await self._take_back_start()
            return self._later(1, throttled=True, cause="paused")
        except _NotStarted as refused:
            return await self._not_started(refused.step)
        except DBAPIError as error:
            if not (self._token and is_outage(error)):
                raise
            return self._hand_over(self._unrecorded(None), None)
        if isinstance(outcome, RetryLater):
            await self._take_back_start()
            return outcome
        return await self._record(outcome)

    async def _not_started(self, step: Step) -> AttemptOutcome:
        """An approved call outlasts a pause. Otherwise the ledger has changed since it was read."""
        was_resend = bool(self._replaces) and self._start is None
        await self._take_back_start()
        if step.is_superseded:
            await self.runtime.deployment.look(anew=True)
            raise HandedBack
        if not step.is_paused:
            return self._later(0.1)
        if was_resend:
            return await self._go_on(recovery=Recovery(), why=reason("not_resent_while_paused"))
        if self.request.grant:
            return self._later(0.5, throttled=True, cause="paused")
        return await self.refused(Refusal("paused", reason("paused", tool=self.call.tool)))

    async def _take_back_start(self) -> None:
        if self._start:
            await self.store.write(ledger.apply, self._new, events.NotSent(token=self._start.attempt.token))
            self._start = None

    async def prepare(self) -> Callable[[], Any]:
        values, grant, watchdog = self.checked.arguments.values, self.request.grant, self.runtime.watchdog
        if self.call.undoes:
            values = {**values, "result": await self.store.read(result_to_undo, self.call.undoes)}
        watchdog.drop_lease(self._token)
        self._token, self._started_at = new_id("t"), time.monotonic()
        new = self._new
        start = events.Start(
            token=self._token,
            caller=self._caller,
            call=new.call,
            run=new.run,
            reservations=self.checked.reservations,
            fingerprint=self.checked.fingerprint,
            approved_by=[vote.by for vote in grant.votes] if grant else [],
            lock_token=self.checked.lock_token,
            replaces=self._start.attempt.token if self._start else self._replaces,
            is_renewal=self._start is not None,
            key_life=self.tool.policy.key_life,
            tool_names=self.runtime.relatives(self.tool.name),
            release=self.runtime.deployment.description.release,
            release_number=self.release_number,
        )
        if not (step := await self.runtime.guard.write(ledger.apply, new, start)).is_accepted:
            raise _NotStarted(step)
        self._start = step.write
        watchdog.hold_lease(new.id, self._token, self.call.timeout + _LONGEST_OVERRUN)
        self.ctx = dataclasses.replace(self.ctx, idempotency_key=step.write.idempotency_key)
        if (settles_after := self.tool.policy.settles_after) is not None:
            deadline = step.write.attempt.started_at + seconds("settles_after", settles_after)
            self.ctx = dataclasses.replace(self.ctx, deadline=datetime.fromtimestamp(deadline, UTC))
        return self.tool.bind(self.ctx, values)

    def on_entry(self) -> None:
        super().on_entry()
        if time.monotonic() - self._started_at > _FRESH_SECONDS:
            raise MissedSlot

    async def interpret(self, ended: Ended | None) -> ToolOutcome:
        if ended is None and (invocation := self.invocation) is not None:
            await asyncio.wait([invocation.ended], timeout=0.05)  # for a coroutine to take its cancellation
            if not invocation.ended.done():
                self._is_overrunning = True
                invocation.ended.add_done_callback(lambda late: self.runtime.spawn(self._record_overrun(late.result())))
            elif (late := invocation.ended.result()).error is None:
                ended = late
        return await super().interpret(ended)

    def _unrecorded(self, outcome: ToolOutcome | None) -> Unrecorded:
        """The event for what the tool came to. `outcome` is None if it was never called."""
        if isinstance(outcome, Returned):
            event, is_trusted = events.Succeeded(result=outcome.result), outcome.trust is not None
            return Unrecorded(
                unrecorded=event, message_id=outcome.handle, trusted=is_trusted, attempts_used=self.number
            )
        if isinstance(outcome, Deferred | Failure):
            return Unrecorded(unrecorded=self._event_of(outcome), attempts_used=self.number)
        return Unrecorded(unrecorded=events.NotSent(token=self._token), attempts_used=self.number - 1)

    def _event_of(self, failure: Failure | Deferred) -> events.Outcome:
        if isinstance(failure, Deferred):
            return deferring.event_of(failure, self._token, self.secrets)
        token, result = self._token, failure.result
        if failure.kind == "permanent" or (failure.kind == "transient" and self._is_overrunning):
            return events.Refused(token=token, result=result)
        if failure.kind == "transient":
            return events.NotSent(token=token, cause=result.reason)
        then: Literal["end", "resend"] = "end" if failure.kind == "unexplained" else "resend"
        return events.Lost(token=token, cause=result.reason, then=then, was_answered=not failure.may_be_under_way)

    async def _record(self, outcome: ToolOutcome) -> AttemptOutcome:
        assert not isinstance(outcome, Waits)
        unrecorded = self._unrecorded(outcome)
        settled = outcome.record(self.work, self.call, self.seconds) if isinstance(outcome, Returned) else None
        if settled and self._start and self._start.key_number:
            settled.receipt = outcomes.receipt_of(self._start, "happened")
        reference = outcome.reference if isinstance(outcome, Deferred) else ""

        def store(connection: Connection) -> None:
            if not self._is_overrunning:
                outcomes.apply_outcome(connection, self._new, unrecorded.unrecorded, reference)

        try:
            async with asyncio.timeout(_RECORD_SECONDS):
                await self.flush(store)
        except (DBAPIError, TimeoutError) as error:
            if self._is_overrunning or (isinstance(error, DBAPIError) and not is_outage(error)):
                raise
            return self._hand_over(unrecorded, outcome)
        return settled or await self._go_on(outcome if isinstance(outcome, Failure) else None)

    def _hand_over(self, unrecorded: Unrecorded, outcome: ToolOutcome | None) -> Unrecorded:
        """The store is down. The history outlives this worker, which also keeps trying."""
        self.runtime.spawn(self._record_patiently(unrecorded, outcome))
        if isinstance(outcome, Deferred) and scrub(outcome.reference, self.secrets) != outcome.reference:
            return unrecorded.model_copy(
                update={"unrecorded": events.Lost(token=self._token, cause=reason("worker_lost"))}
            )
        return unrecorded

    async def _record_overrun(self, ended: Ended) -> None:
        """A function outlived its timeout and has now ended. The attempt that waits for it reads the ledger."""
        outcome = await self.interpret(ended)
        await self._record_patiently(self._unrecorded(outcome), outcome)
        self.runtime.watchdog.drop_lease(self._token)

    async def _record_patiently(self, unrecorded: Unrecorded, outcome: ToolOutcome | None) -> None:
        whole = outcome if isinstance(outcome, Returned | Deferred) else None
        with patience(_LONGEST_OUTAGE), unless_outage():
            await outcomes.record_late(self.runtime, self.run_ref, self.call, unrecorded, whole)

    async def _look_up(self, write: Write, recovery: Recovery, now: float) -> tuple[bool | None, Reason | None]:
        hook, why = self.tool.policy.check, None
        assert hook is not None
        try:
            found = await invoke(bind_hook(hook, self.ctx, self.checked.arguments.values), HOOK_SECONDS)
        except Exception as error:
            found, why = None, reason("check_raised", error=type(error).__name__)
        found = found if isinstance(found, bool) else None
        deadline = recovery.settles_after if events.may_send_again(write, self.call) else None
        event = events.LookedUp(token=write.attempt.token, happened=found, at=now, settles_after=deadline)
        await self.store.write(ledger.apply, self._new, event)
        return found, reason("check_found_nothing") if found is False else why

    async def end(self, result: CallResult) -> AttemptOutcome:
        def end(connection: Connection) -> AttemptOutcome:
            work = self._new_work()
            settled = outcomes.end_call(connection, work, self._new, self._caller, result, duration=self.seconds)
            work.save(connection)
            return settled or self._later(0.1)

        return await self.flush(end)
