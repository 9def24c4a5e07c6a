"""Temporal's side of the workflows: their tasks, timers, children and ends."""

import asyncio
import contextlib
import contextvars
import itertools
import json
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.update.v1 import Outcome
from temporalio.bridge.proto.child_workflow import ParentClosePolicy
from temporalio.bridge.proto.workflow_activation import WorkflowActivationJob
from temporalio.client import Client
from temporalio.common import RawValue

from surecall.testing.temporal.activities import Activity, seconds
from surecall.testing.temporal.execution import Execution, Parent, Status, Task, job, payloads
from surecall.testing.temporal.sdk import signal_job
from surecall.testing.temporal.workflow_tasks import CachedWorkflow, WorkflowBug, is_last

T = TypeVar("T")
_TASK_TIMEOUT = 10


@dataclass(eq=False)
class Worker:
    """What polls one task queue."""

    server: "Server"
    client: Client
    queue: str
    activity: Callable[[Sequence[RawValue]], Awaitable[RawValue]]
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    cache: dict[Execution, CachedWorkflow] = field(default_factory=dict)
    tasks: set["asyncio.Task[Any]"] = field(default_factory=set)
    is_polling: bool = True

    def run(self, work: Coroutine[Any, Any, T]) -> "asyncio.Future[T]":
        """The future is never resolved if the worker goes first."""
        loop = asyncio.get_running_loop()
        result, task = loop.create_future(), loop.create_task(work, context=self.context.copy())

        def report(_: object) -> None:
            self.tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.server.bugs.append(error)
            elif not task.cancelled() and self in self.server.workers:
                result.set_result(task.result())

        self.tasks.add(task)
        task.add_done_callback(report, context=self.context)
        return result

    def cached(self, execution: Execution) -> CachedWorkflow:
        if execution not in self.cache or self.cache[execution].last_task is not execution.last_task:
            self.evict(execution)
            self.cache[execution] = CachedWorkflow(self, execution)
        return self.cache[execution]

    def evict(self, execution: Execution) -> None:
        if cached := self.cache.pop(execution, None):
            cached.evict()

    async def __aenter__(self) -> "Worker":
        self.server.workers.append(self)
        self.server.workers_changed()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.shutdown()

    async def shutdown(self) -> None:
        if self in self.server.workers:
            self.server.workers.remove(self)
        for task in self.tasks:
            task.cancel()
        for execution in list(self.cache):
            self.evict(execution)


