"""All that it takes for runs of releases 0.1 and 0.2 to finish: their payloads as today's, and their old steps."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from types import UnionType
from typing import Any, TypeVar, get_args

from pydantic import BaseModel
from pydantic_core import from_json, to_json
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import FailureError

from surecall._utils.text import digest, dumps
from surecall.core import call as machine
from surecall.core import waits
from surecall.protocol import packing
from surecall.protocol.arguments import Arguments
from surecall.protocol.calls import ANSWER_NOTE, Call
from surecall.protocol.payloads import Decision, DecisionReply, Pending
from surecall.protocol.reasons import reason, verbatim
from surecall.protocol.signals import DECIDE_SIGNAL

T = TypeVar("T")
Json = dict[str, Any]

# Payloads

_STEPS = {"head": "last_step", "fresh": "new_messages"}
_SPENT = {"spent": "attempts_used"}
RENAMED: dict[str, dict[str, str]] = {  # by the name of today's class
    "Call": {"key": "write_id", "briefing": "details", "twin_of": "equal_to", "ticket": "request_id"},
    "Opened": {"policy": "settings"},
    "RunState": {"policy": "settings", **_STEPS},
    "CheckProposal": {"ticket": "request_id"},
    **dict.fromkeys(("Route", "AskModel", "Answered", "Proposed"), _STEPS),
    **dict.fromkeys(("RunCall", "RetryLater", "InDoubt", "Waits", "AskAgain", "Subject"), _SPENT),
}


def unpack(kind: type[T] | UnionType, raw: RawValue) -> T:
    """Reads an activity's input or output, whichever release made it."""
    if packing.FORMAT not in raw.payload.metadata:
        raw = RawValue(Payload(data=to_json(upgraded(kind, from_json(packing.readable_data(raw.payload))))))
    return packing.unpack(kind, raw)


def upgraded(annotation: Any, value: Any) -> Any:
    """Follows the types, so that it never touches what a user or a tool has put in a payload."""
    if isinstance(value, list):
        return [upgraded(annotation, item) for item in value]
    for model in _models(annotation) if isinstance(value, dict) else ():
        value = {RENAMED.get(model.__name__, {}).get(name, name): item for name, item in value.items()}
        if convert := _CONVERTERS.get(model.__name__):
            value = convert(value)
        if model.__name__ != "OpenCall":
            fields = model.model_fields
            value = {
                name: upgraded(fields[name].annotation, it) if name in fields else it for name, it in value.items()
            }
    return value


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, packing.HistoryModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models(inner)


def _call(old: Json) -> Json:
    """Release 0.1 showed a write's validated values, and kept its input apart."""
    if "tool" not in old or old.get("shows_input"):
        return old
    return {**old, "first_release": {"given": old.get("given")}}


def _run_call(old: Json) -> Json:
    if old.get("timed_out"):
        return {**old, "finding": {"kind": "overdue", "about": old["timed_out"]}}
    if old.get("is_deferred"):
        return {**old, "finding": {"kind": "completed", "about": ""}}
    return (
        {**old, "finding": {"kind": "not_happened", "about": old["not_happened"]}} if old.get("not_happened") else old
    )


def _cause(text: str) -> Json:
    return (verbatim(text) if text else reason("worker_lost")).model_dump()


def _unrecorded(old: Json) -> Json:
    if "fate" not in old:
        return old
    result = old.get("result", {})
    kind = {
        "happened": "Succeeded",
        "failed": "Refused",
        "released": "NotSent",
        "in_doubt": "Lost",
        "deferred": "Defer",
    }
    event = {
        "type": kind[old["fate"]],
        "token": old["claim"],
        "result": result,
        "cause": _cause(result.get("text", "")),
    }
    event |= {"reference": old.get("reference", ""), "seconds": old.get("timeout", 0), "reservations": []}
    return {**old, "type": "Unrecorded", "unrecorded": event, "attempts_used": old.get("spent", 0)}


def _wait(old: Json) -> Json:
    detail, claim = old.get("detail", ""), old.get("claim", "")
    kinds: dict[str, Json] = {
        "approval": {"type": "AwaitingApproval"},
        "unknown_outcome": {"type": "AwaitingVerdict", "attempt": claim, "cause": _cause(detail)},
        "external": {"type": "AwaitingCompletion", "deferral": claim, "reference": detail},
        "question": {"type": "AwaitingAnswer", "question": detail},
    }
    return {**old, **kinds[old["kind"]]}


def _state(old: Json) -> Json:
    ready = {"type": "Ready", "finding": _run_call(old).get("finding"), "waiting_for": old.get("waits_for", "")}
    if "settled" in old:
        return {"type": "Ended", "settled": old["settled"]}
    if old["call"].get("twin_of"):
        return {"type": "Following"}
    if "question" in old:
        return _wait(old["question"])
    if "unrecorded" in old:
        return _unrecorded(old["unrecorded"])
    if "answer" in old:
        return {"type": "Ending", "result": {"note": ANSWER_NOTE}, "same_as": old["answer"]}
    if "ending" in old:
        return {"type": "Ending", "result": old["ending"], "happened": old.get("happened", False)}
    if "resume_at" in old:
        return {"type": "Sleeping" if old.get("is_asleep") else "BackingOff", "until": old["resume_at"], "then": ready}
    return ready


