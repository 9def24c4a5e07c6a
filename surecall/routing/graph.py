"""The routing graph."""

import asyncio
from collections.abc import Sequence

import bm25s

from surecall.models.types import Model
from surecall.routing.router import Router
from surecall.routing.text import schema_words, shorten, terms
from surecall.routing.types import Offer, Routed, RouteQuery, ToolCard


class CompiledRouter:
    def __init__(self, router: Router, cards: Sequence[ToolCard], model: Model | None) -> None:
        self._cards = cards
        self._index = bm25s.BM25()
        texts = [" ".join([c.name, c.description, *c.requests, *schema_words(c.parameters)]) for c in cards]
        self._index.index([["_", *terms(text)] for text in texts or [""]], show_progress=False)

    async def route(self, query: RouteQuery) -> Routed:
        return await asyncio.to_thread(self._route, query)

    def _route(self, query: RouteQuery) -> Routed:
        scores = self._index.get_scores(["_", *terms(shorten(" ".join([*query.earlier[-2:], query.request]), 4000))])
        ranked = sorted(zip(self._cards, scores, strict=False), key=lambda pair: (not pair[0].pinned, -pair[1]))
        names = [card.name for card, _ in ranked if query.allowed is None or card.name in query.allowed]
        return Routed([Offer(name, "keywords") for name in names[: query.limit]])
