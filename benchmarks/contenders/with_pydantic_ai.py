"""Pydantic AI with its Temporal capability."""

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
from pydantic_ai.models.openai import OpenAIChatModel
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.contenders.shared import MODEL, MODEL_TIMEOUT, MOST_STEPS, TOOL_TIMEOUT, TOOLS, WORKER_OPTIONS

_durability = TemporalDurability(
    activity_config={"start_to_close_timeout": TOOL_TIMEOUT},
    model_activity_config={"start_to_close_timeout": MODEL_TIMEOUT},
)
_agent = Agent(OpenAIChatModel(MODEL), name="shop", tools=list(TOOLS.values()), capabilities=[_durability])


@workflow.defn(name="Agent", sandboxed=False)
class Loop:
    @workflow.run
    async def run(self, request: str) -> str:
        result = await _agent.run(request, usage_limits=UsageLimits(request_limit=MOST_STEPS))
        return result.output


async def worker(address: str, queue: str) -> Worker:
    client = await Client.connect(address, plugins=[PydanticAIPlugin()])
    return Worker(client, task_queue=queue, workflows=[Loop], plugins=[AgentPlugin(_agent)], **WORKER_OPTIONS)
