"""From a proposal to a call that may run, or to its refusal. Nobody is asked about a call that cannot run."""

import dataclasses
import difflib
import json
from collections import Counter
from collections.abc import Collection
from typing import Any

from surecall._utils.text import clip, digest, dumps, fold, size
from surecall.activities.calls.checks import Arguments, Checked, approval_rule, check_rules, check_values
from surecall.activities.calls.provenance import find_provenance
from surecall.activities.calls.results import record_result, repeated
from surecall.activities.runtime import Runtime
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import MASK, scrub
from surecall.protocol.limits import INLINE_ARGUMENT_BYTES, INLINE_REPLY_BYTES, too_deep
from surecall.protocol.messages import Call, CallResult, RunRef
from surecall.protocol.option_checks import seconds
from surecall.store import ledger, runs
from surecall.store.database import new_id
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.declaration import AnyTool
from surecall.tools.delegation import Delegate
from surecall.tools.schema.masking import mask
from surecall.tools.shaping import preview


async def intent_of(runtime: Runtime, run: RunRef, tool: AnyTool, checked: Checked) -> str:
    salt = await runtime.store.read(runs.salt, run.root_id) if tool.has_secrets else ""
    return digest(run.root_id, salt, tool.name, checked.canonical)


def json_object(text: str) -> dict[str, Any] | None:
    """What a text holds if it is a JSON object that any provider and payload can take, whatever its types."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return json.loads(dumps(value)) if isinstance(value, dict) and not too_deep(value) else None


class Planner:
    """Plans the calls of one reply, in order."""

    def __init__(self, runtime: Runtime, work: UnitOfWork, calls: int = 1, secrets: Collection[str] = ()) -> None:
        self._runtime, self._work, self._run = runtime, work, work.run
        self._room = min(INLINE_ARGUMENT_BYTES, INLINE_REPLY_BYTES // max(calls, 1))
        self._planned: dict[str, str] = {}  # intent: call id
        self.request = ""  # what the user said last
        self.secrets = set(secrets)
        self.occurrences: Counter[str] = Counter()
        self.repeatable: list[str] = []

    async def plan(self, name: str, text: str, *, refusal: Refusal | None = None, by_service: bool = False) -> Call:
        tool = self._runtime.find(name)
        call = Call(
            id=new_id("c"),
            tool=tool.name if tool else clip(name, 100).replace("\0", "␀"),
            effect=tool and tool.policy.effect,
        )
        proposal = self._showable(tool, text)
        self._work.event("proposed", call, arguments=proposal)
        call.arguments = preview(proposal, self._room) if isinstance(proposal, dict) else {}
        try:
            if refusal or tool is None:
                raise refusal or self._unknown(name)
            await self._admit(call, tool, text, by_service)
        except Refusal as refused:
            self.refuse(call, refused)
        return call

    def refuse(self, call: Call, refusal: Refusal) -> None:
        told = CallResult(outcome=refusal.error_type, text=scrub(refusal.message, self.secrets))
        self._work.event("validated", call, outcome=told.outcome, message=told.text)
        call.settled = record_result(self._work, call, told)

    async def edit(self, original: Call, before: Arguments, arguments: dict[str, Any], by: str) -> Call:
        """An approver's version of a call passes every check. The approver is the origin of what they changed."""
        tool = self._runtime.find(original.tool)
        if tool is None:
            raise Refusal("unknown_tool", f"{original.tool} cannot be edited")
        for seen in (before.shown, original.arguments):
            arguments = _unmasked(arguments, seen, before.exact)
        self.secrets.update(before.secrets)
        self._showable(tool, dumps(arguments))
        ctx = self._runtime.context(self._run, original.id)
        checked = await check_values(tool, dumps(arguments), self._run, ctx, self.secrets)
        call = Call(id=original.id, tool=tool.name, effect=tool.policy.effect, edited=True)
        await self._describe(call, tool, checked)
        if call.digest == original.digest:
            return original
        call.key = digest(call.intent, self._run.turn, *([original.key] if tool.policy.repeatable else []))
        await check_rules(tool, checked, ctx)
        call.rule = await approval_rule(tool, checked, ctx) or original.rule
        changed = {name for name, value in checked.arguments.exact.items() if before.exact.get(name) != value}
        call.origins = {
            path: f"approver:{by}" if path.split(".")[0] in changed else original.origins.get(path, "")
            for path, _ in checked.to_ground
        }
        for effect in await self._runtime.store.read(ledger.of_intent, call.intent):
            call.key = effect.key if effect.in_doubt else call.key
        self._work.event("edited", call, by=by, before=before.shown, arguments=checked.arguments.shown)
        return call

    async def undo(self, call: Call, tool: AnyTool, write: Arguments) -> None:
        self._work.event("proposed", call, arguments=write.shown, undoes=call.undoes)
        ctx = self._runtime.context(self._run, call.id)
        checked = await check_values(tool, dumps(write.given), self._run, ctx, write.secrets)
        await self._describe(call, tool, checked)
        call.rule = await approval_rule(tool, checked, ctx)
        self._work.event("validated", call, outcome="ok", needs_approval=call.rule is not None)

    async def _admit(self, call: Call, tool: AnyTool, text: str, by_service: bool) -> None:
        ctx = self._runtime.context(self._run, call.id)
        checked = await check_values(tool, text, self._run, ctx, self.secrets)
        await self._describe(call, tool, checked)
        if call.writes and await self._is_repeat(call, tool):
            return
        if by_service:
            call.origins = {path: "service" for path, _ in checked.to_ground}
        elif checked.to_ground:
            call.origins = await find_provenance(self._runtime.store, self._run, checked.to_ground, self.request)
        await check_rules(tool, checked, ctx)
        call.rule = await approval_rule(tool, checked, ctx)
        if isinstance(tool, Delegate):
            call.delegate, call.share, call.key = tool.agent.name, tool.share, self._next_key(call)
        elif call.writes:
            self._planned[call.intent] = call.id
            call.key = call.key or (
                self._next_key(call) if tool.policy.repeatable else digest(call.intent, self._run.turn)
            )
        details = {"arguments": checked.arguments.shown, "needs_approval": call.rule is not None} if call.writes else {}
        self._work.event(
            "validated", call, outcome="ok", **details, **({"origins": call.origins} if call.origins else {})
        )

    async def _describe(self, call: Call, tool: AnyTool, checked: Checked) -> None:
        arguments = checked.arguments
        self.secrets.update(arguments.secrets)
        call.timeout, call.retries = seconds("timeout", tool.policy.timeout), tool.policy.retries
        call.arguments = preview(arguments.shown, self._room)
        call.given = None if arguments.given == arguments.exact else arguments.given
        if arguments.secrets or size(arguments.exact) + size(call.given or 0) > self._room:
            call.given, call.stored = None, new_id("a")
            self._work.artifact(call.stored, dumps(dataclasses.asdict(arguments)).encode())
        if call.writes or call.stored or isinstance(tool, Delegate):
            intent = await intent_of(self._runtime, self._run, tool, checked)
            call.intent = call.intent or intent  # an undo has its own
            call.digest = digest(call.id, intent) if call.writes else ""

    def _next_key(self, call: Call) -> str:
        """Counted along the transcript, so a reset arrives at the same keys."""
        self.occurrences[call.intent] += 1
        self.repeatable.append(call.intent)
        return digest(call.intent, self._run.turn, self._run.lineage, self.occurrences[call.intent])

    async def _is_repeat(self, call: Call, tool: AnyTool) -> bool:
        """Answers a write that this turn has seen before, and ties one that is still in doubt to its claim."""
        first = None
        for effect in await self._runtime.store.read(ledger.of_intent, call.intent):
            this_turn = effect.turn == self._run.turn
            if effect.state == "rejected" and this_turn:
                raise Refusal("rejected", "A person has already rejected this same call. Do not propose it again.")
            if effect.state == "abandoned" and this_turn:
                raise Refusal("outcome_unknown", "This same call may already have happened, so it is blocked.")
            if effect.state == "abandoned" or (effect.in_doubt and not tool.policy.repeatable):
                call.key = effect.key
            elif this_turn and not tool.policy.repeatable:
                first = effect.record or first
        if first is None and (tool.policy.repeatable or call.intent not in self._planned):
            return False
        self._work.event("validated", call, outcome="ok", repeat=True)
        if first is None:
            call.twin_of = self._planned[call.intent]
        else:
            call.settled = record_result(self._work, call, repeated(first))
        return True

    def _showable(self, tool: AnyTool | None, text: str) -> dict[str, Any] | str:
        """A proposal as it may be shown before any check. Where a secret cannot be told apart, all is masked."""
        arguments = json_object(text)
        if tool is None and any(other.has_secrets for other in self._runtime.tools.values()):
            return MASK
        if tool is not None and tool.has_secrets:
            schema, found = tool.parameters.schema, list[str]()
            masked = mask(arguments, schema, found)
            self.secrets.update(found)
            if arguments is None or not found or arguments.keys() - schema["properties"].keys():
                return dict.fromkeys(arguments, MASK) if arguments is not None else MASK
            arguments = masked
        shown: dict[str, Any] | str = scrub(clip(text, 10_000) if arguments is None else arguments, self.secrets)
        return shown

    def _unknown(self, name: str) -> Refusal:
        names = {fold(each): each for each in self._runtime.permitted(self._run)}
        nearest = [names[each] for each in difflib.get_close_matches(fold(name[:100]), names, n=3, cutoff=0.3)]
        advice = f"The nearest tools are: {', '.join(nearest)}." if nearest else "Use only the tools that are listed."
        return Refusal("unknown_tool", f"There is no tool named {dumps(clip(name, 100))}. {advice}")


def _unmasked(edited: Any, seen: Any, real: Any) -> Any:
    """What an approver sends back just as it was shown, masked or cut, keeps its real value."""
    if edited == seen and type(edited) is type(seen):
        return real
    if isinstance(edited, dict) and isinstance(seen, dict) and isinstance(real, dict):
        known = seen.keys() & real.keys()
        return {key: _unmasked(item, seen[key], real[key]) if key in known else item for key, item in edited.items()}
    if isinstance(edited, list) and isinstance(seen, list) and isinstance(real, list):
        return [*map(_unmasked, edited, seen, real), *edited[len(seen) :]]
    return edited
