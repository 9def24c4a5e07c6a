"""`surecall prune` and `surecall forget`."""

import shlex
import time
from collections import Counter
from typing import Annotated, get_args

import typer

from surecall._utils.text import fold
from surecall.admin import keys_and_limits, pruning
from surecall.cli.connection import connect
from surecall.cli.options import age
from surecall.cli.output import AsJson, local_time, note, say, say_json, say_lines
from surecall.cli.tenants import AllTenants, Tenant, flag, mention_other_tenants, place, scope
from surecall.protocol.errors import SurecallError
from surecall.store import accounts, deferrals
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
    """Delete old runs from the store, with their transcripts, results and audit. An open run is never deleted."""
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
    user: Annotated[str, typer.Option(help="As services give it in a run's `user`.")],
    tenant: Tenant = "",
    all_tenants: AllTenants = False,
    dry_run: DryRun = False,
    unknown_too: UnknownToo = False,
    as_json: AsJson = False,
) -> None:
    """Delete a user's ended runs from the store, list those still open, and say what remains elsewhere."""
    if not fold(user):
        raise SurecallError("--user is empty: name the user. Runs with no user are deleted by `surecall prune`")
    temporal = await connect()
    async with TenantStore.open(scope(tenant, all_tenants)) as store:
        await mention_other_tenants(store.tenant)
        examined = [each async for each in pruning.Pruner(temporal, store, dry_run, unknown_too).of_user(user)]
        if not dry_run:
            await store.write(keys_and_limits.forget_user, user)
        people = [person for person, _ in await store.read(accounts.everyone) if fold(person.name) == fold(user)]
    ids = {
        finding: [each.run.workflow_id for each in examined if each.finding == finding]
        for finding in get_args(pruning.Finding)
    }
    histories = [name for each in examined if each.finding == "pruned" for name in each.histories]
    if as_json:
        kept = {
            **{name: ids[name] for name in ("open", "in_doubt", "unknown")},
            "in_temporal": histories,
            "has_account": bool(people),
        }
        return say_json({"dry_run": dry_run, "deleted": ids["pruned"], **kept})
    verb = "Would delete" if dry_run else "Deleted"
    say(f"{verb} {len(ids['pruned'])} of {len(examined)} runs of {user} in {place(store)}.")
    lists = {
        "They are:": ids["pruned"] if dry_run else [],
        "These are still open. Cancel them or let them end, and then run this again:": ids["open"],
        "These have a write that is not settled. Settle it, and then run this again:": ids["in_doubt"],
        f"These have no recorded end, and Temporal does not know them. {_IF_UNKNOWN}": ids["unknown"],
        (
            "Temporal still holds these histories, with their requests, arguments and results, until the namespace's "
            "retention passes or you run `temporal workflow delete -w ID`:"
        ): histories,
        "The user's console account remains. To delete it:": [
            f"surecall accounts remove {shlex.quote(person.name)}{flag(person.tenant)}" for person in people
        ],
    }
    for title, lines in lists.items():
        if lines:
            say_lines([title, *(f"  {line}" for line in lines)])
    if ids["pruned"] and not histories:
        say("Temporal's namespace holds no history of the deleted runs.")
    return say("Decisions that the user made on other people's runs stay in the audit of those runs.")
