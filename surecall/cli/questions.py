"""Putting a waiting call to a person."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from surecall._utils.settings import Settings
from surecall._utils.text import dumps
from surecall.cli.output import local_time, note
from surecall.cli.tenants import flag
from surecall.cli.terminal import drop_typed_ahead, is_attended, next_message, yes_or_no
from surecall.client import Run
from surecall.core.voting import unentitled_to
from surecall.core.waits import DECISION_KINDS, HEADINGS
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import BatchDetails, DecisionReply, Pending, Verdict, Waiting
from surecall.workflows import ui_details

_MOST_ITEMS = 30  # of a batch. More are for the console's table


def described(item: Pending) -> Iterator[str]:
    """The arguments are never shortened here: this is what the person decides on."""
    yield f"{HEADINGS[item.kind]}: {item.tool} ({item.call_id})"
    origins = {}
    if isinstance(item, Waiting):
        origins = item.origins
        tenant = f" of the tenant {item.tenant}" if item.tenant else ""
        yield f"  Run {item.workflow_id}, for {item.user or 'an unnamed user'}{tenant}: {dumps(item.request)}"
    if item.kind == "question":
        yield from (f"    | {line}" for line in item.question.splitlines())
    if item.batch:
        yield from _items(item.batch, item.arguments["items"])
    for name, value in item.arguments.items() if item.kind != "question" and not item.batch else ():
        yield f"    {name} = {dumps(value)}" + (f"  (from {origins[name]})" if name in origins else "")
    if item.runs_as is not None:
        yield "  The tool gets:"
        yield from (f"    {name} = {dumps(value)}" for name, value in item.runs_as.items())
    yield from _facts_for_approver(item)
    if item.reference:
        yield f"  Its reference: {item.reference}"
    if item.escalated:
        yield "  It has waited so long that it was escalated."
    if item.conflict:
        sides = (f"{verdict}, by {', '.join(names)}" for verdict, names in item.conflict.items())
        yield f"  People disagree: {'; '.join(sides)}."
    if item.confirmer:
        yield f"  {item.confirmer} must confirm it."
    for each in item.requirements:
        who = f"{each.quorum} with the role {' or '.join(each.approvers)}" if each.approvers else "the user's own"
        yield f"  Approval {'given' if each.met else 'still needed'}: {who}."
    if item.approvers or item.quorum > 1:
        role = f" with the role {' or '.join(item.approvers)}" if item.approvers else ""
        yield f"  Votes needed: {item.quorum}{role}. So far: {', '.join(item.votes) or 'none'}."
    if item.expires_at:
        yield f"  Expires at {local_time(item.expires_at.timestamp())}."


def _items(batch: BatchDetails, items: list[Any] | str) -> Iterator[str]:
    is_short = isinstance(items, list) and len(items) <= _MOST_ITEMS
    yield from (f"    {dumps(each)}" for each in (items if is_short else ()))
    for title, group in (
        ("Largest", () if is_short else batch.largest),
        ("Repeat", batch.repeats),
        ("Refused", batch.refused),
    ):
        yield from (f"  {title}: item {each.number} {dumps(each.arguments)} {each.detail}".rstrip() for each in group)
    if not is_short:
        yield f"  All its items: {Settings().console_address}/batches/{batch.id}"


def _facts_for_approver(item: Pending) -> Iterator[str]:
    for title, preview in (("Preview:", item.preview), ("When it was last approved:", item.previous_preview)):
        if preview:
            facts = (
                preview.splitlines() if isinstance(preview, str) else [f"{k}: {dumps(v)}" for k, v in preview.items()]
            )
            yield from (f"  {title}", *(f"    | {fact}" for fact in facts))
    if earlier := item.earlier:
        run = f", in run {earlier.run_id}" if earlier.run_id else ""
        yield f"  It already ran with the same {earlier.same} at {local_time(earlier.at.timestamp())}{run}."
        if earlier.result is not None:
            yield f"    {dumps(earlier.arguments)} gave {dumps(earlier.result)}"
    for limit in item.limits:
        yield f"  Limit {limit.name}: {limit.used:f} of {limit.most:f} is used, and this call adds {limit.amount:f}."
    if item.detail:
        yield f"  {item.detail}"


def how_to_answer(item: Pending) -> Iterator[str]:
    """The commands that answer a call: Surecall's own, which need the store, and Temporal's, which do not."""
    first = "By hand:" if item.kind == "external" else "Answer with:"
    for lead, command in zip((first, "or:"), _commands(item), strict=False):
        yield f"  {lead:<12} {command}"


def _commands(item: Pending) -> Sequence[str]:
    if item.kind == "question":
        return [f'surecall answer {item.call_id} "…"{flag(item.tenant)}']
    if item.kind == "external":
        reference = ("-- " if item.reference.startswith("-") else "") + shlex.quote(item.reference)
        return [f'surecall complete --{option} "…"{flag(item.tenant)} {reference}' for option in ("result", "error")]
    return ui_details.commands(item) if isinstance(item, Waiting) else [ui_details.signal_command(item)]


def if_queued(item: Pending | None, verdict: Verdict, reply: DecisionReply) -> Iterator[str]:
    yield f"The decision is queued in Temporal, and is not counted yet: {reply.reason.rstrip('.')}."
    yield "The next worker will check it, so do not send it again. Start one with `surecall worker module:agent`."
    if verdict == "approve" and isinstance(item, Waiting):
        _, reject = ui_details.commands(item)
        yield f"Until the write starts, an edit with --set replaces it, and this stops it: {reject}"


async def ask(run: Run, item: Pending, by: str, roles: Sequence[str]) -> DecisionReply | None:
    """Sends the answer with the digest of what was shown, and says what became of it. None if none was sent."""
    kind, reply = DECISION_KINDS[item.kind], None
    question = f"Approve, as {by}?" if item.kind == "approval" else "Did it happen? If not, it runs again."
    if (answer := await yes_or_no(question)) is not None:
        reply = await send(run, item, kind.yes if answer else kind.no, by, roles)
    if reply is None or reply.state == "refused":
        note(*how_to_answer(item))
    return reply


async def send(run: Run, item: Pending, verdict: Verdict, by: str, roles: Sequence[str]) -> DecisionReply | None:
    try:
        reply = await run.decide(item.call_id, verdict, by=by, roles=roles, digest=item.digest)
    except SurecallError as error:  # it says whether the decision was sent
        note(f"error: {error}")
        return None
    if reply.state == "queued":
        note(*if_queued(item, verdict, reply))
    else:
        note(f"Counted. {reply.detail}" if reply.accepted else f"That did not count: {reply.reason}.")
    return reply


async def _put_question(run: Run, item: Pending) -> None:
    """The answer is the next line of the input, which may be a pipe."""
    if is_attended():
        drop_typed_ahead()
    else:
        note(*how_to_answer(item))
    if (text := await next_message("Your answer: ")) is not None:
        await run.say(text, call_id=item.call_id)
    elif is_attended():
        note(*how_to_answer(item))


async def ask_the_starter(run: Run, item: Pending, user: str, roles: Sequence[str]) -> None:
    is_whole = isinstance(item, Waiting) or "… [cut from " not in dumps([item.arguments, item.runs_as, item.preview])
    if item.kind == "question":
        await _put_question(run, item)
    elif item.kind in DECISION_KINDS and is_attended() and is_whole and not unentitled_to(item, user, roles, user):
        await ask(run, item, user, roles)
    else:
        note(*how_to_answer(item))
