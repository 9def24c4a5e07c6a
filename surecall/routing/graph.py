"""The routing graph: which nodes run, and in what order."""

from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langsmith import tracing_context

from surecall.models.types import Model
from surecall.protocol.errors import DeclarationError
from surecall.protocol.payloads import Usage
from surecall.routing import model_nodes, nodes
from surecall.routing.embedder import default_embedder
from surecall.routing.index import KeywordIndex, MeaningIndex
from surecall.routing.options import RouterOptions
from surecall.routing.state import Catalogue, RoutingState
from surecall.routing.suppliers import Suppliers
from surecall.routing.types import Routed, RouteQuery, ToolCard

# The nodes of one stage run side by side.
STAGES: list[list[Callable[..., Any]]] = [
    [nodes.permit],
    [nodes.split],
    [model_nodes.restate, model_nodes.choose_groups],
    [nodes.by_keywords, nodes.by_meaning],
    [nodes.fuse],
    [model_nodes.choose_tools],
    [nodes.complete],
    [nodes.keep],
]


def build_graph(router: RouterOptions) -> CompiledStateGraph[RoutingState, Catalogue]:
    known = {node.__name__: node for stage in STAGES for node in stage}
    if unknown := sorted(router.nodes.keys() - known.keys()):
        raise DeclarationError(f"The router has no node {unknown[0]!r} to replace. It has: {', '.join(known)}.")
    asked = {"restate": router.restate, "choose_groups": router.choose_groups, "choose_tools": router.choose_tools}
    running = {name: node for name, node in known.items() if asked.get(name, True)} | dict(router.nodes)

    graph = StateGraph(RoutingState, context_schema=Catalogue)
    for name, node in running.items():
        graph.add_node(name, node)
    stages = [[node.__name__ for node in stage if node.__name__ in running] for stage in STAGES]
    for before, after in pairwise([[START], *filter(None, stages), [END]]):
        for source, target in product(before, after):
            graph.add_edge(source, target)
    return graph.compile(checkpointer=False)


class CompiledRouter:
    """A router with its tools indexed. It serves many requests at once."""

    def __init__(self, router: RouterOptions, cards: Sequence[ToolCard], model: Model | None) -> None:
        self._graph = build_graph(router)
        by_name = {card.name: card for card in cards}
        if len(by_name) < len(cards):
            repeated = next(card.name for card in cards if by_name.pop(card.name, None) is None)
            raise DeclarationError(f"Two tools are named {repeated!r}.")
        embeddings = default_embedder() if isinstance(router.embeddings, str) else router.embeddings
        keywords, meanings = KeywordIndex(cards), MeaningIndex(cards, embeddings)
        self._catalogue = Catalogue(by_name, keywords, meanings, Suppliers(cards, keywords), model)

    async def route(self, query: RouteQuery) -> Routed:
        """LangGraph runs each plain function in a thread, so the event loop stays free."""
        with tracing_context(enabled=False):  # or LANGSMITH_TRACING would send every request away
            result = await self._graph.ainvoke(RoutingState(query), context=self._catalogue)
        # Whatever a replaced node did, the caller gets only what exists and is allowed, once, within the limit.
        offers = {
            offer.tool: offer
            for offer in result["offers"]
            if offer.tool in self._catalogue.cards and (query.allowed is None or offer.tool in query.allowed)
        }
        is_kept = list(offers) == list(query.offered)  # the model may have added some
        limit = len(offers) if is_kept else max(query.limit, query.ceiling)
        usage = Usage(input_tokens=result["input_tokens"], output_tokens=result["output_tokens"])
        for each in result["usages"]:
            usage.add(each)
        return Routed(list(offers.values())[: max(0, limit)], **usage.model_dump(exclude={"steps", "tool_calls"}))
