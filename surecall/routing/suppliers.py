"""Which look-ups lead up to a tool, inferred from the ids that it takes. Nobody asks for these in words."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surecall.routing.index import KeywordIndex, Scores
from surecall.routing.text import schema_words, terms
from surecall.routing.types import ToolCard

_LOOK_UP = frozenset(terms("get find list search lookup look query fetch retrieve show read view describe resolve"))
_LISTS = frozenset(terms("list search"))
_ID = frozenset(terms("id uuid sku number ref"))
FINDERS = 2  # for each id
# How surely a look-up gives a thing's id, by where it mentions the thing.
NAMES_THE_ID, IN_NAME, IN_DESCRIPTION, IN_PARAMETERS = 2.0, 0.8, 0.7, 0.7
SERVICE_SIZE = 30  # about this many of the tools that are most like a tool are taken to be of its service
OTHER_GROUP = 0.2


class Supplier(NamedTuple):
    tool: str
    weight: float
    why: str
    finds: str = ""  # the kind of thing whose id it gives


class Suppliers:
    """A tool's suppliers are worked out when it is first a candidate, so a large catalogue starts no slower."""

    def __init__(self, cards: Sequence[ToolCard], keywords: KeywordIndex) -> None:
        self._cards, self._keywords = cards, keywords
        self._known: dict[str, list[Supplier]] = {}
        self._finders: dict[str, dict[int, float]] = defaultdict(dict)  # by the thing whose id they give
        self._readers: dict[str, dict[int, float]] = defaultdict(dict)  # by the thing whose id they take
        for column, card in enumerate(cards):
            if _looks_up(card):
                self._add(column, card)

    def of(self, card: ToolCard) -> list[Supplier]:
        if card.name not in self._known:
            self._known[card.name] = self._infer(card)
        return self._known[card.name]

    def _add(self, column: int, card: ToolCard) -> None:
        name, taken = terms(card.name), ids_taken(card)
        mentions = {
            **dict.fromkeys(terms(" ".join(schema_words(card.parameters))), IN_PARAMETERS),
            **dict.fromkeys(terms(card.description), IN_DESCRIPTION),
            **dict.fromkeys(name, IN_NAME),
            **dict.fromkeys(_ids_named(card), NAMES_THE_ID),
        }
        for thing, weight in mentions.items():
            if thing not in taken:
                self._finders[thing][column] = weight
            elif thing in name and len(taken) == 1:
                self._readers[thing][column] = 1.0

    def _infer(self, card: ToolCard) -> list[Supplier]:
        taken, declared = ids_taken(card), [Supplier(name, 1.0, f"a source of {card.name}") for name in card.sources]
        # What is acted on is read first, and what is found is read next.
        to_read = [thing for thing in _things_found(card) if thing not in taken] if _looks_up(card) else list(taken)
        if not (taken or to_read):
            return declared
        kinship = self._kinship(card)

        def best(candidates: dict[int, float], most: int) -> list[tuple[str, float]]:
            ranked = sorted(((weight * float(kinship[at]), at) for at, weight in candidates.items()), reverse=True)
            return [(self._cards[at].name, min(weight, 1)) for weight, at in ranked[:most] if weight]

        finders = [
            Supplier(name, weight, f"may find {parameter} for {card.name}", thing)
            for thing, parameter in taken.items()
            for name, weight in best(self._finders.get(thing, {}), FINDERS)
        ]
        readers = [
            Supplier(name, weight, f"reads what {card.name} is about")
            for thing in to_read
            for name, weight in best(self._readers.get(thing, {}), 1)
        ]
        return [*declared, *finders, *readers]

    def _kinship(self, card: ToolCard) -> Scores:
        """Many services have users and orders. The tools of one service share a group, or at least their wording."""
        likeness = self._keywords.search([" ".join([card.name, card.description, *schema_words(card.parameters)])])[0]
        ranks = np.argsort(np.argsort(-likeness, kind="stable"))
        groups = [0 if other is card else 1 if other.group == card.group else OTHER_GROUP for other in self._cards]
        return np.asarray(np.array(groups) / (1 + (ranks / SERVICE_SIZE) ** 2), dtype=np.float32)


def ids_taken(card: ToolCard) -> dict[str, str]:
    """The parameters that must be given an id, by the kind of thing. A bare `id` is of what the tool is named for."""
    required = card.parameters.get("required")
    found: dict[str, str] = {}
    for name in filter(lambda name: isinstance(name, str), required if isinstance(required, list) else ()):
        *kind, last = terms(name) or [""]
        if last in _ID:
            things = kind or [word for word in terms(card.name) if word not in _LOOK_UP | _ID]
            found |= dict.fromkeys(things[-1:], name)
    return found


def _ids_named(card: ToolCard) -> list[str]:
    """`user`, of `find_user_id`."""
    name = terms(card.name)
    return [name[at - 1] for at in range(1, len(name)) if name[at] in _ID and name[at - 1] not in _LOOK_UP]


def _things_found(card: ToolCard) -> list[str]:
    name = terms(card.name)
    return list(dict.fromkeys(name)) if not _LISTS.isdisjoint(name) else _ids_named(card)


def _looks_up(card: ToolCard) -> bool:
    return card.is_read or not _LOOK_UP.isdisjoint(terms(card.name))
