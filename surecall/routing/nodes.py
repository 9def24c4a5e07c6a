"""The nodes that need no model, in the order in which they run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from langgraph.runtime import Runtime

from surecall.routing.index import Scores
from surecall.routing.state import Catalogue, RoutingState
from surecall.routing.text import clauses, shorten
from surecall.routing.types import Intent, Offer, ToolCard

Update = dict[str, Any]

MAX_REQUEST_CHARACTERS = 4_000
MAX_EARLIER_CHARACTERS = 400
MAX_CLAUSES = 12
REMEMBERED = 3  # earlier messages, and recent tools
CANDIDATES_PER_PLACE = 3

PART_WEIGHT = 0.7  # of a clause, beside the whole request
PAST_WEIGHT = 0.5  # each step back in the conversation multiplies by this
MEANING_SHARE = 0.6  # keywords get the rest
REQUEST_SHARE = 0.2  # of the whole request in each other intent's scores, since a clause loses its subject
TEMPERATURE = 0.75  # in standard deviations


def permit(state: RoutingState, runtime: Runtime[Catalogue]) -> Update:
    """Keep what this run may use."""
    cards, allowed = runtime.context.cards, state.query.allowed
    return {"permitted": cards if allowed is None else {name: cards[name] for name in cards if name in allowed}}


def split(state: RoutingState) -> Update:
    """Look for the whole request, for each of its clauses, and for what it may refer to."""
    request = shorten(state.query.request, MAX_REQUEST_CHARACTERS)
    intents = [Intent(request)]
    if len(parts := clauses(request, MAX_CLAUSES)) > 1:
        intents += [Intent(part, PART_WEIGHT, f"clause {number}") for number, part in enumerate(parts, 1)]
    earlier = [shorten(text, MAX_EARLIER_CHARACTERS) for text in reversed(state.query.earlier[-REMEMBERED:])]
    if earlier:
        in_context = " ".join([shorten(request, MAX_EARLIER_CHARACTERS), *earlier])
        intents.append(Intent(in_context, PART_WEIGHT, "the request in context"))
        intents += [Intent(text, PAST_WEIGHT**age, "an earlier message") for age, text in enumerate(earlier, 1)]
    return {"intents": intents}


def by_keywords(state: RoutingState, runtime: Runtime[Catalogue]) -> Update:
    return {"keyword_scores": runtime.context.keywords.search([intent.text for intent in state.intents])}


def by_meaning(state: RoutingState, runtime: Runtime[Catalogue]) -> Update:
    scores, readable = runtime.context.meanings.search([intent.text for intent in state.intents])
    return {"meaning_scores": scores, "readable": readable}


def fuse(state: RoutingState, runtime: Runtime[Catalogue]) -> Update:
    """Rank each tool by its best chance of being the one that some intent needs.

    An intent with one clear answer so takes one place, and leaves the rest to intents that are less sure.
    """
    cards = list(runtime.context.cards.values())
    columns = [
        column
        for column, card in enumerate(cards)
        if card.name in state.permitted and (not state.groups or card.group is None or card.group in state.groups)
    ]
    if not columns or not state.intents:
        return {"candidates": []}
    names = [cards[column].name for column in columns]
    chances = _chances(state, columns)
    best = chances.max(axis=0)
    if chances[0].any():
        # First place goes to the request's own best match. Between close ones, the other intents decide.
        close = chances[0] >= chances[0].max() / 2
        best[(close * chances.sum(axis=0)).argmax()] = np.inf
    recent = [name for name in dict.fromkeys(reversed(state.query.recent_tools)) if name in names][:REMEMBERED]
    for age, name in enumerate(recent, 1):
        best[names.index(name)] += PAST_WEIGHT**age

    def offer(at: int) -> Offer:
        if names[at] in recent:
            return Offer(names[at], "used earlier in the conversation")
        return Offer(names[at], _why(state, int(chances[:, at].argmax()), columns[at]))

    order = np.argsort(-best, kind="stable")[: state.query.limit * CANDIDATES_PER_PLACE]
    return {"candidates": [offer(at) for at in order]}


def _chances(state: RoutingState, columns: list[int]) -> Scores:
    # The floor under the keywords' spread keeps one stray word from counting as a great match.
    keywords, meanings = _standardise(state.keyword_scores, floor=1), _standardise(state.meaning_scores, floor=1e-6)
    trust = MEANING_SHARE * state.readable.reshape(-1, 1)
    scores = (trust * meanings + (1 - trust) * keywords)[:, columns]
    informative = np.ptp(scores, axis=1, keepdims=True) > 0
    scores = (1 - REQUEST_SHARE) * scores + REQUEST_SHARE * scores[0]
    odds = np.exp((scores - scores.max(axis=1, keepdims=True)) / TEMPERATURE)
    weights = np.array([[intent.weight] for intent in state.intents]) * informative
    chances: Scores = weights * odds / odds.sum(axis=1, keepdims=True)
    return chances


def _standardise(scores: Scores, floor: float) -> Scores:
    spread = np.hypot(scores.std(axis=1, keepdims=True), floor)
    standard: Scores = (scores - scores.mean(axis=1, keepdims=True)) / spread
    return standard


def _why(state: RoutingState, row: int, column: int) -> str:
    places = []
    for search, matrix in (("keywords", state.keyword_scores), ("meaning", state.meaning_scores)):
        if matrix.any() and (score := matrix[row, column]) > 0:
            places.append(f"#{np.count_nonzero(matrix[row] > score) + 1} by {search}")
    if not places:
        return "no match; fills a free place"
    return f"{', '.join(places)} for {state.intents[row].label}"


def complete(state: RoutingState) -> Update:
    """Offer the pinned tools, then the best candidates, each with the tools that it needs."""
    permitted, limit = state.permitted, state.query.limit
    pinned = [Offer(card.name, "pinned") for card in permitted.values() if card.pinned]
    offers = {offer.tool: offer for offer in pinned}
    candidates = [offer for offer in state.candidates if offer.tool in permitted]
    for candidate in [*candidates[:1], *pinned]:  # these stay, even if not all that they need fits
        offers |= _with_needs(candidate, permitted, offers)
    for candidate in candidates[1:]:
        more = _with_needs(candidate, permitted, offers)
        if len(offers) + len(more) <= limit:
            offers |= more
    return {"offers": list(offers.values())[:limit]}


def _with_needs(offer: Offer, permitted: Mapping[str, ToolCard], offered: Mapping[str, Offer]) -> dict[str, Offer]:
    """The tool, what it needs and what those need, less what is offered already."""
    found, waiting = {offer.tool: offer}, [offer.tool]
    for name in waiting:
        for needed in permitted[name].needs:
            if needed in permitted and needed not in found:
                found[needed] = Offer(needed, f"needed by {name}")
                waiting.append(needed)
    return {name: each for name, each in found.items() if name not in offered}
