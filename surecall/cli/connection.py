"""A command's connection to Temporal, and the workers that it finds there."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta

from sqlalchemy.exc import DBAPIError
from temporalio.api.deployment.v1 import WorkerDeploymentOptions, WorkerDeploymentVersion
from temporalio.api.enums.v1 import TaskQueueType, WorkerVersioningMode
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from surecall._utils.settings import Settings
from surecall.client.connection import configured, reach
from surecall.codec.connection import with_codec
from surecall.local.process import listens
from surecall.local.temporal import DevServer
from surecall.protocol.errors import SurecallError

_WITHIN = timedelta(seconds=10)
_LONG_POLL_SECONDS = 150  # a worker polls again every minute, and the clocks may differ
_VERSIONED = WorkerVersioningMode.WORKER_VERSIONING_MODE_VERSIONED


@contextlib.asynccontextmanager
async def with_local_server() -> AsyncIterator[None]:
    """The local dev server stops with the gateway that ran it. To reach the calls that still wait, this runs it."""
    settings = Settings()
    server = DevServer(settings.home, settings.dev_port, ui=False)
    try:
        with contextlib.suppress(SurecallError):  # `connect` then says what is wrong
            if not configured().get("target_host") and server.database.exists() and not await listens(server.port):
                await server.start()
        yield
    finally:
        await server.stop()


async def connect(address: str | None = None) -> Client:
    """Connects as the settings say, or to the dev server at `address`, for which they are ignored."""
    temporal = await reach(**({"target_host": address} if address else configured()))
    try:
        await pollers(temporal, "surecall")  # a wrong namespace or key shows here
    except RPCError as error:
        raise _refusal(error) from None
    return with_codec(temporal)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns a failure of Temporal or of the database into one line that says what to do."""
    try:
        yield
    except RPCError as error:
        raise _refusal(error) from None
    except DBAPIError as error:
        raise SurecallError(f"the database failed ({error.orig}): check it with `surecall doctor`") from None


def _refusal(error: RPCError) -> SurecallError:
    if error.status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED):
        cure = "mend TEMPORAL_API_KEY or the TEMPORAL_TLS_* settings"
    elif error.status == RPCStatusCode.NOT_FOUND and "namespace" in error.message.lower():
        cure = "create it, or mend TEMPORAL_NAMESPACE"
    else:
        cure = "check the server and the command's arguments, and try again"
    return SurecallError(f"the request to Temporal failed ({error.message.rstrip('.')}): {cure}")


async def pollers(temporal: Client, agent: str) -> list[str]:
    """The workers that Temporal has recently seen on an agent's task queue, and that it gives new runs to."""
    return (await _workers(temporal, agent))[0]


async def serving_workers(temporal: Client, agent: str) -> list[str]:
    """The same, or an error that says why there is none."""
    serving, others = await _workers(temporal, agent)
    if not serving and others:
        raise SurecallError(
            f"no run of {agent} is served, since no worker has the current version ({', '.join(others)}): "
            "change that with `temporal worker deployment set-current-version`"
        )
    if not serving:
        raise no_worker(agent)
    return serving


async def _workers(temporal: Client, agent: str) -> tuple[list[str], list[str]]:
    request = DescribeTaskQueueRequest(
        namespace=temporal.namespace,
        task_queue=TaskQueue(name=agent),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    described = await temporal.workflow_service.describe_task_queue(request, timeout=_WITHIN)
    since, routing = time.time() - _LONG_POLL_SECONDS, described.versioning_info
    is_ramped = routing.ramping_version_percentage >= 100
    current = _version(routing.ramping_deployment_version if is_ramped else routing.current_deployment_version)
    serving, others = [], []
    for poller in (each for each in described.pollers if each.last_access_time.seconds > since):
        is_versioned = poller.deployment_options.worker_versioning_mode == _VERSIONED
        if (version := _version(poller.deployment_options) if is_versioned else "") == current:
            serving.append(poller.identity)
        else:
            others.append(f"{poller.identity} has {version or 'none'}")
    return serving, others


def _version(named: WorkerDeploymentVersion | WorkerDeploymentOptions) -> str:
    return f"{named.deployment_name}.{named.build_id}" if named.build_id else ""


async def require_worker(temporal: Client, agent: str) -> None:
    """Gives a worker that has just started a moment to show up."""
    for _ in range(8):
        if await pollers(temporal, agent):
            return
        await asyncio.sleep(0.25)
    await serving_workers(temporal, agent)


def no_worker(agent: str, consequence: str = "") -> SurecallError:
    return SurecallError(
        f"no worker serves the task queue {agent}{consequence}: start one with `surecall worker module:agent`, "
        "or check the agent's name"
    )
