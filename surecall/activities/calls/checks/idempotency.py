"""The checks that tell one write from another, so that none is made twice."""

from surecall._utils.text import digest, dumps, size
from surecall.activities.calls.checks.candidate import Candidate
from surecall.activities.calls.results import record_result, repeated
from surecall.guards.refusal import Refusal
from surecall.protocol.option_checks import seconds
from surecall.store import ledger, runs
from surecall.store.database import new_id
from surecall.tools.delegation import Delegate
from surecall.tools.shaping import preview


async def _intent(candidate: Candidate) -> str:
    run, tool = candidate.run, candidate.tool
    salt = await candidate.store.read(runs.salt, run.root_id) if tool.has_secrets else ""
    return digest(run.root_id, salt, tool.name, candidate.canonical)


async def identify(candidate: Candidate) -> None:
    """Gives the call its arguments, its tool's settings and its digest."""
    call, tool, arguments, room = candidate.call, candidate.tool, candidate.arguments, candidate.batch.room
    call.timeout, call.retries = seconds("timeout", tool.policy.timeout), tool.policy.retries
    call.arguments = preview(arguments.masked, room)
    call.given = None if arguments.input == arguments.approved else arguments.input
    if arguments.secrets or size(arguments.approved) + size(call.given or 0) > room:
        call.given, call.stored = None, new_id("a")
        candidate.batch.work.artifact(call.stored, dumps(arguments.model_dump(by_alias=True)).encode())
    if call.writes or call.stored or isinstance(tool, Delegate):
        intent = await _intent(candidate)
        call.intent = call.intent or intent  # an undo has its own
        call.digest = digest(call.id, intent) if call.writes else ""
    candidate.is_decided = candidate.original is not None and call.digest == candidate.original.digest


async def require_unchanged(candidate: Candidate) -> None:
    """A deployment may have come between the proposal and now."""
    call = candidate.call
    if call.writes and digest(call.id, await _intent(candidate)) != call.digest:
        raise Refusal(
            "invalid_arguments", f"{call.tool} now reads these arguments differently. Propose the call again."
        )


async def answer_repeat(candidate: Candidate) -> None:
    """Answers a write that this turn has seen before, and ties one that is still in doubt to its claim."""
    call, batch, repeatable, first = candidate.call, candidate.batch, candidate.tool.policy.repeatable, None
    for effect in await candidate.store.read(ledger.of_intent, call.intent) if call.writes else ():
        this_turn = effect.turn == candidate.run.turn
        if effect.state == "rejected" and this_turn:
            raise Refusal("rejected", "A person has already rejected this same call. Do not propose it again.")
        if effect.state == "abandoned" and this_turn:
            raise Refusal("outcome_unknown", "This same call may already have happened, so it is blocked.")
        if effect.state == "abandoned" or (effect.in_doubt and not repeatable):
            call.key = effect.key
        elif this_turn and not repeatable:
            first = effect.record or first
    if first is not None or (not repeatable and call.intent in batch.writes):
        candidate.is_decided = True
        batch.work.event("validated", call, outcome="ok", repeat=True)
        if first is None:
            call.twin_of = batch.writes[call.intent]
        else:
            call.settled = record_result(batch.work, call, repeated(first))


async def assign_key(candidate: Candidate) -> None:
    """The ledger key. Repeatable writes are counted along the transcript, so a reset arrives at the same keys."""
    call, batch, run, tool = candidate.call, candidate.batch, candidate.run, candidate.tool
    if original := candidate.original:
        call.key = digest(call.intent, run.turn, *([original.key] if tool.policy.repeatable else []))
        for effect in await candidate.store.read(ledger.of_intent, call.intent):
            call.key = effect.key if effect.in_doubt else call.key
    elif not call.key and (tool.policy.repeatable or isinstance(tool, Delegate)):
        batch.occurrences[call.intent] += 1
        batch.repeatable.append(call.intent)
        call.key = digest(call.intent, run.turn, run.lineage, batch.occurrences[call.intent])
    elif call.writes:
        call.key = call.key or digest(call.intent, run.turn)
    if call.writes:
        batch.writes[call.intent] = call.id
