"""What the model and the approvers are told of an earlier write of the same thing."""

from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import Connection

from surecall._utils.text import clip
from surecall.activities.calls.checks.candidate import Candidate
from surecall.guards.operations import KeyHolder
from surecall.guards.refusal import Refusal
from surecall.protocol.payloads import EarlierWrite
from surecall.protocol.runs import RunRef
from surecall.store import ledger, readers, runs
from surecall.store.accounts import Person
from surecall.store.ledger import Effect
from surecall.tools.shaping import preview

_ALIKE_SECONDS = 86400
_RESULT_CHARS = 1000


async def refusal(candidate: Candidate, holder: KeyHolder) -> Refusal:
    tool, key = candidate.tool.name, candidate.tool.policy.key
    operation = f"{tool} for this {' and '.join(key.parameters if key else ())}"
    if holder.state != "happened":
        return Refusal(
            "outcome_unknown",
            f"It is not known whether an earlier {operation} happened, so this call did not run. "
            "Do not try it again: tell the user that a person must look into it.",
        )
    when = datetime.fromtimestamp(holder.at, candidate.ctx.timezone).isoformat(" ", "seconds")
    write, is_readable = await candidate.store.read(_load, holder.effect_key, candidate.run)
    result = f" Its result was: {clip(write.record.text, _RESULT_CHARS)}" if write and write.record else ""
    return Refusal(
        "duplicate",
        f"The {operation} already happened, at {when}, so it was not made again. Tell the user."
        + (result if is_readable else ""),
    )


async def show_earlier_write(candidate: Candidate) -> None:
    if candidate.call.writes and candidate.needs_people and not candidate.call.undoes:
        candidate.briefing.earlier = await candidate.store.read(_earlier, candidate)


def _earlier(connection: Connection, candidate: Candidate) -> EarlierWrite | None:
    same: Literal["key", "arguments"]
    if holder := candidate.holder:
        same, effect_key, at, run_id, call_id = "key", holder.effect_key, holder.at, holder.run_id, holder.call_id
    elif alike := ledger.latest_alike(
        connection, candidate.operation.fingerprint, _ALIKE_SECONDS, candidate.run.root_id
    ):
        same, effect_key, at, run_id, call_id = "arguments", alike.key, alike.recorded_at, alike.run_id, alike.call.id
    else:
        return None
    earlier = EarlierWrite(same=same, at=datetime.fromtimestamp(at, UTC), run_id=run_id, call_id=call_id)
    write, is_readable = _load(connection, effect_key, candidate.run)
    has_approvers = any(rule and rule.approvers for rule in (candidate.rule, *candidate.demands.values()))
    if write and write.record and (is_readable or has_approvers):
        room = min(_RESULT_CHARS, candidate.batch.room // 4)
        earlier.arguments, earlier.result = preview(write.call.received, room), clip(write.record.text, room)
    return earlier


def _load(connection: Connection, effect_key: str, reader: RunRef) -> tuple[Effect | None, bool]:
    """Returns the write, unless it was pruned, and whether this run's user may read the run that made it."""
    if (write := ledger.get(connection, effect_key)) is None:
        return None, False
    run = runs.get(connection, write.run_id)
    person = Person.model_construct(name=reader.user, roles=reader.roles, tenant=reader.tenant)  # it may have no name
    return write, run.root_id == reader.root_id or readers.may_read(connection, person, run)
