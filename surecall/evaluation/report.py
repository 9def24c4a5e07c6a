"""From results to scores."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from pydantic import BaseModel

from surecall.evaluation.comparison import Comparison
from surecall.evaluation.judging import Blame
from surecall.evaluation.results import Result

_Z = 1.959964  # for 95%
COLUMNS = (
    *("Kind", "Cases", "Right tool", "Right arguments", "Whole case", "Misses: router/choice/arguments"),
    *("p50", "p95", "Tokens in/out", "Cost"),
)


@dataclass(frozen=True)
class Price:
    """For a million tokens, in any one currency."""

    input: float
    output: float


class Rate(BaseModel):
    right: int
    share: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.share:.0%} ({self.low * 100:.0f}-{self.high * 100:.0f})"


class Score(BaseModel):
    cases: int
    right_tool: Rate
    right_arguments: Rate
    whole_case: Rate
    misses: dict[Blame, int]
    forbidden_calls: int
    latency_p50: float  # seconds for one reply
    latency_p95: float
    input_tokens: int
    output_tokens: int
    cost: float | None

    def row(self, kind: str) -> list[str]:
        return [
            *(kind, str(self.cases), str(self.right_tool), str(self.right_arguments), str(self.whole_case)),
            "/".join(map(str, self.misses.values())),
            *(f"{self.latency_p50:.2f} s", f"{self.latency_p95:.2f} s"),
            f"{self.input_tokens:,}/{self.output_tokens:,}",
            "-" if self.cost is None else f"{self.cost:.4f}",
        ]


class ModelScores(BaseModel):
    """How one model did, with or without routing."""

    name: str
    unscored: int
    why_unscored: dict[str, str] = {}  # by case
    overall: Score | None
    kinds: dict[str, Score]
    results: list[Result]

    @property
    def unscored_by_cause(self) -> dict[str, list[str]]:
        causes: dict[str, list[str]] = {}
        for case, cause in self.why_unscored.items():
            causes.setdefault(cause, []).append(case)
        return causes

    @property
    def rows(self) -> list[list[str]]:
        rows = [score.row(kind) for kind, score in self.kinds.items()]
        return [*rows, self.overall.row("all")] if self.overall and len(rows) > 1 else rows


class Report(BaseModel):
    file: str
    made_at: datetime | None = None
    cases: int
    models: list[ModelScores]
    comparisons: list[Comparison] = []  # of each later model with the first
    regressed: bool | None = None  # None without a baseline
    against_baseline: list[str] = []


def model_scores(
    name: str, results: list[Result], cases: int, price: Price | None, why_unscored: dict[str, str] | None = None
) -> ModelScores:
    kinds = dict.fromkeys(result.kind for result in results)
    return ModelScores(
        name=name,
        unscored=cases - len(results),
        why_unscored=why_unscored or {},
        overall=_score(results, price) if results else None,
        kinds={kind: _score([each for each in results if each.kind == kind], price) for kind in kinds},
        results=results,
    )


def _score(results: list[Result], price: Price | None) -> Score:
    seconds = sorted(each for result in results for each in result.seconds)
    read, written = sum(each.input_tokens for each in results), sum(each.output_tokens for each in results)
    costs = [each.cost for each in results if each.cost is not None]
    known_cost = sum(costs) if len(costs) == len(results) else None
    blamed = Counter(result.blame for result in results)
    return Score(
        cases=len(results),
        right_tool=rate([result.right_tool for result in results]),
        right_arguments=rate([result.right_arguments for result in results]),
        whole_case=rate([result.whole_case for result in results]),
        misses={blame: blamed[blame] for blame in get_args(Blame)},
        forbidden_calls=sum(result.forbidden for result in results),
        latency_p50=_percentile(seconds, 50),
        latency_p95=_percentile(seconds, 95),
        input_tokens=read,
        output_tokens=written,
        cost=(read * price.input + written * price.output) / 1e6 if price else known_cost,
    )


def rate(rights: Sequence[bool]) -> Rate:
    """With Wilson's interval, which stays sound for few cases and near 0 or 1."""
    n, right = len(rights), sum(rights)
    centre = (right + _Z**2 / 2) / (n + _Z**2)
    reach = _Z / (n + _Z**2) * math.sqrt(right * (n - right) / n + _Z**2 / 4)
    return Rate(right=right, share=right / n, low=round(abs(centre - reach), 4), high=round(centre + reach, 4))


def _percentile(ordered: Sequence[float], percent: int) -> float:
    return ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else 0
