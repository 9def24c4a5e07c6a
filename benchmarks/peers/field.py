"""Who competes, at what size, and what a section of the benchmark finds."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks.lab import SURECALL, Contender, Lab, Worker, many
from benchmarks.report import Row
from benchmarks.scripted_model import answer

FLOOR = Contender("Floor", "floor")
PEERS = {"Pydantic AI": "with_pydantic_ai", "OpenAI Agents": "with_openai_agents", "LangGraph": "with_langgraph"}
_RESULT = len("ORD1 is paid")
SHORT_RUN = ("short ORD1 ORD2 ORD3", answer(4, 4 * _RESULT))
SLOW_RUN = ("slow ORD1 ORD2", answer(2, 2 * _RESULT))
ONE_WRITE = ("ship ORD1", answer(1, _RESULT))


@dataclass(frozen=True)
class Sizes:
    warm_up: int = 5
    short_runs: int = 40
    at_once: int = 50
    load_runs: int = 100
    load_rounds: int = 4
    calls: int = 200
    many_runs: int = 2000
    quiet_seconds: int = 15
    imports: int = 9


QUICK = Sizes(
    warm_up=2, short_runs=5, at_once=5, load_runs=10, load_rounds=1, calls=10, many_runs=30, quiet_seconds=2, imports=2
)


@dataclass
class Findings:
    rows: list[Row] = field(default_factory=list)
    figures: dict[str, dict[str, str]] = field(default_factory=dict)  # by what was measured, then by contender
    notes: str = ""

    def show(self, what: str, values: Mapping[str, float], form: str) -> None:
        self.figures[what] = {name: format(value, form) for name, value in values.items()}

    def compare(
        self,
        what: str,
        target: str,
        values: Mapping[str, float],
        holds: Callable[[float], bool],
        *,
        more_is_better: bool = False,
    ) -> None:
        """Adds a row for Surecall's figure divided by the best peer's."""
        peers = sorted(values.keys() & PEERS.keys(), key=values.__getitem__, reverse=more_is_better)
        if SURECALL.name not in values:
            self.rows.append(Row(what, target, "Surecall did not finish", False))
        elif not peers:
            self.rows.append(Row(what, target, "no peer has a figure", None))
        else:
            ratio = values[SURECALL.name] / values[peers[0]]
            shown = f"{ratio:.2f} ×" if ratio >= 0.2 else f"1/{1 / ratio:.1f} of"
            self.rows.append(Row(what, target, f"{shown} {peers[0]}", holds(ratio)))


class Field:
    def __init__(self, lab: Lab, contenders: Sequence[Contender], sizes: Sizes) -> None:
        self.lab, self.sizes, self.contenders = lab, sizes, contenders
        self._workers: list[Worker] = []

    async def workers(self) -> list[Worker]:
        """A warm worker for each contender."""
        if not self._workers:
            self._workers = await asyncio.gather(*(self.warm_worker(self.lab, each) for each in self.contenders))
        return self._workers

    async def warm_worker(self, lab: Lab, contender: Contender) -> Worker:
        worker = await lab.worker(contender)
        await many(lambda: worker.timed(*SHORT_RUN), self.sizes.warm_up, at_once=1)
        return worker


def in_turns(workers: Sequence[Worker], rounds: int) -> Iterator[Worker]:
    """Each worker once a round. The order shifts and reverses, so none always follows the same other."""
    for number in range(rounds):
        first = number // 2 % len(workers)
        order = [*workers[first:], *workers[:first]]
        yield from reversed(order) if number % 2 else order
