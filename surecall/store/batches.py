"""A batch's items, and how far each has come. The ledger has the last word on what became of their writes.

new ─▶ checked ─▶ ready ─▶ (deferred) ─▶ ended
"""

import hashlib
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, select, tuple_

from surecall._utils.text import digest, dumps
from surecall.core.reservations import Reservation
from surecall.core.write import Write
from surecall.protocol.batches import NOT_RUN, Batch, Stage
from surecall.protocol.calls import ApprovalRule, Call, CallResult, Vote
from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import HAPPENED, BatchDetails, BatchItem
from surecall.protocol.runs import RunRef
from surecall.store.database import insert_all_new, insert_new
from surecall.store.tables import batch_items, batches, writes

Flag = Literal["", "refused", "repeat", "beyond"]

_ITEM = batch_items.c
_ONE = (_ITEM.batch_id == bindparam("batch"), _ITEM.number == bindparam("item"))
_UPDATE = batch_items.update().where(*_ONE)
_WRITE_STATE = select(writes.c.state).where(writes.c.id == _ITEM.write_id).scalar_subquery()
_RECORDED = case((_ITEM.stage == "ended", _ITEM.outcome), (_ITEM.stage == "dropped", "dropped"), else_="")
_OUTCOME = case(
    {
        "happened": case((_RECORDED.in_(HAPPENED), _RECORDED), else_="ok"),
        "failed": case((_RECORDED.in_(("", "outcome_unknown", "accepted", *HAPPENED)), "failed"), else_=_RECORDED),
        "in_doubt": case((_ITEM.stage == "ended", "outcome_unknown"), else_=""),
        "undone": "undone",
    },
    value=_WRITE_STATE,
    else_=_RECORDED,
)
_FINAL = (*HAPPENED, "accepted", "undone", "rejected", "duplicate", "dry_run")


class StoredBatch(HistoryModel):
    batch: Batch
    run: RunRef  # without its context
    total: int
    details: BatchDetails | None = None  # as of its first review, or of an edit of that
    is_paused: bool = False


class Approved(HistoryModel):
    """The votes that released an item."""

    votes: list[Vote] = []
    waited: float = 0
    expires_at: float | None = None  # after that, it no longer covers a resume


class StoredItem(HistoryModel):
    number: int
    stage: Stage = "new"
    input: dict[str, Any] = {}  # with its secrets, until it has passed its checks
    shown: dict[str, Any] = {}
    runs_as: dict[str, Any] | None = None
    call: Call | None = None
    reservations: list[Reservation] = []
    amounts: dict[str, Decimal] = {}
    beyond: dict[str, ApprovalRule] = {}  # what it needs because of the items before it, by the reason's name
    flag: Flag = ""
    tries: int = 0
    is_last: bool = False  # it runs after the others, which decide whether it fits its limits
    approval: Approved | None = None
    outcome: str = ""
    said: CallResult | None = None  # its result, or what is unusual about it

    @property
    def rank(self) -> int:
        """What has been tried less often goes first, so that a resume gets past items that always fail."""
        return 2 * self.tries + self.is_last

    @property
    def is_listed(self) -> bool:
        """Whether those who are asked about the batch are shown it: it waits for them, or its checks have ended it."""
        return self.stage == "checked" or (self.stage == "ended" and bool(self.call and self.call.settled))

    @property
    def whole_call(self) -> Call:
        assert self.call is not None
        call = self.call.with_rules([*self.call.rules, *self.beyond.values()])
        call.reasons = list(dict.fromkeys([*call.reasons, *self.beyond]))
        return call

    def as_shown(self, outcome: str = "") -> BatchItem:
        is_stale = self.outcome not in ("", outcome) and outcome != "dropped"  # it was settled or undone since
        said, call = None if is_stale else self.said, self.call or Call(id="", tool="")
        return BatchItem(
            number=self.number,
            arguments=self.shown,
            outcome=outcome,
            detail=str(said.reason) if said else "",
            cause=said and said.cause,
            call_id=call.id,
            runs_as=self.runs_as,
            preview=call.details.preview,
            previous_preview=call.details.previous_preview,
        )


def begin(connection: Connection, stored: StoredBatch) -> None:
    row = {"id": stored.batch.id, "run_id": stored.run.id, "tenant": stored.run.tenant, "body": dumps(stored.plain())}
    insert_new(connection, batches, row)


def get(connection: Connection, id: str) -> StoredBatch | None:
    body = connection.execute(select(batches.c.body).where(batches.c.id == id)).scalar()
    return StoredBatch.model_validate_json(body) if body else None


