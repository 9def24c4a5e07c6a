"""`surecall prune` and `surecall forget`."""

import shlex
import time
from collections import Counter
from typing import Annotated, get_args

import typer

from surecall._utils.text import fold
from surecall.admin import pruning
from surecall.admin.forgetting import Forgetting, subject_of
from surecall.cli.connection import connect
from surecall.cli.options import Operator, age
from surecall.cli.output import UNFINISHED, AsJson, local_time, note, say, say_json, say_lists
from surecall.cli.tenants import AllTenants, Tenant, flag, mention_other_tenants, place, scope
from surecall.cli.terminal import login_name
from surecall.protocol.errors import SurecallError
from surecall.protocol.ledger import Erasure
from surecall.store import deferrals
from surecall.store.erasing import Subject
from surecall.store.tenants import TenantStore

_IF_UNKNOWN = "If TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE are right, add --unknown-too."

DryRun = Annotated[bool, typer.Option("--dry-run", help="List the runs, and delete nothing.")]
UnknownToo = Annotated[
    bool, typer.Option("--unknown-too", help="Also runs with no recorded end that Temporal does not know.")
]


async def prune(
    older_than: Annotated[str, typer.Option(help="How long ago a run must have ended, such as 90d, 12h or 2w.")],
    dry_run: DryRun = False,
    unknown_too: UnknownToo = False,
    tenant: Tenant = "",
    all_tenants: AllTenants = False,
    as_json: AsJson = False,
) -> None:
    """Delete old runs that have ended, with their transcripts and audit. Their writes stay, with their amounts."""
    old, temporal, counts = age("--older-than", older_than), await connect(), Counter[pruning.Finding]()
    async with TenantStore.open(scope(tenant, all_tenants)) as store:
        await mention_other_tenants(store.tenant)
        async for each in pruning.Pruner(temporal, store, dry_run, unknown_too).older_than(old):
            counts[each.finding] += 1
            if dry_run and each.finding == "pruned" and not as_json:
                say(f"{local_time(each.run.started_at)}  {each.run.workflow_id}")
            if counts.total() % 1000 == 0:
                note(f"… looked at {counts.total():,} runs")
        if not dry_run:
            await store.write(deferrals.delete_unmatched, time.time() - old.total_seconds())
    if as_json:
        return say_json({"dry_run": dry_run, **{finding: counts[finding] for finding in get_args(pruning.Finding)}})
    say(f"{'Would prune' if dry_run else 'Pruned'}: {counts['pruned']}. Kept because open: {counts['open']}.")
    if counts["in_doubt"]:
        say(f"Kept because a write of theirs is not settled: {counts['in_doubt']}. See `surecall approvals`.")
    if counts["unknown"]:
        say(f"Kept because they have no recorded end and Temporal does not know them: {counts['unknown']}.")
        say(_IF_UNKNOWN)
    return None


async def forget(
    user: Annotated[str, typer.Option(help="As services give it in a run's `user`.")] = "",
    mentioning: Annotated[str, typer.Option(help="A name, an address or an id, in whoever's run it stands.")] = "",
    by: Operator = "",
    tenant: Tenant = "",
    all_tenants: AllTenants = False,
    dry_run: DryRun = False,
    unknown_too: UnknownToo = False,
    as_json: AsJson = False,
) -> None:
    """Erase what was said in ended runs, from the store and Temporal. Their writes stay, with their amounts.

    Exits with 3 if a run or a history could not be erased yet.
    """
    if user and not fold(user):
        raise SurecallError("--user is empty: name the user. Runs with no user are deleted by `surecall prune`")
    subject, within, temporal = subject_of(user, mentioning), scope(tenant, all_tenants), await connect()
    async with TenantStore.open(within) as store:
        await mention_other_tenants(within)
        done = await Forgetting(temporal, store, subject, by or login_name(), dry_run, unknown_too).run()
    left = [*done.open, *done.in_doubt, *done.unknown]
    if as_json:
        say_json(done.model_dump())
    else:
        runs = f"{len(done.deleted)} of {len(done.deleted) + len(left)} runs in {place(store)}"
        say(f"{'Would erase' if dry_run else 'Erased'} the words of {runs}.")
        say(f"Histories in Temporal to go with them: {done.histories}. Writes that stay: {done.writes_kept}.")
        say_lists(_remaining(done, subject, tenant))
    if (left or done.in_temporal) and not dry_run:
        raise typer.Exit(UNFINISHED)


def _remaining(done: Erasure, subject: Subject, tenant: str) -> dict[str, list[str]]:
    name = shlex.quote(subject.text)
    unsure = f"To erase them too, give --mentioning {name}" if subject.is_user else "It is part of a longer word there"
    return {
        "The runs are:": done.deleted if done.dry_run else [],
        "These are still open. Cancel them or let them end, and then run this again:": done.open,
        "These have a write that is not settled. Settle it, and then run this again:": done.in_doubt,
        f"These have no recorded end, and Temporal does not know them. {_IF_UNKNOWN}": done.unknown,
        "Temporal has taken the request to delete these, and still holds them:": []
        if done.dry_run
        else done.in_temporal,
        f"These other runs mention {name}, and were left. {unsure}:": done.mentioned_in,
        f"{name} is still in these tables: in a run that was left, as an approver or operator, or in an id:": [
            f"{table}: {count} rows" for table, count in sorted(done.still_in.items())
        ],
        "The console account remains. To delete it:": [f"surecall accounts remove {name}{flag(tenant)}"]
        * done.has_account,
        "Not reached:": done.not_reached,
    }
