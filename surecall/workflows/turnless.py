"""Recognising repeats in a session with no turns: a write counts as a repeat until some time after its delivery."""

from datetime import datetime, timedelta

from surecall.protocol.calls import RequestId
from surecall.workflows.state import OpenCall, SessionState

_REPEAT_WINDOW = timedelta(minutes=10)
_MOST_UNDELIVERED = 12  # whole replies. An older write is still answered, from the ledger
_MOST_RECENT = 2000


def needs_receipt(each: OpenCall) -> bool:
    """Whether to keep a reply until its delivery is confirmed. A read that ended at once can simply be made again."""
    return each.call.writes or bool(each.call.delegate) or each.was_detached


def is_same(each: OpenCall, request_id: RequestId, call_id: str) -> bool:
    """A caller that has been waiting for a call gets that one, even if another caller was given its reply first."""
    is_awaited = each.settled is None or (needs_receipt(each) and not each.is_delivered)
    return (each.call.id == call_id if call_id else is_awaited) and each.call.request_id == request_id


def keep_until_delivered(session: SessionState, each: OpenCall) -> None:
    if needs_receipt(each) and not each.is_delivered:
        session.undelivered = [*session.undelivered, each][-_MOST_UNDELIVERED:]
    if each.call.writes and each.settled and not each.settled.repeat_of:
        session.recent_writes.setdefault(each.call.id, None)


def note_delivery(session: SessionState, open_calls: list[OpenCall], call_id: str, now: datetime) -> None:
    for each in (*open_calls, *session.undelivered):
        if each.call.id == call_id and each.settled:
            each.is_delivered, first = True, each.settled.repeat_of or call_id
            if each.call.writes:
                session.recent_writes[first] = session.recent_writes.get(first) or now
            session.undelivered = [other for other in session.undelivered if other.call.id not in (call_id, first)]


def recent_writes(session: SessionState, open_calls: list[OpenCall], now: datetime) -> list[str] | None:
    """None for a session that has turns."""
    if not session.turnless:
        return None
    recent = [(id, at) for id, at in session.recent_writes.items() if at is None or now - at < _REPEAT_WINDOW]
    session.recent_writes = dict(recent[-_MOST_RECENT:])
    return [*session.recent_writes, *(each.call.id for each in open_calls if each.call.writes)]


def least_idle_time(session: SessionState) -> timedelta:
    """Keeps the session open while its writes count as repeats, since the next session would not know them."""
    return _REPEAT_WINDOW if session.recent_writes else timedelta(0)
