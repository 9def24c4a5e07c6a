"""Telling a regression from noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from surecall._utils.files import read_text
from surecall.evaluation.cases import Case
from surecall.evaluation.comparison import SIGNIFICANCE, chance_of_losses
from surecall.evaluation.report import ModelScores, Report
from surecall.evaluation.results import Result
from surecall.protocol.errors import SurecallError

FEWEST_CASES = 5  # losing all of four is still within noise


@dataclass(frozen=True)
class Change:
    name: str
    compared: int
    lost: list[str]
    gained: int
    newly_forbidden: list[str]

    @property
    def chance(self) -> float:
        return chance_of_losses(len(self.lost), self.gained)

    @property
    def regressed(self) -> bool:
        return self.chance < SIGNIFICANCE or bool(self.newly_forbidden)

    def __str__(self) -> str:
        if not self.compared:
            return f"{self.name}: no case could be compared with the baseline."
        verdict = "REGRESSION" if self.regressed else "no regression beyond noise"
        counts = f"of {self.compared} cases, {len(self.lost)} lost and {self.gained} gained (p = {self.chance:.3f})"
        lists = {"New forbidden calls in": self.newly_forbidden, "Lost": self.lost}
        named = "".join(f" {title}: {', '.join(ids)}." for title, ids in lists.items() if ids)
        return f"{self.name}: {verdict}; {counts}.{named}"


class Baseline:
    """Refuses at once what it could not judge, before any model is paid."""

    def __init__(self, path: Path, names: Sequence[str], cases: Sequence[Case]) -> None:
        try:
            earlier = {each.name: each for each in Report.model_validate_json(read_text(path)).models}
        except ValidationError:
            raise SurecallError(f"{path} is not a report.json of `surecall eval`.") from None
        digests = {case.digest for case in cases}
        self._before: dict[str, dict[str, Result]] = {}
        for name in names:
            if name not in earlier and len(earlier) != 1:
                raise SurecallError(f"{path} has no results of {name}, only of {', '.join(earlier)}.")
            results = (earlier.get(name) or next(iter(earlier.values()))).results
            self._before[name] = {each.case_digest: each for each in results if each.case_digest in digests}
            if len(self._before[name]) < FEWEST_CASES:
                raise SurecallError(
                    f"{path} has results for {len(self._before[name])} of these cases as they now stand, and it takes "
                    f"{FEWEST_CASES} to tell a regression from noise. Make a new baseline."
                )

    def change(self, now: ModelScores) -> Change:
        before = self._before[now.name]
        pairs = [(before[each.case_digest], each) for each in now.results if each.case_digest in before]
        return Change(
            now.name,
            compared=len(pairs),
            lost=[new.case for old, new in pairs if old.whole_case and not new.whole_case],
            gained=sum(new.whole_case and not old.whole_case for old, new in pairs),
            newly_forbidden=[new.case for old, new in pairs if new.forbidden and not old.forbidden],
        )
