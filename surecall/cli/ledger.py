"""`surecall writes`."""

import io
import sys
from collections.abc import AsyncIterator
from typing import Annotated

import typer
from pydantic import ValidationError
from tzlocal import get_localzone

from surecall._utils.text import clip, dumps
from surecall.cli.output import AsJson, local_time, note, say, say_json_array, say_table
from surecall.cli.tenants import AllTenants, Tenant, mention_other_tenants, place, scope
from surecall.protocol.errors import SurecallError
from surecall.protocol.ledger import WriteRecord, known_field
from surecall.protocol.payloads import explain
from surecall.store import pauses, write_records
from surecall.store.tenants import TenantStore
from surecall.store.write_records import AMOUNT, STATES, Filters, Total, Totals

Since = Annotated[str, typer.Option(help="The first day, such as 2027-01-01, or a time.")]
Until = Annotated[str, typer.Option(help="The last day, or a time.")]


def filters_of(**given: str) -> Filters:
    try:
        return Filters(**given)
    except ValidationError as error:
        raise SurecallError(explain(error)) from None


def field_of(option: str, field: str) -> str:
    try:
        return known_field(field.strip())
    except ValueError as error:
        raise SurecallError(f"{option}: a write has no field {field!r}: {error}") from None


async def mention_what_is_missing(tenant: str | None) -> None:
    await mention_other_tenants(tenant)
    async with TenantStore.open(None) as store:
        if await store.read(pauses.for_being_behind):
            note("warning: the store is behind Temporal, so writes are missing here: see `surecall doctor`.")


async def writes(
    since: Since = "",
    until: Until = "",
    tool: Annotated[str, typer.Option(help="Only this tool's, under any name that it has had.")] = "",
    user: Annotated[str, typer.Option(help="Only this user's.")] = "",
    state: Annotated[str, typer.Option(help=f"Only those that are {', '.join(STATES)}.")] = "",
    run: Annotated[str, typer.Option(help="Only those of this run and its child agents.")] = "",
    summed: Annotated[
        str, typer.Option("--sum", help=f"The field to add up, in place of {AMOUNT}. In a CSV file it gets a column.")
    ] = "",
    tenant: Tenant = "",
    all_tenants: AllTenants = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, in UTF-8.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the ledger's writes, oldest first, with their totals. It needs only the store."""
    if as_csv and as_json:
        raise typer.BadParameter("give either --csv or --json")
    filters = filters_of(since=since, until=until, tool=tool, user=user, state=state, run=run)
    summed = summed and field_of("--sum", summed)
    async with TenantStore.open(scope(tenant, all_tenants)) as store:
        await mention_what_is_missing(store.tenant)
        pages = write_records.pages(store, filters, get_localzone())
        if as_json:
            await say_json_array(each.model_dump(mode="json") async for page in pages for each in page)
        elif as_csv:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", newline="")
            async for text in write_records.as_csv(pages, summed):
                sys.stdout.write(text)
        elif not await _show(pages, Totals(summed or AMOUNT), all_tenants):
            say(f"No write matches in {place(store)}.")


async def _show(pages: AsyncIterator[list[WriteRecord]], totals: Totals, with_tenant: bool) -> bool:
    def cells(each: WriteRecord) -> list[str]:
        who = [*[each.tenant] * with_tenant, each.user, ", ".join(each.approved_by), each.release[:12]]
        when = local_time(each.at.timestamp())
        return [when, each.call_id, each.tool, each.state, *who, clip(dumps(each.arguments), 100)]

    heading = ["AT", "CALL", "TOOL", "STATE", *["TENANT"] * with_tenant, "USER", "APPROVED BY", "RELEASE", "ARGUMENTS"]
    async for page in pages:
        if page:
            say_table(heading, *map(cells, page))
            totals.add(page)
    if rows := totals.rows:
        say()
        say_table(("TOOL", "STATE", "WRITES", f"SUM OF {totals.summed}"), *map(_total_as_cells, rows))
    return bool(rows)


def _total_as_cells(row: Total) -> tuple[str, ...]:
    partly = f" ({row.without_amount:,} of them have no amount)" if row.without_amount else ""
    amount = "" if row.sum is None else f"{row.sum:f} {row.currency}".strip() + partly
    return row.tool, row.state, f"{row.count:,}", amount
