"""The checks that tell one write from another, so that none is made twice."""

from surecall._utils.text import clip, digest, dumps, size
from surecall.activities.calls.checks.candidate import Candidate
from surecall.activities.calls.results import edit_note, record_result
from surecall.guards.refusal import Refusal
from surecall.protocol.calls import ApprovalRule
from surecall.protocol.limits import HOOK_SECONDS
from surecall.protocol.option_checks import seconds
from surecall.store import ledger, pending, runs
from surecall.store.database import new_id
from surecall.store.ledger import Effect
from surecall.tools.delegation import Delegate
from surecall.tools.shaping import preview


async def salt_for(candidate: Candidate) -> str:
    """Returns a salt that keeps a secret from being guessed from a digest in the history."""
    return await candidate.store.read(runs.salt, candidate.run.root_id) if candidate.tool.has_secrets else ""


def _digest(candidate: Candidate, salt: str) -> str:
    call, name = candidate.call, candidate.tool.name
    if not call.shows_input:
        return digest(call.id, digest(candidate.run.root_id, salt, name, candidate.canonical))
    return digest(call.id, salt, name, candidate.arguments.input, candidate.rendered)


async def identify(candidate: Candidate) -> None:
    """Gives the call its arguments, its tool's settings, its digest and its intent, a hash that equal writes share."""
    call, tool, run, arguments = candidate.call, candidate.tool, candidate.run, candidate.arguments
    policy, room, salt = tool.policy, candidate.batch.room, await salt_for(candidate)
    call.timeout, call.retries, call.via = seconds("timeout", policy.timeout), policy.retries, run.via
    call.serial = call.writes and bool(policy.validate or candidate.batch.runtime.policies(run))
    call.hook_seconds = HOOK_SECONDS * candidate.batch.runtime.hook_count(tool, run)
    is_large = size(arguments.input) + size(arguments.runs_as) > room
    room //= 2 if is_large and arguments.runs_as is not None else 1
    call.arguments = preview(arguments.masked, room)
    call.runs_as = None if arguments.masked_runs_as is None else preview(arguments.masked_runs_as, room)
    if arguments.secrets or is_large:
        call.stored = new_id("a")
        body = arguments.model_dump(by_alias=True, warnings=False)
        candidate.batch.work.artifact(call.stored, dumps(body).encode())
    if isinstance(tool, Delegate):
        call.delegate, call.share = tool.agent.name, tool.share
    if not call.undoes and (call.writes or call.stored or call.delegate):  # an undo has an intent of its own
        call.owner = candidate.batch.runtime.owner_of(tool.name, run)
        scope = [run.root_id, salt, f"{call.owner}/{tool.name}" if call.owner else tool.name]
        candidate.former_intent = digest(*scope, candidate.canonical)
        call.intent = candidate.former_intent if policy.repeatable else digest(*scope, candidate.comparable)
    candidate.digest = _digest(candidate, salt)
    call.digest = candidate.digest if call.writes else ""
    candidate.is_decided = candidate.original is not None and candidate.digest == candidate.original.digest


async def require_unchanged(candidate: Candidate) -> None:
    """Refuses a call whose arguments now validate differently, as they may after a deployment."""
    call = candidate.call
    candidate.digest = _digest(candidate, await salt_for(candidate))
    if call.digest and candidate.digest != call.digest:
        raise Refusal(
            "invalid_arguments", f"{call.tool} now reads these arguments differently. Propose the call again."
        )


async def _same_write(candidate: Candidate) -> list[Effect]:
    intents = (candidate.call.intent, candidate.former_intent)
    return (
        [each for each in await candidate.related_effects() if each.intent in intents] if candidate.call.writes else []
    )


def _is_recent(candidate: Candidate, effect: Effect) -> bool:
    return effect.turn == candidate.run.turn or effect.call.id in (candidate.batch.recent_writes or ())


