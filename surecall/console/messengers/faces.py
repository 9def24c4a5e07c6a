"""What a call's card says, as the call stands now."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection

from surecall._utils.text import clip, fold
from surecall.console.cards import Card, card_of
from surecall.console.messengers.messenger import Face
from surecall.console.visible import as_line
from surecall.guards.amounts import plain_number
from surecall.protocol.payloads import HAPPENED, Waiting
from surecall.protocol.reasons import Reason, reason
from surecall.protocol.runs import SESSION_TITLE
from surecall.store import audit, recipients
from surecall.store.accounts import Person
from surecall.store.call_records import CANCELLED, cause_in
from surecall.store.database import clock
from surecall.store.followers import DIRECT, Follower
from surecall.store.standing import Standing, standing

_FOLLOW_SECONDS = 7 * 86400  # for the outcome of a call that was approved
_MOST_LINES = 6  # of each part of a brief card, which must always fit
_OUTCOMES = {
    **dict.fromkeys(HAPPENED, "card.ran"),
    "accepted": "card.submitted",
    "outcome_unknown": "card.outcome_unknown",
    CANCELLED: "run_stopped",
}


@dataclass(frozen=True)
class Faces:
    whole: Face
    brief: Face  # for a call that does not fit: nobody may decide what they cannot see
    call: Waiting
    again_in: float | None  # when it may go stale although no wait changes


def faces_of(connection: Connection, card: Follower, url: str) -> Faces | None:
    if (found := standing(connection, card)) is None:
        return None
    call, now = found.call, clock(connection)

    def said(*sentences: Reason) -> list[str]:
        """One line each, so that no value can pass for a line of the card's own."""
        return [as_line(each.text(card.language)) for each in sentences]

    def word(code: str, **values: Any) -> str:
        return said(reason(f"card.{code}", **values))[0]

    title = as_line(call.tool) if call.ending else word(call.kind, tool=call.tool)
    title = word(card.notice, title=title) if card.notice != "new" and not call.ending else title
    links = [(word("open"), f"{url}/batches/{call.batch.id}" if call.batch else f"{url}/calls/{call.call_id}")]
    if card.is_replaced:
        replaced = Face(as_line(call.tool), [], [word("replaced")], links)
        return Faces(replaced, replaced, call, None)

    left = call.expires_at.timestamp() - now if call.expires_at else None
    is_open = not call.ending and (left is None or left > 0)
    status = [*(_ending(found) if call.ending else _votes(call, is_open)), *_queued(connection, card, found)]
    brief = Face(title, said(*_summary(call)), [clip(each, 150) for each in said(*status[:_MOST_LINES])], links)
    again_in = left if is_open else _next_look(found, now)
    is_direct = card.place.startswith(DIRECT)
    if recipients.is_for_its_user(call) and not is_direct:
        return Faces(brief, brief, call, again_in)

    shown = card_of(connection, Person.model_construct(name=call.user, roles=[], tenant=call.tenant), call)
    shown.earlier = shown.earlier if is_direct else call.earlier
    whole = replace(brief, lines=[*brief.lines, *said(*_details(shown))], status=said(*status))
    totals = said(*_batch(call), *_limits(call)) if call.batch else []
    brief = replace(brief, lines=[*brief.lines, *(clip(each, 150) for each in totals[:_MOST_LINES]), word("too_large")])
    if call.batch and not call.ending and not isinstance(call.arguments["items"], list):
        return Faces(brief, brief, call, again_in)
    if is_open:
        turn = sum(bool(each.data.get("accepted")) for each in found.records.of("decision"))
        no = "run_again" if call.kind == "unknown_outcome" and not call.has_ended else f"{call.kind}.no"
        whole = replace(whole, yes=word(f"{call.kind}.yes"), no=word(no))
        whole = replace(whole, value=f"{card.id}.{call.digest}.{call.kind}.{turn}")
    if is_open and call.kind == "approval":
        edit = [(word("edit"), f"{url}/calls/{call.call_id}/edit")] if call.parameters and not call.batch else []
        whole = replace(whole, why=word("why"), links=[*edit, *links])
    return Faces(whole, brief, call, again_in)


def _next_look(found: Standing, now: float) -> float | None:
    age = now - max((each.at for each in found.records.of("decision")), default=0)
    is_running = found.call.ending in ("approved", "not_happened") and found.outcome in ("", "accepted")
    return max(1, age / 4) if is_running and age < _FOLLOW_SECONDS else None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _summary(call: Waiting) -> Iterator[Reason]:
    facts = {"agent": call.agent, "tenant": call.tenant, "user": call.user}
    yield reason("several", reasons=[reason(f"card.{name}", name=clip(it, 100)) for name, it in facts.items() if it])


