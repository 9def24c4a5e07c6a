"""`surecall pause`, `unpause` and `pauses`. They need only the store, so they work while Temporal is down."""

import dataclasses
import shlex
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from surecall.admin.pausing import unknown_name
from surecall.cli.options import AgentName, Operator, agent_name
from surecall.cli.output import UNFINISHED, AsJson, local_time, note, say, say_json, say_table
from surecall.cli.tenants import checked
from surecall.cli.terminal import login_name
from surecall.protocol.errors import SurecallError
from surecall.store import pauses as stored
from surecall.store.database import Store
from surecall.store.pauses import Pause
from surecall.store.tenants import TenantStore

if TYPE_CHECKING:
    from surecall.client import Run

Tool = Annotated[str, typer.Option(help="Only this tool. Left out, all that write.")]
OneBatch = Annotated[str, typer.Option(help="Only this batch, by its id. This needs Temporal.")]
OneTenant = Annotated[
    str | None, typer.Option(callback=checked, help="Only this tenant, or '' for the default one. Left out, all.")
]


async def pause(
    agent: AgentName,
    tool: Tool = "",
    tenant: OneTenant = None,
    reason: Annotated[str, typer.Option(help="For whoever finds the pause.")] = "",
    by: Operator = "",
    batch: OneBatch = "",
) -> None:
    """Stop an agent's writes. Once this returns, no new one begins. Reads, and writes that have begun, go on."""
    if batch:
        await (await _batch(batch, tenant)).pause()
        say(f"Asked the batch {batch} to pause. Items that have begun will finish.")
        return
    wanted = Pause(await _name(agent), tool.strip(), tenant, by or login_name(), reason)
    async with Store() as store:
        unknown = await store.read(unknown_name, wanted, agent_exists=":" in agent)
        if unknown and unknown.is_mistake:
            raise SurecallError(f"nothing was paused in {store.location}. {unknown.why}")
        is_new = await store.write(stored.pause, wanted)
    say(f"{'Paused' if is_new else 'Already paused'}: {_scope(wanted)}, in {store.location}.")
    say(f"To lift it: {_command_to_lift(wanted)}")
    if unknown:
        note(f"warning: {unknown.why} Check the spelling, and SURECALL_DATABASE_URL.")


async def unpause(agent: AgentName, tool: Tool = "", tenant: OneTenant = None, batch: OneBatch = "") -> None:
    """Lift the pause that was made with the same options. Exits with 3 if another one is in the way."""
    if batch:
        await (await _batch(batch, tenant)).unpause()
        say(f"Asked the batch {batch} to go on.")
        return
    wanted = Pause(await _name(agent), tool.strip(), tenant)
    async with Store() as store:
        was_paused = await store.write(stored.unpause, wanted)
        left = [each for each in await store.read(stored.current) if _overlaps(each, wanted)]
    say(f"{'Lifted the pause of' if was_paused else 'There is no pause of exactly'} {_scope(wanted)}.")
    for each in left:
        say(f"Still paused: {_scope(each)}. To lift it: {_command_to_lift(each)}")
    if any(not was_paused or _covers(each, wanted) for each in left):
        raise typer.Exit(UNFINISHED)


async def pauses(tenant: OneTenant = None, as_json: AsJson = False) -> None:
    """List the pauses that are in force, oldest first."""
    async with Store() as store:
        found = [each for each in await store.read(stored.current) if _meet(each.tenant, tenant, None)]
    if as_json:
        say_json(
            [dataclasses.asdict(each) | {"at": datetime.fromtimestamp(each.at, UTC).isoformat()} for each in found]
        )
    elif found:
        say_table(("AGENT", "TOOL", "TENANT", "SINCE", "BY", "REASON"), *map(_as_cells, found))
    else:
        say(f"Nothing is paused in {store.location}.")


async def _batch(name: str, tenant: str | None) -> "Run":
    """The run that a batch is in now, which after a resume is another."""
    from surecall.admin.batches import find_batch
    from surecall.cli.connection import connect
    from surecall.client import Run

    async with TenantStore.open(tenant or "") as store:
        return Run(await connect(), (await find_batch(store, name)).execution[0])


async def _name(agent: str) -> str:
    if not (name := await agent_name(agent)):
        raise SurecallError("the agent's name is empty")
    return name


def _meet(one: str | None, other: str | None, everything: str | None) -> bool:
    return one == other or everything in (one, other)


def _overlaps(one: Pause, other: Pause) -> bool:
    return one.agent == other.agent and _meet(one.tool, other.tool, "") and _meet(one.tenant, other.tenant, None)


def _covers(wide: Pause, narrow: Pause) -> bool:
    return wide.tool in ("", narrow.tool) and wide.tenant in (None, narrow.tenant)


def _scope(pause: Pause) -> str:
    whom = {None: "every tenant", "": "the default tenant"}.get(pause.tenant, f"the tenant {pause.tenant}")
    return f"{f'the tool {pause.tool}' if pause.tool else 'all writes'} of {pause.agent}, for {whom}"


def _command_to_lift(pause: Pause) -> str:
    tool, tenant = ["--tool", pause.tool] if pause.tool else [], pause.tenant
    return shlex.join(["surecall", "unpause", pause.agent, *tool, *([] if tenant is None else ["--tenant", tenant])])


def _as_cells(pause: Pause) -> tuple[str, ...]:
    tenant = "(all)" if pause.tenant is None else pause.tenant or "(default)"
    return pause.agent, pause.tool or "(all)", tenant, local_time(pause.at), pause.operator, pause.reason
