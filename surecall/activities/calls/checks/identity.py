"""The hashes by which a call is known: its digest, which approvals are bound to, and those that equal writes share."""

from typing import Any

from surecall import earlier_releases
from surecall._utils.text import digest, dumps, size
from surecall.activities.calls.checks.candidate import Candidate
from surecall.guards.refusal import Refusal
from surecall.protocol.calls import Call
from surecall.protocol.limits import HOOK_SECONDS
from surecall.protocol.option_checks import seconds
from surecall.protocol.reasons import reason
from surecall.store import runs
from surecall.tools.declaration import BatchTool
from surecall.tools.delegation import Delegate
from surecall.tools.shaping import preview


async def salt_for(candidate: Candidate) -> str:
    """Returns a salt that keeps a secret from being guessed from a digest in the history."""
    return await candidate.store.read(runs.salt, candidate.run.root_id) if candidate.tool.has_secrets else ""


def _digest(candidate: Candidate, call: Call, salt: str, values: Any) -> str:
    name = f"{call.batch}:{call.item}" if call.item else call.id  # an item's approval also holds when it is run again
    return digest(name, salt, call.tool, candidate.arguments.stored.input, values)


def _is_as_approved(candidate: Candidate, call: Call, salt: str) -> bool:
    """Whether people would be approving what they did. The tool may have gained or lost optional parameters."""
    arguments, earlier = candidate.arguments, candidate.earlier
    if call.first_release is not None:
        return call.digest == earlier_releases.digest_of(call, candidate.run.root_id, salt, arguments.normalised)
    if call.digest == _digest(candidate, call, salt, arguments.exact):  # as release 0.2 made it, with its nulls
        return True
    shown = earlier and (earlier.input if earlier.runs_as is None else earlier.runs_as)
    values = _as_then(arguments.exact, shown, arguments.stored.input)
    return call.digest == _digest(candidate, call, salt, _without_nulls(values))


def _as_then(now: Any, shown: Any, input: Any) -> Any:
    """Today's values, with the defaults that people were shown and no others."""
    if isinstance(now, list) and isinstance(shown, list) and len(now) == len(shown):
        inputs = input if isinstance(input, list) and len(input) == len(now) else [None] * len(now)
        return list(map(_as_then, now, shown, inputs))
    if not (isinstance(now, dict) and isinstance(shown, dict)):
        return now
    input = input if isinstance(input, dict) else {}
    kept = {key: _as_then(now[key], shown.get(key), input.get(key)) for key in now if key in shown or key in input}
    return {key: item for key, item in shown.items() if key not in input} | kept


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


async def identify(candidate: Candidate) -> None:
    """Gives the call its arguments as the history has them, its tool's settings, its digest and its intent."""
    call, tool, run, runtime = candidate.call, candidate.tool, candidate.run, candidate.runtime
    arguments, policy, room, salt = candidate.arguments, tool.policy, candidate.checking.room, await salt_for(candidate)
    stored, work = arguments.stored, candidate.checking.work
    call.timeout, call.retries, call.via = seconds("timeout", policy.timeout), policy.retries, run.via
    call.serial = call.writes and bool(policy.validate or runtime.policies(run))
    call.hook_seconds = HOOK_SECONDS * runtime.hook_count(tool, run)
    is_large = size(stored.input) + size(stored.runs_as) > room
    room //= 2 if is_large and stored.runs_as is not None else 1
    call.arguments = preview(stored.masked, room)
    call.runs_as = None if stored.masked_runs_as is None else preview(stored.masked_runs_as, room)
    if stored.secrets or is_large:
        body = dumps(stored.model_dump(by_alias=True, warnings=False))
        call.stored = work.new_id("a", salt, body)
        work.artifact(call.stored, body.encode())
    if isinstance(tool, Delegate):
        call.delegate, call.share = tool.agent.name, tool.share
    elif isinstance(tool, BatchTool):
        call.delegate, call.share, call.item_tool = runtime.agent.name, tool.share, tool.item.name
    if not call.undoes and (call.writes or call.stored or call.delegate):  # an undo has an intent of its own
        call.owner = runtime.owner_of(tool.name, run)
        call.step = candidate.original.step if candidate.original else [*run.step, candidate.checking.step]
        scope = [run.root_id, salt, f"{call.owner}/{tool.name}" if call.owner else tool.name]
        scope += [str(call.item)] if call.item and call.direct else []  # as if each were a run of its own
        candidate.exact_intent = digest(*scope, arguments.normalised)
        call.intent = candidate.exact_intent if policy.repeatable else digest(*scope, arguments.compared)
    candidate.digest = _digest(candidate, call, salt, _without_nulls(arguments.exact))
    call.digest = candidate.digest if call.writes else ""
    candidate.is_decided = candidate.original is not None and _is_as_approved(candidate, candidate.original, salt)


async def require_unchanged(candidate: Candidate) -> None:
    """Refuses a call whose arguments now validate differently, as they may after a deployment."""
    call, salt = candidate.call, await salt_for(candidate)
    candidate.digest = _digest(candidate, call, salt, _without_nulls(candidate.arguments.exact))
    if call.digest not in ("", candidate.digest) and not _is_as_approved(candidate, call, salt):
        raise Refusal("invalid_arguments", reason("read_differently", tool=call.tool))
