"""The calls of Temporal's API that Surecall makes, answered from memory."""

import asyncio
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NoReturn

from temporalio.api.common.v1 import GrpcStatus
from temporalio.api.enums.v1 import (
    HistoryEventFilterType,
    UpdateWorkflowExecutionLifecycleStage,
    WorkflowIdConflictPolicy,
    WorkflowIdReusePolicy,
)
from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure
from temporalio.client import Client
from temporalio.service import ConnectConfig, RPCError, RPCStatusCode, ServiceClient

from surecall.testing.temporal.execution import Execution, Status, job, payloads, timestamp
from surecall.testing.temporal.sdk import NAMESPACE
from surecall.testing.temporal.server import Server, Worker

Reply = dict[str, Any]
_UNFINISHED_UPDATE = {
    "message": "The workflow completed before the update did.",
    "application_failure_info": {"type": "AcceptedUpdateCompletedWorkflow", "non_retryable": True},
}


def connect(server: Server) -> Client:
    return Client(_Service(server), namespace=NAMESPACE)


def _fail(status: RPCStatusCode, message: str, details: bytes = b"") -> NoReturn:
    raise RPCError(message, status, details)


class _Service(ServiceClient):
    def __init__(self, server: Server) -> None:
        super().__init__(ConnectConfig(target_host="memory", identity="memory"))
        self._server = server

    def worker(self, client: Client, *, task_queue: str, activities: list[Any], **_: Any) -> Worker:
        return Worker(self._server, client, task_queue, *activities)

    @property
    def worker_service_client(self) -> Any:
        raise NotImplementedError("a worker of your own needs a real Temporal")

    def update_rpc_metadata(self, metadata: Mapping[str, str | bytes]) -> None:
        pass

    def update_api_key(self, api_key: str | None) -> None:
        pass

    async def _rpc_call(self, rpc: str, req: Any, resp_type: Any, *, timeout: timedelta | None, **_: Any) -> Any:
        if (answer := getattr(self, f"_{rpc}", None)) is None:
            _fail(RPCStatusCode.UNIMPLEMENTED, f"the Temporal in memory cannot {rpc}: use a real one")
        try:
            async with asyncio.timeout(timeout.total_seconds() if timeout else None):
                return resp_type(**await self._server.remotely(answer(req)))
        except TimeoutError:
            _fail(RPCStatusCode.DEADLINE_EXCEEDED, "Timeout expired")

    def _find(self, ids: Any, *, running: bool = False) -> Execution:
        execution = self._server.find(ids.workflow_id, ids.run_id)
        if execution is None or (running and not execution.is_running):
            _fail(
                RPCStatusCode.NOT_FOUND, "workflow execution already completed" if execution else "workflow not found"
            )
        return execution

    # Each method below answers the call of the same name.

    async def _start_workflow_execution(self, request: Any) -> Reply:
        latest, policy = self._server.find(request.workflow_id), request.workflow_id_reuse_policy
        if latest and latest.is_running:
            if request.workflow_id_conflict_policy == WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING:
                return {"run_id": latest.run_id}
            _already_started(latest)
        is_completed = latest and latest.status == Status.WORKFLOW_EXECUTION_STATUS_COMPLETED
        if (latest and policy == WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE) or (
            latest
            and is_completed
            and policy == WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE_FAILED_ONLY
        ):
            _already_started(latest)
        named = (request.workflow_id, request.workflow_type.name, request.task_queue.name)
        return {"run_id": self._server.start(*named, request.input.payloads).run_id, "started": True}

    async def _signal_workflow_execution(self, request: Any) -> Reply:
        execution = self._find(request.workflow_execution, running=True)
        self._server.signal(execution, request.signal_name, request.input.payloads)
        return {}

    async def _request_cancel_workflow_execution(self, request: Any) -> Reply:
        if (execution := self._find(request.workflow_execution)).is_running:
            self._server.cancel(execution)
        return {}

    async def _terminate_workflow_execution(self, request: Any) -> Reply:
        self._server.terminate(self._find(request.workflow_execution, running=True), request.reason)
        return {}

    async def _delete_workflow_execution(self, request: Any) -> Reply:
        if (execution := self._find(request.workflow_execution)).is_running:
            self._server.terminate(execution)
        self._server.executions[execution.workflow_id].remove(execution)
        if not self._server.executions[execution.workflow_id]:
            del self._server.executions[execution.workflow_id]
        return {}

    async def _query_workflow(self, request: Any) -> Reply:
        while True:
            execution = self._find(request.execution)
            worker = await self._server.worker_for(execution.queue, execution)
            if not execution.is_scheduled:
                break
            await execution.next_change()
        if not execution.tasks:
            _fail(RPCStatusCode.FAILED_PRECONDITION, "Workflow execution closed before WorkflowTaskStarted event")
        result = worker.cached(execution).query(request.query.query_type, request.query.query_args.payloads)
        if result.HasField("failed"):
            _fail(RPCStatusCode.INVALID_ARGUMENT, result.failed.message)
        return {"query_result": payloads(result.succeeded.response)}

    async def _update_workflow_execution(self, request: Any) -> Reply:
        id, input = request.request.meta.update_id, request.request.input
        update = {"id": id, "protocol_instance_id": id, "name": input.name, "input": input.args.payloads}
        while True:
            execution = self._find(request.workflow_execution, running=True)
            if request.first_execution_run_id not in ("", execution.first_run_id):
                _fail(RPCStatusCode.NOT_FOUND, "workflow execution not found")
            self._server.deliver(execution, job(do_update={**update, "run_validator": True}))
            while id not in execution.updates and execution.is_running:
                await execution.next_change()
            if id in execution.updates:
                break
        while execution.updates[id] is None and execution.is_running:
            await execution.next_change()
        return {
            "update_ref": {"update_id": id, "workflow_execution": _ids(execution)},
            "outcome": execution.updates[id] or {"failure": _UNFINISHED_UPDATE},
            "stage": UpdateWorkflowExecutionLifecycleStage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED,
        }

    async def _describe_workflow_execution(self, request: Any) -> Reply:
        execution = self._find(request.execution)
        pending = [
            {
                "activity_id": each.command.activity_id,
                "activity_type": {"name": each.command.activity_type},
                "attempt": each.attempt,
                "last_started_time": timestamp(each.started_at) if each.started_at else None,
                **each.details,
            }
            for each in execution.activities.values()
        ]
        return {"workflow_execution_info": _info(execution), "pending_activities": pending}

    async def _record_activity_task_heartbeat(self, request: Any) -> Reply:
        workflow_id, run_id, seq, _ = request.task_token.decode().rsplit(" ", 3)
        if not ((execution := self._server.find(workflow_id, run_id)) and int(seq) in execution.activities):
            _fail(RPCStatusCode.NOT_FOUND, "activity not found")
        execution.activities[int(seq)].details = {"heartbeat_details": request.details}
        return {"cancel_requested": execution.activities[int(seq)].is_cancel_requested}

    async def _list_workflow_executions(self, request: Any) -> Reply:
        """Of a query, it knows only terms with `=`, `!=` or `IN`, joined by AND."""
        found = [each for executions in self._server.executions.values() for each in executions]
        for name, test, values in re.findall(r"(\w+) (=|!=|IN) \(?((?:'[^']*'(?:, )?)+)", request.query):
            found = [each for each in found if (repr(_searchable(each)[name]) in values) != (test == "!=")]
        found.sort(key=lambda each: (not each.is_running, -each.closed_at, -each.started_at))
        start = int(request.next_page_token or 0)
        end = start + (request.page_size or len(found))
        return {"executions": list(map(_info, found[start:end])), "next_page_token": b"%d" % end * (end < len(found))}

    async def _get_workflow_execution_history(self, request: Any) -> Reply:
        run_id, _, sent = request.next_page_token.decode().partition(" ")
        request.execution.run_id = request.execution.run_id or run_id
        execution, after = self._find(request.execution), int(sent or 0)
        only_close = request.history_event_filter_type == HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT
        while request.wait_new_event and execution.is_running and (only_close or len(execution.events) == after):
            await execution.next_change()
        if only_close:
            after = len(execution.events) - (not execution.is_running)
        goes_on = request.wait_new_event and execution.is_running
        token = f"{execution.run_id} {len(execution.events)}".encode() if goes_on else b""
        return {"history": {"events": execution.history(after)}, "next_page_token": token}


