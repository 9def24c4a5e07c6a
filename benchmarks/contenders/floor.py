"""The floor: an activity for each model call and each tool call, and nothing else.

Only new messages enter the history. The transcript is in the worker's memory, or comes again after a crash.
"""

import asyncio
import functools
import inspect
import json
from typing import Any

from openai import AsyncOpenAI
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.contenders.shared import MODEL, MODEL_TIMEOUT, TOOL_TIMEOUT, TOOLS, WORKER_OPTIONS

Message = dict[str, Any]
_transcripts: dict[str | None, list[Any]] = {}
_openai = functools.cache(lambda: AsyncOpenAI(max_retries=0))


def _schema(name: str) -> Any:
    parameters = inspect.signature(TOOLS[name]).parameters
    types = {key: {"type": "integer" if each.annotation is int else "string"} for key, each in parameters.items()}
    shape = {"type": "object", "properties": types, "required": list(types)}
    return {"type": "function", "function": {"name": name, "description": TOOLS[name].__doc__, "parameters": shape}}


_SCHEMAS = [_schema(name) for name in TOOLS]


@activity.defn
async def ask_model(known: int, new: list[Message]) -> Message | None:
    """None if this worker lacks the first `known` messages."""
    run = activity.info().workflow_id
    messages = _transcripts.pop(run, [])[:known]
    if len(messages) < known:
        return None
    messages += new
    completion = await _openai().chat.completions.create(model=MODEL, messages=messages, tools=_SCHEMAS)
    reply = completion.choices[0].message
    if reply.tool_calls:
        _transcripts[run] = messages
    return reply.model_dump(exclude_none=True)


@activity.defn
async def run_tool(call: Message) -> Message:
    result = await TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
    return {"role": "tool", "tool_call_id": call["id"], "content": result}


@workflow.defn(name="Agent", sandboxed=False)
class Loop:
    @workflow.run
    async def run(self, request: str) -> str:
        messages: list[Message] = [{"role": "user", "content": request}]
        known = 0
        while True:
            reply: Message | None = await workflow.execute_activity(
                ask_model, args=[known, messages[known:]], start_to_close_timeout=MODEL_TIMEOUT
            )
            known = len(messages) if reply else 0
            if reply is None:
                continue
            if not (calls := reply.get("tool_calls")):
                return str(reply["content"])
            results = (workflow.execute_activity(run_tool, call, start_to_close_timeout=TOOL_TIMEOUT) for call in calls)
            messages += [reply, *await asyncio.gather(*results)]


async def worker(address: str, queue: str) -> Worker:
    client = await Client.connect(address)
    return Worker(client, task_queue=queue, workflows=[Loop], activities=[ask_model, run_tool], **WORKER_OPTIONS)
