"""One attempt at a call: check again, wait for a slot, run, shape the result."""

import dataclasses
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from surecall._utils.text import dumps
from surecall.activities.calls import deferring
from surecall.activities.calls.arguments import inline_arguments, load_arguments
from surecall.activities.calls.checks import earlier_writes, operations
from surecall.activities.calls.checks.candidate import Batch, Candidate, NeedsPeople, Occasion
from surecall.activities.calls.checks.pipeline import check
from surecall.activities.calls.checks.rules import put_to_people
from surecall.activities.calls.rate_limiter import RateLimiter
from surecall.activities.calls.results import record_result
from surecall.activities.calls.returned import Returned, shape_result
from surecall.activities.runtime import Runtime, activity_error
from surecall.guards.operations import Operation
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.calls import CallResult, Settled, Unrecorded
from surecall.protocol.deferred import Deferred
from surecall.protocol.messages import AskAgain, InDoubt, RetryLater, RunCall, Waits
from surecall.store.database import unless_outage
from surecall.store.deferrals import StoredDeferral
from surecall.store.ledger import Effect
from surecall.store.unit_of_work import UnitOfWork
from surecall.telemetry.step import hide_in_logs
from surecall.tools.declaration import AnyTool
from surecall.tools.faults import Fault, classify
from surecall.tools.invoking import Ended, Invocation

# How far ahead to ask for a slot. A busy worker that reaches one too late asks for the next further ahead.
_LEADS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)

AttemptOutcome = Settled | RetryLater | InDoubt | AskAgain | Waits | Unrecorded
ToolOutcome = Returned | Fault | Deferred | Waits


class MissedSlot(Exception):
    pass


