"""What the ledger says of a run's writes, for its result and for a parent agent's model."""

from sqlalchemy import Connection

from surecall._utils.text import clip, dumps
from surecall.core.write import Undone, Unsettled, Write
from surecall.protocol.calls import Call
from surecall.protocol.limits import INLINE_WRITE_BYTES, MAX_FAILED_WRITES
from surecall.protocol.messages import Closed
from surecall.protocol.payloads import SUCCEEDED, CallRecord, Seal
from surecall.protocol.runs import RunRef
from surecall.store import batches, ledger
from surecall.tools.shaping import preview

_IN_DOUBT = "It is not known whether this write happened."
_NAMED_TO_THE_MODEL = 20
_MOST_LOADED = 1500


def _real_writes(connection: Connection, run: RunRef, via: list[str]) -> list[Write]:
    return [each for each in ledger.of_family(connection, run.root_id, via) if not each.run.dry_run]


def with_writes(connection: Connection, run: RunRef, seal: Seal) -> Closed:
    return _with(_real_writes(connection, run, run.via), seal)


def with_items(connection: Connection, run: RunRef, seal: Seal) -> Closed:
    """A batch may have far more writes than are worth loading. Its own report has those in doubt."""
    first, count = batches.happened(connection, run.id, _MOST_LOADED)
    closed = _with(first, seal)
    closed.writes_omitted += count - len(first)
    return closed


def _with(found: list[Write], seal: Seal) -> Closed:
    writes: list[CallRecord] = []
    in_doubt, omitted, used = [], 0, 0
    for write in found:
        if (known := write.known) is None or known.outcome == "outcome_unknown":
            in_doubt.append(write.call.record("outcome_unknown", _IN_DOUBT))
            in_doubt[-1].arguments = preview(in_doubt[-1].arguments, 200)
            continue
        result = write.state.result if isinstance(write.state, Undone) else known
        record = write.call.record(result.outcome, "" if result.outcome in SUCCEEDED else clip(result.text, 300))
        record.undone = isinstance(write.state, Undone)
        if used > INLINE_WRITE_BYTES // 2:
            record.arguments = {}
        used += len(record.model_dump_json().encode())
        if used <= INLINE_WRITE_BYTES:
            writes.append(record)
        else:
            omitted += 1
    return Closed(
        records=seal.records,
        hash=seal.hash,
        writes=writes,
        writes_omitted=omitted + len(in_doubt[MAX_FAILED_WRITES:]),
        in_doubt=in_doubt[:MAX_FAILED_WRITES],
    )


def settle_child(connection: Connection, run: RunRef, call: Call) -> str:
    """Gives up on the writes of a child agent that did not complete, and describes them for its parent's model."""
    happened: list[str] = []
    unknown: list[str] = []
    for write in _real_writes(connection, run, [*run.via, call.id]):
        if is_unsettled := isinstance(write.state, Unsettled) and not getattr(write.state, "accepted", None):
            ledger.end_caller(connection, write)
        (unknown if is_unsettled else happened).append(f"{write.call.tool} {dumps(preview(write.call.received, 400))}")
    lists = (("did happen, so do not repeat them", happened), ("may have happened, so do not try them again", unknown))
    return " ".join(f"[These of its writes {known}: {_listed(writes)}.]" for known, writes in lists if writes)


def _listed(writes: list[str]) -> str:
    more = len(writes) - _NAMED_TO_THE_MODEL
    return "; ".join(writes[:_NAMED_TO_THE_MODEL]) + (f"; and {more} more" if more > 0 else "")
