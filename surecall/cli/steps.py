"""A run's steps and its result, in words. Steps go to standard error, and the result to standard output."""

import asyncio
import contextlib
import time
from collections import Counter
from typing import Any

from surecall._utils.markup import plain
from surecall._utils.text import clip, dumps
from surecall.admin.following import Event
from surecall.cli.output import note, say, say_lines, say_text
from surecall.client import Run, RunFailed
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import CallRecord, RunReport, RunResult

_LINE_CHARS = 400
_FAILED = "Writes that did not succeed"
_SECTIONS = {
    "outcome_unknown": "Writes that may have happened",
    "dry_run": "Writes that the dry run left out",
    "duplicate": "Writes that had happened before, and did not run again",
}


class Steps:
    """Prints what the store records of a run. On a machine that cannot reach the store, it prints nothing."""

    def __init__(self) -> None:
        self.screen = asyncio.Lock()  # held while a person is being asked
        self.shown_at = time.monotonic()
        self.streamed_text = ""  # the text of the latest reply, as it was streamed
        self.store_failed = False
        self._agents: dict[str, str] = {}
        self._seen: Counter[tuple[str, str]] = Counter()
        self._attempt = ""

    @property
    def has_events(self) -> bool:
        return bool(self._agents)

    async def show(self, run: Run) -> None:
        try:
            async for event in run.follow():
                async with self.screen:
                    self._show(event)
        except SurecallError as error:
            self.store_failed = True
            note(f"Showing less detail: {error}")

    async def catch_up(self, kind: str, call_id: str = "", count: int = 1) -> None:
        """Waits for the steps that the store has yet to show, so that the lines are printed in order."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2 if self.has_events else 0.5):
                while self._seen[kind, call_id] < count:
                    await asyncio.sleep(0.02)

    def _show(self, event: Event) -> None:
        if event.kind == "started":
            self._agents.setdefault(event.run_id, f"[{event.data['agent']}] " if self._agents else "")
        agent = self._agents.get(event.run_id, "")
        self._seen[event.kind, event.call_id or agent] += 1
        if self._attempt and event.data.get("attempt") != self._attempt:
            self._attempt = ""
            say()
        was_streamed = event.kind == "replied" and event.data["text"].strip() == self.streamed_text.strip() != ""
        if event.kind == "text":
            self._stream(event.data["attempt"], event.data["text"])
        elif (line := _line(event)) and not was_streamed:
            note(agent + clip(line, _LINE_CHARS))
            self.shown_at = time.monotonic()

    def _stream(self, attempt: str, text: str) -> None:
        if not self._attempt:
            self._attempt, self.streamed_text = attempt, ""
            print("  ", end="")
        self.streamed_text, self.shown_at = self.streamed_text + text, time.monotonic()
        print("\n  ".join(map(plain, text.split("\n"))), end="", flush=True)


def _line(event: Event) -> str:
    tool, data = event.tool, event.data
    match {"kind": event.kind, **data}:
        case {"kind": "routed", "offered": offered, "out_of": total}:
            return f"Tools offered, out of {total}: {', '.join(offered)}"
        case {"kind": "replied", "unusable": problem}:
            return f"! The model's reply could not be used: {problem}"
        case {"kind": "replied", "text": text} if text.strip():
            return f"The model says: {' '.join(text.split())}"
        case {"kind": "model_failed"}:
            return f"! {data['model']} failed, attempt {data['attempt']}: {data['message']}"
        case {"kind": "proposed"}:
            return f"→ {tool} {dumps(data['arguments'])}"
        case {"kind": "validated", "repeat": True}:
            return f"← {tool} is not run again: the same call was made before, and its result stands."
        case {"kind": "edited"}:
            return f"{data['by']} edited {tool}: {dumps(data['arguments'])}"
        case {"kind": "decision", "accepted": True}:
            return f"Decision on {tool or data['call_id']}: {data['verdict']}, by {data['by']}"
        case {"kind": "decision", "accepted": False, "by": by, "verdict": verdict}:
            return f"! A decision did not count: {verdict}, by {by}"
        case {"kind": "returned", "result": result}:
            return f"← {tool} {result}"
        case {"kind": "returned", "attempt": attempt}:
            return f"! {tool}, attempt {attempt}: {data['outcome']}"
        case {"kind": "reminded"}:
            return f"The approvers of {tool} are reminded."
        case {"kind": "resumed", "by": by}:
            return f"The run is resumed, by {by}." if by else "The run is resumed."
        case {"kind": "settled", "message": message}:
            return f"{'~' if data['outcome'] == 'dry_run' else '✗'} {tool} {data['outcome']}: {message}"
    return ""


def call_line(call: CallRecord) -> str:
    outcome = f"a repeat of {call.repeat_of}" if call.repeat_of else call.outcome
    return f"{call.tool} {clip(dumps(call.arguments), _LINE_CHARS)}: {outcome}. {call.error}".rstrip()


def say_ending(ending: RunResult | RunFailed) -> None:
    if isinstance(ending, RunResult):
        say("Answer:" if ending.status == "completed" else f"Not completed ({ending.status}):")
        say_text(ending.answer)
    say_writes(report := report_of(ending))
    if report and report.usage.cost:
        note(f"The model cost ${report.usage.cost:.4f}.")


def say_writes(report: RunReport | None) -> None:
    """Lists the writes from the run's record, since the model's answer may be wrong about them."""
    if report is None:
        return
    happened = [f"✓ {call.tool} {clip(dumps(call.arguments), _LINE_CHARS)}" for call in report.writes]
    sections = {
        "Writes that happened": happened,
        "Repeats, which did not run again": [f"= {call_line(call)}" for call in report.calls if call.repeat_of],
        **{title: [] for title in (*_SECTIONS.values(), _FAILED)},
        "Not undone": [f"✗ {call_line(call)}" for call in report.not_undone],
    }
    sections[_SECTIONS["dry_run"]] = [f"~ {call_line(call)}" for call in report.calls if call.would]
    for call in report.failed_writes:
        title = _SECTIONS.get(call.outcome, _FAILED)
        sections[title].append(f"{'?' if call.outcome == 'outcome_unknown' else '✗'} {call_line(call)}")
    for title, lines in sections.items():
        if lines:
            say_lines([f"{title}:", *(f"  {line}" for line in lines)])
    say_lines([report.note] if report.note else [])


def report_of(ending: RunResult | RunFailed) -> RunReport | None:
    return ending.report if isinstance(ending, RunFailed) else ending


def as_plain_data(ending: RunResult | RunFailed) -> dict[str, Any]:
    report = report_of(ending)
    failure = {"status": "failed", "error": str(ending)} if isinstance(ending, RunFailed) else {}
    return failure | (report.model_dump(mode="json") if report else {})
