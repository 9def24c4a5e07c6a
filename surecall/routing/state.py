"""What the graph's nodes read and write."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from surecall.models.types import Model
from surecall.protocol.payloads import Usage
from surecall.routing.index import KeywordIndex, MeaningIndex, Scores
from surecall.routing.suppliers import Suppliers
from surecall.routing.types import Intent, Offer, RouteQuery, ToolCard


def _no_scores() -> Scores:
    return np.zeros((1, 1), dtype=np.float32)


@dataclass(frozen=True, slots=True)
class RoutingState:
    """A node returns a dictionary of the fields that it changes."""

    query: RouteQuery
    permitted: Mapping[str, ToolCard] = field(default_factory=dict)
    intents: Sequence[Intent] = ()  # the whole request comes first
    groups: Sequence[str] = ()  # when set, tools of other groups are not ranked
    keyword_scores: Scores = field(default_factory=_no_scores)  # intents by tools, in the catalogue's order
    meaning_scores: Scores = field(default_factory=_no_scores)
    readable: Scores = field(default_factory=_no_scores)  # the share of each intent that the embedder could read
    extra_places: int = 0  # beyond the query's limit, for a request of several parts
    candidates: Sequence[Offer] = ()  # best first
    demand: Sequence[Mapping[str, float]] = ()  # for each intent of this turn, its chance of needing each candidate
    offers: Sequence[Offer] = ()
    usages: Annotated[list[Usage], operator.add] = field(default_factory=list)  # of each call to the model
    input_tokens: Annotated[int, operator.add] = 0  # for a node that calls a model of its own, at no known price
    output_tokens: Annotated[int, operator.add] = 0

    @property
    def places(self) -> int:
        return self.query.limit + self.extra_places


@dataclass(frozen=True, slots=True)
class Catalogue:
    """What stays the same from one request to the next. A node finds it in `runtime.context`."""

    cards: Mapping[str, ToolCard]
    keywords: KeywordIndex
    meanings: MeaningIndex
    suppliers: Suppliers
    model: Model | None
