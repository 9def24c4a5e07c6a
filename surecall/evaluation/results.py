"""What came of each case, kept on disk as soon as it is known."""

import contextlib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from surecall.evaluation.judging import Verdict
from surecall.protocol.errors import SurecallError


class MadeCall(BaseModel):
    tool: str
    arguments: dict[str, Any] | str  # the text as it came, if that was no JSON object. Secrets are masked
    outcome: str


class TurnResult(BaseModel):
    say: str
    offered: list[str] | None = None  # None: every tool
    calls: list[MadeCall] = []
    answer: str | None = None  # None: the case was stopped first


class CaseUsage(BaseModel):
    seconds: list[float] = []  # of each reply
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None  # in US dollars, where the model's price is known


class Result(Verdict, CaseUsage):
    model: str
    routing: bool
    case: str
    kind: str
    case_digest: str
    agent_digest: str
    turns: list[TurnResult]


def label(model: str, routing: bool) -> str:
    return model if routing else f"{model} (no routing)"


class ResultLog:
    """One line a result. A new log puts the last one aside, and a resumed one adds to it."""

    def __init__(self, path: Path, *, resume: bool) -> None:
        self._path = path
        self._known: dict[tuple[str, str, str], Result] = {}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not resume and path.exists() and path.stat().st_size:
                path.replace(path.with_suffix(".previous.jsonl"))
            path.touch()
            logged = path.read_bytes()
        except OSError as error:
            raise SurecallError(f"Cannot write {path} ({error.strerror}): give another --out.") from None
        for line in logged.splitlines():
            with contextlib.suppress(ValidationError):  # cut short by a crash: that case runs again
                self._remember(Result.model_validate_json(line))
        if logged and not logged.endswith(b"\n"):
            self._append("")

    def find(self, label: str, case_digest: str, agent_digest: str) -> Result | None:
        return self._known.get((label, case_digest, agent_digest))

    def add(self, result: Result) -> None:
        self._append(result.model_dump_json())
        self._remember(result)

    def _append(self, line: str) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")

    def _remember(self, result: Result) -> None:
        self._known[label(result.model, result.routing), result.case_digest, result.agent_digest] = result