class Attempt:
    """An attempt at a read. The subclass `WriteAttempt` adds the ledger."""

    tool: AnyTool
    checked: Candidate
    limiter: RateLimiter

    def __init__(self, runtime: Runtime, request: RunCall) -> None:
        self.runtime, self.request, self.call, self.store = runtime, request, request.call, runtime.store
        self.number = request.spent + activity.info().attempt
        self.ctx = dataclasses.replace(
            runtime.context(request.run, self.call.id),
            idempotency_key=self.call.key or self.call.id,
            attempt=self.number,
        )
        self.work = self._new_work()
        self.secrets: list[str] = []
        self.seconds = 0.0
        self.operation = Operation()
        self.invocation: Invocation | None = None

    def _new_work(self) -> UnitOfWork:
        execution = "" if self.call.writes else activity.info().workflow_run_id  # a write is recorded however late
        return UnitOfWork(self.request.run, self.runtime.agent.name, execution=execution or "")

    @property
    def has_retries_left(self) -> bool:
        return self.number <= self.call.retries

    async def run(self) -> AttemptOutcome:
        if self.request.is_deferred:
            return await self.collect(await deferring.look(self.runtime, self.request))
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
            return await self.defer(outcome) or await self.collect(None)
        if outcome.kind != "permanent" and self.has_retries_left:
            raise await self.retry(outcome)
        return await self.give_up(outcome)

    async def check(self, occasion: Occasion, effects: list[Effect] | None = None) -> None:
        """Checks the call against the current declaration, since a deployment may have changed it meanwhile."""
        call = self.call
        tool = self.runtime.find(call.tool, undo=bool(call.undoes))
        if tool is None:
            raise Refusal("unknown_tool", f"The tool {call.tool} no longer exists.")
        self.tool, self.limiter = (
            tool,
            RateLimiter(self.runtime, tool.policy.api, call.timeout, self.request.run.tenant),
        )
        run_id = self.request.run.id
        arguments = await self.store.read(load_arguments, run_id, call) if call.stored else inline_arguments(call)
        self.secrets = arguments.secrets
        hide_in_logs(self.secrets)
        batch, text = Batch(self.runtime, self.work, secrets={*self.secrets}), dumps(arguments.input)
        self.checked = Candidate(batch, occasion, call, tool, self.ctx, text, arguments, grant=self.request.grant)
        self.checked.effects, self.checked.operation = effects, self.operation
        await check(self.checked)

    async def ask_again(self) -> AttemptOutcome:
        try:
            await operations.refuse_if_paused(self.checked)
        except Refusal as refusal:
            return await self.refused(refusal)
        await earlier_writes.show_earlier_write(self.checked)
        call = self.call.model_copy()
        put_to_people(self.checked, call)
        return AskAgain(call=call, spent=self.number - 1)

    async def refused(self, refusal: Refusal) -> AttemptOutcome:
        fault = Fault("permanent", refusal.error_type, scrub(refusal.message, self.secrets))
        self.work.event("validated", self.call, outcome=fault.error_type, message=fault.message, attempt=self.number)
        if refusal.error_type == "unavailable" and self.has_retries_left:
            raise await self.retry(fault)
        return await self.give_up(fault)

    async def enter(self) -> ToolOutcome | RetryLater:
        try:
            for lead in _LEADS:
                if pause := await self.limiter.wait(lead):
                    return RetryLater(seconds=pause, spent=self.number - 1, throttled=True)
                function = await self.prepare()
                await self.limiter.open()
                began = time.monotonic()
                self.invocation = Invocation(function, self.on_entry, self.call.tool)
                ended = await self.invocation.wait(self.call.timeout)
                self.seconds = time.monotonic() - began
                if ended is None or not isinstance(ended.error, MissedSlot):
                    return await self.interpret(ended)
            return RetryLater(seconds=1, spent=self.number - 1, throttled=True)
        finally:
            if self.invocation is None or self.invocation.ended.done():
                self.invocation = ended = None  # frees what the tool returned before its JSON is stored
                with unless_outage():
                    await self.limiter.leave()
            else:  # a thread that outlives its timeout is still in flight
                self.invocation.ended.add_done_callback(lambda _: self.runtime.spawn(self.limiter.leave()))

    async def prepare(self) -> Callable[[], Any]:
        return self.tool.bind(self.ctx, self.checked.values)

    def on_entry(self) -> None:
        if self.limiter.has_closed:
            raise MissedSlot

    async def interpret(self, ended: Ended | None, **more: Any) -> ToolOutcome:
        facts = {"attempt": self.number, "seconds": round(self.seconds, 4), **more}
        if ended is None:
            fault = Fault("in_doubt", "timeout", f"{self.call.tool} gave no answer within {self.call.timeout:g} s.")
        elif ended.error is not None:
            fault = classify(ended.error, writes=self.call.writes, idempotent=self.tool.policy.idempotent)
            message = Refusal(fault.error_type, scrub(fault.message, self.secrets)).message
            fault = dataclasses.replace(fault, message=message)
        elif isinstance(waits := ended.value, Waits) and not self.call.writes:
            return waits.model_copy(update={"text": scrub(waits.text, self.secrets), "spent": self.number})
        elif not isinstance(ended.value, Deferred):
            echoes = [self.checked.arguments.input, self.checked.canonical]
            returned = await shape_result(self.tool, self.call, ended.value, echoes, self.secrets)
            returned.audit(self.work, self.call, **facts)
            return returned
        elif isinstance(deferred := deferring.usable(ended.value, self.call), Deferred):
            return deferred
        else:
            fault = deferred
        self.work.event("returned", self.call, outcome=fault.error_type, message=fault.message, **facts)
        with unless_outage():
            await self.limiter.hold(fault.retry_after)
        return fault

    async def defer(self, deferred: Deferred, claim: str = "") -> AttemptOutcome | None:
        """Stores a deferral and starts the wait. Returns None if another write has the same reference."""
        run, call = self.request.run, self.call
        await self.flush()
        if not await self.store.write(deferring.begin, self.runtime, run, call, deferred, claim):
            return None
        return await self.collect(await deferring.look(self.runtime, self.request))

    async def collect(self, deferral: StoredDeferral | None) -> AttemptOutcome:
        """Ends a deferred call that has its completion, or lets it wait on."""
        if deferral is None or deferral.result is not None:
            return await self.end(
                (deferral and deferral.result) or CallResult(outcome="failed", text="Its record is gone.")
            )
        reference = await self.store.read(deferring.shown_reference, deferral)
        waits = Waits(waits_for="external", timeout=max(deferral.seconds_left, 0.001), text=reference)
        return waits.model_copy(update={"deferral": deferral.id, "spent": self.number - self.request.is_deferred})

    async def give_up(self, fault: Fault) -> AttemptOutcome:
        return await self.end(CallResult(outcome=fault.error_type, text=fault.message))

    async def end(self, result: CallResult, repeat_of: str = "") -> Settled:
        return await self.save(record_result(self.work, self.call, result, duration=self.seconds, repeat_of=repeat_of))

    async def retry(self, fault: Fault) -> ApplicationError:
        await self.flush()
        delay = timedelta(seconds=fault.retry_after) if fault.retry_after else None
        return activity_error(fault.message, type=fault.error_type, next_retry_delay=delay)

    async def save(self, settled: Settled) -> Settled:
        await self.flush()
        return settled

    async def flush(self, also: Callable[[Any], object] = lambda _: None) -> None:
        """Stores what has been gathered so far, in one transaction with `also`."""
        work, self.work = self.work, self._new_work()
        await self.store.write(lambda connection: (also(connection), work.save(connection)))
        self.runtime.windows.expect(work.messages)
