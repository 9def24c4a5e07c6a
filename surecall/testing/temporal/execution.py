"""What Temporal keeps of one execution of a workflow."""

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import EventType, WorkflowExecutionStatus
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.update.v1 import Outcome
from temporalio.bridge.proto.workflow_activation import WorkflowActivation, WorkflowActivationJob
from temporalio.bridge.proto.workflow_commands import StartChildWorkflowExecution, WorkflowCommand

if TYPE_CHECKING:
    from surecall.testing.temporal.activities import Activity

Status = WorkflowExecutionStatus
RUNNING = Status.WORKFLOW_EXECUTION_STATUS_RUNNING


@dataclass
class Task:
    """A workflow task. Its activations are all that a replay needs."""

    activations: list[WorkflowActivation] = field(default_factory=list)
    steps: list[list[str]] = field(default_factory=list)  # what came of each, which a replay must come to again
    local_results: list[tuple[Any, Payload]] = field(default_factory=list)
    commands: list[WorkflowCommand] = field(default_factory=list)
    events_before: int = 0
    at: float = 0


@dataclass
class Parent:
    execution: "Execution"
    command: StartChildWorkflowExecution


@dataclass(eq=False)
class Execution:
    workflow_id: str
    run_id: str
    first_run_id: str
    workflow_type: str
    queue: str
    started_at: float
    continued_from: str = ""
    parent: Parent | None = None
    status: Status.ValueType = RUNNING
    closed_at: float = 0
    inbox: list[WorkflowActivationJob] = field(default_factory=list)  # what no completed task has seen
    tasks: list[Task] = field(default_factory=list)
    events: list[tuple[str, float, dict[str, Any]]] = field(default_factory=list)
    timers: dict[int, asyncio.TimerHandle] = field(default_factory=dict)
    activities: dict[int, "Activity"] = field(default_factory=dict)
    children: dict[int, "Execution"] = field(default_factory=dict)
    updates: dict[str, Outcome | None] = field(default_factory=dict)  # those that were accepted or rejected
    is_scheduled: bool = False  # a workflow task is due or under way
    _waiters: list["asyncio.Future[None]"] = field(default_factory=list)

    @property
    def is_running(self) -> bool:
        return self.status == RUNNING

    @property
    def last_task(self) -> Task | None:
        return self.tasks[-1] if self.tasks else None

    def add_event(self, kind: str, at: float, /, **attributes: Any) -> int:
        self.events.append((kind, at, attributes))
        return len(self.events)

    def history(self, after: int = 0) -> list[HistoryEvent]:
        return [_event(number, *each) for number, each in enumerate(self.events[after:], after + 1)]

    def changed(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def next_change(self) -> None:
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        await waiter


def _event(number: int, kind: str, at: float, attributes: dict[str, Any]) -> HistoryEvent:
    fields: dict[str, Any] = {f"{kind}_event_attributes": attributes, "event_time": timestamp(at)}
    return HistoryEvent(event_id=number, event_type=EventType.Value(f"EVENT_TYPE_{kind.upper()}"), **fields)


def timestamp(at: float) -> Any:
    return {"seconds": int(at), "nanos": int(at % 1 * 1e6) * 1000}


def payloads(*given: Payload) -> Any:
    return {"payloads": given}


def job(**kind: Any) -> WorkflowActivationJob:
    return WorkflowActivationJob(**kind)
