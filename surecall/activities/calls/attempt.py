"""One attempt at a call: check again, wait for a slot, run, shape the result."""

import dataclasses
import functools
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from sqlalchemy import Connection
from temporalio import activity
from temporalio.exceptions import ApplicationError

from surecall._utils.text import dumps
from surecall.activities.calls import deferring
from surecall.activities.calls.checks import earlier_writes
from surecall.activities.calls.checks.candidate import Candidate, Checking, NeedsPeople, Stage
from surecall.activities.calls.checks.pipeline import check
from surecall.activities.calls.checks.rules import put_to_people
from surecall.activities.calls.rate_limiter import RateLimiter
from surecall.activities.calls.results import failure_of, record_result
from surecall.activities.calls.returned import Returned, shape_result
from surecall.activities.calls.rows import PartWriter, Rows
from surecall.activities.runtime import Runtime, activity_error
from surecall.core.call import AttemptOutcome
from surecall.core.write import Write
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol import records
from surecall.protocol.calls import CallResult, Settled
from surecall.protocol.deferred import Deferred
from surecall.protocol.errors import HandedBack, SourceDown
from surecall.protocol.messages import AskAgain, RetryLater, RunCall, Waits
from surecall.protocol.reasons import reason
from surecall.store import deferrals, pending
from surecall.store.arguments import fetch_arguments
from surecall.store.database import unless_outage
from surecall.store.unit_of_work import UnitOfWork
from surecall.telemetry.step import hide_in_logs
from surecall.tools.declaration import AnyTool
from surecall.tools.faults import FaultKind, after_rows, classify
from surecall.tools.invoking import Ended, Invocation
from surecall.tools.schema.fitting import misfit

T = TypeVar("T")
# How far ahead to ask for a slot. A busy worker that reaches one too late asks for the next further ahead.
_LEADS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


@dataclass(frozen=True)
class Failure:
    kind: FaultKind
    result: CallResult
    retry_after: float | None = None
    may_be_under_way: bool = False


ToolOutcome = Returned | Failure | Deferred | Waits


class MissedSlot(Exception):
    pass


