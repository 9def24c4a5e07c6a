"""Replays the recorded conversations under the shop's rules: which wrong writes are stopped, and which right ones.

    python -m benchmarks.retail_policy

A write is right if it is one of the calls that the task's authors expected.
"""

import asyncio
import json
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.report import table
from benchmarks.retail import DATA, WRITES, Json, Replay, replay_all
from benchmarks.retail_rules import options_of_write, shop_policy
from surecall.contract import CallRecord

RIGHT, REJECTED, HARMFUL = "Right", "Wrong, and the shop's API rejected it", "Wrong, and the shop's API carried it out"


class GuardedReplay(Replay):
    policy = staticmethod(shop_policy)

    def options(self, tool: str, parameters: list[str]) -> Json:
        return options_of_write(tool, parameters) if tool.startswith(WRITES) else {}


def judged_writes(replay: Replay) -> Iterator[tuple[str, CallRecord]]:
    recording = replay.recording
    expected = [(each["name"], _in_any_order(each["arguments"])) for each in recording.expected]
    proposed = [call for reply in recording.replies for call in reply.calls]
    results = [result for results in recording.results for result in results]
    for asked, result, call in zip(proposed, results, replay.calls, strict=True):
        if call.tool.startswith(WRITES):
            is_right = (asked.name, _in_any_order(json.loads(asked.arguments))) in expected
            yield (REJECTED if result.startswith("Error") else RIGHT if is_right else HARMFUL), call


def _in_any_order(arguments: Json) -> dict[str, Any]:
    """Each item stays with the one that replaces it."""
    old, new = arguments.get("item_ids", []), arguments.get("new_item_ids", [])
    items = sorted(zip(old, new, strict=True)) if len(old) == len(new) else [sorted(old), new]
    return {**arguments, "item_ids": items, "new_item_ids": None}


def report(replays: list[Replay]) -> str:
    writes = [(replay, kind, call) for replay in replays for kind, call in judged_writes(replay)]
    counts = []
    for title in (RIGHT, REJECTED, HARMFUL):
        stopped = [call in replay.refused for replay, kind, call in writes if kind == title]
        counts.append([title, str(len(stopped)), str(sum(stopped))])
    reads = [(replay, "Not a write", call) for replay in replays for call in replay.calls if call.effect == "read"]
    counts.append(["Not a write", str(len(reads)), str(sum(call in replay.refused for replay, _, call in reads))])
    refusals = (
        [replay.recording.id, call.tool, kind, call.error.split(". ")[0]]
        for replay, kind, call in [*writes, *reads]
        if call in replay.refused
    )
    return "\n\n".join(
        [table(["Call", "Recorded", "Refused"], counts), table(["Conversation", "Tool", "Kind", "Why"], refusals)]
    )


if __name__ == "__main__":
    if not DATA.is_dir():
        sys.exit(f"There are no recordings in {DATA}: set SURECALL_DATA.")
    print(report(asyncio.run(replay_all(GuardedReplay))))
