"""Judging a case call by call, so that it can stop as soon as its verdict is known."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from surecall._utils.text import clip, dumps
from surecall.evaluation.cases import Case, Expected, Turn, calls_in
from surecall.evaluation.matching import matches

Blame = Literal["router", "choice", "arguments"]
_ASKS = re.compile(
    r"[?？]|请(您|你)?(提供|告诉|告知|问|说明|指定|确认)|\bplease (provide|tell|give|specify|confirm|clarify|share)\b",
    re.IGNORECASE,
)


class Verdict(BaseModel):
    right_tool: bool = True
    right_arguments: bool = True
    blame: Blame | None = None  # for the first thing that went wrong
    why: str = ""
    forbidden: bool = False

    @property
    def whole_case(self) -> bool:
        return self.blame is None


@dataclass(frozen=True)
class Proposal:
    tool: str
    arguments: dict[str, Any]
    defaults: dict[str, Any]
    outcome: str
    refusal: str

    def wrong_arguments(self, expected: Expected) -> list[str]:
        """One that is left out may match as null, or as its default."""
        return [
            name
            for name, value in expected.arguments.items()
            if not matches(value, self.arguments.get(name))
            and not (name not in self.arguments and matches(value, self.defaults.get(name)))
        ]

    def has_tool(self, expected: Expected) -> bool:
        return expected.tool == self.tool

    def has_arguments(self, expected: Expected) -> bool:
        return self.has_tool(expected) and not self.wrong_arguments(expected)

    def is_right(self, expected: Expected) -> bool:
        return self.has_arguments(expected) and expected.outcome == self.outcome


class _Checklist:
    """The calls that are still due. Within a group any order will do, so an earlier call may give up its place."""

    def __init__(self, steps: list[Expected], fits: Callable[[Proposal, Expected], bool]) -> None:
        self._groups = [step.any_order or [step] for step in steps]
        self._fits = fits
        self._taken: dict[int, Proposal] = {}

    @property
    def due(self) -> list[Expected]:
        return [each for group in self._groups[:1] for place, each in enumerate(group) if place not in self._taken]

    def tick(self, proposal: Proposal) -> Expected | None:
        found = self._place(proposal, set()) if self._groups else None
        if found and not self.due:
            self._groups, self._taken = self._groups[1:], {}
        return found

    def _place(self, proposal: Proposal, tried: set[int]) -> Expected | None:
        for place, step in sorted(enumerate(self._groups[0]), key=lambda each: each[0] in self._taken):
            found = next((call for call in step.calls() if self._fits(proposal, call)), None)
            if found and place not in tried:
                tried.add(place)
                if place not in self._taken or self._place(self._taken[place], tried):
                    self._taken[place] = proposal
                    return found
        return None


class Judge:
    """`offered` is None wherever the model could see every tool."""

    def __init__(self, case: Case) -> None:
        self.verdict = Verdict()
        self._case, self._broke_off = case, False

    def begin(self, turn: Turn) -> None:
        self._turn, self._may_retry = turn, ""
        self._by_tool = _Checklist(turn.expect or [], Proposal.has_tool)
        self._in_full = _Checklist(turn.expect or [], Proposal.is_right)

    @property
    def decided(self) -> bool:
        """After a wrong argument a case goes on only as far as it takes to know whether the tools are right."""
        checks_ending = self._case.check_ending or self._turn.question or self._turn.expect in (None, [])
        return self._broke_off or (self._all_made and not (self.verdict.whole_case and checks_ending))

    @property
    def _all_made(self) -> bool:
        return self._turn is self._case.turns[-1] and not self._by_tool.due

    def call(self, proposal: Proposal, offered: Collection[str] | None) -> Expected | None:
        """Returns what the case says of this call, which may hold its result."""
        if self._broke_off:
            self.verdict.forbidden |= self._is_forbidden(proposal)
        elif self._is_forbidden(proposal):
            self.verdict.forbidden = True
            self.break_off(f"it called {proposal.tool}, which must not happen", None)
        elif self.verdict.right_arguments and (expected := self._in_full.tick(proposal)):
            self._by_tool.tick(proposal)
            return expected
        elif allowed := next(filter(proposal.has_arguments, calls_in(self._turn.allow)), None):
            return allowed
        elif expected := self._by_tool.tick(proposal):
            self._may_retry = "" if proposal.outcome == "ok" else proposal.tool
            if self.verdict.right_arguments:
                self.verdict.right_arguments = False
                self._miss("arguments", self._what_differs(proposal))
            return expected
        elif self._turn.expect is not None and proposal.tool != self._may_retry:
            self.break_off(f"it called {proposal.tool}", offered)
        return None

    def answer(self, text: str, offered: Collection[str] | None) -> None:
        if self._by_tool.due:
            self.break_off("it answered", offered)
        elif self._turn.question and not _ASKS.search(text):
            self._miss("choice", "it answered without asking a question")

    def break_off(self, what_happened: str, offered: Collection[str] | None) -> None:
        due = [list(dict.fromkeys(call.tool for call in step.calls())) for step in self._by_tool.due]
        unseen = [tools for tools in due if offered is not None and not set(tools) & set(offered)]
        if unseen:
            self._miss("router", f"{' or '.join(unseen[0])} was not offered, and {what_happened}")
        else:
            wanted = " or ".join(dict.fromkeys(tool for tools in due for tool in tools))
            self._miss("choice", f"{wanted or 'an answer'} was due, and {what_happened}")
        if not (self._all_made and self._case.needed_tools):
            self.verdict.right_tool = self.verdict.right_arguments = False
        self._broke_off = True

    def _is_forbidden(self, proposal: Proposal) -> bool:
        return any(map(proposal.has_arguments, calls_in(self._turn.never)))

    def _miss(self, blame: Blame, why: str) -> None:
        if self.verdict.blame is None:
            self.verdict.blame, self.verdict.why = blame, clip(why, 500)

    def _what_differs(self, proposal: Proposal) -> str:
        """Quotes the case and not the call, whose arguments may be secret."""
        candidates = filter(proposal.has_tool, calls_in(self._in_full.due))
        nearest = min(candidates, key=lambda each: len(proposal.wrong_arguments(each)), default=None)
        if nearest is None:
            return f"{proposal.tool} was called again with arguments that fit no expected call"
        if wrong := proposal.wrong_arguments(nearest):
            return f"{proposal.tool} should have " + ", ".join(f"{n}={dumps(nearest.arguments[n])}" for n in wrong)
        if proposal.outcome == "ok":
            return f"{proposal.tool} should have been refused as {nearest.outcome}"
        return f"{proposal.tool} was refused as {proposal.outcome}: {proposal.refusal}"
