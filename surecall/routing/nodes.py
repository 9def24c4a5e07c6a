"""The nodes that need no model, in the order in which they run."""

from collections.abc import Mapping, Sequence, Set
from itertools import pairwise
from typing import Any

import numpy as np
from langgraph.runtime import Runtime

from surecall.routing.index import Scores
from surecall.routing.state import Catalogue, RoutingState
from surecall.routing.suppliers import ids_taken
from surecall.routing.text import clauses, shorten
from surecall.routing.types import Intent, Offer, ToolCard

Update = dict[str, Any]

MAX_REQUEST_CHARACTERS = 4_000
MAX_EARLIER_CHARACTERS = 400
MAX_CLAUSES = 12
REMEMBERED = 3  # earlier messages, and recent tools
CANDIDATES_PER_PLACE = 3
PLACES_PER_PART = 12  # at most, for each part of a request after the first
LEAST_FOR_EXTRA = 0.0065  # the chance that earns a tool one of those places

PART_WEIGHT = 0.7  # of a clause, beside the whole request
ALONE_WEIGHT = 0.5  # of a clause read without its neighbours
PAST_WEIGHT = 0.5  # each step back in the conversation multiplies by this
MEANING_SHARE = 0.6  # keywords get the rest
REQUEST_SHARE = 0.2  # of the whole request in each other intent's scores, since a clause loses its subject
TEMPERATURE = 0.75  # in standard deviations
SUPPLIER_SHARE = 0.8  # of a tool's chance, for the look-ups that lead up to it
ASKED_PLACES = 2  # that look-ups leave to the tools which the request itself asks for
SUPPLIER_STEPS = 3
LEAST_SUPPLIED = 0.02  # a tool with less of a chance brings no look-ups
LEAST_GAIN = 0.15  # in one intent's chance of finding its tool, for the list to change
WORTH_A_CHANGE = 2  # how much likelier than the whole list the tools that it lacks must be
MOST_ADDED = 5  # tools that the model has added, and that stay for later turns


def permit(state: RoutingState, runtime: Runtime[Catalogue]) -> Update:
    """Keep what this run may use."""
    cards, allowed = runtime.context.cards, state.query.allowed
    return {"permitted": cards if allowed is None else {name: cards[name] for name in cards if name in allowed}}


def split(state: RoutingState) -> Update:
    """Look for the whole request, for each of its clauses, and for what it may refer to."""
    request = shorten(state.query.request, MAX_REQUEST_CHARACTERS)
    intents = [Intent(request)]
    if len(parts := clauses(request, MAX_CLAUSES)) > 1:
        intents += [
            Intent(part, PART_WEIGHT, f"clause {number}", is_clause=True) for number, part in enumerate(parts, 1)
        ]
    earlier = [shorten(text, MAX_EARLIER_CHARACTERS) for text in reversed(state.query.earlier[-REMEMBERED:])]
    if earlier:
        in_context = " ".join([shorten(request, MAX_EARLIER_CHARACTERS), *earlier])
        intents.append(Intent(in_context, PART_WEIGHT, "the request in context"))
        intents += [
            Intent(text, PAST_WEIGHT**age, "an earlier message", is_past=True) for age, text in enumerate(earlier, 1)
        ]
    if opening := state.query.earlier[:-REMEMBERED][:2]:  # the user's goal, before or after a greeting
        text = " ".join(shorten(each, MAX_EARLIER_CHARACTERS) for each in opening)
        intents.append(Intent(text, PAST_WEIGHT, "the start of the conversation", is_past=True))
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
    places = {name: at for at, name in enumerate(names)}
    chances = _chances(state, columns)
    best = chances.max(axis=0)
    limit, parts = state.query.limit, _count_parts(state.intents, chances)
    most = max(limit, min(state.query.ceiling, limit + PLACES_PER_PART * (parts - 1)))
    # Each part of an opening request needs the places for its own tools. Later, parts are mostly answers and details.
    asked = limit - 1 if parts > 1 and not state.query.earlier else ASKED_PLACES
    supplied = _add_suppliers(best, places, runtime.context, state.query.recent_tools, most, asked)
    recent = [name for name in dict.fromkeys(reversed(state.query.recent_tools)) if name in places][:REMEMBERED]
    for age, name in enumerate(recent, 1):
        best[places[name]] += PAST_WEIGHT**age
    if chances[0].any():
        # First place goes to the request's own best match. Between close ones, the other intents decide.
        close = chances[0] >= chances[0].max() / 2
        best[(close * chances.sum(axis=0)).argmax()] = np.inf

    def offer(at: int) -> Offer:
        if names[at] in recent:
            return Offer(names[at], "used earlier in the conversation")
        return Offer(names[at], supplied.get(at) or _why(state, int(chances[:, at].argmax()), columns[at]))

    least = max(LEAST_FOR_EXTRA, PART_WEIGHT / len(names))  # in a small catalogue, more than a blind guess's chance
    extra = int(np.clip(np.count_nonzero(best >= least), limit, most)) - limit
    order = np.argsort(-best, kind="stable")[: (limit + extra) * CANDIDATES_PER_PLACE]
    rows = [row for row, intent in zip(chances, state.intents, strict=True) if not intent.is_past]
    demand = [{names[at]: float(row[at]) for at in order} for row in rows]
    return {"candidates": [offer(at) for at in order], "demand": demand, "extra_places": extra}