def _details(call: Card) -> Iterator[Reason]:
    if call.request not in ("", call.tool, SESSION_TITLE):
        yield reason("card.request", text=_json(call.request))
    yield from (reason("card.said_since", text=_json(text)) for text in call.said_since[-3:])
    if call.previous_preview is not None:
        yield reason("card.previous_preview", text=_json(call.previous_preview))
    if isinstance(call.preview, dict):
        yield from (reason("card.preview_of", name=name, text=_json(value)) for name, value in call.preview.items())
    elif call.preview is not None:
        yield reason("card.preview", text=call.preview)
    if call.detail and not (call.ending or call.batch):
        yield reason("card.warning", why=call.cause or call.detail)
    yield from (*_batch(call), *_items(call)) if call.batch else _arguments(call)
    if earlier := call.earlier:
        yield reason(f"card.same_{earlier.same}", time=_time(earlier.at))
        yield from [reason("card.earlier_arguments", text=_json(earlier.arguments))] * (earlier.arguments is not None)
        yield from [reason("earlier_result", result=_json(earlier.result))] * bool(earlier.result)
    yield from _limits(call)
    for edit in call.edits:
        yield reason("card.edited", name=edit.by, before=_json(edit.before), after=_json(edit.after))


def _arguments(call: Waiting) -> Iterator[Reason]:
    for name in {**call.arguments, **(call.runs_as or {})}:
        given = _json(call.arguments[name]) if name in call.arguments else reason("card.not_given")
        if call.runs_as and name in call.runs_as and _json(call.runs_as[name]) != given:
            given = reason("card.runs_as", given=given, value=_json(call.runs_as[name]))
        yield reason("card.argument", name=name, value=given)


def _batch(call: Waiting) -> Iterator[Reason]:
    """Its count and totals, which are its `cause`, and the first of the items that are refused or are repeats."""
    if call.batch and call.cause:
        yield call.cause
        for item in (*call.batch.refused[:3], *call.batch.repeats[:3]):
            yield reason("card.item", number=item.number, value=_json(item.arguments), why=item.cause or item.detail)


def _items(call: Waiting) -> Iterator[Reason]:
    for item in () if call.ending or isinstance(items := call.arguments["items"], str) else items:
        yield reason("verbatim", text=f"• {_json(item)}")


def _limits(call: Waiting) -> Iterator[Reason]:
    for use in call.limits:
        figures = {name: plain_number(getattr(use, name)) for name in ("used", "most", "amount")}
        limit, over = reason("card.limit", name=use.name, **figures), use.used + use.amount - use.most
        yield limit.and_also(reason("card.over_by", amount=plain_number(over)) if over > 0 else None)


def _votes(call: Waiting, is_open: bool) -> Iterator[Reason]:
    user = reason("card.to_confirm", name=call.confirmer or call.user or recipients.ADMIN)
    for each in call.requirements:
        needed = reason("card.from_roles", quorum=each.quorum, roles=" / ".join(each.approvers))
        yield reason("card.given" if each.met else "card.needed", what=needed if each.approvers else user)
    if call.approvers and not call.requirements:
        yield reason("card.count", count=len(call.votes), quorum=call.quorum, roles=" / ".join(call.approvers))
    elif call.kind == "approval" and not call.requirements:
        yield reason("card.needed", what=user)
    sides = {"approved" if call.kind == "approval" else "not_happened": call.votes, **call.conflict}
    yield from (reason(f"card.{side}_by", names=", ".join(names)) for side, names in sides.items() if names)
    if call.expires_at:
        yield reason("card.expires", time=_time(call.expires_at)) if is_open else reason("card.expired")


def _ending(found: Standing) -> Iterator[Reason]:
    call = found.call
    yield reason(f"card.{call.ending}_by", names=", ".join(call.votes)) if call.votes else reason(f"card.{call.ending}")
    if call.ending == "rejected" and (vote := found.records.rejection) and (why := vote.reason):
        yield reason("given_reason", reason=_json(clip(why, 300)))
    if call.batch:  # its own call ends when its items are released, and says nothing of how they fare
        yield from [reason("card.see_items")] * (call.ending == "approved")
    elif found.outcome and (call.ending == "approved" or (call.ending == "not_happened" and not call.has_ended)):
        yield reason(_OUTCOMES.get(found.outcome, "card.failed"))


def _queued(connection: Connection, card: Follower, found: Standing) -> Iterator[Reason]:
    """What has become of each click that no worker answered in time, unless it was counted."""
    may_count = not found.call.ending or (found.call.ending == "approved" and not found.outcome)
    latest = {fold(name): (decision_id, name) for decision_id, name in card.queued.items()}
    for decision_id, name in latest.values():
        if (judged := audit.decision(connection, card.run_id, decision_id)) is None:
            yield reason("card.queued_by" if may_count else "card.lost_by", name=name)
        elif not judged.get("accepted"):
            yield reason("card.refused_by", name=name, why=cause_in(judged, "refusal"))
