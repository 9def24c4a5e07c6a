"""What one call's records in the journal say: its outcome, its cause and its votes.

Someone may have tampered with a record, so nothing here relies on the shape of its data.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ValidationError

from surecall._utils.text import fold
from surecall.protocol.payloads import HAPPENED, Ending
from surecall.protocol.reasons import Reason, reason, verbatim
from surecall.protocol.wordings import WORDINGS
from surecall.store.audit import Record

State = Literal["waiting", "running", "accepted", "done", "repeat", "undone", "not_done", "unknown", "dry_run"]

CANCELLED = "cancelled"  # shown in place of `failed`, for a call that a stop cut short
NO_FAILURE = ("", "ok", "accepted", "dry_run")
_STOPPED = reason("run_stopped")
_FOR_THE_MODEL = ("ungrounded", "unknown_tool", "dry_run")  # with no code, their message is advice to the model
_BY_WAIT: dict[str, State] = {"unknown_outcome": "unknown", "external": "accepted"}
_BY_OUTCOME: dict[str, State] = {"accepted": "accepted", "outcome_unknown": "unknown", "dry_run": "dry_run"}
_BY_CONSEQUENCE: dict[tuple[str, str], Ending] = {
    ("approval", "approved"): "approved",
    ("approval", "repeat"): "approved",
    ("approval", "rejected"): "rejected",
    ("unknown_outcome", "happened"): "happened",
    ("unknown_outcome", "retry"): "not_happened",
    ("unknown_outcome", "not_happened"): "not_happened",
}


@dataclass
class Vote:
    """A decision that was counted when it came."""

    record: Record
    act: str  # its verdict; or `edit_and_approve`; or `edit`, where that was no vote
    arguments: Any  # of the version of the call that it was for
    is_void: bool = False

    @property
    def by(self) -> str:
        return str(self.record.data.get("by"))

    @property
    def reason(self) -> str:
        return str(self.record.data.get("reason") or "")

    @property
    def follows(self) -> str:
        return str(self.record.data.get("follows") or "")


@dataclass
class CallRecords:
    call_id: str
    tool: str
    at: float
    records: list[Record] = field(default_factory=list)
    user: str = ""  # for whom it was made. An undo's calls are made for whoever asked for the undo
    # The rest is set by `story`, since it takes other calls to tell.
    run_id: str = ""
    is_made_good: bool = False  # it did not happen, and a later write of its turn did the same thing
    undo: "CallRecords | None" = None  # the latest try at taking it back
    held: State | None = None  # for an item of a batch that still waits for people, or has ended without it
    kind = "call"

    def of(self, *kinds: str) -> list[Record]:
        return [record for record in self.records if record.kind in kinds]

    def last(self, kind: str) -> dict[str, Any]:
        return next((record.data for record in reversed(self.records) if record.kind == kind), {})

    @property
    def outcome(self) -> str:
        """As the call ended. Empty until it has."""
        settled = self.last("settled")
        was_stopped = cause_in(settled, "message") in (_STOPPED, verbatim(str(_STOPPED)))  # 0.2 stored no codes
        return CANCELLED if was_stopped else str(settled.get("outcome", ""))

    @property
    def known(self) -> str:
        """Its outcome as it is known now: a webhook or a person may have settled its write since the call ended."""
        return self._latest[0]

    @property
    def _latest(self) -> tuple[str, Mapping[str, Any]]:
        latest: tuple[str, Mapping[str, Any]] = ("", {})
        for record in self.records:
            match {**record.data, "kind": record.kind}:
                case {"kind": "settled"}:
                    latest = self.outcome, record.data
                case _ if not latest[0]:
                    pass
                case {"kind": "returned", "outcome": outcome} if outcome in HAPPENED or record.data.get("deferred"):
                    latest = str(outcome), record.data
                case {"kind": "contradicted"}:
                    latest = "outcome_unknown", {"cause": reason("completions_disagree")}
                case {"kind": "overdue"}:
                    latest = "outcome_unknown", {"cause": reason("completion_overdue")}
                case {"kind": "decision", "follows": "happened"} | {"kind": "key_freed", "happened": True}:
                    latest = "ok", {}
                case {"kind": "decision", "follows": "not_happened"} | {"kind": "key_freed", "happened": False}:
                    latest = "failed", {"cause": reason("ruled_out_by", name=record.data.get("by"))}
        return latest

    @property
    def state(self) -> State:
        if not (known := self.known):
            return _BY_WAIT.get(self.waits_for, "waiting") if self.waits_for else self.held or "running"
        if known in HAPPENED and self.is_repeat:
            return "repeat"
        if known in HAPPENED and known != "accepted":
            return "undone" if self.undo and self.undo.state in ("done", "repeat") else "done"
        return _BY_OUTCOME.get(known, "not_done")

    @property
    def why(self) -> Reason | None:
        """The cause of its known outcome, where there is one that a person can use."""
        known, data = self._latest
        return None if known == "ok" else cause_for_people({**data, "outcome": known})

    @property
    def summary(self) -> Reason:
        """Whether anything happened, and what to do next. It holds nothing that the tool returned, and no figure."""
        state, known = self.state, self.known
        if state == "not_done" and not (self.is_write or self.of("asked")):
            return reason("state.no_result")
        code = f"outcome.{known or CANCELLED}"
        return reason(code if state in ("not_done", "done") and code in WORDINGS else f"state.{state}")

    @property
    def waits_for(self) -> str:
        """The kind of its wait, while that is on."""
        kind = ""
        for record in self.records:
            if record.kind == "asked":
                kind = str(record.data.get("question"))
            elif record.kind in ("settled", "returned", "withdrawn", "message"):
                kind = ""
            elif record.kind == "decision" and record.data.get("follows"):
                asked = str(self.last("asked").get("question"))
                kind = "" if (asked, str(record.data["follows"])) in _BY_CONSEQUENCE else asked
        return "" if self.outcome else kind

    @property
    def is_write(self) -> bool:
        """Whether the call is a write.

        Release 0.1 recorded no effect, but gave each checked write a `needs_approval` field.
        """
        if "effect" in (proposed := self.last("proposed")):
            return proposed["effect"] in ("write", "dangerous")
        return any("needs_approval" in record.data for record in self.of("validated"))

    @property
    def is_undo(self) -> bool:
        return self.tool.endswith(".undo")

    @property
    def is_repeat(self) -> bool:
        return bool(self.last("settled").get("repeat_of") or self.last("validated").get("repeat"))

    @property
    def arguments(self) -> Any:
        """The arguments after all edits.

        For a tool with secrets, they may be wholly masked until they have been checked.
        """
        versions = reversed(self.of("proposed", "validated", "edited"))
        return next((record.data["arguments"] for record in versions if "arguments" in record.data), None)

    @property
    def votes(self) -> list[Vote]:
        """An approval is void once the call is edited, or is put to people again with other facts."""
        votes, arguments, is_edited = list[Vote](), None, False
        for record in self.records:
            data = record.data
            is_edit = record.kind == "edited" and data.get("before") != data.get("arguments")
            arguments = data.get("arguments", arguments) if record.kind != "decision" else arguments
            for vote in votes if is_edit else _voided_by(record, votes):
                vote.is_void |= vote.act in ("approve", "edit_and_approve") or bool(data.get("accepted"))
            if record.kind == "decision" and data.get("accepted"):
                edit = "edit" if data.get("follows") == "other_approvers" else "edit_and_approve"
                votes.append(Vote(record, edit if is_edited else str(data.get("verdict")), arguments))
            is_edited = is_edit or (is_edited and record.kind != "decision")
        return votes

    @property
    def standing_votes(self) -> list[Vote]:
        return [vote for vote in self.votes if not vote.is_void]

    def has_overtaken(self, vote: Vote) -> bool:
        """Whether what followed from a vote when it was counted has ceased to be true."""
        if vote.is_void:
            return True
        if vote.follows in ("approved", "retry"):
            return self.state in ("waiting", "not_done", "unknown")
        return vote.follows in ("more_votes", "other_approvers", "conflict") and self.state not in (
            "waiting",
            "unknown",
        )

    @property
    def rejection(self) -> Vote | None:
        return next((vote for vote in self.votes if vote.act == "reject"), None)

    @property
    def is_withdrawn(self) -> bool:
        """Whether its own user took it back."""
        return any(each.code == "withdrawn_by_user" for each in cause_in(self.last("settled"), "message").parts())

    def ending(self, kind: str) -> tuple[Ending, list[str]]:
        """How its wait for a decision of this kind has ended, and whose votes ended it."""
        votes = self.standing_votes
        if votes and (ending := _BY_CONSEQUENCE.get((kind, votes[-1].follows))):
            verdict = votes[-1].record.data.get("verdict")
            names = (each.by for each in votes if each.record.data.get("verdict") == verdict and each.act != "edit")
            return ending, list(dict.fromkeys(names))
        if kind == "unknown_outcome" and self.known in (*HAPPENED, "failed"):
            return "happened" if self.known in HAPPENED else "not_happened", []
        return "expired" if self.known in ("expired", "outcome_unknown") else "withdrawn", []

    @property
    def failed_at(self) -> str:
        """The stage at which it went wrong, if it did."""
        if self.outcome in (*NO_FAILURE, CANCELLED):
            return ""
        if self.outcome in ("rejected", "expired") and self.of("asked"):
            return "decided"
        refused = any(record.data.get("outcome") != "ok" for record in self.of("validated")[-1:])
        return "validated" if refused or self.outcome in ("duplicate", "over_limit", "paused") else "returned"

    def handed_to(self, workflow_id: str) -> bool:
        """Whether this call started the child agent's run with that workflow id."""
        return workflow_id.rsplit("-", 2)[-2:-1] == [self.call_id]


