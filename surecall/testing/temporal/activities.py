"""An activity's attempts, with Temporal's timeouts, retries and cancellation."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from temporalio import activity
from temporalio.api.common.v1 import Payload, RetryPolicy
from temporalio.api.enums.v1 import TimeoutType
from temporalio.api.failure.v1 import Failure
from temporalio.bridge.proto.workflow_commands import ScheduleActivity, ScheduleLocalActivity
from temporalio.common import Priority, RawValue
from temporalio.converter import DataConverter
from temporalio.testing import ActivityEnvironment

from surecall.testing.temporal.execution import Execution, job, payloads
from surecall.testing.temporal.sdk import filled

if TYPE_CHECKING:
    from surecall.testing.temporal.server import Server, Worker

CANCELLED = Failure(message="Cancelled", canceled_failure_info={})  # type: ignore[arg-type]
_CONVERTER = DataConverter.default


def seconds(duration: Any) -> float:
    return float(duration.seconds + duration.nanos / 1e9)


def retry_delay(policy: RetryPolicy, attempt: int, failure: Failure) -> float | None:
    """Returns None if there is to be no further attempt."""
    error = failure.application_failure_info
    if error.non_retryable or failure.HasField("canceled_failure_info") or 0 < policy.maximum_attempts <= attempt:
        return None
    first = seconds(policy.initial_interval) or 1
    delay = min(
        first * (policy.backoff_coefficient or 2) ** (attempt - 1), seconds(policy.maximum_interval) or 100 * first
    )
    return seconds(error.next_retry_delay) or delay


def environment(
    worker: "Worker",
    execution: Execution,
    command: ScheduleActivity | ScheduleLocalActivity,
    attempt: int,
    waited: float,
) -> ActivityEnvironment:
    env, now, is_local = (
        ActivityEnvironment(worker.client),
        datetime.fromtimestamp(time.time(), UTC),
        isinstance(command, ScheduleLocalActivity),
    )
    heartbeat = 0 if isinstance(command, ScheduleLocalActivity) else seconds(command.heartbeat_timeout)
    env.info = filled(
        activity.Info,
        activity_id=command.activity_id,
        activity_type=command.activity_type,
        attempt=attempt,
        heartbeat_timeout=timedelta(seconds=heartbeat) if heartbeat else None,
        is_local=is_local,
        scheduled_time=now - timedelta(seconds=waited),
        current_attempt_scheduled_time=now,
        started_time=now,
        task_queue=worker.queue,
        task_token=f"{execution.workflow_id} {execution.run_id} {command.seq} {attempt}".encode(),
        workflow_id=execution.workflow_id,
        workflow_run_id=execution.run_id,
        workflow_type=execution.workflow_type,
        priority=Priority.default,
    )
    return env


async def attempt_at(worker: "Worker", env: ActivityEnvironment, arguments: Any) -> Payload | Failure:
    try:
        return (await env.run(worker.activity, list(map(RawValue, arguments)))).payload
    except asyncio.CancelledError:
        return CANCELLED
    except Exception as error:
        _CONVERTER.failure_converter.to_failure(error, _CONVERTER.payload_converter, failure := Failure())
        return failure


@dataclass(eq=False)
class Activity:
    server: "Server"
    execution: Execution
    command: ScheduleActivity
    event_id: int
    attempt: int = 1
    is_cancel_requested: bool = False
    is_started: bool = False
    started_at: float = 0  # of the latest attempt

    def __post_init__(self) -> None:
        self._scheduled_at, self.details = self.server.now(), dict[str, Any]()
        self._task = self.server.spawn(self._run())

    def cancel(self) -> None:
        """An attempt that has started hears of it in the reply to its next heartbeat."""
        self.is_cancel_requested = True
        if not self.is_started:
            self._task.cancel()
            self._resolve(CANCELLED)

    def abandon(self) -> None:
        self.is_cancel_requested = True
        self.execution.activities.pop(self.command.seq, None)
        if not self.is_started:
            self._task.cancel()

    async def _run(self) -> None:
        while True:
            worker = await self.server.worker_for(self.command.task_queue or self.execution.queue)
            self.is_started, self.started_at = True, self.server.now()
            outcome = await self._attempt(worker)
            self.is_started = False
            is_over = isinstance(outcome, Payload) or self.is_cancel_requested
            if is_over or (delay := retry_delay(self.command.retry_policy, self.attempt, outcome)) is None:  # type: ignore[arg-type]
                return self._resolve(outcome)
            await asyncio.sleep(delay)
            self.attempt += 1

    async def _attempt(self, worker: "Worker") -> Payload | Failure:
        server, command, loop = self.server, self.command, asyncio.get_running_loop()
        env = environment(worker, self.execution, command, self.attempt, server.now() - self._scheduled_at)
        beat_at = began = loop.time()
        has_timed_out = False

        def heartbeat(*_: object) -> None:
            nonlocal beat_at
            beat_at = loop.time()
            if self.is_cancel_requested or has_timed_out:
                env.cancel()

        env.on_heartbeat = heartbeat
        running = worker.run(server.remotely(attempt_at(worker, env, command.arguments)))
        ends_at, beat = began + seconds(command.start_to_close_timeout), seconds(command.heartbeat_timeout)
        while (left := min(ends_at, beat_at + beat if beat else ends_at) - loop.time()) > 0:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left):
                    return await asyncio.shield(running)
        has_timed_out = True
        kind = TimeoutType.TIMEOUT_TYPE_HEARTBEAT if loop.time() < ends_at else TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE
        return Failure(message="activity timed out", timeout_failure_info={"timeout_type": kind})  # type: ignore[arg-type]

    def _resolve(self, outcome: Payload | Failure) -> None:
        execution, command = self.execution, self.command
        if execution.activities.pop(command.seq, None) is None:
            return
        now, id = self.server.now(), self.event_id
        if self.started_at:
            execution.add_event("activity_task_started", self.started_at, scheduled_event_id=id, attempt=self.attempt)
        if isinstance(outcome, Payload):
            execution.add_event("activity_task_completed", now, scheduled_event_id=id, result=payloads(outcome))
        else:
            how = "canceled" if outcome.HasField("canceled_failure_info") else "failed"
            execution.add_event(f"activity_task_{how}", now, scheduled_event_id=id)
        self.server.deliver(execution, resolution(command, outcome))


def resolution(command: ScheduleActivity | ScheduleLocalActivity, outcome: Payload | Failure) -> Any:
    is_local = isinstance(command, ScheduleLocalActivity)
    if isinstance(outcome, Payload):
        result: dict[str, Any] = {"completed": {"result": outcome}}
    else:
        activity = {"activity_type": {"name": command.activity_type}, "activity_id": command.activity_id}
        wrapped = {"message": "Activity task failed", "cause": outcome, "activity_failure_info": activity}
        kind = "cancelled" if outcome.HasField("canceled_failure_info") else "failed"
        result = {kind: {"failure": outcome if is_local else wrapped}}
    return job(resolve_activity={"seq": command.seq, "result": result, "is_local": is_local})
