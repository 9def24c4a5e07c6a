"""From a proposal, an edit or an undo to a call that may run, or to its refusal."""

import difflib
from typing import Any

from temporalio import activity

from surecall._utils.text import clip, digest, dumps, fold
from surecall.activities.calls.checks.candidate import Candidate, Checking, Stage
from surecall.activities.calls.checks.pipeline import check
from surecall.activities.calls.checks.rules import has_new_reason, put_to_people
from surecall.activities.calls.results import failure_of, record_result
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import MASK, scrub
from surecall.protocol import records
from surecall.protocol.arguments import Arguments
from surecall.protocol.calls import Call
from surecall.store.database import new_id
from surecall.tools.arguments import json_object
from surecall.tools.declaration import AnyTool, BatchTool, ChildRunTool
from surecall.tools.edits import edited_input
from surecall.tools.schema.masking import Masks, hide_likely_secrets, secrets_in
from surecall.tools.shaping import preview


def local_call_id(*place: str) -> str:
    """For a call that a local activity plans, where `place` tells it from the execution's other calls.

    If its workflow task fails, the activity runs again, perhaps after people were asked about the call. So the id must
    stay the same. A reset is a new execution, and gets new ids.
    """
    return f"c_{digest(activity.info().workflow_run_id, *place)[:16]}"


async def plan(
    checking: Checking, stage: Stage, name: str, text: str, refusal: Refusal | None = None, *, id: str = ""
) -> Call:
    await checking.runtime.require_current(checking.work.run, name)
    tool = checking.runtime.find(name)
    name_shown = tool.name if tool else clip(name, 100).replace("\0", "␀")
    call = Call(
        id=id or new_id("c"),
        tool=name_shown,
        effect=tool and tool.policy.effect,
        direct=stage == "direct",
        request_id=checking.request_id,
        write_id=checking.write_id if tool and tool.policy.effect != "read" else "",
    )
    proposal = showable(checking, tool, text, name)
    checking.work.record(records.Proposed(arguments=proposal, effect=call.effect), call)
    call.arguments = preview(proposal, checking.room) if isinstance(proposal, dict) else {}
    if refusal or tool is None:
        found = {} if refusal else {"release": checking.runtime.deployment.description.release}
        _refuse(checking, call, refusal or _unknown(checking, name), found)
    else:
        await _admit(Candidate(checking, stage, call, tool, checking.runtime.context(checking.work.run, call.id), text))
    return call


async def plan_compensation(checking: Checking, call: Call, tool: AnyTool, write: Arguments) -> None:
    checking.work.record(records.Proposed(arguments=write.masked, effect=call.effect, undoes=call.undoes), call)
    checking.secrets.update(write.secrets)
    await _admit(
        Candidate(
            checking,
            "undo",
            call,
            tool,
            checking.runtime.context(checking.work.run, call.id),
            dumps(write.input),
            write,
        )
    )


async def plan_edit(checking: Checking, original: Call, before: Arguments, arguments: dict[str, Any], by: str) -> Call:
    """An approver's version of a call passes every check. Raises `Refusal`, which leaves the original as it is."""
    await checking.runtime.require_current(checking.work.run, original.tool)
    tool = checking.runtime.find(original.tool)
    if tool is None:
        raise Refusal("unknown_tool", f"{original.tool} cannot be edited")
    arguments = edited_input(original, before, arguments, tool.parameters.schema)
    checking.secrets.update(before.secrets)
    showable(checking, tool, dumps(arguments))
    call = Call(id=original.id, tool=tool.name, effect=tool.policy.effect, edited=True)
    call.direct, call.revision, call.request_id = original.direct, original.revision, original.request_id
    checking.write_id = original.write_id if original.request_id else ""
    ctx = checking.runtime.context(checking.work.run, call.id)
    await check(candidate := Candidate(checking, "edit", call, tool, ctx, dumps(arguments), before, original, by))
    if candidate.is_decided:
        return original
    put_to_people(candidate, call)
    call.has_new_reason = has_new_reason(candidate, original)
    checking.work.record(records.Edited(by=by, before=before.masked, **_shown(candidate), **candidate.findings()), call)
    return call


