"""The nodes that ask a model. When its reply is of no use they change nothing, and retrieval decides alone."""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from langgraph.runtime import Runtime

from surecall.models.types import Model, ModelError, ModelRequest, Reply, ToolSchema, UserMessage
from surecall.routing.nodes import MAX_CLAUSES, MAX_EARLIER_CHARACTERS, MAX_REQUEST_CHARACTERS, REMEMBERED, Update
from surecall.routing.state import Catalogue, RoutingState
from surecall.routing.text import shorten
from surecall.routing.types import Intent, Offer, ToolCard

MODEL_SECONDS = 20.0
MAX_DESCRIPTION_CHARACTERS = 300
SAMPLE = 8  # tools shown to stand for a group, or for the catalogue

logger = logging.getLogger(__name__)


async def restate(state: RoutingState, runtime: Runtime[Catalogue]) -> Update:
    """Add the request's intents in a model's words. The user's own words still count."""
    task = (
        "List each thing that the request asks to have done, as a short phrase that stands on its own. "
        "Write in the language of these tool descriptions, which are only a sample:\n"
    ) + _describe(islice(state.permitted.values(), SAMPLE))
    phrases, usage = await _ask(runtime.context.model, state, task, "intents")
    restated = [
        Intent(shorten(phrase, MAX_EARLIER_CHARACTERS), label="the model's restatement")
        for phrase in phrases[:MAX_CLAUSES]
    ]
    return usage | {"intents": [*state.intents, *restated]}


async def choose_groups(state: RoutingState, runtime: Runtime[Catalogue]) -> Update:
    """Narrow the ranking to the groups that a model picks, and the tools that have no group."""
    members = defaultdict(list)
    for card in state.permitted.values():
        if card.group is not None:
            members[card.group].append(card.name)
    if len(members) < 2:
        return {}
    task = "Name every group of tools that the request needs. The groups, with some of their tools:\n" + "\n".join(
        f"- {group}: {', '.join(names[:SAMPLE])}" for group, names in members.items()
    )
    chosen, usage = await _ask(runtime.context.model, state, task, "groups")
    return usage | {"groups": [group for group in chosen if group in members]}


async def choose_tools(state: RoutingState, runtime: Runtime[Catalogue]) -> Update:
    """Move the candidates that a model picks to the front."""
    candidates = {offer.tool: offer for offer in state.candidates if offer.tool in state.permitted}
    if len(candidates) < 2:
        return {}
    task = f"Name the tools that the request needs, best first, at most {state.places} of these:\n"
    chosen, usage = await _ask(
        runtime.context.model, state, task + _describe(state.permitted[name] for name in candidates), "tools"
    )
    picks = [Offer(name, f"chosen by the model; {candidates.pop(name).why}") for name in chosen if name in candidates]
    demand = [*state.demand, *({pick.tool: 1.0} for pick in picks)]
    return usage | {"candidates": [*picks, *candidates.values()], "demand": demand}


def _describe(cards: Iterable[ToolCard]) -> str:
    return "\n".join(
        f"- {card.name}: {' '.join(card.description.split())[:MAX_DESCRIPTION_CHARACTERS]}" for card in cards
    )


async def _ask(model: Model | None, state: RoutingState, task: str, key: str) -> tuple[list[str], Update]:
    """A list of strings from the model, empty on any failure, and the tokens that it cost."""
    if model is None:
        return [], {}
    strings = {"type": "array", "items": {"type": "string"}}
    schema = {"type": "object", "properties": {key: strings}, "required": [key]}
    lines = [f"Earlier: {shorten(text, MAX_EARLIER_CHARACTERS)}" for text in state.query.earlier[-REMEMBERED:]]
    lines.append(f"Request: {shorten(state.query.request, MAX_REQUEST_CHARACTERS)}")
    request = ModelRequest(
        system=f"You help to find tools for a request, and do not carry it out. Reply by calling `answer`.\n{task}",
        messages=[UserMessage("\n".join(lines))],
        tools=[ToolSchema("answer", f"Give the {key}.", schema)],
        timeout=MODEL_SECONDS,
    )
    try:
        async with asyncio.timeout(MODEL_SECONDS):
            reply = await model.complete(request)
    except (ModelError, TimeoutError) as error:
        logger.warning("Routing without the model's %s: %s", key, str(error) or "it did not answer in time")
        return [], {}
    return _strings(reply, key), {"usages": [reply.usage]}


def _strings(reply: Reply, key: str) -> list[str]:
    if reply.cut_off:
        return []
    text = reply.message.text  # a model that is free not to call a tool may write the JSON out
    for answer in [*(call.arguments for call in reply.message.calls), text[text.find("{") : text.rfind("}") + 1]]:
        try:
            values = json.loads(answer)[key]
        except (ValueError, LookupError, TypeError, RecursionError):
            continue
        if isinstance(values, list):
            return list(dict.fromkeys(value for value in values if isinstance(value, str)))
    return []
