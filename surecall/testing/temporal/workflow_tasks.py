"""A worker's side of a workflow: its cached instance, replays, and local activities."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from temporalio.api.common.v1 import Payload
from temporalio.bridge.proto.workflow_activation import WorkflowActivation, WorkflowActivationJob
from temporalio.bridge.proto.workflow_commands import ActivityCancellationType, ScheduleLocalActivity, WorkflowCommand

from surecall.testing.temporal import activities
from surecall.testing.temporal.activities import CANCELLED, resolution, retry_delay, seconds
from surecall.testing.temporal.execution import Execution, Task, job, timestamp
from surecall.testing.temporal.sdk import new_instance

if TYPE_CHECKING:
    from surecall.testing.temporal.server import Worker

_HEARTBEAT_SECONDS = 8  # a task whose local activities take longer is completed, and another begins


class WorkflowBug(Exception):
    """Temporal would try this workflow task again for ever."""


class CachedWorkflow:
    def __init__(self, worker: "Worker", execution: Execution) -> None:
        self._worker, self._execution, self._instance = worker, execution, new_instance(execution)
        self._local: dict[int, asyncio.Future[WorkflowActivationJob]] = {}
        self._scheduled: dict[int, Any] = {}  # the commands of the activities that it waits for
        self.last_task = execution.last_task  # which Temporal may yet give up on
        for task in execution.tasks:
            for activation, steps in zip(task.activations, task.steps, strict=True):
                activation.is_replaying = True
                if (replayed := _steps(self._activate(activation))) != steps:
                    raise WorkflowBug(f"{execution.workflow_id} is not deterministic: {steps}, and then {replayed}")

    @property
    def is_busy(self) -> bool:
        return any(isinstance(each, ScheduleLocalActivity) for each in self._scheduled.values())

    async def run_task(self, jobs: list[WorkflowActivationJob], task: Task) -> Task:
        loop = asyncio.get_running_loop()
        ends_at, self.last_task = loop.time() + _HEARTBEAT_SECONDS, task
        while True:
            jobs = [each for each in jobs if self._is_awaited(each)]
            jobs = self._take(jobs, task) if jobs else []
            if jobs:
                continue
            for seq, command in self._scheduled.items():
                if isinstance(command, ScheduleLocalActivity) and seq not in self._local:
                    self._local[seq] = self._worker.run(self._run_local(command))
            if not self._local or loop.time() >= ends_at or any(map(is_last, task.commands)):
                return task
            await asyncio.wait(self._local.values(), timeout=ends_at - loop.time(), return_when="FIRST_COMPLETED")
            jobs = [self._local.pop(seq).result() for seq, each in list(self._local.items()) if each.done()]

    def query(self, name: str, arguments: Any) -> Any:
        query = job(query_workflow={"query_id": "q", "query_type": name, "arguments": arguments})
        return self._activate(self._activation([query]))[0].respond_to_query

    def evict(self) -> None:
        with contextlib.suppress(WorkflowBug):
            self._activate(self._activation([job(remove_from_cache={})]))

    def _is_awaited(self, each: WorkflowActivationJob) -> bool:
        return not each.HasField("resolve_activity") or each.resolve_activity.seq in self._scheduled

    def _take(self, jobs: list[WorkflowActivationJob], task: Task) -> list[WorkflowActivationJob]:
        """Returns the jobs that follow at once: the ends of activities whose cancellation is not waited for."""
        activation, follow = self._activation(jobs), []
        local = (each.resolve_activity for each in jobs if each.resolve_activity.is_local)
        task.local_results += [
            (self._scheduled[it.seq], it.result.completed.result) for it in local if it.result.HasField("completed")
        ]
        task.steps.append(_steps(commands := self._activate(activation)))
        for command in commands:
            kind = command.WhichOneof("variant")
            if kind == "set_patch_marker":
                activation.jobs.insert(0, job(notify_has_patch={"patch_id": command.set_patch_marker.patch_id}))
            elif kind == "request_cancel_activity" and (seq := command.request_cancel_activity.seq) in self._scheduled:
                unsent = [each for each in task.commands if each.schedule_activity.seq == seq]
                if unsent or self._scheduled[seq].cancellation_type == ActivityCancellationType.TRY_CANCEL:
                    follow.append(resolution(self._scheduled[seq], CANCELLED))
                task.commands = [each for each in task.commands if each not in unsent]
            task.commands.append(command)
        task.activations.append(activation)
        return follow

    def _activation(self, jobs: list[WorkflowActivationJob]) -> WorkflowActivation:
        server, events = self._worker.server, len(self._execution.events)
        return WorkflowActivation(
            run_id=self._execution.run_id,
            timestamp=timestamp(server.now()),
            history_length=events,
            continue_as_new_suggested=events >= server.long_history,
            jobs=jobs,
        )

    def _activate(self, activation: WorkflowActivation) -> Any:
        loop = asyncio.get_running_loop()
        try:
            completion = self._instance.activate(activation)
        finally:
            asyncio._set_running_loop(loop)  # the instance is a loop of its own, and expects a thread of its own
        if completion.HasField("failed"):
            raise WorkflowBug(f"{completion.failed.failure.message}\n{completion.failed.failure.stack_trace}")
        activation.available_internal_flags.extend(completion.successful.used_internal_flags)  # for a replay
        for each in activation.jobs:
            self._scheduled.pop(each.resolve_activity.seq, None)
        for command in completion.successful.commands:
            if (kind := command.WhichOneof("variant")) in ("schedule_activity", "schedule_local_activity"):
                self._scheduled[getattr(command, kind).seq] = getattr(command, kind)
        return completion.successful.commands

    async def _run_local(self, command: ScheduleLocalActivity) -> WorkflowActivationJob:
        attempt = max(command.attempt, 1)
        while True:
            env = activities.environment(self._worker, self._execution, command, attempt, 0)
            outcome = await activities.attempt_at(self._worker, env, command.arguments)
            if isinstance(outcome, Payload) or (delay := retry_delay(command.retry_policy, attempt, outcome)) is None:
                return resolution(command, outcome)  # type: ignore[no-any-return]
            attempt += 1
            if delay > seconds(command.local_retry_threshold):
                backoff = {"attempt": attempt, "backoff_duration": timestamp(delay)}
                return job(resolve_activity={"seq": command.seq, "result": {"backoff": backoff}, "is_local": True})
            await asyncio.sleep(delay)


_LAST = {"complete", "fail", "continue_as_new", "cancel"}


def is_last(command: WorkflowCommand) -> bool:
    return (command.WhichOneof("variant") or "").removesuffix("_workflow_execution") in _LAST


def _steps(commands: Iterable[WorkflowCommand]) -> list[str]:
    """What Temporal's SDK compares with the history."""
    return [
        f"{it.WhichOneof('variant')} {it.schedule_activity.activity_type}{it.schedule_local_activity.activity_type}"
        f"{it.start_child_workflow_execution.workflow_id}"
        for it in commands
    ]
