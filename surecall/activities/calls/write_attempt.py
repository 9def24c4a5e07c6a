"""One attempt at a write. Temporal runs an activity at least once; the ledger makes that at most once."""

import asyncio
import contextlib
import dataclasses
import json
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError
from temporalio import activity
from temporalio.service import RPCError

from surecall.activities.calls import deferring
from surecall.activities.calls.attempt import Attempt, AttemptOutcome, MissedSlot, ToolOutcome
from surecall.activities.calls.checks.candidate import MustWait, NeedsPeople
from surecall.activities.calls.checks.operations import paused
from surecall.activities.calls.late_records import record_late
from surecall.activities.calls.results import ledger_entry, record_result
from surecall.activities.calls.returned import Returned
from surecall.activities.runtime import Runtime
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.calls import CallResult, Settled, Unrecorded
from surecall.protocol.deferred import Deferred
from surecall.protocol.limits import HOOK_SECONDS
from surecall.protocol.messages import InDoubt, RecordLate, RetryLater, RunCall, Waits
from surecall.protocol.option_checks import seconds
from surecall.protocol.packing import pack
from surecall.protocol.signals import WRITE_ENDED_SIGNAL, WriteEnded
from surecall.store import ledger, locks, pending, transcript
from surecall.store.database import clock, is_outage, new_id, patience, unless_outage
from surecall.store.ledger import Effect
from surecall.tools.declaration import bind_hook
from surecall.tools.faults import Fault
from surecall.tools.invoking import Ended, invoke

_CLAIM_FRESH_SECONDS = 2  # a claim older than this is renewed before the tool is called
_LATE_START_SECONDS = 1  # after this long in the task queue, the workflow may have an unread decision
_LONGEST_OVERRUN = 3000  # past its timeout, a function that never returns stops counting as running
_RECORD_SECONDS = 8  # within the activity's slack, so that a store that hangs cannot cost the result
_LONGEST_OUTAGE = 86400  # how long this worker keeps a result that it could not record
_SHARED_REFERENCE = Fault("in_doubt", "failed", "It returned a reference that another write has used already.")
_CRASHED = "The worker stopped or lost contact while this call was running."
_CONFIRMED = CallResult(text="This call did happen, as the tool's own check confirmed. Its result was lost.", lost=True)


class _Overtaken(Exception):
    """The ledger changed between reading it and making the claim."""


