"""Succeeds if Temporal has lately seen this host ask for work for the agent of worker.py."""

import asyncio
import socket
import sys
import time

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from surecall.admin.loading import load_agent

FRESH_SECONDS = 120  # an idle worker asks again every minute


async def is_polling(queue: str) -> bool:
    temporal = await Client.connect(**ClientConfig.load_client_connect_config())
    request = DescribeTaskQueueRequest(
        namespace=temporal.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    described = await temporal.workflow_service.describe_task_queue(request)
    return any(
        poller.identity.endswith(f"@{socket.gethostname()}")
        and time.time() - poller.last_access_time.seconds < FRESH_SECONDS
        for poller in described.pollers
    )


if __name__ == "__main__":
    name = load_agent("worker:agent").name
    if not asyncio.run(is_polling(name)):
        sys.exit(f"No worker on this host has polled the task queue {name} in the last {FRESH_SECONDS} s.")
