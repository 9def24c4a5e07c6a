"""Choosing the tools for a turn."""

from surecall.activities.runtime import Runtime
from surecall.agent import usual_tools
from surecall.models.types import AssistantMessage, ToolMessage
from surecall.protocol import records
from surecall.protocol.messages import Offered, Route
from surecall.protocol.payloads import Usage
from surecall.routing import RouteQuery
from surecall.routing.types import MOST_TOOLS
from surecall.store.unit_of_work import UnitOfWork

_RECENT_MESSAGES = 40


async def route(runtime: Runtime, request: Route) -> Offered:
    run, usual = request.run, usual_tools(runtime.agent)
    permitted = runtime.permitted(run)
    if runtime.router is None or len(permitted) <= usual:
        return Offered()
    budget = runtime.agent.context_tokens or runtime.model(0).context_tokens
    window, new_messages = await runtime.windows.take(run.id, request.last_step, request.new_messages, budget)
    runtime.windows.keep(run.id, window)
    recent = window.messages[-_RECENT_MESSAGES:]
    query = RouteQuery(
        new_messages[-1].text,
        max(1, usual - 1),  # search_tools takes the other place
        earlier=[message.text for message in recent if message.text and not isinstance(message, ToolMessage)]
        + [message.text for message in new_messages[:-1][-_RECENT_MESSAGES:]],
        recent_tools=[
            call.name for message in recent if isinstance(message, AssistantMessage) for call in message.calls
        ],
        allowed=set(permitted),
        offered=runtime.own_names(request.offered),
        ceiling=0 if runtime.agent.max_tools else _ceiling(runtime, permitted, budget),
    )
    routed = await runtime.router.route(query)
    work = UnitOfWork(run, runtime.agent.name)
    work.record(records.Routed(offered={offer.tool: offer.why for offer in routed.offers}, out_of=len(permitted)))
    await runtime.store.write(work.save)
    usage = Usage.model_validate(routed, from_attributes=True)
    return Offered(tools=[offer.tool for offer in routed.offers], usage=usage)


def _ceiling(runtime: Runtime, permitted: list[str], context_tokens: int) -> int:
    """A longer list may take about a quarter of the model's context."""
    tokens = sum(map(runtime.schema_tokens, permitted))
    return min(MOST_TOOLS - 1, context_tokens // 4 * len(permitted) // tokens)
