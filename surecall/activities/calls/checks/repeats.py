"""Which write a call is: one that its turn has made already, or a new one."""

import math

from surecall._utils.text import clip, digest, dumps
from surecall.activities.calls.checks.candidate import Candidate
from surecall.activities.calls.checks.spellings import relation
from surecall.activities.calls.results import edit_note, record_result
from surecall.core.write import Failed, InDoubt, Prepared, Write
from surecall.guards.refusal import Refusal
from surecall.protocol import records
from surecall.protocol.reasons import reason
from surecall.store import ledger


async def related_writes(candidate: Candidate) -> list[Write]:
    if candidate.related is None:
        intents = (candidate.exact_intent, candidate.checking.edited_to)
        candidate.related = await candidate.store.read(ledger.related, candidate.run.root_id, candidate.call, *intents)
    return candidate.related


def _is_of_this_turn(candidate: Candidate, write: Write) -> bool:
    return write.run.turn == candidate.run.turn or write.call.id in (candidate.checking.recent_writes or ())


async def _equal_writes(candidate: Candidate) -> list[Write]:
    """With one that began as an equal proposal, and was then edited."""
    intents = {candidate.call.intent, candidate.exact_intent, candidate.checking.edited_to} - {""}
    return [each for each in await related_writes(candidate) if each.call.intent in intents]


async def refuse_what_was_refused(candidate: Candidate) -> None:
    for each in candidate.checking.waiting if not candidate.tool.policy.repeatable else ():
        if each.intent and each.intent == candidate.call.intent:
            raise Refusal("duplicate", reason("same_still_waits", id=each.id))
    for write in await _equal_writes(candidate) if candidate.call.writes else ():
        if getattr(write.state, "is_rejected", False) and _is_of_this_turn(candidate, write):
            raise Refusal("rejected", reason("rejected_before"))
        is_left_in_doubt = write.caller is None and write.known and write.known.outcome == "outcome_unknown"
        if is_left_in_doubt and await relation(candidate, write.call, write.run.id) != "different":
            raise Refusal("outcome_unknown", reason("earlier_in_doubt", tool=candidate.call.tool))


async def find_write(candidate: Candidate) -> None:
    """Gives the call the id of its write. It follows from the call's place in the run, so a reset gives the same."""
    call, checking, run = candidate.call, candidate.checking, candidate.run
    if call.delegate or candidate.tool.policy.repeatable:
        original, candidate.is_counted = candidate.original, candidate.original is None
        place: list[object] = [original.write_id] if original else [run.lineage, checking.occurrences[call.intent] + 1]
        call.write_id = checking.write_id or digest(call.intent, run.turn, *place)
    elif call.writes:
        equal = [each for each in await _equal_writes(candidate) if _is_of_this_turn(candidate, each)]
        started = [each for each in equal if not isinstance(each.state, Prepared)]
        open_calls = [each for each in checking.open_writes if each.intent in (call.intent, checking.edited_to)]
        leaders = [each for each in open_calls if await relation(candidate, each, run.id) == "same"]
        if earlier := await _repeated(candidate, started):
            _repeat(candidate, earlier)
        else:
            place = [candidate.exact_intent, call.step] if started or open_calls else []
            call.write_id = checking.write_id or digest(call.intent, run.turn, *place)
        if leaders and not candidate.is_decided:
            candidate.is_decided, call.equal_to = True, leaders[-1].id
            checking.work.record(records.Validated(outcome="ok", repeat=True), call)


async def _repeated(candidate: Candidate, started: list[Write]) -> Write | None:
    """An equal write of this turn is repeated, unless another write has come between the two."""
    call, known = candidate.call, await related_writes(candidate)
    if sent_before := next((each for each in known if each.id == call.write_id and each.known), None):
        return sent_before
    same = [each for each in started if await relation(candidate, each.call, each.run.id) == "same"]
    same.sort(key=lambda each: each.call.step)
    if not same or same[-1].call.step >= call.step:  # as after a reset
        return next((each for each in same if each.call.step >= call.step), None)
    last = same[-1]
    has_gap = any(last.call.step < step < call.step for step in await _steps_since(candidate, last.attempt.started_at))
    return None if has_gap and not isinstance(last.state, InDoubt) else last


async def _steps_since(candidate: Candidate, moment: float) -> list[list[int]]:
    """Of the run's writes that started since then. What is read serves the calls that are checked with this one."""
    read = candidate.checking.steps
    if moment < min(read, default=math.inf):
        found = await candidate.store.read(ledger.of_family, candidate.run.root_id, since=moment)
        read[moment] = [(each.attempt.started_at, each.call.step) for each in found]
    return [step for at, step in read[min(read)] if at >= moment]


def _repeat(candidate: Candidate, earlier: Write) -> None:
    """If the write is not settled yet, the call's attempt takes it up."""
    call, work, result = candidate.call, candidate.checking.work, earlier.known
    call.write_id = earlier.id
    if result is None or result.outcome == "outcome_unknown":
        return
    if candidate.original:
        call.repeats = earlier.call.id
        return
    is_edited = earlier.call.edited and earlier.call.intent != call.intent and not isinstance(earlier.state, Failed)
    result = result.model_copy(update={"note": f"{result.note} {edit_note(earlier.call) if is_edited else ''}".strip()})
    work.record(records.Validated(outcome="ok", repeat=True), call)
    candidate.is_decided, call.settled = True, record_result(work, call, result, repeat_of=earlier.call.id)


async def hold_back_after_doubt(candidate: Candidate) -> None:
    """Asks a person about further calls of a tool that has a write in doubt.

    A model that gets no result tries again in other words, and only a person can tell that from a new request.
    """
    call = candidate.call
    for write in await related_writes(candidate) if call.writes and not call.undoes else ():
        is_put_to_people = isinstance(write.state, InDoubt) and (write.caller is None or write.caller.is_waiting)
        if (
            is_put_to_people
            and write.id != call.write_id
            and write.call.owner == call.owner
            and candidate.runtime.find(write.call.tool) is candidate.tool
        ):
            shown = clip(dumps(write.call.received), 300)
            candidate.ask(f"doubt:{write.id}", why=reason("other_call_in_doubt", tool=call.tool, arguments=shown))


async def remember(candidate: Candidate) -> None:
    """Remembers a call that has passed, so that later calls of the turn are recognised as its repeats."""
    call, checking = candidate.call, candidate.checking
    if candidate.is_counted:
        checking.occurrences[call.intent] += 1
        checking.repeatable.append(call.intent)
    if call.writes:
        checking.open_writes.append(call)
