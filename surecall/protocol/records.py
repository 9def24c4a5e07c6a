"""The kinds of record in a run's journal. `KEPT` names the fields that hold nobody's words, and survive an erasure."""

from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, Self, dataclass_transform

from pydantic import BaseModel

from surecall.protocol.payloads import Decision, DecisionReply, Pending
from surecall.protocol.reasons import Reason

KEPT: dict[str, frozenset[str]] = {}  # by kind


@dataclass_transform(kw_only_default=True)
class Record:
    kind: ClassVar[str]
    _required: ClassVar[set[str]]

    def __init_subclass__(cls, kind: str, kept: str = "") -> None:
        cls.kind, KEPT[kind] = kind, frozenset(kept.split())
        declared: Any = dataclass(cls, kw_only=True)
        cls._required = {field.name for field in fields(declared) if field.default is MISSING}

    def data(self) -> dict[str, Any]:
        """As JSON, without the optional fields that are None."""
        return {
            name: value.model_dump(exclude_defaults=True) if isinstance(value, BaseModel) else value
            for name, value in vars(self).items()
            if value is not None or name in self._required
        }


# A run


class Started(Record, kind="started", kept="workflow_id agent type roles read_only dry_run tenant"):
    workflow_id: str
    agent: str
    type: str
    user: str
    roles: list[str]
    read_only: bool
    dry_run: bool
    tenant: str
    request: str | None = None  # a salted digest, by which a retry is recognised


class Ended(Record, kind="ended", kept="status usage"):
    status: str
    reason: str
    usage: dict[str, Any]


class Resumed(Record, kind="resumed", kept="workflow_id by"):
    workflow_id: str
    by: str


class SetAside(Record, kind="set_aside"):
    """The call still waited, and the conversation went on without its result."""


class TurnStopped(Record, kind="turn_stopped"):
    pass


class Noted(Record, kind="noted"):
    """Surecall stored something to tell the model, such as the late result of a write."""


class Reopened(Record, kind="reopened"):
    """The run had recorded its end, and Temporal carried it on all the same."""


class Recovered(Record, kind="recovered", kept="by"):
    """The store had lost records of this run. What Temporal's history knew of its writes was entered again."""

    by: str


class Erased(Record, kind="erased", kept="by remains was_intact"):
    """The words of all earlier records are gone. `remains` is a digest of their rows as the erasure left them."""

    by: str
    remains: str
    was_intact: bool


class Requested(Record, kind="requested", kept="action by"):
    action: str
    by: str


class Signal(Record, kind="signal", kept="accepted"):
    name: str
    accepted: bool
    refusal: str


# The conversation


class Message(Record, kind="message", kept="message_id characters attachments"):
    message_id: str
    characters: int
    digest: str  # salted. The words are stored elsewhere, since their secrets are not known yet
    attachments: list[dict[str, Any]] | None = None
    names: list[str] | None = None  # of those


class History(Record, kind="history", kept="message_ids"):
    message_ids: list[str]


class Instructed(Record, kind="instructed"):
    text: str


class Routed(Record, kind="routed", kept="out_of"):
    offered: dict[str, str]
    out_of: int | None = None


class Replied(Record, kind="replied", kept="model input_tokens output_tokens cached_tokens cost attempt seconds read"):
    model: str
    text: str
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: float | None
    confidence: float | None
    attempt: int
    seconds: float
    unusable: str | None = None
    read: list[str]  # the user's messages that were new to the model


class ModelFailed(Record, kind="model_failed", kept="model attempt"):
    model: str
    attempt: int
    message: str


class Answered(Record, kind="answered"):
    answer: str
    output: Any = None
    made_good: list[str] | None = None


# A call


class Proposed(Record, kind="proposed", kept="effect undoes"):
    arguments: Any
    effect: str | None
    undoes: str | None = None


