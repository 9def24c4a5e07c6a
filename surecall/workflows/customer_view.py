"""What a run's own user may see of it: the answers, what they are asked, and the state of their writes."""

from collections.abc import Sequence

from surecall._utils.text import digest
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
    answers = [Update(kind="answer", turn=turn, text=text) for turn, text in enumerate(state.answers, first) if text]
    ending = reason("run_cut_short").text(language) if state.ending and state.ending.status != "completed" else ""
    return View(
        updates=[*writes, *answers, *asked],
        run_id=state.run.id if state.opened else "",
        turns=state.turns,
        streams=state.stream,
        listens=state.keep_open and not state.ending,
        said=state.said,
        thread=state.thread,
        thread_start=state.thread_start,
        roles=state.run.roles,
        context=digest(state.run.context),
        status=state.ending.status if state.ending else "",
        ending=ending,
    )


def _is_approved(each: OpenCall) -> bool:
    return each.progress.grant is not None and each.call.writes and not each.settled


def _asked(item: Pending, language: Language) -> Update | None:
    shown = item.model_dump(include={"call_id", "tool", "digest", "expires_at"})
    if item.kind == "question":
        return Update(kind="question", text=item.question, **shown)
    needs_user = item.confirmer or not item.approvers
    if item.kind != "approval" or not needs_user:
        return None
    text = reason("confirm_repeat" if item.earlier else "confirm", tool=item.tool).text(language)
    has_approvers = item.approvers or any(each.approvers for each in item.requirements)  # the preview is for them
    preview = None if has_approvers else item.preview
    return Update(kind="confirmation", text=text, arguments=item.arguments, preview=preview, **shown)
