"""From a proposal, an edit or an undo to a call that may run, or to its refusal."""

import difflib
from typing import Any

from temporalio import activity

from surecall._utils.text import clip, digest, dumps, fold
from surecall.activities.calls.arguments import Arguments, json_object
from surecall.activities.calls.checks.candidate import Batch, Candidate, Occasion
from surecall.activities.calls.checks.pipeline import check
from surecall.activities.calls.checks.rules import put_to_people
from surecall.activities.calls.edits import edited_input
from surecall.activities.calls.results import record_result
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import MASK, scrub
from surecall.protocol.calls import Call, CallResult
from surecall.store.database import new_id
from surecall.tools.declaration import AnyTool
from surecall.tools.schema.masking import Masks, secrets_in
from surecall.tools.shaping import preview


def local_call_id(*place: str) -> str:
    """For a call that a local activity plans, where `place` tells it from the execution's other calls.

    If its workflow task fails, the activity runs again, perhaps after people were asked about the call. So the id must
    stay the same. A reset is a new execution, and gets new ids.
    """
    return f"c_{digest(activity.info().workflow_run_id, *place)[:16]}"


async def plan(
    batch: Batch, occasion: Occasion, name: str, text: str, refusal: Refusal | None = None, *, id: str = ""
) -> Call:
    tool = batch.runtime.find(name)
    name_shown = tool.name if tool else clip(name, 100).replace("\0", "␀")
    call = Call(
        id=id or new_id("c"),
        tool=name_shown,
        effect=tool and tool.policy.effect,
        shows_input=True,
        direct=occasion == "direct",
        ticket=batch.ticket,
    )
    proposal = _showable(batch, tool, text)
    batch.work.event("proposed", call, arguments=proposal, effect=call.effect)
    call.arguments = preview(proposal, batch.room) if isinstance(proposal, dict) else {}
    if refusal or tool is None:
        _refuse(batch, call, refusal or _unknown(batch, name))
    else:
        await _admit(Candidate(batch, occasion, call, tool, batch.runtime.context(batch.work.run, call.id), text))
    return call


async def plan_compensation(batch: Batch, call: Call, tool: AnyTool, write: Arguments) -> None:
    batch.work.event("proposed", call, arguments=write.masked, effect=call.effect, undoes=call.undoes)
    batch.secrets.update(write.secrets)
    await _admit(
        Candidate(batch, "undo", call, tool, batch.runtime.context(batch.work.run, call.id), dumps(write.input), write)
    )


async def plan_edit(batch: Batch, original: Call, before: Arguments, arguments: dict[str, Any], by: str) -> Call:
    """An approver's version of a call passes every check. Raises `Refusal`, which leaves the original as it is."""
    tool = batch.runtime.find(original.tool)
    if tool is None:
        raise Refusal("unknown_tool", f"{original.tool} cannot be edited")
    arguments = edited_input(original, before, arguments, tool.parameters.schema)
    batch.secrets.update(before.secrets)
    _showable(batch, tool, dumps(arguments))
    call = Call(id=original.id, tool=tool.name, effect=tool.policy.effect, edited=True, shows_input=True)
    call.direct, call.revision, call.ticket = original.direct, original.revision, original.ticket
    ctx = batch.runtime.context(batch.work.run, call.id)
    await check(candidate := Candidate(batch, "edit", call, tool, ctx, dumps(arguments), before, original, by))
    if candidate.is_decided:
        return original
    put_to_people(candidate, call)
    batch.work.event("edited", call, by=by, before=before.masked, **_shown(candidate.arguments))
    return call


async def with_new_facts(batch: Batch, call: Call, arguments: Arguments) -> Call | None:
    """Returns the waiting call with a fresh preview, or None if the preview has not changed."""
    tool = batch.runtime.find(call.tool)
    if tool is None or not call.preview_digest:
        return None
    ctx = batch.runtime.context(batch.work.run, call.id)
    await check(candidate := Candidate(batch, "preview", call, tool, ctx, dumps(arguments.input), arguments))
    if candidate.preview_digest == call.preview_digest:
        return None
    briefing = call.briefing.model_copy(update=candidate.briefing.model_dump(include={"preview", "previous_preview"}))
    return call.model_copy(update={"preview_digest": candidate.preview_digest, "briefing": briefing})


async def _admit(candidate: Candidate) -> None:
    call = candidate.call
    try:
        await check(candidate)
    except Refusal as refusal:
        return _refuse(candidate.batch, call, refusal)
    if not candidate.is_decided:
        put_to_people(candidate, call)
        facts = {**_shown(candidate.arguments), "needs_approval": bool(call.rule)} if call.digest else {}
        origins = {"origins": call.origins} if call.origins else {}
        candidate.batch.work.event("validated", call, outcome="ok", **facts, **origins)
    return None


def _shown(arguments: Arguments) -> dict[str, Any]:
    runs_as = {} if arguments.masked_runs_as is None else {"runs_as": arguments.masked_runs_as}
    return {"arguments": arguments.masked, **runs_as}


def _refuse(batch: Batch, call: Call, refusal: Refusal) -> None:
    result = CallResult(outcome=refusal.error_type, text=scrub(refusal.message, batch.secrets))
    batch.work.event("validated", call, outcome=result.outcome, message=result.text)
    call.settled = record_result(batch.work, call, result)


def _showable(batch: Batch, tool: AnyTool | None, text: str) -> dict[str, Any] | str:
    """Masks a proposal for display before any check. If its secrets cannot be located, all of it is masked."""
    arguments = json_object(text)
    if tool is None and any(other.has_secrets for other in batch.runtime.tools.values()):
        return MASK
    if tool is not None and tool.has_secrets:
        schema = tool.parameters.schema
        found = secrets_in(arguments, schema)
        batch.secrets.update(found)
        if arguments is None or not found or arguments.keys() - schema["properties"].keys():
            return dict.fromkeys(arguments, MASK) if arguments is not None else MASK
    if tool is not None and arguments is not None and batch.secrets:
        return dict(Masks(tool.parameters.schema, named=False).hide(arguments, batch.secrets))
    shown: dict[str, Any] | str = scrub(clip(text, 10_000) if arguments is None else arguments, batch.secrets)
    return shown


def _unknown(batch: Batch, name: str) -> Refusal:
    names = {fold(each): each for each in batch.runtime.permitted(batch.work.run)}
    nearest = [names[each] for each in difflib.get_close_matches(fold(name[:100]), names, n=3, cutoff=0.3)]
    advice = f"The nearest tools are: {', '.join(nearest)}." if nearest else "Use only the tools that are listed."
    return Refusal("unknown_tool", f"There is no tool named {dumps(clip(name, 100))}. {advice}")
