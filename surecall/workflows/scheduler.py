"""Running activities from a workflow, and stopping them."""

import asyncio
import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterator
from datetime import datetime, timedelta
from types import UnionType
from typing import Any, TypeVar

from pydantic import BaseModel
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.exceptions import TimeoutError as TemporalTimeoutError

from surecall.earlier_releases import Changes, unpack
from surecall.protocol.errors import HANDED_BACK, STORE_UNAVAILABLE, UnreadablePayload
from surecall.protocol.limits import HOOK_SECONDS, MAX_HOOKS
from surecall.protocol.messages import ACTIVITY_NAMES, HEARTBEAT_SECONDS, Journalled
from surecall.protocol.packing import fair_share, pack
from surecall.workflows import outages
from surecall.workflows.children import Child
from surecall.workflows.state import Ending, RunState

T = TypeVar("T")

PATIENT = RetryPolicy(maximum_interval=timedelta(seconds=30), maximum_attempts=30)
_LOCAL_SECONDS = 120 + MAX_HOOKS * HOOK_SECONDS
_MOST_TRIES = {UnreadablePayload.__name__: 100, HANDED_BACK: 1000}
_LONGEST_STORE_OUTAGE = timedelta(days=90)


class Scheduler:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self.stopping: Ending | None = None
        self.busy = 0  # activities and children under way
        self._attached = 0
        self.children: dict[str, Child] = {}
        self._stoppable: dict[asyncio.Task[Any], str] = {}  # each with its owner: a call's id, or the turn
        self._stopped: set[asyncio.Task[Any]] = set()
        self._journalled = Counter[tuple[str, Hashable]]()
        self.workflow_id, self.changes = workflow.info().workflow_id, Changes()
        self.store_errors: dict[object, str] = {}  # one for each activity that waits for the store

    def stop(self, ending: Ending) -> None:
        if self.stopping is None:
            self.stopping = ending
            for handle in self._stoppable:
                handle.cancel()

    def stop_work_of(self, owners: Collection[str]) -> None:
        for handle in (handle for handle, owner in self._stoppable.items() if owner in owners):
            self._stopped.add(handle)
            handle.cancel()

    def child_of(self, call_id: str) -> Child | None:
        return next((child for child in self.children.values() if child.call_id == call_id), None)

    @property
    def history_is_full(self) -> bool:
        """Whether to continue as new now.

        A running child cannot be carried over, and a run that is stopping need not be.
        """
        return workflow.info().is_continue_as_new_suggested() and not (self.children or self._attached or self.stopping)

    def now(self) -> datetime:
        return workflow.now() + self.state.skipped

    def new_id(self, *, is_for_child: bool = False) -> str:
        """After a reset, the steps that are replayed get the ids that they had, and later ones get new ids."""
        return self.changes.earlier_id(is_for_child) or str(workflow.uuid4())

    @contextlib.contextmanager
    def in_this_execution(self) -> Iterator[None]:
        """Holds off continue-as-new, which would cut off this wait for a call's end."""
        self._attached += 1
        try:
            yield
        finally:
            self._attached -= 1

    async def local(self, request: BaseModel, returns: type[T] | UnionType) -> T:
        if isinstance(request, Journalled):
            self._journalled[key := (ACTIVITY_NAMES[type(request)], request.subject)] += 1
            request.once = f"{workflow.info().run_id}:{key[0]}:{self._journalled[key]}"
        try:
            return unpack(returns, await self._outlast_store(lambda: self._run_local(request), can_stop=False))
        except ActivityError as error:
            if getattr(error.cause, "type", None) != HANDED_BACK:
                raise
        return await self.remote(request, returns, _LOCAL_SECONDS, can_stop=False)

    async def _run_local(self, request: BaseModel) -> RawValue:
        handle: Awaitable[RawValue] = workflow.start_local_activity(
            ACTIVITY_NAMES[type(request)],
            pack(request),
            result_type=RawValue,
            start_to_close_timeout=timedelta(seconds=_LOCAL_SECONDS),
            retry_policy=PATIENT,
            local_retry_threshold=timedelta(seconds=1),  # longer waits are timers, which let a worker stop
        )
        try:
            return await self._count(handle)
        except (ApplicationError, TemporalTimeoutError) as cause:  # a local activity's errors are not wrapped
            raise _activity_error(cause.message, ACTIVITY_NAMES[type(request)]) from cause

    async def remote(
        self,
        request: BaseModel,
        returns: type[T] | UnionType,
        seconds: float,
        name: str = "",
        *,
        can_stop: bool = True,
        owner: str = "",
        **options: Any,
    ) -> T:
        """Runs an activity. If a worker hands it back or lacks the codec, it has not run, and is scheduled again."""
        tries = 0

        def run() -> Awaitable[RawValue]:
            handle = self._start_remote(request, seconds, name, **options)
            return self.until_stopped(handle, owner) if can_stop else self._count(handle)

        while True:
            try:
                return unpack(returns, await self._outlast_store(run, can_stop=can_stop))
            except ActivityError as error:
                kind, tries = getattr(error.cause, "type", ""), tries + 1
                if tries >= _MOST_TRIES.get(kind, 0) or self.stopping:
                    raise
            pause = timedelta(seconds=min(tries / 50, 5) if kind == HANDED_BACK else 1)
            await self.wait(lambda: False, self.now() + pause, "another worker must take it")

    async def _outlast_store(self, run: Callable[[], Awaitable[RawValue]], *, can_stop: bool) -> RawValue:
        began, waiter = workflow.now(), object()
        for tries in itertools.count():
            try:
                result = await run()
            except ActivityError as error:
                waited = workflow.now() - began
                is_down = getattr(error.cause, "type", None) == STORE_UNAVAILABLE and waited < _LONGEST_STORE_OUTAGE
                if not is_down or (can_stop and self.stopping):
                    self.store_errors.pop(waiter, None)
                    raise
                self.store_errors[waiter] = cause_of(error)
            else:
                self.store_errors.pop(waiter, None)
                return result
            pause = outages.store_pause(tries, waited)
            await self._count(workflow.sleep(pause, summary="the store is unavailable"))
        raise AssertionError("the count has no end")

    async def until_stopped(self, handle: "asyncio.Task[T]", owner: str = "") -> T:
        self._stoppable[handle] = owner
        if self.stopping:
            asyncio.get_running_loop().call_soon(handle.cancel)
        try:
            return await self._count(handle)
        except asyncio.CancelledError as cause:
            if not ((self.stopping or handle in self._stopped) and handle.cancelled()):
                raise
            # It was cancelled in the very workflow task that scheduled it, so it never ran.
            raise _activity_error("The run was stopped.", "") from cause
        finally:
            del self._stoppable[handle]
            self._stopped.discard(handle)

    async def wait(self, condition: Callable[[], object], until: datetime | None, why: str) -> None:
        """Waits until the condition holds, the run is stopping, or `until` has come."""
        skipped = None
        while skipped != self.state.skipped:
            skipped, left = self.state.skipped, None if until is None else until - self.now()
            if left is None or left > timedelta(0):
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(
                        functools.partial(self._is_over, condition, skipped), timeout=left, timeout_summary=why
                    )

    def _is_over(self, condition: Callable[[], object], skipped: timedelta) -> bool:
        return bool(condition() or self.stopping) or skipped != self.state.skipped

    async def _count(self, handle: Awaitable[T]) -> T:
        self.busy += 1
        try:
            return await handle
        finally:
            self.busy -= 1

    def _start_remote(
        self, request: BaseModel, seconds: float, name: str = "", **options: Any
    ) -> "asyncio.Task[RawValue]":
        return workflow.start_activity(
            name or ACTIVITY_NAMES[type(request)],
            pack(request),
            result_type=RawValue,
            start_to_close_timeout=timedelta(seconds=seconds),
            heartbeat_timeout=timedelta(seconds=HEARTBEAT_SECONDS),
            priority=fair_share(self.state.run.tenant, is_bulk=self.state.batch is not None),
            **{"retry_policy": PATIENT, **options},
        )


def _activity_error(message: str, name: str) -> ActivityError:
    details: dict[str, Any] = {"scheduled_event_id": 0, "started_event_id": 0, "retry_state": None}
    return ActivityError(message, identity="", activity_type=name, activity_id="", **details)


def cause_of(error: BaseException) -> str:
    return str(getattr(error.__cause__, "message", None) or error)