def _voided_by(record: Record, votes: list[Vote]) -> list[Vote]:
    data = record.data
    if record.kind == "asked" and data.get("question") == "approval":
        return [vote for vote in votes if vote.by not in listed(data.get("votes"))]
    if record.kind != "decision":
        return []
    own = [vote for vote in votes if fold(vote.by) == fold(str(data.get("by")))]
    if data.get("accepted"):  # someone may change their mind about a write in doubt
        open_votes = (vote for vote in own if vote.follows in ("more_votes", "conflict"))
        return [vote for vote in open_votes if {vote.act, str(data.get("verdict"))} == {"happened", "not_happened"}]
    codes = {each.code for each in cause_in(data, "refusal").parts()}
    return votes if "facts_changed" in codes else [*votes[-1:], *own] if "approval_withdrawn" in codes else []


def listed(value: Any) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else []


def cause_in(data: Mapping[str, Any], field: str) -> Reason:
    """The reason that a record gives. `field` has the same in English, which is all that some records have."""
    try:
        return Reason.model_validate(data.get("cause"))
    except ValidationError:
        return verbatim(str(data.get(field) or ""))


def cause_for_people(data: Mapping[str, Any]) -> Reason | None:
    """Of a record that has an outcome."""
    cause = cause_in(data, "message")
    is_useless = cause.code == "verbatim" and (data.get("outcome") in _FOR_THE_MODEL or not str(cause))
    return None if is_useless else cause


def did_not_succeed(outcome: str) -> bool:
    """Whether a write with this outcome did not happen, or may not have."""
    return outcome not in (*NO_FAILURE, *HAPPENED)
