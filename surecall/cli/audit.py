"""`surecall audit`."""

import csv
import dataclasses
import sys
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import typer

from surecall._utils.markup import plain
from surecall._utils.spreadsheet import as_text
from surecall._utils.text import clip, dumps
from surecall.admin import verification
from surecall.cli.connection import connect
from surecall.cli.output import UNFINISHED, AsJson, local_time, note, say, say_json
from surecall.cli.tenants import Tenant, not_found, scope
from surecall.protocol.errors import SurecallError
from surecall.protocol.reasons import Reason
from surecall.store import runs, transcript
from surecall.store.audit import Record, records
from surecall.store.runs import StoredRun
from surecall.store.tenants import TenantStore

_PAGE = 500
_VALUE_CHARS = 500
_UNSHOWN = ("cause", "facts")  # they are for programs, and the exports have them
_COLUMNS = ("run_id", "agent", "seq", "time", "kind", "call_id", "tool", "data", "request", "hash")


async def audit(
    run: Annotated[str | None, typer.Argument(help="The run's id, or the run_id of its result.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check it against the seal that Temporal holds.")] = False,
    export: Annotated[Literal["jsonl", "csv"] | None, typer.Option(help="Print every record, whole.")] = None,
    against: Annotated[
        str | None, typer.Option(help="module:agent. List the stored calls that its rules would treat otherwise.")
    ] = None,
    since: Annotated[str | None, typer.Option(help="With --against: only runs as young as this, such as 7d.")] = None,
    tenant: Tenant = "",
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="With --against: cover every tenant.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what was proposed, validated, returned and told for each call of a run and of its child agents.

    --verify exits with 1 if the record was changed, and with 3 if no seal could be had.
    """
    if against and not (export or verify):
        from surecall.cli import review

        return await review.against(against, run, since, scope(tenant, all_tenants), as_json)
    if run is None or against or since or all_tenants:
        raise typer.BadParameter(
            "give RUN with --verify, --export or neither; or --against with --since and --all-tenants"
        )
    if export and (verify or as_json):
        raise SurecallError("--export prints the records alone: leave out --verify and --json")
    async with TenantStore.open(tenant) as store:
        found = await store.read(runs.find, run)
        if found is None:
            raise not_found(store, f"there is no run {run}", "runs")
        if verify:
            await _verify(store, found, as_json)
        elif export == "csv":
            writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
            writer.writerow(_COLUMNS)
            async for row in _rows(store, found):
                writer.writerow(as_text(plain(_text(row[column]))) for column in _COLUMNS)
        elif export:
            async for row in _rows(store, found):
                say_json(row)
        elif as_json:
            say_json([row async for row in _rows(store, found)])
        else:
            requests = await store.read(transcript.requests, found.root_id)
            for member in await store.read(runs.family, found.id) or [found]:
                _show(member, await store.read(records, member.id), requests)
    return None


async def _rows(store: TenantStore, run: StoredRun) -> AsyncIterator[dict[str, Any]]:
    requests = await store.read(transcript.requests, run.root_id)
    for member in await store.read(runs.family, run.id) or [run]:
        after = 0
        while page := await store.read(records, member.id, after, _PAGE):
            after = page[-1].seq
            for record in page:
                yield {
                    "run_id": member.id,
                    "agent": member.agent,
                    "time": datetime.fromtimestamp(record.at, UTC).isoformat(),
                    **dataclasses.asdict(record),
                    "request": _request(record, requests),
                }


def _request(record: Record, requests: dict[str, str]) -> str:
    return requests.get(record.data.get("message_id", ""), "")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value)


def _show(run: StoredRun, found: list[Record], requests: dict[str, str]) -> None:
    """In the order of time, but with each call's records together."""
    say(f"{'Run' if run.id == run.root_id else 'Child run'} {run.workflow_id}, of the agent {run.agent}")
    groups: dict[str | int, list[Record]] = {}
    for record in found:
        groups.setdefault(record.call_id or record.seq, []).append(record)
    for first, *others in groups.values():
        if not first.call_id:
            say(f"{local_time(first.at)}  {first.kind:<9}  {_request(first, requests) or _fields(first)}")
            continue
        say(f"{local_time(first.at)}  {'call':<9}  {first.tool} ({first.call_id})")
        for record in (first, *others):
            say(f"{record.kind:>30}  {_fields(record)}")
    say()


def _fields(record: Record) -> str:
    shown = {name: value for name, value in record.data.items() if value not in (None, "", []) and name not in _UNSHOWN}
    return "  ".join(f"{name}={clip(_text(value), _VALUE_CHARS)}" for name, value in shown.items())


async def _verify(store: TenantStore, run: StoredRun, as_json: bool) -> None:
    try:
        temporal = await connect()
    except SurecallError as error:
        temporal = None
        note(f"warning: {error}")
    findings = await verification.verify(temporal, store, run)
    if as_json:
        say_json(
            [{name: str(it) if isinstance(it, Reason) else it for name, it in vars(each).items()} for each in findings]
        )
    else:
        for finding in findings:
            say(f"{finding.workflow_id}: {_verdict(finding)}")
    if any(finding.problem for finding in findings):
        raise typer.Exit(1)
    if any(finding.no_seal for finding in findings):
        raise typer.Exit(UNFINISHED)


def _verdict(finding: verification.Finding) -> str:
    if finding.problem:
        return f"TAMPERED WITH: {finding.problem}."
    if finding.no_seal:
        return (
            f"not verified. Its {finding.records} records form a chain, but no seal could be had "
            f"({finding.no_seal}), so a rewrite of the whole chain would not show."
        )
    later = " The others came after it, and are not covered." if finding.sealed < finding.records else ""
    older = " Its messages and stored results are from release 0.1, and are not covered." if finding.not_covered else ""
    older += " Its words were erased, and the seal is from then." if finding.is_erased else ""
    return f"verified. The seal in Temporal vouches for {finding.sealed} of {finding.records} records.{later}{older}"
