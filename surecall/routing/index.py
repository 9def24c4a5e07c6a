"""The two searches. Each scores every tool for every text, in a matrix of texts by tools."""

import logging
import time
from collections.abc import Sequence
from functools import partial

import bm25s  # type: ignore[import-untyped]
import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import ArrayLike, NDArray

from surecall._utils.text import spell_out
from surecall.routing.cache import VectorCache, Vectors
from surecall.routing.embedder import within
from surecall.routing.text import latin_part, latin_share, schema_words, shorten, terms
from surecall.routing.types import ToolCard

Scores = NDArray[np.float32]

MAX_EMBEDDED_CHARACTERS = 2_000
BATCH = 64
BATCH_SECONDS = 120.0
QUERY_SECONDS = 10.0
REST_SECONDS = 60.0  # how long an embedder that has failed is left alone
VIEW_WEIGHTS = np.array([0.5, 1, 1], dtype=np.float32)  # of a tool's name, its summary, and all its text
# The last two are unrelated, yet an English-only vocabulary reads both as the same row of unknown tokens.
PROBES = ("Refund the order, check the weather and send an email.", "退款订单查询", "播放视频邮箱")

logger = logging.getLogger(__name__)
logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets itself to DEBUG


class KeywordIndex:
    """BM25 over all that is said of a tool. The name counts twice."""

    def __init__(self, cards: Sequence[ToolCard]) -> None:
        documents = []
        for card in cards:
            fields = [card.name, card.name, card.group or "", card.description, *card.requests]
            documents.append(terms(" ".join([*fields, *schema_words(card.parameters)])) or ["_"])
        self._size = len(cards)
        # With a low b, a tool loses little by being well described. But a long Chinese text matches by chance.
        is_latin = latin_share(" ".join(card.description for card in cards)) > 0.5
        self._bm25 = bm25s.BM25(k1=1.2, b=0.4 if is_latin else 0.75)
        self._bm25.index(documents or [["_"]], show_progress=False)

    def search(self, texts: Sequence[str]) -> Scores:
        scores = np.zeros((len(texts), self._size), dtype=np.float32)
        for row, text in zip(scores, texts, strict=True):
            if found := list(dict.fromkeys(terms(text))):
                row[:] = self._bm25.get_scores(found)
        return scores


class MeaningIndex:
    """Cosine similarity to a tool's own text or to one of its example requests, whichever is nearer.

    An embedder that fails scores nothing and warns once, which leaves the routing to keywords.
    """

    def __init__(self, cards: Sequence[ToolCard], embeddings: Embeddings | None) -> None:
        self._size = len(cards)
        self._embeddings: Embeddings | None = None
        self._latin_only = False
        self._warned = False
        self._resting_until = 0.0
        if embeddings is not None and cards:
            try:
                self._build(cards, embeddings)
                self._embeddings = embeddings
            except Exception as error:
                self._failed(error)

    def search(self, texts: Sequence[str]) -> tuple[Scores, Scores]:
        """The scores, and the share of each text that the embedder could read."""
        scores = np.zeros((len(texts), self._size), dtype=np.float32)
        shares = np.zeros(len(texts), dtype=np.float32)
        rows = [row for row, text in enumerate(texts) if self._share(text)]
        embeddings = self._embeddings
        if embeddings is None or not rows or time.monotonic() < self._resting_until:
            return scores, shares
        try:
            vectors = embed_queries(embeddings, [self._readable(texts[row]) for row in rows])
            scores[rows] = np.maximum.reduceat(vectors @ self._vectors.T, self._first_rows, axis=1)
            shares[rows] = [self._share(texts[row]) for row in rows]
        except Exception as error:
            self._failed(error)
        return scores, shares

    def _build(self, cards: Sequence[ToolCard], embeddings: Embeddings) -> None:
        probes = embed_queries(embeddings, PROBES)
        self._latin_only = bool(np.linalg.norm(probes[1] - probes[2]) < 0.1)
        views = [[self._readable(text) for text in _views(card)] for card in cards]
        examples = [[self._readable(text) for text in card.requests if self._share(text) > 0.5] for card in cards]
        known = embed_documents(embeddings, [text for texts in views + examples for text in texts], probes)
        rows: list[Vectors] = []
        self._first_rows = np.zeros(len(cards), dtype=np.intp)
        for position, (own, requests) in enumerate(zip(views, examples, strict=True)):
            self._first_rows[position] = len(rows)
            rows += [VIEW_WEIGHTS @ np.array([known[text] for text in own]), *(known[text] for text in requests)]
        self._vectors = _unit(rows)

    def _share(self, text: str) -> float:
        return latin_share(text) if self._latin_only else float(bool(text.strip()))

    def _readable(self, text: str) -> str:
        text = shorten(text, MAX_EMBEDDED_CHARACTERS)
        return (latin_part(text) if self._latin_only else text) or "?"  # hosted embedders refuse an empty text

    def _failed(self, error: Exception) -> None:
        self._resting_until = time.monotonic() + REST_SECONDS
        if not self._warned:
            self._warned = True
            # Only the type: a provider's message may quote its key.
            logger.warning("Routing by keywords alone: the embedder failed (%s).", type(error).__name__)


def _views(card: ToolCard) -> tuple[str, str, str]:
    """Averaging the three keeps a long list of parameters from drowning what the tool is for."""
    name = spell_out(card.name)
    summary = f"{name}: {card.description}"
    return name, summary, " ".join([summary, *schema_words(card.parameters)])


def embed_queries(embeddings: Embeddings, texts: Sequence[str]) -> Vectors:
    return _unit(within(QUERY_SECONDS, lambda: [embeddings.embed_query(text) for text in texts]))


def embed_documents(embeddings: Embeddings, texts: Sequence[str], probes: Vectors) -> dict[str, Vectors]:
    model = getattr(embeddings, "model", None) or getattr(embeddings, "model_name", None)
    cache = VectorCache(f"{type(embeddings).__qualname__} {model if isinstance(model, str) else ''}", probes)
    known = cache.get(texts)
    missing = [text for text in dict.fromkeys(texts) if text not in known]
    for start in range(0, len(missing), BATCH):
        batch = missing[start : start + BATCH]
        fresh = dict(zip(batch, _unit(within(BATCH_SECONDS, partial(embeddings.embed_documents, batch))), strict=True))
        cache.put(fresh)
        known |= fresh
    return known


def _unit(vectors: ArrayLike) -> Vectors:
    matrix = np.asarray_chkfinite(vectors, dtype=np.float32)
    unit: Vectors = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-9)
    return unit