async def _edited_write(candidate: Candidate) -> list[Effect]:
    """Finds a recent, finished write that began as an equal proposal and was then edited."""
    intent = candidate.batch.edited_to
    effects = await candidate.store.read(ledger.of_intent, intent) if intent else []
    return [each for each in effects if each.record and _is_recent(candidate, each)]


async def answer_repeat(candidate: Candidate) -> None:
    """Gives a repeated write its earlier result. One that is still in doubt is tied to its earlier claim."""
    call, batch, repeatable, first = candidate.call, candidate.batch, candidate.tool.policy.repeatable, None
    for effect in await _same_write(candidate) + await _edited_write(candidate):
        this_turn = _is_recent(candidate, effect)
        if effect.state == "rejected" and this_turn:
            raise Refusal("rejected", "A person has already rejected this same call. Do not propose it again.")
        if effect.state == "abandoned" and this_turn:
            raise Refusal("outcome_unknown", "This same call may already have happened, so it is blocked.")
        if effect.state == "abandoned" or (effect.in_doubt and not repeatable):
            call.key = effect.key
        elif this_turn and not repeatable:
            first = effect if effect.record else first
    twin = None if repeatable else batch.writes.get(call.intent) or batch.writes.get(batch.edited_to)
    if first is not None or twin:
        candidate.is_decided = True
        batch.work.event("validated", call, outcome="ok", repeat=True)
        if first and first.record:
            edit = edit_note(first.call) if first.intent == batch.edited_to else ""
            record = first.record.model_copy(update={"note": f"{first.record.note} {edit}".strip()})
            call.settled = record_result(batch.work, call, record, repeat_of=first.call.id)
        elif twin:
            call.twin_of = twin


async def hold_back_after_doubt(candidate: Candidate) -> None:
    """Asks a person about further calls of a tool that has a write in doubt.

    A model that gets no result tries again in other words, and only a person can tell that from a new request.
    """
    call = candidate.call
    for effect in await candidate.related_effects() if call.writes and not call.undoes else ():
        is_other = effect.intent not in (call.intent, candidate.former_intent) and effect.key != call.key
        if not (effect.in_doubt and is_other and (effect.call.tool, effect.call.owner) == (call.tool, call.owner)):
            continue
        if effect.state == "abandoned" or await candidate.store.read(pending.is_in_doubt, effect.call.id):
            candidate.demands[f"doubt:{effect.key}"] = candidate.rule or ApprovalRule()
            earlier = clip(dumps(effect.call.received), 300)
            candidate.briefing.detail = (
                f"It is not known whether an earlier call of {call.tool} in this run happened: {earlier}"
            )


async def assign_key(candidate: Candidate) -> None:
    """Assigns the ledger key. Repeatable writes are numbered along the transcript, so a reset gives the same keys."""
    call, batch, run, tool = candidate.call, candidate.batch, candidate.run, candidate.tool
    if original := candidate.original:
        call.key = digest(call.intent, run.turn, *([original.key] if tool.policy.repeatable else []))
        for effect in await _same_write(candidate):
            is_repeat = effect.state in ("done", "failed") and effect.turn == run.turn and not tool.policy.repeatable
            call.key = effect.key if effect.in_doubt or is_repeat else call.key
            call.repeats = effect.call.id if is_repeat else call.repeats
    elif not call.key and (tool.policy.repeatable or isinstance(tool, Delegate)):
        candidate.is_counted = True
        call.key = digest(call.intent, run.turn, run.lineage, batch.occurrences[call.intent] + 1)
    elif call.writes:
        call.key = call.key or digest(call.intent, run.turn)


async def remember(candidate: Candidate) -> None:
    """Remembers a call that has passed, so that later calls of the turn are recognised as its repeats."""
    call, batch = candidate.call, candidate.batch
    if candidate.is_counted:
        batch.occurrences[call.intent] += 1
        batch.repeatable.append(call.intent)
    if call.writes:
        batch.writes[call.intent] = call.id