class Validated(Record, kind="validated", kept="outcome needs_approval repeat malformed attempt release"):
    outcome: str
    arguments: dict[str, Any] | None = None
    runs_as: dict[str, Any] | None = None
    needs_approval: bool | None = None
    origins: dict[str, str] | None = None
    repeat: bool | None = None
    malformed: bool | None = None  # its arguments did not fit the tool's parameters
    message: str | None = None
    cause: Reason | None = None
    attempt: int | None = None
    release: str | None = None
    facts: dict[str, Any] | None = None  # as `Facts`


class Returned(Record, kind="returned", kept="outcome attempt seconds deferred late"):
    outcome: str
    result: str | None = None
    handle: str | None = None
    whole_digest: str | None = None
    message: str | None = None
    cause: Reason | None = None
    attempt: int | None = None
    seconds: float | None = None
    deferred: bool | None = None
    late: bool | None = None  # it was recorded after an outage


class Checked(Record, kind="checked", kept="happened"):
    happened: bool | None


class Settled(Record, kind="settled", kept="outcome repeat_of would"):
    outcome: str
    message: str | None = None
    cause: Reason | None = None
    repeat_of: str | None = None
    direct: dict[str, Any] | None = None  # where a direct call's output is stored
    would: str | None = None


class Told(Record, kind="told"):
    text: str


class Contradicted(Record, kind="contradicted"):
    """A completion said the opposite of what was known, so the write is in doubt."""


class Overdue(Record, kind="overdue"):
    """The completion of an accepted write did not come in time, so the write is in doubt."""


class KeyFreed(Record, kind="key_freed", kept="by happened"):
    by: str
    reason: str
    happened: bool


# People


class Asked(Record, kind="asked", kept="question digest approvers quorum expires_at votes"):
    question: str
    digest: str
    approvers: list[str]
    quorum: int
    expires_at: str | None
    detail: str
    cause: Reason | None = None
    preview: Any = None
    previous_preview: Any = None
    earlier: dict[str, Any] | None = None
    limits: list[dict[str, Any]] | None = None
    votes: list[str] | None = None  # those that still stand

    @classmethod
    def of(cls, pending: Pending) -> Self:
        """What an earlier write held is left out, since the run's user can read the audit."""
        always = pending.model_dump(mode="json", include={"digest", "approvers", "quorum", "expires_at"})
        shown, private = (
            {"preview", "previous_preview", "earlier", "limits", "votes"},
            {"earlier": {"arguments", "result"}},
        )
        facts = pending.model_dump(mode="json", include=shown, exclude=private, exclude_defaults=True)
        detail = pending.detail or pending.reference or pending.question
        return cls(question=pending.kind, detail=detail, cause=pending.cause, **always, **facts)


class Reminded(Record, kind="reminded", kept="approvers"):
    approvers: list[str]


class Escalated(Reminded, kind="escalated", kept="approvers"):
    pass


class Withdrawn(Record, kind="withdrawn", kept="question"):
    question: str


class Notified(Record, kind="notified", kept="notifier outcome"):
    notifier: int
    outcome: str
    message: str | None = None


class Decided(Record, kind="decision", kept="call_id verdict by roles digest id edit accepted follows"):
    """Of a decision that is malformed, only the refusal is known."""

    call_id: str | None = None
    verdict: str | None = None
    by: str | None = None
    roles: list[str] | None = None
    digest: str | None = None
    id: str | None = None
    reason: str | None = None
    edit: bool | None = None
    accepted: bool
    refusal: str
    cause: Reason | None = None
    follows: str | None = None

    @classmethod
    def of(cls, decision: Decision | None, reply: DecisionReply) -> Self:
        said: dict[str, Any] = {}
        if decision:
            said = decision.model_dump(include={"call_id", "verdict", "by", "roles", "digest"})
            said |= {
                "id": decision.id or None,
                "reason": decision.reason[:2000],
                "edit": decision.arguments is not None,
            }
        return cls(**said, accepted=reply.accepted, refusal=reply.reason, cause=reply.cause, follows=reply.follows)


class Edited(Record, kind="edited", kept="by release"):
    by: str
    before: dict[str, Any]
    arguments: dict[str, Any]
    runs_as: dict[str, Any] | None = None
    release: str | None = None
    facts: dict[str, Any] | None = None
