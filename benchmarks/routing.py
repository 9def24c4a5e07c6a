"""The router beside plain retrieval: accuracy, time among 4,000 tools, and prompt tokens saved.

    python -m benchmarks.routing [accuracy] [follow_ups] [speed]

The first run embeds every tool, which takes some minutes.
"""

import asyncio
import json
import os
import random
import re
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import bm25s  # type: ignore[import-untyped]
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from surecall._utils.text import spell_out
from surecall.routing import RouteQuery, Router, ToolCard
from surecall.routing.embedder import DEFAULT_MODEL, TOKENIZER, OnnxEmbeddings
from surecall.routing.files import LabelledCase, read_labelled_cases, read_tools
from surecall.routing.index import PROBES, embed_documents, embed_queries
from surecall.routing.suppliers import ids_taken
from surecall.routing.text import schema_words
from surecall.routing.types import MOST_TOOLS, USUAL_TOOLS

DATA = Path(os.environ.get("SURECALL_DATA", Path(__file__).parents[2] / "shared" / "data"))
SOURCES = {"BFCL": "bfcl", "ToolE": "toole", "Chinese": "acebench_zh"}
TOP = 10


class Baselines:
    """BM25, the full-precision embedder, and reciprocal rank fusion of the two. Nothing is tuned."""

    def __init__(self, cards: Sequence[ToolCard]) -> None:
        self.names = [card.name for card in cards]
        texts = [" ".join([spell_out(card.name), card.description, *schema_words(card.parameters)]) for card in cards]
        self.bm25 = bm25s.BM25()
        self.bm25.index([self.words(text) for text in texts], show_progress=False)
        self.embedder = OnnxEmbeddings(model_file("onnx/model.onnx"), model_file(TOKENIZER))
        known = embed_documents(self.embedder, texts, embed_queries(self.embedder, PROBES))
        self.vectors = np.array([known[text] for text in texts])

    @staticmethod
    def words(text: str) -> list[str]:
        english = [
            word for word in re.findall(r"[a-z0-9]{2,}", text.lower()) if word not in bm25s.stopwords.STOPWORDS_EN
        ]
        return english + re.findall(r"(?=([\u4e00-\u9fff]{2}))", text) or ["_"]

    def route(self, request: str) -> dict[str, list[str]]:
        vector = np.array(self.embedder.embed_query(request), dtype=np.float32)
        orders = {
            "BM25": np.argsort(-self.bm25.get_scores(self.words(request))),
            "Embedder": np.argsort(-(self.vectors @ vector)),
        }
        fused = np.zeros(len(self.names))
        for order in orders.values():
            fused[order] += 1 / (61 + np.arange(len(order)))
        orders["Rank fusion"] = np.argsort(-fused)
        return {method: [self.names[at] for at in order[:TOP]] for method, order in orders.items()}


def model_file(name: str) -> Path:
    return Path(hf_hub_download(DEFAULT_MODEL, name))


def load(source: str) -> tuple[list[ToolCard], list[LabelledCase]]:
    cards = read_tools(DATA / "routing" / source / "tools.jsonl")
    return cards, read_labelled_cases(DATA / "routing" / source / "cases.jsonl", cards)


def joined(cases: list[LabelledCase]) -> list[LabelledCase]:
    """Requests that need three or four tools, each made of as many short ones."""
    chance = random.Random(7)
    short = [case for case in cases if len(case.tools or ()) == 1 and len(case.query) < 300]
    samples = [chance.sample(short, 3 + number % 2) for number in range(200)]
    return [
        LabelledCase(
            query=" ".join(re.sub(r"(?<=\w)$", ".", case.query.strip()) for case in sample),
            tools=[name for case in sample for name in case.tools or ()],
        )
        for sample in samples
    ]


def as_by_default(request: str) -> RouteQuery:
    """What an agent with no `max_tools` asks for. `search_tools` takes one more place."""
    return RouteQuery(request, USUAL_TOOLS - 1, ceiling=MOST_TOOLS - 1)


def held_out_sets(title: str, cards: list[ToolCard], cases: list[LabelledCase]) -> dict[str, list[LabelledCase]]:
    """Every second case. Settings are chosen on the others."""
    cases = cases[1::2]
    sets = {title: cases}
    if title == "ToolE":
        sets = {
            f"{title} single": [case for case in cases if len(case.tools or ()) == 1],
            f"{title} multi": [case for case in cases if len(case.tools or ()) > 1],
        }
    sets[f"{title}, 3 or 4 joined"] = joined(cases)
    if title == "BFCL":  # these tools bring look-ups along, which compete for the places
        with_ids = {card.name for card in cards if ids_taken(card)}
        sets[f"{title}, 3 or 4 joined, with ids"] = joined([each for each in cases if with_ids & {*(each.tools or ())}])
    return sets


