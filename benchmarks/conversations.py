"""The router over recorded conversations: the tools that it offers in time, and the input that a cache could reuse.

python -m benchmarks.conversations
"""

import asyncio
import json
import os
import random
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import mean
from typing import Any

from benchmarks.report import table
from benchmarks.retail import WRITES, Recording, recordings
from benchmarks.routing import DATA, SOURCES, as_by_default, load
from surecall.routing import RouteQuery, Router, ToolCard
from surecall.routing.files import read_tools
from surecall.routing.graph import CompiledRouter

LOOK_UPS = ("get_", "find_", "list_")
WAYS: dict[str, dict[str, Any]] = {
    "By default": {},
    "`max_tools=10`": {"ceiling": 0},
    "Afresh each turn": {"offered": ()},
}


@dataclass
class Tally:
    actions: list[bool] = field(default_factory=list)  # whether each was offered at the start of its turn
    look_ups: list[bool] = field(default_factory=list)
    others: list[bool] = field(default_factory=list)  # `think`, `calculate`, and handing over to a person
    sizes: list[int] = field(default_factory=list)  # of the list at the start of each turn
    sent: int = 0  # characters
    reusable: int = 0


async def follow(
    recording: Recording, cards: dict[str, ToolCard], router: CompiledRouter, changes: dict[str, Any], tally: Tally
) -> None:
    """As in a run: each turn is routed, and a tool that the model calls unoffered joins the end of the list."""
    steps = iter(zip(recording.replies, recording.results, strict=True))
    said: list[str] = []
    called: list[str] = []
    offered, messages, last_prompt = list[str](), "", ""
    for request in recording.requests:
        query = replace(as_by_default(request), earlier=said, recent_tools=called, offered=offered)
        offered = [offer.tool for offer in (await router.route(replace(query, **changes))).offers]
        tally.sizes.append(len(offered) + 1)  # with `search_tools`
        at_first, first_call = set(offered), len(called)
        said, messages = [*said, request], messages + request
        for reply, results in steps:
            prompt = _definitions([cards[name] for name in offered]) + recording.policy + messages
            tally.sent += len(prompt)
            tally.reusable += len(os.path.commonprefix([prompt, last_prompt]))  # noqa: RUF071 - no paths
            last_prompt = prompt
            messages += "".join([reply.text, *(call.name + call.arguments for call in reply.calls), *results])
            said += [reply.text] if reply.text else []
            called += [call.name for call in reply.calls]
            offered += dict.fromkeys(call.name for call in reply.calls if call.name not in offered)
            if not reply.calls:
                break
        for name in set(called[first_call:]):
            aids = tally.look_ups if name.startswith(LOOK_UPS) else tally.others
            (tally.actions if name.startswith(WRITES) else aids).append(name in at_first)


def _definitions(cards: Sequence[ToolCard]) -> str:
    return json.dumps([{"name": c.name, "description": c.description, "parameters": c.parameters} for c in cards])


async def conversations() -> str:
    retail = {card.name: card for card in read_tools(DATA / "retail" / "tools.jsonl")}
    crowd = list(({card.name: card for card in load("bfcl")[0]} | retail).values())
    random.Random(7).shuffle(crowd)
    rows = []
    for cards in (list(retail.values()), crowd):
        router = await Router().compile(cards)
        for title, changes in WAYS.items():
            tally = Tally()
            for recording in recordings():
                await follow(recording, {card.name: card for card in cards}, router, changes, tally)
            shares = (mean(tally.actions), mean(tally.look_ups), mean(tally.others), tally.reusable / tally.sent)
            rows.append(
                [f"{len(cards):,}", title, *(f"{100 * share:.1f}" for share in shares), f"{mean(tally.sizes):.1f}"]
            )
    heads = [f"Actions ({len(tally.actions)})", f"Look-ups ({len(tally.look_ups)})", f"Others ({len(tally.others)})"]
    return table(["Tools", "List", *heads, "Input reusable", "Mean tools"], rows)


async def new_subjects() -> str:
    """What keeping the list costs when a request has nothing to do with the one before."""
    rows = []
    for title, source in SOURCES.items():
        cards, cases = load(source)
        router, hits = await Router().compile(cards), []
        sample = random.Random(7).sample(cases, 201)
        offered = [offer.tool for offer in (await router.route(RouteQuery(sample[0].query))).offers]
        for before, case in pairwise(sample):
            queries = [RouteQuery(case.query, earlier=[before.query], offered=last) for last in ((), offered)]
            afresh, offered = [[offer.tool for offer in (await router.route(query)).offers] for query in queries]
            hits.append([set(case.tools or ()) <= set(tools) for tools in (afresh, offered)])
        rows.append([title, *(f"{100 * mean(column):.1f}" for column in zip(*hits, strict=True))])
    return table(["A new subject in each of 200 turns", "Routed afresh", "Routed as in a run"], rows)


if __name__ == "__main__":
    if not (DATA / "retail").is_dir():
        sys.exit(f"There are no recordings in {DATA}: set SURECALL_DATA.")
    for part in (conversations, new_subjects):
        print(asyncio.run(part()), end="\n\n", flush=True)
