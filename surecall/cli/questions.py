"""Putting a waiting call to a person."""

from collections.abc import Iterator, Sequence

from surecall._utils.text import dumps
from surecall.cli.output import local_time, note
from surecall.cli.terminal import is_attended, yes_or_no
from surecall.client import Run
from surecall.guards.voting import unentitled
from surecall.guards.waits import WAIT_KINDS
from surecall.protocol.payloads import Pending, Waiting
from surecall.workflows import ui_details


def described(item: Pending) -> Iterator[str]:
    """The arguments are never shortened here: this is what the person decides on."""
    yield f"{WAIT_KINDS[item.kind].heading}: {item.tool} ({item.call_id})"
    origins = {}
    if isinstance(item, Waiting):
        origins = item.origins
        yield f"  Run {item.workflow_id}, for {item.user or 'an unnamed user'}: {dumps(item.request)}"
    for name, value in item.arguments.items():
        yield f"    {name} = {dumps(value)}" + (f"  (from {origins[name]})" if name in origins else "")
    if item.detail:
        yield f"  {item.detail}"
    if item.approvers or item.quorum > 1:
        role = f" with the role {' or '.join(item.approvers)}" if item.approvers else ""
        yield f"  Votes needed: {item.quorum}{role}. So far: {', '.join(item.votes) or 'none'}."
    if item.expires_at:
        yield f"  Expires at {local_time(item.expires_at.timestamp())}."


def how_to_answer(item: Pending) -> Iterator[str]:
    """Surecall's own commands find the call in the store. Temporal's need no store."""
    commands = ui_details.commands(item) if isinstance(item, Waiting) else [ui_details.signal_command(item)]
    for lead, command in zip(("Answer with:", "or:"), commands, strict=False):
        yield f"  {lead:<12} {command}"


async def ask(run: Run, item: Pending, by: str, roles: Sequence[str]) -> bool | None:
    """Sends the answer with the digest of what was shown. None if the person gave none."""
    kind = WAIT_KINDS[item.kind]
    answer = await yes_or_no(
        f"Approve, as {by}?" if item.kind == "approval" else "Did it happen? If not, it runs again."
    )
    if answer is not None:
        reply = await run.decide(item.call_id, kind.yes if answer else kind.no, by=by, roles=roles, digest=item.digest)
        if not reply.accepted:
            note(f"That did not count: {reply.reason}.")
    return answer


async def ask_the_starter(run: Run, item: Pending, user: str, roles: Sequence[str]) -> None:
    is_whole = isinstance(item, Waiting) or "… [cut from " not in dumps(item.arguments)
    may_decide = is_attended() and is_whole and not unentitled(item.approvers, user, roles, starter=user)
    if not may_decide or await ask(run, item, user, roles) is None:
        note(*how_to_answer(item))
