"""The line with which Surecall ends an answer, if a write of the turn did not happen."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from surecall.activities.ended_calls import StoredCall
from surecall.activities.runtime import Runtime
from surecall.core.write import Write
from surecall.guards.grounding import comparable
from surecall.protocol.payloads import HAPPENED
from surecall.protocol.reasons import Language, reason

_AMOUNTS = {"amount", "price", "total", "sum", "cents", "quantity", "qty", "count", "percent", "days"}
_PROSE_CHARS = 40
_NAMED_TOOLS = 5
_CODES = {"outcome_unknown": "closing_in_doubt", "duplicate": "closing_not_repeated"}


@dataclass
class _Missed:
    """One thing that was not done, however often it was tried."""

    latest: StoredCall
    ids: list[str]


def closing_line(
    runtime: Runtime, calls: Sequence[StoredCall], writes: Sequence[Write], language: Language
) -> tuple[str, list[str]]:
    """Returns the line, or nothing, and the ids of the failed calls that a later write made good."""
    by_call = {each.call.id: each for each in writes}
    missed, made_good = list[_Missed](), list[str]()
    for each in (_as_known_now(each, by_call.pop(each.id, None)) for each in calls if each.call.is_write):
        if each.call.outcome == "dry_run" or (each.is_repeat and each.call.outcome in HAPPENED):
            continue
        tried = [other for other in missed if _tries_again(runtime, other.latest, each)]
        # Of several slips in one reply, a call corrects only the nearest.
        tried.sort(key=lambda other: -len(list(_differences(other.latest.given, each.given))))
        ids = [id for other in {other.latest.asked_at: other for other in tried}.values() for id in other.ids]
        missed = [other for other in missed if other.latest.id not in ids]
        if each.call.outcome in HAPPENED:
            made_good += ids
        else:
            missed.append(_Missed(each, [*ids, each.id]))
    ends = [(each.latest.call.tool, each.latest.call.outcome) for each in missed]
    # A child agent that was terminated never recorded the end of its calls.
    ends += [(each.call.tool, "outcome_unknown") for each in by_call.values() if _is_left_in_doubt(each)]
    return _worded(ends, language), made_good


def _is_left_in_doubt(write: Write) -> bool:
    return write.caller is None and write.known is not None and write.known.outcome == "outcome_unknown"


def _as_known_now(stored: StoredCall, write: Write | None) -> StoredCall:
    """A person or a webhook may have settled the write since its call ended."""
    known = write and write.known
    return replace(stored, call=replace(stored.call, outcome=known.outcome)) if known else stored


def _tries_again(runtime: Runtime, earlier: StoredCall, later: StoredCall) -> bool:
    """Whether a later call is about the same thing. Where nobody can tell, it is not, so that the line stays."""
    is_in_doubt = earlier.call.outcome == "outcome_unknown"
    if earlier.call.tool != later.call.tool or (is_in_doubt and later.call.outcome != "outcome_unknown"):
        return False
    differences = list(_differences(earlier.given, later.given))
    if not differences or later.asked_at < earlier.at:  # the model proposed both before it knew of the failure
        return not differences
    tool = runtime.family.get(earlier.agent, runtime).find(earlier.call.tool)
    key = tool and tool.policy.key
    keyed = {path.partition(".")[0] for path in key.parameters} if key else None
    other_things = [
        path
        for path, values in differences
        if (path.partition(".")[0] in keyed if keyed else _names_a_thing(path, values))
    ]
    if earlier.call.outcome == "ungrounded":  # the value was the model's invention, and nobody asked for it
        return len(other_things) <= 1
    changed = [path for path, (_, value) in differences if value is not None]  # and not just misnamed
    return not other_things or (earlier.is_malformed and len(changed) <= 1)


def _differences(first: Any, second: Any, path: str = "") -> Iterator[tuple[str, tuple[Any, Any]]]:
    """A value that only the second gives is no difference."""
    if isinstance(first, dict) and isinstance(second, dict):
        for name in first:
            yield from _differences(first[name], second.get(name), f"{path}.{name}" if path else name)
    elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        for pair in zip(first, second, strict=True):
            yield from _differences(*pair, path)
    elif first is not None and comparable(first) != comparable(second):
        yield path, (first, second)


def _names_a_thing(path: str, values: tuple[Any, Any]) -> bool:
    """An amount or a sentence may change from one try to the next."""
    is_prose = all(isinstance(each, str) for each in values) and any(
        len(each.encode()) > _PROSE_CHARS and (" " in each or not each.isascii()) for each in values
    )
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+", path.rpartition(".")[2])}
    is_amount = words & _AMOUNTS and all(re.fullmatch(r"[\d.]+", str(each)) for each in values)
    return not (is_prose or is_amount)


def _worded(ends: Sequence[tuple[str, str]], language: Language) -> str:
    sentences = []
    for code in ("closing_not_done", *_CODES.values()):
        tools = [tool for tool, outcome in ends if _CODES.get(outcome, "closing_not_done") == code]
        names = list(dict.fromkeys(tools))
        shown = ", ".join(names[:_NAMED_TOOLS]) + (", …" if len(names) > _NAMED_TOOLS else "")
        sentences += [reason(code, count=len(tools), plural="s" * (len(tools) > 1), tools=shown)] if tools else []
    return reason("closing_line", reasons=reason("several", reasons=sentences)).text(language) if sentences else ""
