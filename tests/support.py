"""Small aids for tests of whole runs."""

import asyncio
import inspect
import json
import time
import uuid

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from surecall import Agent
from surecall.contract import DecisionReply
from surecall.models import ToolMessage
from surecall.testing import ScriptedModel
from surecall.testing.serving import in_a_new_namespace as in_a_new_namespace

on_both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


def unique(prefix="test"):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def scripted(tools, *turns, **options):
    return Agent(name=unique(), model=ScriptedModel(*turns), tools=tools, **options)


async def eventually(look, seconds=40):
    """The first truthy value that `look` gives."""
    deadline = time.monotonic() + seconds
    while True:
        value = look()
        value = await value if inspect.isawaitable(value) else value
        if value:
            return value
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        await asyncio.sleep(0.03)


async def all_waiting(run, count, kind=None):
    async def look():
        pending = [item for item in (await run.status()).pending if kind in (None, item.kind)]
        return pending if len(pending) == count else None

    return await eventually(look)


async def waiting(run, kind=None):
    """The one call that waits for a decision."""
    return (await all_waiting(run, 1, kind))[0]


async def answer_to(temporal, run, id):
    """The answer to the decision that was sent with this id, once it is judged."""
    return DecisionReply(**await eventually(lambda: temporal.get_workflow_handle(run.id).query("decision", id)))


async def idle(run, turns):
    """The status once that many turns have their answer."""

    async def look():
        status = await run.status()
        return status if status.turns >= turns else None

    return await eventually(look)


def told(model, request=-1):
    """The tool results that the model was sent."""
    return [message.text for message in model.requests[request].messages if isinstance(message, ToolMessage)]


def tool_error(text):
    assert text.startswith("TOOL_ERROR: "), text
    return json.loads(text.removeprefix("TOOL_ERROR: "))


def outcomes(result):
    return [call.outcome for call in result.calls]


async def history(temporal, run):
    return await temporal.get_workflow_handle(run.id).fetch_history()


def scheduled(events):
    return [
        event.activity_task_scheduled_event_attributes
        for event in events
        if event.HasField("activity_task_scheduled_event_attributes")
    ]


async def reset(temporal, run, after_activities, **options):
    """To the first workflow task after that many activities had ended."""
    ended = 0
    for event in (await history(temporal, run)).events:
        ended += event.HasField("activity_task_completed_event_attributes")
        if ended == after_activities and event.HasField("workflow_task_completed_event_attributes"):
            break
    await reset_to(temporal, run, event.event_id, **options)


async def reset_to(temporal, run, event_id, **options):
    await temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run.id),
            workflow_task_finish_event_id=event_id,
            request_id=str(uuid.uuid4()),
            **options,
        )
    )
