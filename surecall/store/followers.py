"""What follows a waiting call to its end: a card in a chat, or a notifier that has asked for the notice `ended`.

The transaction that changes a wait marks its followers as due, so none is missed, whatever ended the wait.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, select

from surecall._utils.text import digest
from surecall.protocol.payloads import Notice
from surecall.protocol.reasons import Language
from surecall.store import rates
from surecall.store.database import clock, insert_new
from surecall.store.statements import Statement
from surecall.store.tables import followers, pending

NEVER = 1e12
DIRECT = "@"  # before a member's id, in a place that is their own chat with the app
_MARK_DUE = Statement(
    followers.update().where(followers.c.call_id == bindparam("call")).values(changes=followers.c.changes + 1)
)


@dataclass(frozen=True, kw_only=True)
class Follower:
    id: str
    call_id: str
    run_id: str
    digest: str  # of the last version of the call that waited for a decision
    service: str  # a messenger's name, or what `of_agent` gives
    notifier: int
    place: str = ""
    language: Language = "en"
    notice: Notice = "new"
    posted_as: str = ""  # what the messenger knows the card by
    shown: str = ""  # a digest of what the card says
    queued: dict[str, str] = field(default_factory=dict)  # who made each decision that no worker answered, by its id
    is_replaced: bool = False
    changes: int = 0
    failures: int = 0
    problem: str = ""
    at: float = 0
    due_at: float = 0
    not_before: float = 0


def of_agent(name: str) -> str:
    return f"agent:{name}"


def add(connection: Connection, new: Follower, after: float = 0) -> None:
    """It is left alone for `after` seconds, or until it is added again. Adding it again changes nothing else."""
    waiting = select(pending.c.call_id).where(pending.c.call_id == new.call_id)
    connection.execute(waiting.with_for_update())  # a change that is under way would not see the new row
    now = clock(connection)
    if not insert_new(connection, followers, {**asdict(new), "at": now, "due_at": now, "not_before": now + after}):
        _update(connection, followers.c.id == new.id, due_at=now, not_before=now + after)


def get(connection: Connection, id: str) -> Follower | None:
    return _first(connection, select(followers).where(followers.c.id == id))


def mark_due(connection: Connection, call_ids: Collection[str], **values: Any) -> None:
    _MARK_DUE.change(connection, *({"call": each, "due_at": 0, **values} for each in call_ids))


def note_queued(connection: Connection, call_id: str, decision_id: str, name: str) -> None:
    mark_due(connection, [call_id])  # which also locks the rows
    for each in connection.execute(select(followers).where(followers.c.call_id == call_id)).all():
        _update(connection, followers.c.id == each.id, queued={**each.queued, decision_id: name})


def add_duplicate(connection: Connection, card: Follower, posted_as: str) -> None:
    """For a card whose posting got no answer, so that it was posted again. A click is the first sign of it."""
    copy = {"id": digest(card.id, posted_as), "posted_as": posted_as, "shown": "", "is_replaced": True, "due_at": 0}
    insert_new(connection, followers, asdict(card) | copy)


def next_due(connection: Connection, service: str) -> Follower | None:
    """A card that may be stale comes before one that is not posted yet."""
    now, own = clock(connection), followers.c
    query = select(followers).where(own.service == service, own.due_at <= now, own.not_before <= now)
    is_held = rates.held_for(connection, _api(service)) > 0
    return None if is_held else _first(connection, query.order_by(own.posted_as == "", own.due_at, own.at).limit(1))


def take(connection: Connection, service: str, seconds: float) -> Follower | None:
    """Of all processes, one at a time tells a service, for at most `seconds`."""
    rates.lock(connection, _api(service))
    if due := next_due(connection, service):
        rates.hold(connection, _api(service), seconds)
    return due


def finish(connection: Connection, /, taken: Follower, pause: float, again_in: float | None, **values: Any) -> None:
    """Lets the next one be taken after `pause`. This one stays due if its call has changed meanwhile."""
    rates.hold(connection, _api(taken.service), pause, or_longer=False)
    now, own = clock(connection), followers.c
    retry = {"not_before": now + (again_in or 0)} if values.get("failures") else {}
    _update(connection, own.id == taken.id, **values, **retry)
    unchanged = (own.id == taken.id) & (own.changes == taken.changes)
    _update(connection, unchanged, due_at=NEVER if again_in is None else now + again_in)
    if values.get("posted_as") and not taken.posted_as:
        same = (own.call_id == taken.call_id) & (own.service == taken.service) & (own.place == taken.place)
        _update(connection, same & (own.at < taken.at), is_replaced=True, due_at=0)


def troubles(connection: Connection, seconds: float) -> dict[str, str]:
    """For each service that has failed a waiting call's card, or left it unposted this long: the error, or ""."""
    own, waits = followers.c, followers.join(pending, pending.c.call_id == followers.c.call_id)
    is_late = (own.posted_as == "") & (own.due_at < NEVER) & (own.at < clock(connection) - seconds)
    query = select(own.service, own.problem).select_from(waits).where(own.place != "", is_late | (own.problem != ""))
    return dict(connection.execute(query.distinct().order_by(own.problem)).all())


def _api(service: str) -> str:
    return f"notices of {service}"


def _first(connection: Connection, query: Any) -> Follower | None:
    row = connection.execute(query).mappings().first()
    return Follower(**row) if row else None


def _update(connection: Connection, which: ColumnElement[bool], **values: Any) -> None:
    connection.execute(followers.update().where(which).values(values))
