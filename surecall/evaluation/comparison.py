"""Two models, case by case."""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from surecall.evaluation.results import Result

SIGNIFICANCE = 0.05


class Comparison(BaseModel):
    """The cases that `model` gained and lost against `against`. One that either did not score counts for neither."""

    model: str
    against: str
    newly_forbidden: list[str] = []  # only `model` made a forbidden call, whether or not both missed the case
    no_longer_forbidden: list[str] = []
    gained: list[str] = []
    lost: list[str] = []
    not_scored: list[str] = []
    both_right: int = 0
    both_wrong: int = 0
    p_value: float = 1  # McNemar's exact test, two-sided

    @property
    def summary(self) -> str:
        counts = f"{len(self.gained)} gained, {len(self.lost)} lost, {len(self.not_scored)} not scored"
        if self.newly_forbidden:
            counts = f"Worse: only it made a forbidden call in {', '.join(self.newly_forbidden)}. {counts}"
        if not (self.gained or self.lost):
            return f"{counts}."
        verdict = "is unlikely to be" if self.p_value < SIGNIFICANCE else "may be"
        return f"{counts}. The difference {verdict} chance (p = {self.p_value:.3f})."

    def __str__(self) -> str:
        return f"{self.model} against {self.against}: {self.summary}"


def compare(cases: Sequence[str], results: dict[str, list[Result]]) -> list[Comparison]:
    """Each later model with the first."""
    (first, before), *others = ((name, {each.case: each for each in own}) for name, own in results.items())
    return [_compare(cases, Comparison(model=name, against=first), before, after) for name, after in others]


def _compare(
    cases: Sequence[str], found: Comparison, before: dict[str, Result], after: dict[str, Result]
) -> Comparison:
    for case in cases:
        if case not in before or case not in after:
            found.not_scored.append(case)
            continue
        old, new = before[case], after[case]
        if old.forbidden != new.forbidden:
            (found.newly_forbidden if new.forbidden else found.no_longer_forbidden).append(case)
        if old.whole_case != new.whole_case:
            (found.gained if new.whole_case else found.lost).append(case)
        elif new.whole_case:
            found.both_right += 1
        else:
            found.both_wrong += 1
    fewer, more = sorted((len(found.gained), len(found.lost)))
    found.p_value = min(1, 2 * chance_of_losses(more, fewer))
    return found


def chance_of_losses(lost: int, gained: int) -> float:
    """Of at least so many, were each changed case a coin's toss: McNemar's exact test, one-sided."""
    changed = lost + gained
    return sum(math.comb(changed, gains) for gains in range(gained + 1)) / (1 << changed)