class WriteAttempt(Attempt):
    def __init__(self, runtime: Runtime, request: RunCall) -> None:
        super().__init__(runtime, request)
        self._entry = ledger_entry(runtime, request.run, self.call)
        self._replaces = ""
        self._claim: Effect | None = None
        self._claiming = False
        self._claimed_at = 0.0
        self._earlier_may_land = False
        self._is_overrunning = False
        self._token = ""  # of the latest claim that was tried
        self._outcome: ToolOutcome | None = None

    async def run(self) -> AttemptOutcome:
        """Runs the attempt.

        A write that has begun is carried through to its record, even if the activity is cancelled.
        """
        work = asyncio.create_task(self._run_and_end_lease())
        while not work.done():
            try:
                await asyncio.wait([work], timeout=1)
                if not (work.done() or self._claiming):
                    activity.heartbeat()  # a cancellation arrives only in reply to a heartbeat
            except asyncio.CancelledError:
                if not self._claiming:
                    work.cancel()
                    raise
        return work.result()

    async def _run_and_end_lease(self) -> AttemptOutcome:
        try:
            return await self._run()
        finally:
            if self._claim and not self._is_overrunning:
                self.runtime.watchdog.drop_lease(self._claim.token)
            if self.operation.lock_token and not self._claim:
                with unless_outage():
                    await self.store.write(locks.abandon, self.call.key, self.operation.lock_token)

    async def _run(self) -> AttemptOutcome:
        effects = await self.store.read(ledger.related, self.request.run.root_id, self.call)
        earlier = next((each for each in effects if each.key == self.call.key), None)
        if earlier and self._entry.is_withdrawn(earlier):
            return self._later(0.1)
        if earlier and earlier.record:
            return await self.end(earlier.record, earlier.call.id)
        if earlier and self._entry.is_over(earlier):  # an attempt ended the call, and its answer was lost
            return await self.give_up(Fault("permanent", "unavailable", "The call could not be made."))
        doubt = earlier if earlier and earlier.in_doubt else None
        info = activity.info()
        if self.request.may_yield and (info.started_time - info.scheduled_time).total_seconds() > _LATE_START_SECONDS:
            return RetryLater(seconds=0.05, spent=self.number - 1, cause="yielded")
        if doubt and doubt.token == self.request.not_happened:
            if await self.store.read(ledger.is_running, doubt.key):
                return self._still_running()
            await self.store.write(self._entry.release, doubt.token)
            doubt = None
        deferral = await deferring.look(self.runtime, self.request) if doubt else None
        if doubt and deferral and deferral.claim == doubt.token:
            if deferral.result is not None or deferral.seconds_left > 0:
                return await self.collect(deferral)
            return await self._check_and_go_on(doubt, deferring.TIMED_OUT, effects)
        return await self._check_and_go_on(doubt, self.request.doubt or _CRASHED, effects)

    async def _check_and_go_on(self, doubt: Effect | None, cause: str, effects: list[Effect]) -> AttemptOutcome:
        """`cause` says why `doubt`, an earlier attempt at this write, has no result."""
        try:
            await self.check("resumed" if doubt else "last_check", effects)
        except Refusal as refusal:
            return await self._ask_people(doubt, cause) if doubt else await self.refused(refusal)
        except NeedsPeople:
            return await self.ask_again()
        except MustWait:
            return RetryLater(seconds=0.2, spent=self.number - 1, throttled=True, cause="busy")
        if doubt and self._may_run_again(doubt) and self.tool.policy.idempotent and cause != deferring.TIMED_OUT:
            self._earlier_may_land = True
        elif doubt and (outcome := await self._reconcile(doubt, cause)):
            return outcome
        try:
            return await self._claim_and_enter(doubt, cause)
        except (DBAPIError, TimeoutError) as error:
            is_known = self._outcome is not None or (self._token and not doubt)
            if not (is_known and (is_outage(error) or isinstance(error, TimeoutError))):
                raise
        return self._hand_to_workflow()

    def _hand_to_workflow(self) -> Unrecorded:
        """Passes the outcome to the workflow because the store is down.

        The history outlives this worker, which also keeps trying.
        """
        token = self._claim.token if self._claim else self._token
        unrecorded = self._unrecorded(self._outcome, token, may_retry=self.has_retries_left)
        if unrecorded.fate != "in_doubt":
            self.runtime.spawn(self._record_patiently(unrecorded))
        if scrub(unrecorded.reference, self.secrets) != unrecorded.reference:  # no secret goes into the history
            return Unrecorded(fate="in_doubt", claim=token, spent=self.number)
        return unrecorded

    async def _claim_and_enter(self, doubt: Effect | None, cause: str) -> AttemptOutcome:
        self._replaces = doubt.token if doubt else ""
        try:
            return await self._conclude(await self.enter())
        except _Overtaken:
            if self._claim and not self._earlier_may_land:  # its renewal failed, and it never entered the tool
                await self.store.write(self._entry.release, self._claim.token)
            return self._later(0.1)
        except ledger.Paused:
            if doubt:
                return await self._ask_people(doubt, f"{cause} It is paused, so it is not tried again.")
            if self._claim:
                await self.store.write(self._entry.release, self._claim.token)
            return await self.refused(paused(self.call.tool))

    def _later(self, seconds: float) -> RetryLater:
        return RetryLater(seconds=seconds, spent=self.number - 1)

    def _still_running(self) -> RetryLater:
        return RetryLater(seconds=0.5, spent=self.number - (self._claim is None), throttled=True, cause="running")

    def _may_run_again(self, effect: Effect) -> bool:
        return effect.attempts <= max(self.call.retries, 1)

    async def prepare(self) -> Callable[[], Any]:
        values = self.checked.values
        if self.call.undoes:
            values = {**values, "result": await self.store.read(_result_of, self.call.undoes)}
        self._claiming, self._claimed_at = True, time.monotonic()
        self.runtime.watchdog.drop_lease(self._replaces)
        self._token = new_id("t")
        claim = await self.store.write(
            self._entry.claim, self._token, self._replaces, is_renewal=self._claim is not None, operation=self.operation
        )
        if claim is None:
            raise _Overtaken
        self._claim, self._replaces = claim, claim.token
        self.runtime.watchdog.hold_lease(self.call.key, self._claim.token, self.call.timeout + _LONGEST_OVERRUN)
        if (settles_after := self.tool.policy.settles_after) is not None:
            deadline = datetime.fromtimestamp(self._claim.claimed_at + seconds("settles_after", settles_after), UTC)
            self.ctx = dataclasses.replace(self.ctx, deadline=deadline)
        return self.tool.bind(self.ctx, values)

    def on_entry(self) -> None:
        super().on_entry()
        if time.monotonic() - self._claimed_at > _CLAIM_FRESH_SECONDS:
            raise MissedSlot

    async def interpret(self, ended: Ended | None, **more: Any) -> ToolOutcome:
        if ended is None and self.invocation is not None:
            await asyncio.wait([self.invocation.ended], timeout=0.05)  # for a coroutine to take its cancellation
            if self.invocation.ended.done() and (late := self.invocation.ended.result()).error is None:
                ended = late
            elif not self.invocation.ended.done():
                self._is_overrunning = True
                self.invocation.ended.add_done_callback(
                    lambda late: self.runtime.spawn(self._record_overrun(late.result()))
                )
        self._outcome = await super().interpret(ended, **more)
        return self._outcome

    async def give_up(self, fault: Fault) -> AttemptOutcome:
        """Ends the call, and keeps any further attempt from starting.

        One that was presumed dead may already have started.
        """
        effect = await self.store.write(self._entry.give_up)
        if self._entry.is_withdrawn(effect):
            return self._later(0.1)
        if effect.known:
            return await self.end(effect.known, effect.call.id if effect.record else "")
        return await super().give_up(fault)

    async def _conclude(self, outcome: ToolOutcome | RetryLater) -> AttemptOutcome:
        entry, claim = self._entry, self._claim
        if isinstance(outcome, Returned):
            return await self._record(outcome)
        if isinstance(outcome, RetryLater):
            if claim and not self._earlier_may_land:
                await self.store.write(entry.release, claim.token)
            return outcome
        assert claim is not None and not isinstance(outcome, Waits)
        if isinstance(outcome, Deferred):
            if waits := await self.defer(outcome, claim.token):
                await self._withdraw_question()
                return waits
            outcome = self._outcome = _SHARED_REFERENCE
        if outcome.kind == "in_doubt" or self._earlier_may_land:
            return await self._in_doubt(claim, outcome)
        if outcome.kind == "permanent":
            result = CallResult(outcome=outcome.error_type, text=outcome.message)
            settled = record_result(self.work, self.call, result, duration=self.seconds)
            await self.flush(lambda connection: entry.record_failed(connection, claim.token, result))
            await self._withdraw_question()
            return settled
        await self.store.write(entry.release, claim.token)
        await self._withdraw_question()
        if self.has_retries_left:
            raise await self.retry(outcome)
        return await self.give_up(outcome)

    async def _record(self, returned: Returned) -> Settled:
        settled = returned.record(self.work, self.call, self.seconds)
        async with asyncio.timeout(_RECORD_SECONDS):
            await self.flush(lambda connection: self._entry.record_done(connection, returned.result))
        await self._withdraw_question()
        return settled

    async def _withdraw_question(self) -> None:
        """Withdraws the question about this write, which people were asked if this worker was silent for too long."""
        if time.monotonic() - self._claimed_at < ledger.LEASE_SECONDS:
            return
        # If this fails, the question stays, and whatever is answered, the ledger prevails.
        with contextlib.suppress(RPCError), unless_outage():
            if await self.store.read(pending.is_in_doubt, self.call.id):
                handle = activity.client().get_workflow_handle(activity.info().workflow_id or "")
                await handle.signal(WRITE_ENDED_SIGNAL, pack(WriteEnded(call_id=self.call.id)))

    async def _in_doubt(self, claim: Effect, fault: Fault) -> AttemptOutcome:
        await self.flush(
            lambda connection: None if self._is_overrunning else self._entry.end_lease(connection, claim.token)
        )
        may_repeat = self.tool.policy.idempotent and fault.kind != "permanent" and self._may_run_again(claim)
        if not may_repeat and (outcome := await self._reconcile(claim, fault.message)):
            return outcome
        if self.has_retries_left:
            raise await self.retry(fault)
        return RetryLater(seconds=max(fault.retry_after or 0, 0.5), spent=self.number)

    async def _record_overrun(self, ended: Ended) -> None:
        """A function outlived its timeout and has now ended. The attempt that waits for it reads the ledger."""
        assert self._claim is not None
        token = self._claim.token
        unrecorded = self._unrecorded(await self.interpret(ended), token, may_retry=False)
        await self._record_patiently(unrecorded)
        if unrecorded.fate == "in_doubt":
            await self.store.write(self._entry.end_lease, token)
        self.runtime.watchdog.drop_lease(token)

    async def _record_patiently(self, unrecorded: Unrecorded) -> None:
        request = RecordLate(run=self.request.run, call=self.call, outcome=unrecorded)
        with patience(_LONGEST_OUTAGE), unless_outage():
            await record_late(self.runtime, request, self._outcome if isinstance(self._outcome, Returned) else None)
            if unrecorded.fate != "in_doubt":
                await self._withdraw_question()

    def _unrecorded(self, outcome: ToolOutcome | None, token: str, *, may_retry: bool) -> Unrecorded:
        """Describes the outcome for a later record. `outcome` is None if the tool was never called."""
        known = Unrecorded(fate="released", claim=token, spent=self.number - (outcome is None))
        if isinstance(outcome, Returned):
            known.fate, known.result, known.message_id = "happened", outcome.result, outcome.handle
            known.trusted = outcome.echoes is not None
        elif isinstance(outcome, Deferred):
            known.fate, known.reference = "deferred", outcome.reference
            known.timeout = seconds("timeout", outcome.timeout)
        elif isinstance(outcome, Fault):
            known.result = CallResult(outcome=outcome.error_type, text=outcome.message)
            if outcome.kind == "in_doubt" or self._earlier_may_land:
                known.fate = "in_doubt"
            elif outcome.kind == "permanent" or not may_retry:
                known.fate = "failed"
        return known

    async def _reconcile(self, effect: Effect, cause: str) -> AttemptOutcome | None:
        """Calls the tool's `check` hook. Returns None if the earlier attempt had no effect, and never will."""
        policy = self.tool.policy
        if policy.check is None:
            return await self._ask_people(effect, cause)
        age = await self.store.read(clock) - effect.claimed_at  # before the check, which must follow the deadline
        try:
            happened = await invoke(bind_hook(policy.check, self.ctx, self.checked.values), HOOK_SECONDS)
        except Exception as error:
            happened, cause = None, f"{cause} The tool's check raised {type(error).__name__}."
        self.work.event("checked", self.call, happened=happened if isinstance(happened, bool) else None)
        if happened is True:
            settled = record_result(self.work, self.call, _CONFIRMED, repeat_of=effect.call.id)
            await self.flush(lambda connection: self._entry.record_done(connection, _CONFIRMED))
            return settled
        await self.flush()
        if happened is not False:
            return await self._ask_people(effect, cause)
        if policy.settles_after is None or not self._may_run_again(effect):
            return await self._ask_people(effect, f"{cause} The tool's check finds no trace of it so far.")
        left = seconds("settles_after", policy.settles_after) - age
        return RetryLater(seconds=left + 0.1, spent=self.number - (self._claim is None)) if left > 0 else None

    async def _ask_people(self, effect: Effect, cause: str) -> InDoubt | RetryLater:
        """Puts the write to people, unless it is known to be still running."""
        if await self.store.read(ledger.is_running, effect.key):
            return self._still_running()
        return InDoubt(token=effect.token, detail=cause, spent=self.number)


def _result_of(connection: Connection, key: str) -> Any:
    effect = ledger.get(connection, key)
    result = effect.record if effect else None
    if effect is None or result is None or result.outcome != "ok" or result.lost:
        return None
    whole = transcript.load_artifact(connection, effect.run_id, result.handle) if result.handle else None
    try:
        return json.loads(whole or result.text) if result.is_json or whole else result.text
    except ValueError:  # a long text, stored as it was
        return (whole or b"").decode()