async def accuracy() -> None:
    print(f"Per cent of held-out cases with all needed tools offered: in {TOP} places, and by default.\n")
    print("| Set | Cases | BM25 | Embedder | Rank fusion | Keywords only | Router | By default | Mean tools |")
    print("|---" * 9 + "|")
    for title, source in SOURCES.items():
        cards, cases = load(source)
        baselines = Baselines(cards)
        keywords, router = await Router(embeddings=None).compile(cards), await Router().compile(cards)
        for name, chosen in held_out_sets(title, cards, cases).items():
            rows = []
            for case in chosen:
                lists = list(baselines.route(case.query).values())
                top = RouteQuery(case.query, TOP)
                for each, query in (keywords, top), (router, top), (router, as_by_default(case.query)):
                    lists.append([offer.tool for offer in (await each.route(query)).offers])
                rows.append([*(100 * (set(case.tools or ()) <= set(tools)) for tools in lists), len(lists[-1]) + 1])
            figures = " | ".join(f"{each:.1f}" for each in np.mean(rows, axis=0))
            print(f"| {name} | {len(chosen)} | {figures} |", flush=True)


def turns() -> Iterator[tuple[RouteQuery, list[str]]]:
    """Each user turn of the recorded conversations, with the tools that were called in it."""
    with (DATA / "retail" / "trajectories.jsonl").open(encoding="utf-8") as lines:
        conversations = [json.loads(line)["messages"] for line in lines]
    for messages in conversations:
        starts = [at for at, message in enumerate(messages) if message["role"] == "user"]
        for start, end in pairwise([*starts, len(messages)]):
            before = messages[:start]
            said = [each["content"] for each in before if each["role"] in ("user", "assistant") and each.get("content")]
            query = RouteQuery(messages[start]["content"], earlier=said, recent_tools=called(before))
            yield query, called(messages[start:end])


def called(messages: list[dict[str, Any]]) -> list[str]:
    return [call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()]


async def follow_ups() -> None:
    cards = {card.name: card for card in [*load("bfcl")[0], *read_tools(DATA / "retail" / "tools.jsonl")]}
    router = await Router().compile(list(cards.values()))
    cases = [(query, needed) for query, needed in turns() if needed]
    print(f"\nPer cent of the tools called in {len(cases)} retail turns that were offered, among {len(cards):,}.\n")
    for title, remember in ("The last message alone", False), ("With the conversation", True):
        found: dict[str, list[bool]] = {"actions": [], "look-ups": []}
        for query, needed in cases:
            routed = await router.route(query if remember else RouteQuery(query.request))
            for name in set(needed):
                kind = "look-ups" if name.startswith(("get_", "find_", "list_", "think", "calculate")) else "actions"
                found[kind].append(name in {offer.tool for offer in routed.offers})
        print(f"- {title}:", ", ".join(f"{100 * np.mean(hits):.1f} of {len(hits)} {k}" for k, hits in found.items()))


async def speed() -> None:
    loaded = [load(source) for source in SOURCES.values()]
    pool = list({card.name: card for cards, _ in loaded for card in cards}.values())
    cards = (pool + [replace(card, name=f"{card.name}_copy") for card in pool])[:4000]
    baselines, router = Baselines(cards), await Router().compile(cards)
    tokens = token_counts(cards)
    print(f"\nAmong {len(cards):,} tools, whose definitions take {sum(tokens.values()):,} tokens.\n")
    print("| Requests | Rank fusion, mean ms | Router, mean ms | Ratio | Tokens offered | Saved |")
    print("|---" * 6 + "|")
    for title, (_, cases) in zip(SOURCES, loaded, strict=True):
        rows = []
        for case in random.Random(7).sample(cases, 200):  # in turns, so that both meet the same load
            start = time.perf_counter()
            baselines.route(case.query)
            middle = time.perf_counter()
            routed = await router.route(as_by_default(case.query))
            end = time.perf_counter()
            rows.append((1000 * (middle - start), 1000 * (end - middle), sum(tokens[o.tool] for o in routed.offers)))
        plain, ours, offered = map(statistics.mean, zip(*rows, strict=True))
        saved = 1 - offered / sum(tokens.values())
        print(f"| {title} | {plain:.1f} | {ours:.1f} | {ours / plain:.1f} | {offered:,.0f} | {saved:.1%} |")


def token_counts(cards: Sequence[ToolCard]) -> dict[str, int]:
    """By the embedder's tokenizer. A provider's own will differ a little."""
    settings = Tokenizer.from_file(str(model_file(TOKENIZER)))
    settings.padding = settings.truncation = None
    tokenizer = settings.compile()
    definitions = [{"name": c.name, "description": c.description, "parameters": c.parameters} for c in cards]
    return {str(each["name"]): len(tokenizer.encode(json.dumps(each, ensure_ascii=False))) for each in definitions}


async def main() -> None:
    if not (DATA / "routing").is_dir():
        print(f"Skipped: there is no routing data in {DATA}. Set SURECALL_DATA to its folder.")
        return
    for part in (accuracy, follow_ups, speed):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            await part()


if __name__ == "__main__":
    asyncio.run(main())
