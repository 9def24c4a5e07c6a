"""One attempt at a call: check again, wait for a slot, run, shape the result."""

import asyncio
import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from surecall._utils.text import dumps
from surecall.activities.calls.arguments import inline_arguments, load_arguments
from surecall.activities.calls.checks import earlier_writes, operations
from surecall.activities.calls.checks.candidate import Batch, Candidate, NeedsPeople, Occasion
from surecall.activities.calls.checks.pipeline import check
from surecall.activities.calls.checks.rules import put_to_people
from surecall.activities.calls.rate_limiter import RateLimiter
from surecall.activities.calls.results import record_result
from surecall.activities.context import Derived
from surecall.activities.runtime import Runtime, activity_error
from surecall.guards.operations import Operation
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.attachments import Attachment
from surecall.protocol.limits import MAX_SHOWN_CHARS
from surecall.protocol.messages import AskAgain, CallResult, InDoubt, RetryLater, RunCall, Settled
from surecall.store.audit import whole_digest
from surecall.store.database import new_id
from surecall.store.ledger import Effect
from surecall.store.transcript import ATTACHED_NOTE, OUTPUT_PREFIX, attachments_artifact
from surecall.store.unit_of_work import UnitOfWork
from surecall.telemetry.step import hide_in_logs
from surecall.tools.attachments import take_attachments
from surecall.tools.declaration import AnyTool
from surecall.tools.faults import Fault, classify
from surecall.tools.invoking import Ended, Invocation
from surecall.tools.shaping import as_json, shape

# How far ahead to ask for a slot. A busy worker that reaches one too late asks for the next further ahead.
_LEADS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_SMALL_TEXT = 20_000

AttemptOutcome = Settled | RetryLater | InDoubt | AskAgain


class MissedSlot(Exception):
    pass


@dataclass(frozen=True)
class Returned:
    result: CallResult
    handle: str
    whole: bytes | None = None
    echoes: Any = None
    loaded: tuple[str, ...] = ()
    attachments: tuple[Attachment, ...] = ()


class Attempt:
    """As it stands, a read. `WriteAttempt` adds the ledger."""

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
        self.work = UnitOfWork(request.run, runtime.agent.name)
        self.secrets: list[str] = []
        self.seconds = 0.0
        self.operation = Operation()
        self.invocation: Invocation | None = None

    @property
    def has_retries_left(self) -> bool:
        return self.number <= self.call.retries

    async def run(self) -> AttemptOutcome:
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
        if isinstance(outcome, RetryLater):
            return outcome
        if isinstance(outcome, Returned):
            return await self.save(self.record_returned(outcome))
        if outcome.kind != "permanent" and self.has_retries_left:
            raise await self.retry(outcome)
        return await self.give_up(outcome)

    async def check(self, occasion: Occasion, effects: list[Effect] | None = None) -> None:
        """Against today's declaration: a deployment may have come between the proposal and now."""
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

    async def enter(self) -> Returned | Fault | RetryLater:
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
                await self.limiter.leave()
            else:  # a thread that outlives its timeout is still in flight
                self.invocation.ended.add_done_callback(lambda _: self.runtime.spawn(self.limiter.leave()))

    async def prepare(self) -> Callable[[], Any]:
        return self.tool.bind(self.ctx, self.checked.values)

    def on_entry(self) -> None:
        if self.limiter.has_closed:
            raise MissedSlot

    async def interpret(self, ended: Ended | None, **more: Any) -> Returned | Fault:
        facts = {"attempt": self.number, "seconds": round(self.seconds, 4), **more}
        if ended is not None and ended.error is None:
            value = ended.value
            is_small = (
                value is None or isinstance(value, int | float) or (isinstance(value, str) and len(value) < _SMALL_TEXT)
            )
            returned = self._shape(value) if is_small else await asyncio.to_thread(self._shape, value)
            result = returned.result
            if returned.whole is not None:
                facts["whole_digest"] = await asyncio.to_thread(whole_digest, returned.whole)
            self.work.event(
                "returned", self.call, outcome=result.outcome, result=result.text, handle=result.handle, **facts
            )
            return returned
        if ended is None or ended.error is None:
            fault = Fault("in_doubt", "timeout", f"{self.call.tool} gave no answer within {self.call.timeout:g} s.")
        else:
            fault = classify(ended.error, writes=self.call.writes)
            message = Refusal(fault.error_type, scrub(fault.message, self.secrets)).message
            fault = dataclasses.replace(fault, message=message)
        self.work.event("returned", self.call, outcome=fault.error_type, message=fault.message, **facts)
        await self.limiter.hold(fault.retry_after)
        return fault

    def _shape(self, value: Any) -> Returned:
        policy, handle = self.tool.policy, new_id("r")
        if not isinstance(value, Derived):
            value = Derived(
                value, policy.trusted, scrub([self.checked.arguments.input, self.checked.canonical], self.secrets)
            )
        try:
            data = as_json(value.data, self.tool.returns, self.secrets)
            if self.call.direct:
                return self._for_code(data)
            data, files = take_attachments(data)
            shaped = shape(data, handle, policy.max_chars, policy.max_items)
        except Refusal as refusal:
            happened = " The write did happen: do not repeat it." if self.call.writes else ""
            return Returned(
                CallResult(outcome="invalid_result", text=scrub(refusal.message, self.secrets) + happened), handle
            )
        note = f"{shaped.note or value.note} {ATTACHED_NOTE if files else ''}".strip()
        result = CallResult(text=shaped.text, is_json=shaped.is_json, note=note, handle=handle if shaped.whole else "")
        return Returned(result, handle, shaped.whole, value.echoes if value.trusted else None, value.loaded, files)

    def _for_code(self, data: Any) -> Returned:
        """The limits that spare a model do not apply. What is too large for a payload is read from the store."""
        handle = new_id(OUTPUT_PREFIX)
        shaped = shape(data, handle, MAX_SHOWN_CHARS, None)
        whole = dumps(data).encode() if shaped.whole and isinstance(data, str) else shaped.whole
        return Returned(
            CallResult(text=shaped.text, is_json=shaped.is_json, handle=handle if whole else ""), handle, whole
        )

    def record_returned(self, returned: Returned, ends_call: bool = True) -> Settled:
        if returned.whole is not None:
            self.work.artifact(returned.handle, returned.whole)
        if returned.attachments:
            self.work.artifact(*attachments_artifact(returned.handle, returned.attachments))
        settled = record_result(
            self.work,
            self.call,
            returned.result,
            handle=returned.handle,
            echoes=returned.echoes,
            duration=self.seconds,
            ends_call=ends_call,
        )
        settled.loaded = list(returned.loaded)
        return settled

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
        """Stores the journal, in one transaction with `also`."""
        work, self.work = self.work, UnitOfWork(self.request.run, self.runtime.agent.name)
        await self.store.write(lambda connection: (also(connection), work.save(connection)))
        self.runtime.windows.expect(work.messages)
