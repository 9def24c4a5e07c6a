"""Replays the recorded conversations with nothing declared, and counts the writes that the defaults hold back.

    python -m benchmarks.retail_defaults

A write is held back if it waits for a person or does not run. It is right if the task's authors expected it.
"""

import asyncio
import sys
from collections.abc import Iterator

from benchmarks.report import table
from benchmarks.retail import DATA, Json, Replay, replay_all
from benchmarks.retail_policy import RIGHT, judged_writes
from surecall import Client


class KeptOpen(Replay):
    effect_of_writes = "write"

    def options(self, tool: str, parameters: list[str]) -> Json:
        return {}


class RunForEachMessage(KeptOpen):
    async def converse(self, client: Client, tenant: str) -> None:
        history = []
        for request in self.recording.requests:
            run = await client.start(request, user="customer", tenant=tenant, history=history)
            await self.see_through(run, 1)
            result = await run.wait()
            self.calls += result.calls
            self.answers.append(result.answer)
            history += [{"role": "user", "text": request}, {"role": "assistant", "text": result.answer}]


def row(title: str, replays: list[Replay]) -> list[str]:
    def held_back(wants_right: bool) -> Iterator[bool]:
        for replay in replays:
            for kind, call in judged_writes(replay):
                if (kind == RIGHT) == wants_right:
                    yield call in replay.refused or call.call_id in replay.approved

    lines = ["[System note: " in answer for replay in replays for answer in replay.answers]
    return [title, *(f"{sum(each)} of {len(each)}" for each in ([*held_back(True)], [*held_back(False)], lines))]


async def main() -> None:
    ways = {"One run, kept open": KeptOpen, "A new run for each message": RunForEachMessage}
    rows = [row(title, await replay_all(kind)) for title, kind in ways.items()]
    print(
        table(["Conversation", "Right writes held back", "Other writes held back", "Answers with a closing line"], rows)
    )


if __name__ == "__main__":
    if not DATA.is_dir():
        sys.exit(f"There are no recordings in {DATA}: set SURECALL_DATA.")
    asyncio.run(main())