def _already_started(execution: Execution) -> NoReturn:
    status = GrpcStatus()
    status.details.add().Pack(WorkflowExecutionAlreadyStartedFailure(run_id=execution.run_id))
    _fail(RPCStatusCode.ALREADY_EXISTS, "Workflow execution already started", status.SerializeToString())


def _ids(execution: Execution) -> Reply:
    return {"workflow_id": execution.workflow_id, "run_id": execution.run_id}


def _searchable(execution: Execution) -> dict[str, str]:
    status = Status.Name(execution.status).removeprefix("WORKFLOW_EXECUTION_STATUS_").title().replace("_", "")
    ids = {"RunId": execution.run_id, "WorkflowId": execution.workflow_id}
    return {**ids, "WorkflowType": execution.workflow_type, "TaskQueue": execution.queue, "ExecutionStatus": status}


def _info(execution: Execution) -> Reply:
    return {
        "execution": _ids(execution),
        "type": {"name": execution.workflow_type},
        "status": execution.status,
        "task_queue": execution.queue,
        "first_run_id": execution.first_run_id,
        "history_length": len(execution.events),
        "start_time": timestamp(execution.started_at),
        "close_time": timestamp(execution.closed_at) if execution.closed_at else None,
        "parent_execution": execution.parent and _ids(execution.parent.execution),
    }