def _open_call(old: Json) -> Json:
    is_scheduled = old.get("is_scheduled", False)
    progress = {
        **old,
        "call": upgraded(Call, old["call"]),
        "state": _state(old),
        "version": old.get("versions", 0),
        "release": {"poll": _wait(old["released"]), "is_scheduled": is_scheduled} if "released" in old else None,
        "tries": {**old, "attempts_used": old.get("spent", 0), "was_scheduled": is_scheduled},
    }
    return {**old, "progress": progress}


_CONVERTERS: dict[str, Callable[[Json], Json]] = {
    "Call": _call,
    "RunCall": _run_call,
    "InDoubt": lambda old: {**old, "cause": _cause(old.get("detail", ""))} if "token" in old else old,
    "Unrecorded": _unrecorded,
    "RecordLate": lambda old: {**old, "outcome": _unrecorded(old["outcome"])},
    "CheckProposal": lambda old: {**old, "open_writes": []},
    "OpenCall": _open_call,
    "RunState": lambda old: {**old, "run": {**old["run"], "is_conversation": old.get("keep_open", False)}},
}

# Calls that release 0.1 planned


def arguments_of(call: Call) -> Arguments:
    given = (call.first_release or {}).get("given")
    return Arguments(input=call.arguments if given is None else given, runs_as=call.arguments, masked=call.arguments)


def digest_of(call: Call, root_id: str, salt: str, normalised: Json) -> str:
    return digest(call.id, digest(root_id, salt, call.tool, normalised))


_ABSENT: Any = object()


def _same(first: Any, second: Any) -> bool:
    return first == second and dumps(first, sort_keys=True) == dumps(second, sort_keys=True)


def input_of_edit(edit: Any, shown: Any, given: Any) -> Any:
    """The validated values that the approver left alone go back to being their input."""
    if _same(edit, shown):
        return given
    if isinstance(edit, dict) and isinstance(shown, dict) and isinstance(given, dict):
        fields = {key: input_of_edit(it, shown.get(key, _ABSENT), given.get(key, _ABSENT)) for key, it in edit.items()}
        return {key: item for key, item in fields.items() if item is not _ABSENT}
    if not (all(isinstance(each, list) for each in (edit, shown, given)) and len(shown) == len(given)):
        return edit
    if len(edit) == len(shown) and sum(not _same(*pair) for pair in zip(edit, shown, strict=True)) == 1:
        return list(map(input_of_edit, edit, shown, given))
    inputs: dict[str, list[Any]] = {}
    for item, original in zip(shown, given, strict=True):
        inputs.setdefault(dumps(item, sort_keys=True), []).append(original)
    matches = (inputs.get(dumps(item, sort_keys=True), []) for item in edit)
    return [
        found[0] if found and found.count(found[0]) == len(found) else item
        for item, found in zip(edit, matches, strict=True)
    ]


# Steps that histories have recorded, and that must be replayed as they were


class Changes:
    """Each name stands for a change in what a workflow does. Ask only at the points where that makes a difference."""

    def __init__(self) -> None:
        self._old_steps, self._old_ids = Counter[str](), itertools.count()

    def apply(self, name: str) -> bool:
        """Returns False only while a step from before the change is replayed."""
        is_new = workflow.patched(name + "+" * self._old_steps[name])  # the SDK remembers its answer for each id
        self._old_steps[name] += not is_new
        return is_new

    def earlier_id(self, is_for_child: bool) -> str:
        """Ids used to be made from the execution's own, which a reset changes."""
        if self.apply("ids-outlast-a-reset"):
            return ""
        return workflow.info().run_id + ("" if is_for_child else f":{next(self._old_ids)}")

    def by_arrival(self) -> bool:
        return self.apply("decisions-by-arrival")

    def settled_alone(self, poll: object, decision: Decision, reply: DecisionReply) -> machine.Ending | None:
        """One person's `happened` used to be enough: in 0.1 always, and in 0.2 unless someone disagreed."""
        if not (isinstance(poll, waits.AwaitingVerdict) and reply.accepted and decision.verdict == "happened"):
            return None
        is_first_release = bool(poll.votes) and not self.by_arrival()
        if is_first_release or (reply.follows == "more_votes" and not self.apply("verdicts-need-the-quorum")):
            alone = poll.model_copy(update={"happened": [waits.vote_of(decision, [])], "votes": []})
            return machine.Ending(result=waits.confirmation(alone, decision), happened=True)
        return None


async def forward(child_id: str, decision: Decision, item: Pending | None, context: machine.Context) -> DecisionReply:
    """Release 0.1 passed a decision on to a child agent, and did not learn its reply."""
    refusal = waits.objection(decision, item, context.run.user, workflow.now())
    if refusal or context.is_stopping:
        return DecisionReply.refused(refusal or reason("run_stopping"))
    try:
        await workflow.get_external_workflow_handle(child_id).signal(DECIDE_SIGNAL, packing.pack(decision))
    except FailureError:
        return DecisionReply.refused(reason("child_ended"))
    return DecisionReply(accepted=False, state="queued", reason="it was passed to the agent that made this call")