def change(connection: Connection, /, id: str, **changes: Any) -> None:
    if (stored := get(connection, id)) and stored != (changed := stored.model_copy(update=changes)):
        connection.execute(batches.update().where(batches.c.id == id), {"body": dumps(changed.plain())})


def add(connection: Connection, id: str, run: RunRef, items: Sequence[StoredItem]) -> None:
    place = {"batch_id": id, "run_id": run.id, "tenant": run.tenant}
    if items:
        insert_all_new(connection, batch_items, [{**place, "number": each.number, **_row_of(each)} for each in items])


def put(connection: Connection, id: str, items: Sequence[StoredItem], were: Collection[Stage]) -> bool:
    """Stores all or none: an activity that was given up for lost may have moved one on meanwhile."""
    which = (_ITEM.batch_id == id, _ITEM.number.in_([each.number for each in items]))
    if set(connection.execute(select(_ITEM.stage).where(*which).with_for_update()).scalars()) - set(were):
        return False
    if items:
        connection.execute(_UPDATE, [{"batch": id, "item": each.number, **_row_of(each)} for each in items])
    return True


def _row_of(item: StoredItem) -> dict[str, Any]:
    """`stage` and `approval` are changed for many items at once, so only their columns have them."""
    call = item.call and item.whole_call
    has_write = call and call.writes and not call.settled
    return {
        "stage": item.stage,
        "approval": dumps(item.approval.plain()) if item.approval else "",
        "rank": item.rank,
        "write_id": call.write_id if call and has_write else "",
        "digest": digest(call.digest, call.preview_digest, call.reasons, item.is_last) if call else "",
        "outcome": item.outcome,
        "flag": item.flag,
        "size": abs(float(next(iter(item.amounts.values()), 0))),
        "shown": " ".join(_words([item.shown, call and call.details.preview])).casefold(),
        "body": item.model_dump_json(exclude_defaults=True, exclude={"stage", "approval"}),
    }


def _words(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [word for each in (value.values() if isinstance(value, dict) else value) for word in _words(each)]
    return [] if value is None else [value if isinstance(value, str) else dumps(value)]


def _load(connection: Connection, id: str, *which: Any, order: Any = (_ITEM.number,), **page: int) -> list[Any]:
    query = select(_ITEM.body, _ITEM.stage, _ITEM.approval, _OUTCOME).where(_ITEM.batch_id == id, *which)
    found = []
    for body, stage, approval, outcome in connection.execute(
        query.order_by(*order).limit(page.get("most")).offset(page.get("skip"))
    ):
        item = StoredItem.model_validate_json(body)
        item.stage, item.approval = stage, Approved.model_validate_json(approval) if approval else None
        found.append((item, outcome))
    return found


def _in(stages: Collection[Stage]) -> ColumnElement[bool]:
    return _ITEM.stage.in_(stages).is_(True)  # IS TRUE keeps the planner on the key, which gives the order


def page(connection: Connection, id: str, stages: Collection[Stage], after: int, most: int) -> list[StoredItem]:
    return [item for item, _ in _load(connection, id, _in(stages), _ITEM.number > after, most=most)]


def numbered(connection: Connection, id: str, numbers: Collection[int]) -> list[StoredItem]:
    return [item for item, _ in _load(connection, id, _ITEM.number.in_(numbers))]


def in_turn(connection: Connection, id: str, stage: Stage, after: tuple[int, int], most: int) -> list[StoredItem]:
    place = (_ITEM.rank, _ITEM.number)
    found = _load(connection, id, _ITEM.stage == stage, tuple_(*place) > after, order=place, most=most)
    return [item for item, _ in found]


def to_run_again(connection: Connection, id: str, after: int, most: int) -> list[StoredItem]:
    """Those that were released and have not ended, and those that are known not to have happened."""
    has_no_effect = func.coalesce(_WRITE_STATE, "prepared").in_(["prepared", "failed"])
    which = _in(["ready"]) | (_in(["ended"]) & has_no_effect & _OUTCOME.not_in(_FINAL))
    return [item for item, _ in _load(connection, id, which, _ITEM.number > after, most=most)]


def digest_of_checked(connection: Connection, id: str) -> str:
    """Of every item that waits, with its preview and the reasons for which it needs people."""
    whole = hashlib.sha256()
    query = select(_ITEM.number, _ITEM.digest).where(_ITEM.batch_id == id, _in(["checked"])).order_by(_ITEM.number)
    for number, own in connection.execute(query):
        whole.update(f"{number}:{own},".encode())
    return whole.hexdigest()[:32]


def release(connection: Connection, id: str, approval: Approved) -> int:
    waiting = batch_items.update().where(_ITEM.batch_id == id, _ITEM.stage == "checked")
    return connection.execute(waiting, {"stage": "ready", "approval": dumps(approval.plain())}).rowcount


def count(connection: Connection, id: str, *which: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).where(_ITEM.batch_id == id, *which)).scalar_one()