def _count_parts(intents: Sequence[Intent], chances: Scores) -> int:
    """Clauses with the same best tool are one part."""
    return len({row.argmax() for row, intent in zip(chances, intents, strict=True) if intent.is_clause and row.any()})


def _add_suppliers(
    best: Scores, places: Mapping[str, int], catalogue: Catalogue, used: Sequence[str], limit: int, asked: int
) -> dict[int, str]:
    """Passes a share of each likely tool's chance on to its look-ups, and says why for those that gain by it.

    A kind of id that the conversation has used already need not be found again. Of `limit` places, `asked` are left
    to the tools that the request asks for, or one intent's look-ups would push out another intent's tool.
    """
    names, own, reasons = list(places), best.copy(), {}
    known = {thing for name in {*used} & places.keys() for thing in ids_taken(catalogue.cards[name])}
    for _ in range(SUPPLIER_STEPS):
        total, most = np.zeros_like(best), np.zeros_like(best)
        likely = sorted(np.flatnonzero(best >= LEAST_SUPPLIED), key=lambda at: best[at])
        for at in likely:
            for name, weight, why, finds in catalogue.suppliers.of(catalogue.cards[names[at]]):
                if (place := places.get(name)) is not None and finds not in known:
                    total[place] += best[at] * weight
                    most[place], reasons[place] = best[at], why
        # Several tools may need one look-up, yet it never comes before the likeliest of them.
        best[:] = np.maximum(own, SUPPLIER_SHARE * np.minimum(total, most))
    gained = {place: why for place, why in reasons.items() if best[place] > own[place]}
    asked = min(asked, len(set(np.flatnonzero(own > own.min()).tolist()) - gained.keys()))
    for place in sorted(gained, key=lambda place: -best[place])[max(limit - asked, 1) :]:
        best[place] = own[place]
        del gained[place]
    return gained


def _chances(state: RoutingState, columns: list[int]) -> Scores:
    shape = (len(state.intents), max(state.keyword_scores.shape[1], state.meaning_scores.shape[1], columns[-1] + 1))
    keywords, meanings = np.broadcast_to(state.keyword_scores, shape), np.broadcast_to(state.meaning_scores, shape)
    alone = _mixed(state, keywords, meanings)
    context = _neighbours(state.intents, alone)
    lengths = np.sqrt([len(intent.text) for intent in state.intents], dtype=np.float32)  # a vector's own is always 1
    together = _mixed(state, context @ keywords, (context * lengths) @ meanings)
    chances = _as_chances(state, together[:, columns])
    return chances.clip(min=ALONE_WEIGHT * _as_chances(state, alone[:, columns]))


def _as_chances(state: RoutingState, scores: Scores) -> Scores:
    informative = np.ptp(scores, axis=1, keepdims=True) > 0
    scores = (1 - REQUEST_SHARE) * scores + REQUEST_SHARE * scores[0]
    odds = np.exp((scores - scores.max(axis=1, keepdims=True)) / TEMPERATURE)
    weights = np.array([[intent.weight] for intent in state.intents]) * informative
    chances: Scores = weights * odds / odds.sum(axis=1, keepdims=True)
    return chances


def _mixed(state: RoutingState, keywords: Scores, meanings: Scores) -> Scores:
    # The floor under the keywords' spread keeps one stray word from counting as a great match.
    trust = MEANING_SHARE * state.readable.reshape(-1, 1)
    mixed: Scores = trust * _standardise(meanings, floor=1e-6) + (1 - trust) * _standardise(keywords, floor=1)
    return mixed


def _neighbours(intents: Sequence[Intent], scores: Scores) -> Scores:
    """How much each intent counts towards each. Clauses side by side that like the same tools are one wish."""
    standard, weights = _standardise(scores, floor=1e-6), np.eye(len(intents), dtype=np.float32)
    for at, (left, right) in enumerate(pairwise(intents)):
        if left.is_clause and right.is_clause:
            weights[at, at + 1] = weights[at + 1, at] = max(0, np.mean(standard[at] * standard[at + 1]))
    return weights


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
    permitted, limit = state.permitted, state.places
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


def keep(state: RoutingState) -> Update:
    """Leave the last turn's list as it is, unless this turn needs a tool that it lacks.

    Tools come first in a prompt, so any change to them loses a provider's cache of the whole conversation.
    """
    last, fresh = state.query.offered, {offer.tool: offer for offer in state.offers}
    if not last:
        return {}
    if _suffices(state, fresh):
        return {"offers": [fresh.get(name) or Offer(name, "kept from the last turn") for name in last]}
    staying = [fresh.pop(name) for name in last if name in fresh]
    return {"offers": [*staying, *fresh.values()]}


def _suffices(state: RoutingState, fresh: Mapping[str, Offer]) -> bool:
    last, permitted = set(state.query.offered), state.permitted
    shortest, longest = min(len(fresh), state.query.limit), max(len(fresh), state.query.ceiling) + MOST_ADDED
    if not shortest <= len(last) <= longest or not last <= permitted.keys():
        return False
    declared = {name for name in fresh if permitted[name].pinned}
    declared |= {needed for name in last & fresh.keys() for needed in permitted[name].needs if needed in fresh}
    return declared <= last and not any(_is_better_served(wish, fresh.keys() - last, last) for wish in state.demand)


def _is_better_served(wish: Mapping[str, float], lacking: Set[str], last: Set[str]) -> bool:
    gain, held = (sum(wish.get(name, 0) for name in names) for names in (lacking, last))
    return gain > max(LEAST_GAIN, WORTH_A_CHANGE * held)
