"""`surecall batch`."""

import asyncio
import contextlib
import csv
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from surecall._utils.markup import plain
from surecall._utils.spreadsheet import as_text
from surecall._utils.text import digest, dumps
from surecall.admin.loading import load_agent
from surecall.agent import open_tools
from surecall.cli.batch_file import read_items
from surecall.cli.connection import connect, require_worker
from surecall.cli.options import Context, DryRun, read_context, split_roles
from surecall.cli.output import UNFINISHED, AsJson, note, say, say_json
from surecall.cli.questions import ask_the_starter, described
from surecall.cli.running import Roles, User
from surecall.cli.steps import report_of
from surecall.cli.tenants import Tenant, flag
from surecall.cli.terminal import login_name
from surecall.cli.watching import ending_of
from surecall.client import Client, Run, RunFailed
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import HAPPENED, BatchItem, BatchProgress, RunResult
from surecall.store import runs
from surecall.store.executions import describe
from surecall.store.tenants import TenantStore
from surecall.tools.declaration import ChildRunTool

_BAR = 24
_MOST_NAMED = 20
_FINE = (*HAPPENED, "accepted", "dry_run", "dropped")


async def batch(
    agent: Annotated[str, typer.Argument(help="module:agent. A worker must serve it.")],
    tool: Annotated[str, typer.Argument(help="The tool to call for each row.")],
    file: Annotated[Path, typer.Argument(help="CSV with a column for each parameter, or JSON Lines.")],
    approvers: Annotated[
        list[str] | None, typer.Option("--approver", help="A role that must approve it. May be repeated.")
    ] = None,
    quorum: Annotated[int, typer.Option(help="How many people with such a role.")] = 1,
    out: Annotated[Path | None, typer.Option(help="For the outcomes. FILE.outcomes.csv by default.")] = None,
    id: Annotated[str, typer.Option(help="One id gives one batch. By default, it follows from the items.")] = "",
    resume: Annotated[bool, typer.Option("--resume", help="Run its failed items again.")] = False,
    user: User = "",
    roles: Roles = None,
    tenant: Tenant = "",
    context: Context = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Call a tool once for each row of a file, under one approval. Exits with 3 unless every item succeeded."""
    declared = await asyncio.to_thread(load_agent, agent)
    who: dict[str, Any] = {"user": user or login_name(), "tenant": tenant, "context": read_context(context or [])}
    async with open_tools(declared) as tools:
        plain_tools = {name: each for name, each in tools.items() if not isinstance(each, ChildRunTool)}
        if tool not in plain_tools:
            raise SurecallError(f"{declared.name} has no tool {tool}. It has: {', '.join(plain_tools)}")
        rows = read_items(file, tools[tool], ToolContext(roles=tuple(roles or ()), **who))
    items = list(rows.values())
    out = out or (None if dry_run else file.with_name(f"{file.stem}.outcomes.csv"))
    _require_writable(out, file)
    temporal = await connect()
    await require_worker(temporal, declared.name)
    client = Client(temporal, declared.name)
    id = "" if dry_run else id or f"{tool}-{digest(declared.name, tenant, who['context'], items)[:12]}"
    async with TenantStore.open(tenant) as store:  # which knows a batch for longer than Temporal does
        is_known = bool(id and (await store.read(runs.find, id) or await describe(temporal, id)))
    if resume and not is_known:
        raise SurecallError("there is no batch of these items to resume: leave out --resume, or give its --id")
    if is_known and not resume:
        note(f"The batch {id} was started before, so nothing new starts. To make it once more, give a new --id.")
    approval = {"approvers": split_roles(approvers), "quorum": quorum} if approvers or quorum != 1 else None
    first = await client.call_many(
        tool, items, id=id or None, approval=approval, roles=roles or [], dry_run=dry_run, **who
    )
    run = await client.resume(first.id, tenant=tenant, by=who["user"]) if resume else first
    note(f"Batch {run.id}: {len(items):,} × {tool}")
    try:
        ending = await _watch(run, who["user"], roles or [])
    except asyncio.CancelledError:
        note(f"\nThe batch goes on without you. To stop it: surecall cancel {shlex.quote(run.id)}{flag(tenant)}")
        raise
    if isinstance(ending, RunFailed) and ending.report is None:
        raise ending
    ended = dict(zip(rows, [each async for each in first.items()], strict=False))
    if out:
        _write_outcomes(out, ended)
    _report(first, ending, ended, out, as_json=as_json, dry_run=dry_run)


def _require_writable(out: Path | None, file: Path) -> None:
    if out and out.resolve() == file.resolve():
        raise SurecallError("--out must not be the file of items")
    try:
        if out:
            out.open("a", encoding="utf-8").close()
    except OSError as error:
        raise SurecallError(f"cannot write the outcomes to {out} ({error.strerror}): give another --out") from None


async def _watch(run: Run, user: str, roles: list[str]) -> RunResult | RunFailed:
    ending, asked, shown = asyncio.create_task(ending_of(run)), set[str](), ""
    questions: set[asyncio.Task[None]] = set()
    try:
        while not (await asyncio.wait([ending], timeout=0.5))[0]:
            with contextlib.suppress(SurecallError):  # no worker answers just now, which the batch outlasts
                status = await run.status()
                if item := next((each for each in status.pending if each.kind == "approval"), None):
                    if item.digest not in asked:
                        asked.add(item.digest)
                        _cancel(questions)
                        note("", *described(item))
                        questions.add(asyncio.create_task(ask_the_starter(run, item, user, roles)))
                elif status.batch:
                    _cancel(questions)
                    shown = _show_progress(status.batch, status.waiting_for, shown)
        return ending.result()
    finally:
        _cancel({ending, *questions})
        if shown and sys.stderr.isatty():
            print("\r\033[K", end="", file=sys.stderr)


def _cancel(tasks: set[Any]) -> None:
    while tasks:
        tasks.pop().cancel()


def _show_progress(progress: BatchProgress, causes: list[str], shown: str) -> str:
    """In a log, it adds a line only when the bar has grown."""
    done = sum(progress.counts.values())
    bar = f"[{'#' * (_BAR * done // max(progress.total, 1)):-<{_BAR}}]"
    failed = done - sum(progress.counts.get(each, 0) for each in _FINE)
    line = f"{bar} {done:,} of {progress.total:,}" + (f", {failed:,} not done" if failed else "")
    line += ", paused" if progress.is_paused else ", waiting" if causes else ""
    if sys.stderr.isatty():
        print(f"\r{line}\033[K", end="", file=sys.stderr, flush=True)
    elif bar != shown:
        note(line)
    return bar


def _write_outcomes(out: Path, ended: dict[int, BatchItem]) -> None:
    names = list(dict.fromkeys(name for item in ended.values() for name in item.arguments))
    with out.open("w", encoding="utf-8-sig", newline="") as file:  # with the mark, Excel reads it as UTF-8
        writer = csv.writer(file)
        writer.writerow(["row", "item", *map(as_text, names), "outcome", "detail", "call_id"])
        for row, item in ended.items():
            values = (*(item.arguments.get(name, "") for name in names), item.outcome, item.detail, item.call_id)
            writer.writerow(
                [row, item.number, *(as_text(plain(it)) if isinstance(it, str) else dumps(it) for it in values)]
            )


def _report(
    run: Run,
    ending: RunResult | RunFailed,
    ended: dict[int, BatchItem],
    out: Path | None,
    *,
    as_json: bool,
    dry_run: bool,
) -> None:
    counts, report = Counter(item.outcome or "open" for item in ended.values()), report_of(ending)
    not_done = {row: item for row, item in ended.items() if item.outcome not in _FINE}
    details = report.batch if report else None
    if as_json:
        totals = details.model_dump(mode="json")["totals"] if details else {}
        status = getattr(ending, "status", "failed")
        say_json({"id": run.id, "status": status, "counts": counts, "totals": totals, "outcomes": out and str(out)})
    else:
        named = [(row, item) for row, item in not_done.items() if item.outcome != "not_run"]
        for row, item in named[:_MOST_NAMED]:
            say(f"Row {row}: {item.outcome or 'open'}. {item.detail}")
        if len(named) > _MOST_NAMED:
            say(f"… and {len(named) - _MOST_NAMED:,} more.")
        if isinstance(ending, RunResult) and (dry_run or ending.status != "completed"):
            say(ending.answer.partition(" Items: ")[0])
        if not dry_run:
            say(f"Items: {', '.join(f'{count:,} {outcome}' for outcome, count in counts.most_common())}.")
        if out:
            say(f"The outcomes are in {out}.")
    if counts["outcome_unknown"]:
        note(f"Check those in doubt, then: surecall settle {shlex.quote(run.id)} happened|not_happened --items N,N")
    if isinstance(ending, RunFailed):
        raise ending
    if not_done:
        if not dry_run and counts.keys() - {*_FINE, "duplicate", "rejected"}:
            note("To run those that failed again, repeat this command with --resume.")
        raise typer.Exit(UNFINISHED)