def count_checked(connection: Connection, id: str) -> int:
    return count(connection, id, _ITEM.stage == "checked")


def has_released(connection: Connection, id: str) -> bool:
    return count(connection, id, (_ITEM.approval != "") | (_ITEM.rank > 1)) > 0


def counts(connection: Connection, id: str, stages: Collection[Stage] = ()) -> dict[str, int]:
    """By outcome, the most frequent first. Those that have yet to end are under the empty text."""
    found = select(_OUTCOME.label("now")).where(_ITEM.batch_id == id, *([_in(stages)] if stages else [])).subquery()
    rows = connection.execute(select(found.c.now, func.count()).group_by(found.c.now)).all()
    return dict(sorted(((row[0], row[1]) for row in rows), key=lambda row: (-row[1], row[0])))


def flags(connection: Connection, id: str) -> dict[str, int]:
    query = select(_ITEM.flag, func.count()).where(_ITEM.batch_id == id, _ITEM.stage != "dropped").group_by(_ITEM.flag)
    return {row[0]: row[1] for row in connection.execute(query)}


def in_doubt(connection: Connection, id: str) -> dict[int, str]:
    """The calls whose writes wait for a verdict, by their items' numbers."""
    query = select(_ITEM.number, writes.c.call_id).join_from(batch_items, writes, writes.c.id == _ITEM.write_id)
    which = (_ITEM.batch_id == id, (writes.c.state == "in_doubt").is_(True), ~writes.c.has_caller)
    return {row[0]: row[1] for row in connection.execute(query.where(*which).order_by(_ITEM.number))}


def _matching(show: str, text: str) -> list[ColumnElement[bool]]:
    """`show` is a flag, an outcome, or one of the words here."""
    views: dict[str, list[ColumnElement[bool]]] = {
        "": [],
        "largest": [_ITEM.flag != "refused", _ITEM.stage != "dropped"],
        "kept": [_ITEM.stage != "dropped"],
        "not_done": [_OUTCOME.not_in([*HAPPENED, "accepted", "dropped", ""])],
        **{flag: [_ITEM.flag == flag, _ITEM.stage != "dropped"] for flag in ("refused", "repeat", "beyond")},
    }
    words = [_ITEM.shown.contains(word, autoescape=True) for word in text.casefold().split()]
    return [*views.get(show, [_OUTCOME.is_not_distinct_from(show)]), *words]


def find(
    connection: Connection, /, id: str, show: str = "", text: str = "", *, after: int = 0, **page: int
) -> list[tuple[StoredItem, str]]:
    """Each with its outcome as it is known now."""
    orders: dict[str, Any] = {"largest": [_ITEM.size.desc()], "not_done": [_ITEM.outcome == NOT_RUN]}
    order = (*orders.get(show, ()), _ITEM.number)
    return _load(connection, id, *_matching(show, text), _ITEM.number > after, order=order, **page)


def count_found(connection: Connection, id: str, show: str, text: str = "") -> int:
    return count(connection, id, *_matching(show, text))


def happened(connection: Connection, run_id: str, most: int) -> tuple[list[Write], int]:
    """A batch's first writes that happened, and how many did."""
    of_items = writes.c.id.in_(select(_ITEM.write_id).where(_ITEM.batch_id == run_id))
    which = (of_items, writes.c.state.in_(["happened", "undone"]).is_(True))
    bodies = connection.execute(select(writes.c.body).where(*which).order_by(writes.c.started_at).limit(most)).scalars()
    first = list(map(Write.model_validate_json, bodies))
    return first, connection.execute(select(func.count()).where(*which)).scalar_one()


def writes_to_undo(connection: Connection, id: str) -> list[str]:
    """From the last item to the first. A write that an item only repeated is not the batch's to take back."""
    own = select(writes.c.id).where(writes.c.id == _ITEM.write_id, writes.c.run_id == id).exists()
    which = (_ITEM.batch_id == id, own, _WRITE_STATE.not_in(["prepared", "failed", "undone", "tried"]))
    return list(connection.execute(select(_ITEM.write_id).where(*which).order_by(_ITEM.number.desc())).scalars())
