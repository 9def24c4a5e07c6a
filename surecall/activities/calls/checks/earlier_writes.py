"""What the model and the approvers are told of an earlier write of the same thing."""

from datetime import UTC, datetime

from sqlalchemy import Connection

from surecall._utils.text import clip, fold
from surecall.activities.calls.checks.candidate import Candidate
from surecall.core.reservations import Conflict
from surecall.core.write import Write
from surecall.guards.refusal import Refusal
from surecall.protocol.payloads import EarlierWrite
from surecall.protocol.reasons import reason
from surecall.protocol.runs import RunRef
from surecall.store import ledger, readers, runs
from surecall.store.accounts import Person
from surecall.store.current_facts import ALIKE_SECONDS, RESULT_CHARS
from surecall.tools.shaping import preview

_NAMED_ITEMS = 20


async def refusal(candidate: Candidate, conflict: Conflict, found: list[Conflict]) -> Refusal:
    tool, key, holder = candidate.tool.name, candidate.tool.policy.key, conflict.holder
    if holder is None or conflict.kind != "taken":
        return Refusal("outcome_unknown", reason("earlier_in_doubt", tool=tool))
    facts = {"tool": tool, "time": datetime.fromtimestamp(holder.at, candidate.ctx.timezone).isoformat(" ", "seconds")}
    shared = (each.reservation for each in found if each.kind == "taken" and each.reservation.kind == "key")
    if items := list(dict.fromkeys(" ".join(each.per.values()) for each in shared if each.per)):
        more = f" and {len(items) - _NAMED_ITEMS} more" if len(items) > _NAMED_ITEMS else ""
        why = reason("duplicate_items", items=", ".join(items[:_NAMED_ITEMS]) + more, **facts)
    else:
        why = reason("duplicate", key=" and ".join(key.parameters), **facts) if key else reason("repeated", **facts)
    write, is_readable = await candidate.store.read(_load, holder.write_id, candidate.run)
    if write and write.known and is_readable:
        why = why.and_also(reason("earlier_result", result=clip(write.known.text, RESULT_CHARS)))
    return Refusal("duplicate", why)


async def show_earlier_write(candidate: Candidate) -> None:
    call = candidate.call  # an item is shown to people if any item of its batch needs them
    is_shown = candidate.stage != "last_check" if call.item else candidate.needs_people
    if call.writes and is_shown and not call.undoes:
        candidate.details.earlier = await candidate.store.read(_earlier, candidate)


def _earlier(connection: Connection, candidate: Candidate) -> EarlierWrite | None:
    taken, run = candidate.taken, candidate.run
    if taken and (holder := taken.holder):
        id, at, run_id, call_id = holder.write_id, holder.at, holder.run_id, holder.call_id
    elif alike := ledger.latest_alike(connection, candidate.fingerprint, ALIKE_SECONDS, run.root_id):
        id, at, run_id, call_id = alike.id, alike.done_at, alike.run.id, alike.call.id
    else:
        return None
    earlier = EarlierWrite(
        same="key" if taken and taken.reservation.kind == "key" else "arguments",
        at=datetime.fromtimestamp(at, UTC),
        run_id=run_id,
        call_id=call_id,
    )
    write, is_readable = _load(connection, id, run)
    candidate.repeats_own = write is not None and fold(write.run.user) == fold(run.user)
    if write and write.known and (is_readable or any(rule.approvers for rule in candidate.rules)):
        room = min(RESULT_CHARS, candidate.checking.room // 4)
        earlier.arguments, earlier.result = preview(write.call.received, room), clip(write.known.text, room)
    return earlier


def _load(connection: Connection, id: str, reader: RunRef) -> tuple[Write | None, bool]:
    """Returns the write, unless it was pruned, and whether this run's user may read the run that made it."""
    if (write := ledger.get(connection, id)) is None or write.is_pruned:
        return None, False
    run = runs.get(connection, write.run.id)
    person = Person.model_construct(name=reader.user, roles=reader.roles, tenant=reader.tenant)  # it may have no name
    return write, run.root_id == reader.root_id or readers.may_read(connection, person, run)
