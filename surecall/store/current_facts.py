"""A waiting call's earlier write and limits as they are now, and not as they were when it began to wait."""

from datetime import UTC, datetime
from decimal import Decimal

from sqlalchemy import Connection, select

from surecall._utils.text import clip, digest, fold
from surecall.core.reservations import Reservation, Usage
from surecall.protocol.payloads import EarlierWrite, Waiting
from surecall.store import ledger, pending, reservations, tables
from surecall.store.database import clock

ALIKE_SECONDS = 86400
RESULT_CHARS = 1000


def as_of_now(connection: Connection, call: Waiting) -> Waiting:
    table = tables.pending
    query = select(table.c.body, table.c.asked_at).where(table.c.call_id == call.call_id)
    row = connection.execute(query).first() if call.kind == "approval" else None
    if row is None or row.body["digest"] != call.digest or "watch" not in row.body:
        return call
    watch = pending.Watch(**row.body["watch"])
    wanted = [each for each in map(Reservation.model_validate, watch.reserves) if each.kind != "lock"]
    usage = reservations.usage(connection, wanted, watch.write_id, clock(connection))
    since = max(row.asked_at, call.earlier.at.timestamp() + 0.001 if call.earlier else 0)
    changes: dict[str, object] = {"earlier": _earlier(connection, call, watch, wanted, usage, since) or call.earlier}
    limits = [each for each in wanted if each.kind == "limit"][: len(call.limits)]
    if [each.name for each in limits] == [each.name for each in call.limits]:
        used = (usage.totals.get(each.resource, Decimal(0)) for each in limits)
        changes["limits"] = [each.model_copy(update={"used": it}) for each, it in zip(call.limits, used, strict=True)]
    return call.model_copy(update=changes)


def _earlier(
    connection: Connection, call: Waiting, watch: pending.Watch, wanted: list[Reservation], usage: Usage, since: float
) -> EarlierWrite | None:
    holders: list[tuple[float, str, str]] = [
        (holder.at, each.kind, holder.write_id)
        for each in wanted
        for holder in usage.holders.get(each.resource, ())
        if each.kind != "limit" and holder.state == "happened"
    ]
    if watch.fingerprint and (alike := ledger.latest_alike(connection, watch.fingerprint, ALIKE_SECONDS, "")):
        holders += [(alike.done_at, "alike", alike.id)] * (alike.id != watch.write_id)
    at, kind, write_id = max(holders, key=lambda each: (each[0], each[1] == "key"), default=(0.0, "", ""))
    if at < since or (write := ledger.get(connection, write_id)) is None:
        return None
    earlier = EarlierWrite(
        same="key" if kind == "key" else "arguments",
        at=datetime.fromtimestamp(at, UTC),
        run_id=write.run.id,
        call_id=write.call.id,
    )
    if write.known and not write.is_pruned and (call.approvers or fold(write.run.user) == fold(call.user)):
        earlier.arguments, earlier.result = write.call.received, clip(write.known.text, RESULT_CHARS)
    return earlier


def news(connection: Connection, call_id: str) -> str:
    """A mark of what may be a new reason to ask, or nothing. Only the call's run can tell whether it is one."""
    if (asked := pending.get(connection, call_id)) is None:
        return ""
    was, now = (
        [each.earlier and each.earlier.call_id, [use.used + use.amount > use.most for use in each.limits]]
        for each in (asked, as_of_now(connection, asked))
    )
    return digest(now) if now != was else ""
