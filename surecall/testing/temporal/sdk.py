"""The parts of Temporal's SDK that it does not make for use outside a worker."""

import dataclasses
import functools
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.api.common.v1 import Payloads
from temporalio.bridge.proto.workflow_activation import SignalWorkflow
from temporalio.common import Priority, TypedSearchAttributes
from temporalio.converter import DataConverter
from temporalio.worker import UnsandboxedWorkflowRunner, WorkflowInstance, WorkflowInstanceDetails

from surecall.testing.temporal.execution import Execution
from surecall.workflows.served import WORKFLOWS

T = TypeVar("T")
NAMESPACE = "default"
_DEFINITIONS = {each.name: each for each in map(workflow._Definition.must_from_class, WORKFLOWS)}


def filled(kind: type[T], **known: Any) -> T:
    """Makes one of the SDK's dataclasses, whose fields differ from release to release."""
    names, required = _fields(kind)  # type: ignore[arg-type]
    return kind(**{**required, **{name: value for name, value in known.items() if name in names}})


@functools.cache
def _fields(kind: Any) -> tuple[set[str], dict[str, None]]:
    fields = dataclasses.fields(kind)
    required = (each.name for each in fields if each.default is each.default_factory is dataclasses.MISSING)
    return {each.name for each in fields}, dict.fromkeys(required)


def signal_job(**fields: Any) -> SignalWorkflow:
    return SignalWorkflow(
        **{name: it for name, it in fields.items() if name in SignalWorkflow.DESCRIPTOR.fields_by_name}
    )


def new_instance(execution: Execution) -> WorkflowInstance:
    parent, started = execution.parent and execution.parent.execution, datetime.fromtimestamp(execution.started_at, UTC)
    info = filled(
        workflow.Info,
        attempt=1,
        continued_run_id=execution.continued_from or None,
        first_execution_run_id=execution.first_run_id,
        headers={},
        namespace=NAMESPACE,
        parent=parent
        and workflow.ParentInfo(namespace=NAMESPACE, run_id=parent.run_id, workflow_id=parent.workflow_id),
        priority=Priority.default,
        raw_memo={},
        run_id=execution.run_id,
        search_attributes={},
        start_time=started,
        task_queue=execution.queue,
        task_timeout=timedelta(seconds=10),
        typed_search_attributes=TypedSearchAttributes.empty,
        workflow_id=execution.workflow_id,
        workflow_start_time=started,
        workflow_type=execution.workflow_type,
    )
    details = filled(
        WorkflowInstanceDetails,
        payload_converter_class=DataConverter.default.payload_converter_class,
        payload_converter_factory=lambda: DataConverter.default.payload_converter,
        failure_converter_class=DataConverter.default.failure_converter_class,
        interceptor_classes=[],
        defn=_DEFINITIONS[execution.workflow_type],
        info=info,
        disable_eager_activity_execution=True,
        randomness_seed=int(execution.first_run_id[:8], 16),
        extern_functions={"__temporal_assert_local_activity_valid": lambda _: None},
        worker_level_failure_exception_types=[],
        last_completion_result=Payloads(),
    )
    return UnsandboxedWorkflowRunner().create_instance(details)
