"""The OpenAI Agents SDK with Temporal's plugin, on chat completions and with tracing off."""

from agents import Agent, OpenAIProvider, Runner, set_trace_processors, set_tracing_disabled
from openai import AsyncOpenAI
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.openai_agents import OpenAIAgentsPlugin
from temporalio.openai_agents.workflow import activity_as_tool
from temporalio.worker import Worker

from benchmarks.contenders.shared import MODEL, MOST_STEPS, TOOL_TIMEOUT, TOOLS, WORKER_OPTIONS

_activities = [activity.defn(function) for function in TOOLS.values()]
_tools = [activity_as_tool(each, start_to_close_timeout=TOOL_TIMEOUT) for each in _activities]
_agent = Agent(name="shop", model=MODEL, tools=_tools)


@workflow.defn(name="Agent", sandboxed=False)
class Loop:
    @workflow.run
    async def run(self, request: str) -> str:
        # In parts, because at the pinned versions a plain string fails the model activity's validation.
        result = await Runner.run(
            _agent, [{"role": "user", "content": [{"type": "input_text", "text": request}]}], max_turns=MOST_STEPS
        )
        return str(result.final_output)


async def worker(address: str, queue: str) -> Worker:
    set_tracing_disabled(True)
    set_trace_processors([])
    provider = OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0), use_responses=False)
    client = await Client.connect(address, plugins=[OpenAIAgentsPlugin(model_provider=provider)])
    return Worker(client, task_queue=queue, workflows=[Loop], activities=_activities, **WORKER_OPTIONS)
