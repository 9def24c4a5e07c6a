"""What a run's own user may see of it: the answers, what they are asked, and the state of their writes."""

from collections.abc import Sequence

from surecall.protocol.payloads import Pending
from surecall.protocol.reasons import Language, reason
from surecall.protocol.updates import Update, View, WriteState
from surecall.workflows.state import OpenCall, RunState

_BY_OUTCOME: dict[str, WriteState | None] = {
    **dict.fromkeys(("ok", "invalid_result"), "done"),
    **dict.fromkeys(("invalid_arguments", "unknown_tool", "ungrounded", "dry_run")),  # the model's own slips
    "accepted": "accepted",
    "outcome_unknown": "unknown",
}
_BY_WAIT: dict[str, WriteState] = {"approval": "waiting", "unknown_outcome": "unknown", "external": "accepted"}


def view_of(state: RunState, pending: Sequence[Pending]) -> View:
    language: Language = "zh" if state.chinese else "en"
    ended = {
        each.call.id: (each.call.tool, each.settled.outcome)
        for each in state.open_calls
        if each.settled and each.call.writes
    }
    states = {
        id: (tool, _BY_OUTCOME.get(outcome, "not_done"))
        for id, (tool, outcome) in (ended | state.records.latest).items()
    }
    states |= {each.call.id: (each.call.tool, "approved") for each in state.open_calls if _is_approved(each)}
    asked = [update for item in pending if (update := _asked(item, language))]
    states |= {item.call_id: (item.tool, _BY_WAIT[item.kind]) for item in pending if item.kind in _BY_WAIT}
    for update in asked:
        states.pop(update.call_id, None)
    writes = [
        Update(kind="write", call_id=id, tool=tool, state=now, text=reason(f"write_{now}").text(language))
        for id, (tool, now) in states.items()
        if now
    ]
    first = state.turns - len(state.answers) + 1
    answers = [Update(kind="answer", turn=turn, text=text) for turn, text in enumerate(state.answers, first)]
    ending = reason("run_cut_short").text(language) if state.ending and state.ending.status != "completed" else ""
    return View(updates=[*writes, *answers, *asked], streams=state.stream, ending=ending)


def _is_approved(each: OpenCall) -> bool:
    return each.progress.grant is not None and each.call.writes and not each.settled


def _asked(item: Pending, language: Language) -> Update | None:
    if item.kind == "question":
        return Update(kind="question", call_id=item.call_id, text=item.question)
    needs_user = item.confirmer or not item.approvers
    if item.kind != "approval" or not needs_user:
        return None
    shown = item.model_dump(include={"call_id", "tool", "arguments", "digest"})
    text = reason("confirm_repeat" if item.earlier else "confirm").text(language)
    return Update(kind="confirmation", text=text, preview=None if item.approvers else item.preview, **shown)