class Server:
    long_history = 4000  # the number of events from which continue-as-new is suggested

    def __init__(self) -> None:
        self.executions: dict[str, list[Execution]] = {}  # by workflow id, the latest last
        self.workers: list[Worker] = []
        self.bugs: list[BaseException] = []
        self._turns = itertools.count()
        self._context, self._tasks = contextvars.copy_context(), set[asyncio.Task[Any]]()
        self._has_worker = asyncio.Event()

    def now(self) -> float:
        return time.time()

    async def remotely(self, work: Awaitable[T]) -> T:
        """Stands for the network between Temporal and whoever does the work."""
        return await work

    def choose(self, workers: list[Worker]) -> Worker:
        return workers[next(self._turns) % len(workers)] if workers[1:] else workers[0]

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.get_running_loop().create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        for executions in self.executions.values():
            for timer in executions[-1].timers.values():
                timer.cancel()

    def workers_changed(self) -> None:
        self._has_worker.set()
        self._has_worker.clear()

    async def worker_for(self, queue: str, execution: Execution | None = None) -> Worker:
        while not (polling := [each for each in self.workers if each.queue == queue and each.is_polling]):
            await self._has_worker.wait()
        return self.choose([each for each in polling if execution in each.cache] or polling)

    def find(self, workflow_id: str, run_id: str = "") -> Execution | None:
        found = reversed(self.executions.get(workflow_id, ()))
        return next((each for each in found if run_id in ("", each.run_id)), None)

    def start(
        self, workflow_id: str, workflow_type: str, queue: str, input: Sequence[Payload], **more: Any
    ) -> Execution:
        run_id, now = str(uuid.uuid4()), self.now()
        first = more.pop("first_run_id", run_id)
        execution = Execution(workflow_id, run_id, first, workflow_type, queue, now, **more)
        execution.add_event(
            "workflow_execution_started",
            now,
            workflow_type={"name": workflow_type},
            task_queue={"name": queue},
            input=payloads(*input),
            first_execution_run_id=first,
            continued_execution_run_id=execution.continued_from,
            parent_initiated_event_id=int(execution.parent is not None),
        )
        self.executions.setdefault(workflow_id, []).append(execution)
        self.deliver(execution, job(initialize_workflow={"workflow_type": workflow_type, "arguments": input}))
        return execution

    def signal(self, execution: Execution, name: str, input: Sequence[Payload]) -> None:
        id = execution.add_event("workflow_execution_signaled", self.now(), signal_name=name, input=payloads(*input))
        self.deliver(execution, job(signal_workflow=signal_job(signal_name=name, input=input, originating_event_id=id)))

    def cancel(self, execution: Execution) -> None:
        if not any(kind == "workflow_execution_cancel_requested" for kind, *_ in execution.events):
            execution.add_event("workflow_execution_cancel_requested", self.now())
            self.deliver(execution, job(cancel_workflow={}))

    def terminate(self, execution: Execution, reason: str = "") -> None:
        failure = {"message": "Terminated", "terminated_failure_info": {}}
        self._close(execution, "terminated", _child_failure("failed", failure), reason=reason)

    def deliver(self, execution: Execution, *jobs: WorkflowActivationJob) -> None:
        execution.inbox += jobs
        if execution.is_running and not execution.is_scheduled:
            execution.is_scheduled = True
            self.spawn(self._run_tasks(execution))

    async def _run_tasks(self, execution: Execution) -> None:
        is_due = True
        while execution.is_running and is_due:
            worker = await self.worker_for(execution.queue, execution)
            seen, task = len(execution.inbox), Task(events_before=len(execution.events))
            running = worker.run(self.remotely(_run_task(worker, execution, execution.inbox[:seen], task)))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TASK_TIMEOUT):
                    await asyncio.shield(running)
            if running.done() and isinstance(bug := running.result(), WorkflowBug):
                self.bugs.append(bug)
                self.terminate(execution, f"a workflow task failed: {bug}")
            is_unheard = any(not each.HasField("do_update") for each in execution.inbox[seen:])
            if running.done() and execution.is_running and not (is_unheard and any(map(is_last, task.commands))):
                del execution.inbox[:seen]
                self._complete_task(execution, task)
                is_due = bool(execution.inbox) or (execution in worker.cache and worker.cache[execution].is_busy)
            else:
                worker.cache.pop(execution, None) if not running.done() else worker.evict(execution)
        execution.is_scheduled = False
        execution.changed()

    def _complete_task(self, execution: Execution, task: Task) -> None:
        task.at = self.now()
        execution.tasks.append(task)
        execution.add_event("workflow_task_completed", task.at)
        for local, result in task.local_results:
            about = json.dumps({"activity_id": local.activity_id, "activity_type": local.activity_type}).encode()
            details = {"data": Payloads(payloads=[Payload(data=about)]), "result": Payloads(payloads=[result])}
            execution.add_event("marker_recorded", task.at, details=details)
        for command in sorted(task.commands, key=is_last):
            kind = command.WhichOneof("variant")
            if execution.is_running and (carry_out := getattr(self, f"_{kind}", None)):
                carry_out(execution, getattr(command, str(kind)))
        execution.changed()

    # Each method below carries out the workflow's command of the same name.

    def _start_timer(self, execution: Execution, command: Any, since: float = 0) -> None:
        execution.add_event("timer_started", self.now())
        seq, due = command.seq, (since or self.now()) + seconds(command.start_to_fire_timeout)

        def fire() -> None:
            del execution.timers[seq]
            execution.add_event("timer_fired", self.now())
            self.deliver(execution, job(fire_timer={"seq": seq}))

        execution.timers[seq] = asyncio.get_running_loop().call_later(due - self.now(), fire, context=self._context)

    def _cancel_timer(self, execution: Execution, command: Any) -> None:
        if command.seq in execution.timers:
            execution.timers.pop(command.seq).cancel()

    def _schedule_activity(self, execution: Execution, command: Any) -> None:
        kind, input = {"name": command.activity_type}, payloads(*command.arguments)
        named = {"activity_id": command.activity_id, "activity_type": kind}
        event_id = execution.add_event("activity_task_scheduled", self.now(), input=input, **named)
        execution.activities[command.seq] = Activity(self, execution, command, event_id)

    def _request_cancel_activity(self, execution: Execution, command: Any) -> None:
        if activity := execution.activities.get(command.seq):
            activity.cancel()

    def _start_child_workflow_execution(self, execution: Execution, command: Any) -> None:
        queue, parent = command.task_queue or execution.queue, Parent(execution, command)
        child = self.start(command.workflow_id, command.workflow_type, queue, command.input, parent=parent)
        execution.children[command.seq] = child
        ids = {"workflow_id": child.workflow_id, "run_id": child.run_id}
        execution.add_event("child_workflow_execution_started", self.now(), workflow_execution=ids)
        started = {"seq": command.seq, "succeeded": {"run_id": child.run_id}}
        self.deliver(execution, job(resolve_child_workflow_execution_start=started))

    def _cancel_child_workflow_execution(self, execution: Execution, command: Any) -> None:
        if child := execution.children.get(command.child_workflow_seq):
            self.cancel(child)

    def _signal_external_workflow_execution(self, execution: Execution, command: Any) -> None:
        target, result = self.find(command.child_workflow_id or command.workflow_execution.workflow_id), {}
        if target and target.is_running:
            self.signal(target, command.signal_name, command.args)
        else:
            result = {"failure": {"message": "Unable to signal it", "application_failure_info": {}}}
        self.deliver(execution, job(resolve_signal_external_workflow={"seq": command.seq, **result}))

    def _update_response(self, execution: Execution, command: Any) -> None:
        outcome = None
        if command.HasField("completed"):
            outcome = Outcome(success=payloads(command.completed))
        elif command.HasField("rejected"):
            outcome = Outcome(failure=command.rejected)
        execution.updates[command.protocol_instance_id] = outcome

    def _complete_workflow_execution(self, execution: Execution, command: Any) -> None:
        self._close(execution, "completed", {"completed": {"result": command.result}}, result=payloads(command.result))

    def _fail_workflow_execution(self, execution: Execution, command: Any) -> None:
        self._close(execution, "failed", _child_failure("failed", command.failure), failure=command.failure)

    def _cancel_workflow_execution(self, execution: Execution, _: Any) -> None:
        self._close(execution, "canceled", _child_failure("cancelled", {"canceled_failure_info": {}}))

    def _continue_as_new_workflow_execution(self, execution: Execution, command: Any) -> None:
        old = {"first_run_id": execution.first_run_id, "continued_from": execution.run_id, "parent": execution.parent}
        new = self.start(execution.workflow_id, execution.workflow_type, execution.queue, command.arguments, **old)
        if parent := execution.parent:
            parent.execution.children[parent.command.seq] = new
        if any(kind == "workflow_execution_cancel_requested" for kind, *_ in execution.events):
            self.cancel(new)
        self._close(execution, "continued_as_new", None, new_execution_run_id=new.run_id)

    def _close(self, execution: Execution, how: str, for_parent: dict[str, Any] | None, **attributes: Any) -> None:
        execution.status, execution.closed_at = Status.Value(f"WORKFLOW_EXECUTION_STATUS_{how.upper()}"), self.now()
        execution.add_event(f"workflow_execution_{how}", execution.closed_at, **attributes)
        for timer in execution.timers.values():
            timer.cancel()
        execution.timers.clear()
        for activity in list(execution.activities.values()):
            activity.abandon()
        for child in list(execution.children.values()):
            policy = child.parent and child.parent.command.parent_close_policy
            if policy == ParentClosePolicy.PARENT_CLOSE_POLICY_REQUEST_CANCEL:
                self.cancel(child)
            elif policy != ParentClosePolicy.PARENT_CLOSE_POLICY_ABANDON:
                self.terminate(child)
        if (parent := execution.parent) and for_parent and parent.execution.children.pop(parent.command.seq, None):
            ended = {"seq": parent.command.seq, "result": for_parent}
            self.deliver(parent.execution, job(resolve_child_workflow_execution=ended))
        execution.changed()

    def reset(self, old: Execution, tasks: int, *, reapply: bool = True) -> Execution:
        """Begins a new execution from the first so many tasks, at the end of which no child may be running."""
        if (latest := self.executions[old.workflow_id][-1]).is_running:
            self.terminate(latest, "reset")
        ids = (old.workflow_id, str(uuid.uuid4()), old.first_run_id, old.workflow_type, old.queue)
        new = Execution(*ids, self.now(), old.continued_from, tasks=old.tasks[:tasks])
        self.executions[old.workflow_id].append(new)
        later = [each for task in old.tasks[tasks + 1 :] for activation in task.activations for each in activation.jobs]
        new.events = old.events[: old.tasks[tasks].events_before]
        first = [each for each in old.tasks[tasks].activations[0].jobs if _is_from_history(each)]
        jobs = [each for task in new.tasks for activation in task.activations for each in activation.jobs] + first
        fired, ended = {each.fire_timer.seq for each in jobs}, {each.resolve_activity.seq for each in jobs}
        for task in new.tasks:  # an activity that was under way may have run, so it comes as a retry
            for command in task.commands:
                if command.start_timer.seq not in fired | {0}:
                    self._start_timer(new, command.start_timer, task.at)
                elif command.schedule_activity.seq not in ended | {0}:
                    id = next(
                        at
                        for at, (*_, it) in enumerate(new.events, 1)
                        if it.get("activity_id") == command.schedule_activity.activity_id
                    )
                    new.activities[command.schedule_activity.seq] = Activity(
                        self, new, command.schedule_activity, id, attempt=2
                    )
                self._cancel_timer(new, command.cancel_timer)
        self.deliver(new, *first, job(update_random_seed={"randomness_seed": int(new.run_id[:8], 16)}))
        for each in later + old.inbox if reapply else ():
            if each.HasField("signal_workflow"):
                self.signal(new, each.signal_workflow.signal_name, each.signal_workflow.input)
        return new


def _is_from_history(each: WorkflowActivationJob) -> bool:
    return not (each.resolve_activity.is_local or each.HasField("do_update") or each.HasField("notify_has_patch"))


async def _run_task(
    worker: Worker, execution: Execution, jobs: list[WorkflowActivationJob], task: Task
) -> Task | WorkflowBug:
    try:
        return await worker.cached(execution).run_task(jobs, task)
    except WorkflowBug as bug:
        return bug


def _child_failure(kind: str, cause: Any) -> dict[str, Any]:
    wrapped = {
        "message": "Child Workflow execution failed",
        "cause": cause,
        "child_workflow_execution_failure_info": {},
    }
    return {kind: {"failure": wrapped}}
