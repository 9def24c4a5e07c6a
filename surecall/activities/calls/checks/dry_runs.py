"""A write that is only tried: it passes every check, counts against the others of its trial, and does not run."""

from sqlalchemy import Connection

from surecall._utils.text import clip, dumps
from surecall.activities.calls.checks import conflicts as room
from surecall.activities.calls.checks.candidate import Candidate
from surecall.activities.calls.results import new_write
from surecall.core.reservations import conflicts
from surecall.guards.refusal import Refusal
from surecall.protocol.calls import CallResult
from surecall.protocol.errors import HandedBack
from surecall.protocol.reasons import reason
from surecall.store import trials
from surecall.store.database import clock, serialize_on

_TRIES = 5


async def stop_dry_run(candidate: Candidate) -> None:
    is_planned_item = candidate.call.item and not candidate.grant  # its batch is judged as a whole
    if is_planned_item or not (candidate.call.writes and candidate.trial):
        return
    if candidate.grant and candidate.stage == "last_check":  # it was approved before the trial began
        raise HandedBack("unfit")
    for _ in range(_TRIES):
        ending = _ending(candidate)
        is_counted = candidate.stage != "recovery" and not candidate.call.undoes
        if not is_counted or await candidate.store.write(_enter, candidate, ending.result(candidate.checking.secrets)):
            raise ending
        await room.require_room(candidate)  # another write has come between
        await room.refuse_unattended_repeat(candidate)
    raise Refusal("unavailable", reason("blocked_too_long"))


def _ending(candidate: Candidate) -> Refusal:
    people = dict.fromkeys(" or ".join(rule.approvers) or "the user" for rule in candidate.rules)
    why = reason("would_wait", people=" and by ".join(people)) if people else reason("would_run")
    if shown := candidate.details.preview:
        why = why.and_also(reason("its_preview", preview=clip(dumps(shown), 1000)))
    return Refusal("dry_run", why, would="wait" if people else "run")


def _enter(connection: Connection, candidate: Candidate, result: CallResult) -> bool:
    """One that would wait counts as approved."""
    wanted, scope, call = candidate.reservations, candidate.trial, candidate.call
    serialize_on(connection, [each.resource for each in trials.scoped(wanted, scope)])
    now, run = clock(connection), candidate.run.model_copy(update={"dry_run": True})
    found = conflicts(wanted, trials.usage(connection, wanted, scope, call.write_id, now), run.root_id, now)
    if any(each.kind != "busy" and each.reason not in candidate.demands for each in found):
        return False
    trials.enter(connection, new_write(candidate.runtime, run, call), trials.scoped(wanted, scope), result, now)
    return True
