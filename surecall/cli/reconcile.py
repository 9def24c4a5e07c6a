"""`surecall reconcile`."""

import dataclasses
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import typer
from tzlocal import get_localzone

from surecall._utils.spreadsheet import Sheet
from surecall._utils.text import fold
from surecall.admin.reconciling import Difference, Pair, Reconciliation
from surecall.cli.deciding import By, Roles, confirm
from surecall.cli.ledger import Since, Until, field_of, filters_of, mention_what_is_missing
from surecall.cli.output import UNFINISHED, AsJson, note, say, say_json_array
from surecall.cli.tenants import AllTenants, Tenant, place, scope
from surecall.protocol.errors import SurecallError
from surecall.store import write_records
from surecall.store.tenants import TenantStore

_HEADINGS = {
    "only_in_ledger": "only in the ledger",
    "only_in_file": "only in the file",
    "twice_in_file": "twice in the file",
    "different": "different",
    "in_doubt": "in doubt",
}


async def reconcile(
    file: Annotated[Path, typer.Argument(help="The other service's export, as CSV.")],
    tool: Annotated[str, typer.Option(help="The tool whose writes the file should show.")],
    match: Annotated[
        list[str], typer.Option(metavar="COLUMN=FIELD", help="What identifies a write, such as Key=idempotency_key.")
    ],
    compare: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=FIELD", help="What must agree, such as Amount=arguments.amount.")
    ] = None,
    since: Since = "",
    until: Until = "",
    settle: Annotated[bool, typer.Option("--settle", help="Settle the writes in doubt that the file shows.")] = False,
    by: By = "",
    roles: Roles = None,
    tenant: Tenant = "",
    all_tenants: AllTenants = False,
    as_json: AsJson = False,
) -> None:
    """Hold the ledger against another service's export. Exits with 3 if they differ.

    --match and --compare may be repeated. A FIELD is one of `surecall writes --json`, or a path into one.
    """
    if not tool.strip():
        raise SurecallError("--tool is empty: name the tool whose writes the file shows")
    spellings = dict[str, str]()
    keys, compared = _pairs("--match", match, spellings), _pairs("--compare", compare or [], spellings)
    filters, zone, counts = filters_of(since=since, until=until, tool=tool), get_localzone(), Counter[str]()
    work = Reconciliation(Sheet(file.expanduser(), spellings.values()), keys, compared, zone)

    async def standing(store: TenantStore) -> AsyncIterator[Difference]:
        async for each in work.differences(write_records.pages(store, filters, zone)):
            is_settled = settle and each.can_settle and await _settle(each, file, by, roles)
            counts["settled" if is_settled else _HEADINGS[each.kind]] += 1
            if not is_settled:
                yield each

    async with TenantStore.open(scope(tenant, all_tenants)) as store:
        await mention_what_is_missing(store.tenant)
        if as_json:
            await say_json_array(dataclasses.asdict(each) async for each in standing(store))
        else:
            async for difference in standing(store):
                say(_in_words(difference, settle))
    found = "".join(f" {heading.capitalize()}: {count:,}." for heading, count in sorted(counts.items()))
    (note if as_json else say)(f"Writes: {work.writes:,}. Rows: {work.rows:,}. In agreement: {work.matched:,}.{found}")
    remarks = {
        f"No write of {tool} matches in {place(store)}. Check its name and the period.": not work.writes,
        f"Row {work.footer} was left out, as the file's total.": work.footer,
        f"Of those in agreement, {work.erased:,} have an erased value, which was not compared.": work.erased,
    }
    note(*(remark for remark, applies in remarks.items() if applies))
    if counts.keys() - {"settled"}:
        raise typer.Exit(UNFINISHED)


def _pairs(option: str, given: list[str], spellings: dict[str, str]) -> list[Pair]:
    pairs = []
    for each in given:
        column, _, field = each.rpartition("=")
        if not column.strip():
            raise SurecallError(f"{option} takes COLUMN=FIELD, such as Amount=arguments.amount, and not {each!r}")
        pairs.append(Pair(spellings.setdefault(fold(column), column.strip()), field_of(option, field)))
    return pairs


async def _settle(difference: Difference, file: Path, by: str, roles: Roles) -> bool:
    """It is one person's verdict, so a write that needed two approvers waits for the second."""
    call_id, why = difference.call_id or "", f"Row {difference.row} of {file.name} shows it."
    try:
        reply = await confirm(call_id, by, roles, why, difference.tenant or "")
    except SurecallError as error:
        note(f"{call_id} was not settled: {error}")
        return False
    if reply.follows != "happened":
        note(f"{call_id} is not settled yet: {reply.reason or reply.detail}")
    return reply.follows == "happened"


def _in_words(each: Difference, has_tried: bool) -> str:
    parts = [
        " ".join(f"{column}={value}" for column, value in each.match.items()),
        each.row and f"row {each.row}",
        each.call_id and f"{each.call_id} ({each.state})",
        *(
            f"{name}: {it['file']!r} in the file, {it['ledger']!r} in the ledger"
            for name, it in each.differences.items()
        ),
        each.can_settle and not has_tried and "the file shows that it happened: --settle records that",
    ]
    return f"{_HEADINGS[each.kind]:<18}  {'  '.join(str(part) for part in parts if part)}"