async def with_new_facts(checking: Checking, call: Call, arguments: Arguments) -> Call | None:
    """Returns the waiting call with a fresh preview, or None if the preview has not changed."""
    tool = checking.runtime.find(call.tool)
    if tool is None or not call.preview_digest:
        return None
    ctx = checking.runtime.context(checking.work.run, call.id)
    await check(candidate := Candidate(checking, "preview", call, tool, ctx, dumps(arguments.input), arguments))
    if candidate.preview_digest == call.preview_digest:
        return None
    details = call.details.model_copy(update=candidate.details.model_dump(include={"preview", "previous_preview"}))
    return call.model_copy(update={"preview_digest": candidate.preview_digest, "details": details})


async def with_new_reasons(checking: Checking, call: Call, arguments: Arguments) -> Call | None:
    """Returns the waiting call as it must now be put to people, or None if they have been told all."""
    if (tool := checking.runtime.find(call.tool)) is None:
        return None
    ctx, call = checking.runtime.context(checking.work.run, call.id), call.model_copy()
    await check(candidate := Candidate(checking, "recheck", call, tool, ctx, dumps(arguments.input), arguments))
    if not has_new_reason(candidate, call):
        return None
    put_to_people(candidate, call)
    return call


async def _admit(candidate: Candidate) -> None:
    call = candidate.call
    try:
        await check(candidate)
    except Refusal as refusal:
        return _refuse(candidate.checking, call, refusal, candidate.findings())
    if not candidate.is_decided:
        put_to_people(candidate, call)
        facts = {**_shown(candidate), "needs_approval": bool(call.rule)} if call.digest else {}
        facts |= candidate.findings()
        candidate.checking.work.record(records.Validated(outcome="ok", **facts, origins=call.origins or None), call)
    return None


def _shown(candidate: Candidate) -> dict[str, Any]:
    return {"arguments": candidate.arguments.stored.masked, "runs_as": candidate.arguments.stored.masked_runs_as}


def _refuse(checking: Checking, call: Call, refusal: Refusal, found: dict[str, Any]) -> None:
    result = refusal.result(checking.secrets)
    malformed = (result.outcome == "invalid_arguments" and call.writes and not call.digest) or None
    checking.work.record(
        records.Validated(outcome=result.outcome, malformed=malformed, **failure_of(result), **found), call
    )
    call.settled = record_result(checking.work, call, result)


def showable(checking: Checking, tool: AnyTool | None, text: str, name: str = "") -> dict[str, Any] | str:
    """Masks a proposal for display before any check. If its secrets cannot be located, all of it is masked."""
    arguments = json_object(text)
    if tool is None and (guarded := [each for each in checking.runtime.tools.values() if each.has_secrets]):
        # It may be a slip for one of those, with a secret under any name.
        is_near = difflib.get_close_matches(fold(name[:100]), [fold(each.name) for each in guarded], n=1)
        if is_near or arguments is None:
            return MASK if arguments is None else dict.fromkeys(arguments, MASK)
        arguments = hide_likely_secrets(arguments, [each.parameters.schema for each in guarded])
    if tool is not None and tool.has_secrets:
        schema = tool.parameters.schema
        found = secrets_in(arguments, schema)
        checking.secrets.update(found)
        if arguments is None or not found or arguments.keys() - schema["properties"].keys():
            return dict.fromkeys(arguments, MASK) if arguments is not None else MASK
    if tool is not None and arguments is not None and checking.secrets:
        return dict(Masks(tool.parameters.schema, named=False).hide(arguments, checking.secrets))
    shown: dict[str, Any] | str = scrub(clip(text, 10_000) if arguments is None else arguments, checking.secrets)
    return shown


def not_a_plain_tool(tool: AnyTool | None) -> Refusal | None:
    """Code that names a tool cannot name one that is a run of its own."""
    if not isinstance(tool, ChildRunTool):
        return None
    if isinstance(tool, BatchTool):
        return Refusal("unknown_tool", f"{tool.name} is for models: start a BatchRun of {tool.item.name} instead.")
    return Refusal("unknown_tool", f"{tool.name} is an agent: start an AgentRun of it instead.")


def _unknown(checking: Checking, name: str) -> Refusal:
    names = {fold(each): each for each in checking.runtime.permitted(checking.work.run)}
    nearest = [names[each] for each in difflib.get_close_matches(fold(name[:100]), names, n=3, cutoff=0.3)]
    advice = f"The nearest tools are: {', '.join(nearest)}." if nearest else "Use only the tools that are listed."
    return Refusal("unknown_tool", f"There is no tool named {dumps(clip(name, 100))}. {advice}")
