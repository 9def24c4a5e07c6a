"""`surecall key`, `free-key` and `limits`."""

import contextlib
import dataclasses
import shlex
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from surecall._utils.text import loads_exactly
from surecall.admin import keys_and_limits
from surecall.admin.keys_and_limits import LimitTotal
from surecall.cli.options import Operator
from surecall.cli.output import AsJson, local_time, note, say, say_json, say_table
from surecall.cli.tenants import AllTenants, Tenant, flag, mention_other_tenants, place, scope
from surecall.cli.terminal import login_name
from surecall.core.reservations import Holder, key_resource
from surecall.guards.amounts import plain_number
from surecall.protocol.errors import SurecallError
from surecall.store import pending, releases, runs
from surecall.store.tenants import TenantStore

ToolName = Annotated[str, typer.Argument(help="The tool that declares the key.")]
Values = Annotated[
    list[str], typer.Argument(metavar="NAME=VALUE...", help="Each parameter of the key, such as order_id=ORD7.")
]
Reason = Annotated[str, typer.Option(help="Why, for the audit.")]

_HOW_TO_WRITE = "Give every parameter of the key, as the tool got it, and write 10.50 as 10.5."


async def key(tool: ToolName, values: Values, tenant: Tenant = "", as_json: AsJson = False) -> None:
    """Show the write that holds a key, and who has freed the key before."""
    async with TenantStore.open(tenant) as store:
        holder, freeings = await store.read(keys_and_limits.look_up_key, await _held(store, tenant, tool, values))
        run = await store.read(runs.find, holder.run_id) if holder else None
        is_asked = (
            holder is not None and holder.state == "in_doubt" and bool(await store.read(pending.get, holder.call_id))
        )
    if as_json:
        freed = [dataclasses.asdict(each) | {"at": _iso(each.at)} for each in freeings]
        return say_json({**_as_plain_data(holder), "id": run and run.workflow_id, "freed": freed})
    if holder is None:
        say(f"No write holds this key in {place(store)}." + ("" if freeings else f" {_HOW_TO_WRITE}"))
    else:
        states = {
            "running": "is running now",
            "deferred": "waits for its result",
            "in_doubt": "may or may not have happened",
        }
        state = states.get(holder.state, f"happened at {local_time(holder.at)}")
        say(f"The write {holder.call_id} holds this key. It {state}.")
        say(f"Its record: surecall audit {shlex.quote(run.workflow_id)}{flag(tenant)}" if run else "Its run is pruned.")
        if is_asked:
            say(f"People are asked whether it happened: see `surecall approvals{flag(tenant)}`.")
    for each in freeings:
        say(f"{each.operator} freed it from {each.call_id} at {local_time(each.at)}: {each.reason}")
    return None


async def free_key(
    tool: ToolName,
    values: Values,
    reason: Reason,
    not_happened: Annotated[
        bool, typer.Option("--not-happened", help="The write never happened, so its limits get their share back.")
    ] = False,
    by: Operator = "",
    tenant: Tenant = "",
) -> None:
    """Let an operation happen again. Look in the other system first: nothing is undone there."""
    async with TenantStore.open(tenant) as store:
        name = await _held(store, tenant, tool, values)
        calls = await store.write(keys_and_limits.free_key, name, by or login_name(), reason, happened=not not_happened)
    if not calls:
        raise SurecallError(f"no write holds this key in {place(store)}. {_HOW_TO_WRITE}")
    say(f"Freed the key from {', '.join(calls)}. {_of_limits(not not_happened)}")


async def limits(
    name: Annotated[str | None, typer.Argument(help="Left out, every limit.")] = None,
    per: Annotated[list[str] | None, typer.Option(help="Only this user's or this value's. May be repeated.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The most to list.")] = 200,
    tenant: Tenant = "",
    all_tenants: AllTenants = False,
    as_json: AsJson = False,
) -> None:
    """Show how much of each limit is used now. Writes in doubt are counted."""
    async with TenantStore.open(scope(tenant, all_tenants)) as store:
        await mention_other_tenants(store.tenant)
        found = await store.read(keys_and_limits.limits_used, name, {value: value for value in per or ()}, limit + 1)
    if len(found) > limit:
        note(f"There are more than {limit}: raise --limit, or narrow them with --per.")
    if as_json:
        say_json([dataclasses.asdict(each) | _amounts(each) for each in found[:limit]])
    elif found:
        table = [("TENANT", "LIMIT", "USED", "MOST", "WITHIN", "PER"), *map(_as_cells, found[:limit])]
        say_table(*(cells if all_tenants else cells[1:] for cells in table))
    else:
        say(f"Nothing is used of {f'a limit named {name}' if name else 'any limit'} in {place(store)}.")


async def _held(store: TenantStore, tenant: str, tool: str, assignments: list[str]) -> str:
    """A write from before a rename holds its key under the name that the tool had then."""
    names = [_name(tenant, each, assignments) for each in await store.read(releases.relatives, tool.strip())]
    found = {name: await store.read(keys_and_limits.look_up_key, name) for name in names}
    return max(names, key=lambda name: tuple(map(bool, found[name])))


def _name(tenant: str, tool: str, assignments: list[str]) -> str:
    values: dict[str, Any] = {}
    for assignment in assignments:
        parameter, equals, text = assignment.partition("=")
        if not equals:
            raise SurecallError(f"{assignment} names no parameter: write NAME=VALUE, such as order_id={assignment}")
        values[parameter.strip()] = text
        if text == "null" or text.startswith(("[", "{", '"')):
            with contextlib.suppress(ValueError, RecursionError):
                values[parameter.strip()] = loads_exactly(text)
    return key_resource(tenant, tool.strip(), values)


def _of_limits(happened: bool) -> str:
    return "Its limits go on counting it." if happened else "Its limits no longer count it."


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _as_plain_data(holder: Holder | None) -> dict[str, Any]:
    if holder is None:
        return {"state": "free", "at": None, "run_id": None, "call_id": None}
    at = _iso(holder.at) if holder.state == "happened" else None
    return {
        "state": "running" if holder.state == "deferred" else holder.state,
        "at": at,
        "run_id": holder.run_id,
        "call_id": holder.call_id,
    }


def _amounts(total: LimitTotal) -> dict[str, str]:
    return {"used": plain_number(total.used), "most": plain_number(total.most)}


def _as_cells(total: LimitTotal) -> tuple[str, ...]:
    within = str(timedelta(seconds=total.within)).removesuffix(", 0:00:00") if total.within else "ever"
    per = " ".join(f"{name}={value}" for name, value in total.per.items())
    return total.tenant, total.name, *_amounts(total).values(), within, per
