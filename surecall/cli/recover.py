"""`surecall recover`."""

import shlex
from collections import Counter
from typing import Annotated

import typer

from surecall.admin import recovering
from surecall.cli.connection import connect
from surecall.cli.options import Operator, agent_name
from surecall.cli.output import UNFINISHED, AsJson, say, say_json, say_lists
from surecall.cli.tenants import flag
from surecall.cli.terminal import login_name
from surecall.protocol.errors import SurecallError
from surecall.store import ledger
from surecall.store.database import Store

_NOT_IN_TEMPORAL = [
    "Pauses that were made or lifted.",
    "Accounts and tokens that were added, changed or removed. A removed account can sign in again.",
    "Erasures: run `surecall forget` again for each.",
    "Keys that were freed, and verdicts on writes whose call had ended.",
    "The conversations and audits of the lost runs.",
    "Writes whose histories were erased, or are past Temporal's retention: find them with `surecall reconcile`.",
]


async def recover(
    agents: Annotated[
        list[str] | None, typer.Argument(help="Agents that this store has never seen: a name, or module:agent.")
    ] = None,
    skip_unreadable: Annotated[
        bool, typer.Option("--skip-unreadable", help="Finish even if the key of some histories is lost for good.")
    ] = False,
    by: Operator = "",
    as_json: AsJson = False,
) -> None:
    """Enter the writes and keys that a restored store lacks, from Temporal's histories, for every tenant.

    Writes stay paused until you lift the pause. Exits with 3 if a history cannot be read.
    """
    temporal, served = await connect(), [await agent_name(each) for each in agents or ()]
    async with Store() as store:
        done = await recovering.recover(temporal, store, served, by or login_name(), skip_unreadable=skip_unreadable)
    if not done.agents:
        raise SurecallError(f"{store.location} knows no agent: name yours, as in `surecall recover shop`")
    states = Counter(map(ledger.state_of, done.writes.values()))
    in_doubt = [each for each in done.writes.values() if ledger.state_of(each) == "in_doubt"]
    unguarded = [each for each in done.writes.values() if each.call.reserves_more and ledger.state_of(each) != "failed"]
    if as_json:
        say_json(
            {
                **{name: value for name, value in vars(done).items() if name != "writes"},
                "writes": states,
                "in_doubt": [each.call.id for each in in_doubt],
                "without_keys": [each.call.id for each in unguarded],
                "not_recovered": _NOT_IN_TEMPORAL if done.was_behind else [],
            }
        )
    elif done.was_behind:
        counts = ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in sorted(states.items()))
        say(f"Entered in {store.location}. Runs: {done.runs}. Writes: {counts or 0}.")
        say_lists(
            {
                "These are in doubt. Look in the other system, and then settle each:": [
                    f"surecall settle {each.call.id} VERDICT{flag(each.run.tenant)}" for each in in_doubt
                ],
                "These have keys or limits that a history cannot hold, so nothing stops a second write:": [
                    f"{each.call.id} ({each.call.tool})" for each in unguarded
                ],
                "These runs are open, and have lost part of their record. Cancel them, and ask again:": done.open_runs,
                "This cannot be brought back from the time since the store's copy was made:": _NOT_IN_TEMPORAL,
                "Writes stay paused. When you have seen to the above, lift the pause:": [
                    shlex.join(["surecall", "unpause", each]) for each in done.agents if done.is_finished
                ],
            }
        )
    elif not done.unreadable:
        say(f"{store.location} lacks nothing that Temporal has of {', '.join(done.agents)}. Nothing was changed.")
    if done.unreadable and not as_json:
        say_lists({"These histories cannot be read. Set SURECALL_CODEC as the workers have it:": done.unreadable})
    if not done.is_finished:
        raise typer.Exit(UNFINISHED)
