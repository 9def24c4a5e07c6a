"""The one activity that a worker registers. A tool's call is an activity of the tool's own name."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from pydantic import BaseModel
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from surecall.activities import bookkeeping, conversation, noting, resuming, sessions
from surecall.activities.batches import checking, running
from surecall.activities.calls import deferring
from surecall.activities.calls.attempt import Attempt
from surecall.activities.calls.compensation import plan_undo
from surecall.activities.calls.originals import run_keeping_original
from surecall.activities.calls.outcomes import record_from_history
from surecall.activities.calls.write_attempt import WriteAttempt
from surecall.activities.model.asking import ask_model
from surecall.activities.model.route import route
from surecall.activities.notify import notify, tell_end
from surecall.activities.runtime import Runtime, activity_error
from surecall.core.call import AttemptOutcome
from surecall.earlier_releases import unpack
from surecall.guards.secrets import scrub_credentials
from surecall.protocol import batches, messages
from surecall.protocol.errors import (
    HANDED_BACK,
    MISCONFIGURED,
    STORE_UNAVAILABLE,
    HandedBack,
    SurecallError,
    UnreadablePayload,
)
from surecall.protocol.packing import pack
from surecall.protocol.payloads import Completion, Decision, OutputRequest, ResumeRequest
from surecall.store.database import cause_of, is_outage, patience
from surecall.store.journal import RunClosed, RunNotFound

logger = logging.getLogger("surecall")

_STORE_SECONDS = 3  # the workflow waits out a longer outage on timers, so that `status` can report it
_TRIES_ELSEWHERE = 3  # for a run that this worker cannot find, since another may have the right database


async def call_tool(runtime: Runtime, request: messages.RunCall) -> AttemptOutcome:
    if request.call.batch and not request.call.item:
        return await running.release(runtime, request)
    attempt = (WriteAttempt if request.call.writes else Attempt)(runtime, request)
    try:
        return await run_keeping_original(attempt)
    except HandedBack as handed:
        runtime.deployment.handed_back[handed.cause] += 1
        wait = 0.05 if handed.cause == "release" else 1
        return messages.RetryLater(seconds=wait, attempts_used=attempt.number - 1, throttled=True, cause=handed.cause)


Handler = Callable[[Runtime, Any], Awaitable[BaseModel]]
_BY_REQUEST: dict[type[BaseModel], Handler] = {
    messages.OpenRun: bookkeeping.open_run,
    messages.Route: route,
    messages.AskModel: ask_model,
    messages.CheckDirect: bookkeeping.check_direct,
    messages.CheckProposal: sessions.check_proposal,
    messages.ListTools: sessions.list_tools,
    messages.CheckEdit: bookkeeping.check_edit,
    messages.CheckAgain: bookkeeping.check_again,
    messages.Note: noting.note,
    messages.Notify: notify,
    messages.Settle: bookkeeping.settle,
    messages.PlanUndo: plan_undo,
    messages.CloseRun: bookkeeping.close_run,
    messages.Withdraw: bookkeeping.withdraw,
    messages.FindArrival: bookkeeping.find_arrival,
    OutputRequest: bookkeeping.read_output,
    messages.RecordLate: record_from_history,
    Completion: deferring.store_completion,
    messages.Deferral: deferring.apply_completion,
    messages.TellEnd: tell_end,
    ResumeRequest: resuming.find_resumable,
    messages.Reopen: resuming.reopen,
    Decision: bookkeeping.take_verdict,
    batches.StoreItems: checking.store_items,
    batches.CheckItems: checking.check_items,
    batches.NextItems: running.next_items,
    batches.EndItems: running.end_items,
    messages.SetAside: conversation.set_aside,
    messages.FindResult: conversation.find_result,
}
_HANDLERS = {messages.ACTIVITY_NAMES[kind]: (kind, handler) for kind, handler in _BY_REQUEST.items()}


class Activities:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @activity.defn(dynamic=True)
    async def dispatch(self, args: Sequence[RawValue]) -> RawValue:
        info = activity.info()
        kind, handler = _HANDLERS.get(info.activity_type, (messages.RunCall, call_tool))
        try:
            with (
                contextlib.nullcontext() if info.is_local else self._runtime.watchdog.heartbeats(),
                patience(_STORE_SECONDS),
            ):
                return pack(await handler(self._runtime, unpack(kind, args[0])))
        except UnreadablePayload:  # another worker may have the codec
            raise
        except HandedBack as handed:
            self._runtime.deployment.handed_back[handed.cause] += 1
            raise activity_error(
                "No worker of the current release took it.", type=HANDED_BACK, non_retryable=True
            ) from None
        except RunClosed:
            raise activity_error("The run has ended.", type=RunClosed.__name__, non_retryable=True) from None
        except SurecallError as error:
            logger.error("%s", error)
            final = not isinstance(error, RunNotFound) or info.attempt >= _TRIES_ELSEWHERE
            raise activity_error(str(error), type=MISCONFIGURED, non_retryable=final) from None
        except ApplicationError:
            raise
        except Exception as error:  # its text and its causes would go into the history as they are
            if is_outage(error):
                message = scrub_credentials(cause_of(error)[:300])
                logger.warning("the store is unavailable, so the run waits: %s", message)
                raise activity_error(message, type=STORE_UNAVAILABLE, non_retryable=True) from None
            message = scrub_credentials(f"{type(error).__name__}: {error}"[:1000])
            level = logging.WARNING if isinstance(error, RPCError) else logging.ERROR  # Temporal is slow, or away
            is_debugging = logger.isEnabledFor(logging.DEBUG)
            logger.log(level, "activity %s failed: %s", info.activity_type, message, exc_info=is_debugging)
            raise activity_error(message, type=type(error).__name__) from None