class Attempt:
    """An attempt at a read. The subclass `WriteAttempt` adds the ledger."""

    tool: AnyTool
    checked: Candidate
    limiter: RateLimiter
    rows: Rows

    def __init__(self, runtime: Runtime, request: RunCall) -> None:
        self.runtime, self.request, self.call, self.store = runtime, request, request.call, runtime.store
        self.run_ref = request.run.model_copy(update={"agents": self.call.agents}) if self.call.agents else request.run
        self.number = request.attempts_used + activity.info().attempt
        context = runtime.context(self.run_ref, self.call.id)
        self.ctx = dataclasses.replace(context, idempotency_key=self.call.id, attempt=self.number)
        self.work = self._new_work()
        self.secrets: list[str] = []
        self.seconds = 0.0
        self.invocation: Invocation | None = None

    def _new_work(self) -> UnitOfWork:
        execution = "" if self.call.writes else activity.info().workflow_run_id  # a write is recorded however late
        return UnitOfWork(self.run_ref, self.runtime.agent.name, execution=execution or "")

    @property
    def has_retries_left(self) -> bool:
        return self.number <= self.call.retries

    async def run(self) -> AttemptOutcome:
        if self.request.finding:
            return await self._collect()
        try:
            await self.check("last_check")
        except Refusal as refusal:
            settled = await self.refused(refusal)
            if isinstance(settled, Settled) and (tool := self.runtime.find(self.call.tool)):
                settled.effect = tool.policy.effect
            return settled
        except NeedsPeople:
            return await self.ask_again()
        outcome = await self.enter()
        if isinstance(outcome, RetryLater | Waits):
            return outcome
        if isinstance(outcome, Returned):
            return await self.save(outcome.record(self.work, self.call, self.seconds))
        if isinstance(outcome, Deferred):
            await self.flush(
                lambda connection: deferring.begin(connection, self.runtime, self.run_ref, self.call, outcome)
            )
            return await self._collect()
        if outcome.kind != "permanent" and self.has_retries_left:
            raise await self.retry(outcome)
        return await self.end(outcome.result)

    async def _collect(self) -> AttemptOutcome:
        """Ends a deferred read that has its completion or is overdue, or lets it wait on."""
        deferral, finding = await self.store.read(deferrals.latest, self.call.id), self.request.finding
        if deferral and not deferral.completion and not (finding and finding.kind == "overdue"):
            return await deferring.waits(self.runtime, self.request, deferral, self.number - bool(finding))
        returned = Returned(CallResult.because("timeout", reason("completion_overdue")), "")
        if deferral and deferral.completion:
            returned = await deferring.result_of(self.runtime, self.work, self.call, deferral.completion)
        settled = returned.record(self.work, self.call)
        await self.flush(lambda connection: pending.remove(connection, [self.call.id]))
        return settled

    async def check(self, stage: Stage, related: list[Write] | None = None) -> None:
        """Checks the call against the current declaration, since a deployment may have changed it meanwhile."""
        call, run = self.call, self.run_ref
        await self.runtime.require_current(run, call.tool)
        self.release_number = (deployment := self.runtime.deployment).current.number
        is_kept = self.request.grant is not None and stage == "last_check"  # an approval is not thrown away
        if (tool := self.runtime.find(call.tool, undo=bool(call.undoes))) is None:
            if is_kept and (deployment.absent or deployment.is_rolling):
                raise HandedBack("source" if deployment.absent else "unfit")
            raise Refusal("unknown_tool", reason("tool_gone", tool=call.tool))
        self.tool = tool
        self.limiter = RateLimiter(self.runtime, tool.policy.api, call.timeout, run.tenant, is_item=call.item > 0)
        arguments = await fetch_arguments(self.store, run.id, call)
        self.secrets = arguments.secrets
        hide_in_logs(self.secrets)
        checking, text = Checking(self.runtime, self.work, secrets={*self.secrets}), dumps(arguments.input)
        self.checked = Candidate(checking, stage, call, tool, self.ctx, text, arguments, grant=self.request.grant)
        self.checked.related = related
        try:
            await check(self.checked)
        except Refusal:
            if is_kept and misfit(arguments.input, tool.parameters.schema):
                raise HandedBack("unfit") from None
            raise

    async def ask_again(self) -> AttemptOutcome:
        await earlier_writes.show_earlier_write(self.checked)
        call = self.call.model_copy()
        put_to_people(self.checked, call)
        self.work.record(records.Validated(outcome="ok", attempt=self.number, **self.checked.findings()), call)
        await self.flush(lambda _: None)
        return AskAgain(call=call, attempts_used=self.number - 1, votes=self.checked.standing_votes)

    async def refused(self, refusal: Refusal) -> AttemptOutcome:
        result = refusal.result(self.secrets)
        found = self.checked.findings() if hasattr(self, "checked") else {}
        self.work.record(
            records.Validated(outcome=result.outcome, **failure_of(result), attempt=self.number, **found), self.call
        )
        if refusal.error_type == "unavailable" and self.has_retries_left:
            raise await self.retry(Failure("transient", result))
        return await self.end(result)

    async def enter(self) -> ToolOutcome | RetryLater:
        try:
            for lead in _LEADS:
                if pause := await self.limiter.wait(lead):
                    return RetryLater(seconds=pause, attempts_used=self.number - 1, throttled=True)
                function = await self.prepare()
                parts = PartWriter(self.store, self.run_ref.id, self.call)
                self.rows = Rows(self.tool, self.call, self.secrets, parts)
                if not inspect.iscoroutinefunction(function):
                    function = functools.partial(self.rows.take_from, function)
                await self.limiter.open()
                began = time.monotonic()
                self.invocation = Invocation(function, self.on_entry, self.call.tool)
                ended = await self.invocation.wait(self.call.timeout)
                self.seconds = time.monotonic() - began
                if ended and isinstance(ended.error, SourceDown) and self.request.grant:
                    return RetryLater(seconds=1, attempts_used=self.number - 1, throttled=True, cause="source")
                if ended is None or not isinstance(ended.error, MissedSlot):
                    return await self.interpret(ended)
            return RetryLater(seconds=1, attempts_used=self.number - 1, throttled=True)
        finally:
            if self.invocation is None or self.invocation.ended.done():
                self.invocation = ended = None  # frees what the tool returned before its JSON is stored
                with unless_outage():
                    await self.limiter.leave()
            else:  # a thread that outlives its timeout is still in flight
                self.rows.is_late = True
                self.invocation.ended.add_done_callback(lambda _: self.runtime.spawn(self.limiter.leave()))

    async def prepare(self) -> Callable[[], Any]:
        return self.tool.bind(self.ctx, self.checked.arguments.values)

    def on_entry(self) -> None:
        if self.limiter.has_closed:
            raise MissedSlot

    async def interpret(self, ended: Ended | None) -> ToolOutcome:
        call, facts = self.call, dict[str, Any](attempt=self.number, seconds=round(self.seconds, 4))
        if ended is None:
            why = reason("no_answer", tool=call.tool, seconds=f"{call.timeout:g}")
            failure = Failure("in_doubt", CallResult.because("timeout", why), may_be_under_way=True)
        elif ended.error is not None:
            fault = classify(ended.error, writes=call.writes, idempotent=bool(self.tool.policy.idempotent))
            fault = after_rows(fault, self.rows.count) if call.writes and self.rows.count else fault
            result = Refusal(fault.error_type, fault.message).result(self.secrets)
            failure = Failure(fault.kind, result, fault.retry_after, fault.may_be_under_way)
        elif isinstance(waits := ended.value, Waits) and not call.writes:
            return waits.model_copy(update={"text": scrub(waits.text, self.secrets), "attempts_used": self.number})
        elif not isinstance(ended.value, Deferred):
            arguments, parts = self.checked.arguments, self.rows.parts
            returned = await shape_result(self.tool, call, ended.value, parts, arguments.stored, arguments.normalised)
            returned.audit(self.work, call, **facts)
            return returned
        elif isinstance(deferred := deferring.usable(ended.value, call), Deferred):
            return deferred
        else:  # a write has been sent by now
            failure = Failure("in_doubt" if call.writes else "permanent", deferred)
        self.work.record(records.Returned(outcome=failure.result.outcome, **failure_of(failure.result), **facts), call)
        with unless_outage():
            await self.limiter.hold(failure.retry_after)
        return failure

    async def end(self, result: CallResult) -> AttemptOutcome:
        return await self.save(record_result(self.work, self.call, result, duration=self.seconds))

    async def retry(self, failure: Failure) -> ApplicationError:
        await self.flush(lambda _: None)
        delay = timedelta(seconds=failure.retry_after) if failure.retry_after else None
        return activity_error(failure.result.text, type=failure.result.outcome, next_retry_delay=delay)

    async def save(self, settled: Settled) -> Settled:
        await self.flush(lambda _: None)
        return settled

    async def flush(self, also: Callable[[Connection], T]) -> T:
        """Stores what has been gathered so far, in one transaction with `also`."""
        work, self.work = self.work, self._new_work()

        def save(connection: Connection) -> T:
            work.save(connection)
            return also(connection)

        result = await self.runtime.commit(self.run_ref, save)
        self.runtime.windows.expect(work.messages)
        return result
