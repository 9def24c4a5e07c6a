"""Erasing what was said by or about someone, from the store and from Temporal. That a write happened stays."""

import asyncio
import contextlib
import math
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from google.protobuf.message import Message
from sqlalchemy import Connection, select
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from surecall._utils.text import fold
from surecall.admin import verification
from surecall.admin.pruning import Pruner
from surecall.protocol.errors import InvalidRequest, UnreadablePayload
from surecall.protocol.ledger import Erasure
from surecall.protocol.packing import pack, readable_data
from surecall.store import accounts, behind, erasing, histories, ledger, runs, tables
from surecall.store.erasing import Hit, Subject
from surecall.store.executions import describe, is_running, last_execution
from surecall.store.histories import RUNS, SEQUELS, Execution
from surecall.store.runs import StoredRun
from surecall.store.tenants import EVERY_TENANT, TenantStore

_TYPES = [*RUNS, *SEQUELS, "CompleteCall", "SettleWrite", "ReadOutput"]
_AT_ONCE = 200
_BEYOND_REACH = [
    "Backups, replicas and Temporal's archive, logs and traces, and notices that were sent.",
    "What the model's provider, the tools' services and your own service were given.",
    "Text inside a picture or another attachment of a run that was not erased.",
]
_DEAD_ROWS = "The space that the deleted rows took, until Temporal's database and PostgreSQL use it again."

Place = tuple[str, str]  # a workflow id and a Temporal run id


def subject_of(user: str, mentioning: str) -> Subject:
    if bool(fold(user)) == bool(fold(mentioning)):
        raise InvalidRequest("name either a user or a text to forget, and not both. Neither may be empty")
    if not user.strip() and len(fold(mentioning)) < 2:
        raise InvalidRequest("one character would match far too much: give a longer text")
    return Subject(user.strip() or mentioning.strip(), bool(user.strip()))


@dataclass(frozen=True)
class _Other:
    """A history that the store has no record of: an earlier part of a run, an undo, a completion, or a pruned run."""

    place: Place
    names: set[str]  # the ids of the run or the call that it belongs to, or its reference
    run_id: str
    is_about: bool  # by its own words


@dataclass
class Forgetting:
    temporal: Client
    store: TenantStore
    subject: Subject
    by: str = ""
    dry_run: bool = False
    unknown_too: bool = False
    wait: float = 90  # seconds, since Temporal deletes in the background
    _done: Erasure = field(default_factory=Erasure)
    _doomed: set[Place] = field(default_factory=set)

    async def run(self) -> Erasure:
        """Temporal's histories go first. So if it is stopped, the store still leads a second try to what is left."""
        store, done = self.store, self._done
        hits = [each async for each in erasing.search(store, self.subject)]
        others = [each async for each in self._other_histories(await store.read(_agents))]
        certain = {each.run_id for each in hits if each.is_certain} | {each.run_id for each in others if each.is_about}
        roots = await _roots_of(store, certain)
        for run in roots:
            await self._erase(store, run, others)
        stored = {each.id for run in roots for each in await store.read(runs.family, run.id)}
        for other in (each for each in others if each.is_about and each.run_id not in stored):
            if is_running(await describe(self.temporal, *other.place)):
                done.open.append(other.place[0])
            else:
                await self._delete([other.place])
        unsure = await _roots_of(store, {each.run_id for each in hits if each.is_said} - stored)
        done.mentioned_in, done.dry_run = [run.workflow_id for run in unsure], self.dry_run
        done.has_account = any(
            fold(it.name) == fold(self.subject.text) for it, _ in await store.read(accounts.everyone)
        )
        if not self.dry_run:
            await self._finish(store, hits)
        done.in_temporal = sorted({workflow_id for workflow_id, _ in self._doomed})
        done.not_reached += [*_BEYOND_REACH, _DEAD_ROWS]
        return done

    async def _erase(self, store: TenantStore, run: StoredRun, others: list[_Other]) -> None:
        examined, done = (
            await Pruner(self.temporal, store, unknown_too=self.unknown_too).examine(run, math.inf),
            self._done,
        )
        settled = await store.read(ledger.settled_writes, run.id, lock=False)
        if examined.finding != "pruned" or settled is None:
            {"open": done.open, "unknown": done.unknown}.get(examined.finding, done.in_doubt).append(run.workflow_id)
            return
        found, members = list(settled), await store.read(runs.family, run.id)
        names = {name for each in found for name in (each.call.id, f"{run.tenant}:{each.attempt.reference}")}
        names |= {each.id for each in members} | await store.read(_references, run)
        places = {each.place for each in others if each.names & names} | await store.read(_places, run.id)
        for member in members:  # Temporal's list may not show the latest yet
            latest = await last_execution(self.temporal, *member.execution)
            places |= {(latest.id, latest.run_id)} if latest else set()
        findings = [] if self.dry_run else await verification.verify(self.temporal, store, run)
        await self._delete(places)
        was_intact = {each.run_id: not each.problem for each in findings}
        seals = {} if self.dry_run else await store.write(erasing.erase_run, run.id, self.subject, self.by, was_intact)
        (done.in_doubt if seals is None else done.deleted).append(run.workflow_id)
        kept = [each for each in found if ledger.state_of(each) not in ("prepared", ledger.TRIED)]
        done.writes_kept += len(kept) * (seals is not None)
        for id, seal in (seals or {}).items():
            # No worker takes it. It only holds the seal, as the run's own history did.
            await self.temporal.start_workflow(
                "Erasure",
                pack(seal),
                id=verification.erasure_id(id),
                task_queue="surecall-erasures",
                execution_timeout=timedelta(seconds=1),
                id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
            )

    async def _delete(self, places: Collection[Place]) -> None:
        for place in places:
            if await describe(self.temporal, *place):
                self._doomed.add(place)
                self._done.histories += 1
                execution = WorkflowExecution(workflow_id=place[0], run_id=place[1])
                request = DeleteWorkflowExecutionRequest(
                    namespace=self.temporal.namespace, workflow_execution=execution
                )
                if not self.dry_run:
                    with _unless_gone():
                        await self.temporal.workflow_service.delete_workflow_execution(request)

    async def _finish(self, store: TenantStore, hits: list[Hit]) -> None:
        left = Counter[str]()
        for hit in hits:
            if not hit.run_id or hit.table is tables.writes:
                await store.write(erasing.erase_row, hit, self.subject)
            left[hit.table.name] += await store.read(erasing.still_has, hit, self.subject)
        self._done.still_in = dict(+left)
        await store.wipe_deleted()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.wait):
                for place in sorted(self._doomed):
                    while await describe(self.temporal, *place):
                        await asyncio.sleep(0.25)
                    self._doomed.remove(place)

    async def _other_histories(self, agents: Collection[str]) -> AsyncIterator[_Other]:
        listed = [each async for each in histories.executions(self.temporal, agents, _TYPES)] if agents else []
        for start in range(0, len(listed), _AT_ONCE):
            for execution in await self.store.read(_not_stored, listed[start : start + _AT_ONCE]):
                try:
                    with _unless_gone():
                        yield await self._read(execution)
                except UnreadablePayload:
                    self._done.not_reached.append(f"The history {execution.workflow_id}, which cannot be decoded.")

    async def _read(self, execution: Execution) -> _Other:
        history = await histories.read(self.temporal, execution)
        run, request = history.run, history.request
        names = {run.id, *(str(request.get(name)) for name in ("run_id", "call_id"))}
        names |= {f"{run.tenant}:{request['reference']}"} if request.get("reference") else set()
        is_about = self.store.tenant in (None, run.tenant) and not await self.store.read(_has_words, run.id)
        if is_about:
            words = "" if self.subject.is_user else await self._words_of(execution)
            is_about = self.subject.is_in(run.user, [each.call.received for each in history.writes.values()], words)
        return _Other((execution.workflow_id, execution.id), names, run.id, is_about)

    async def _words_of(self, execution: Execution) -> str:
        payloads = [each async for event in histories.events_of(self.temporal, execution) for each in _payloads(event)]
        decoded = await histories.decoded(self.temporal, execution, payloads)
        return "\n".join(readable_data(each.payload).decode(errors="replace") for each in decoded)


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def _payloads(part: Any) -> Iterator[Payload]:
    if isinstance(part, Payload):
        yield part
    elif isinstance(part, Message):
        for kind, value in part.ListFields():
            if kind.message_type:
                items = [value] if isinstance(value, Message) else value.values() if hasattr(value, "values") else value
                for item in items:
                    yield from _payloads(item)


async def _roots_of(store: TenantStore, run_ids: Collection[str]) -> list[StoredRun]:
    def find(connection: Connection, ids: list[str]) -> list[StoredRun]:
        roots = select(tables.runs.c.root_id).where(tables.runs.c.id.in_(ids))
        return [runs.get(connection, id) for id in set(connection.execute(roots).scalars())]

    ids = sorted(run_ids)
    pages = [await store.read(find, ids[start : start + _AT_ONCE]) for start in range(0, len(ids), _AT_ONCE)]
    return sorted({run.id: run for page in pages for run in page}.values(), key=lambda run: run.started_at)


def _agents(connection: Connection) -> set[str]:
    named = (select(each.c.agent).distinct() for each in (tables.runs, tables.writes, tables.pruned_runs))
    return {agent for query in named for agent in connection.execute(query).scalars() if agent}


def _places(connection: Connection, root_id: str) -> set[Place]:
    stored = tables.runs.c
    query = select(stored.workflow_id, stored.id, stored.resumed_as, stored.closed_by).where(stored.root_id == root_id)
    rows = connection.execute(query).all()
    return {(row[0], row[1]) for row in rows} | {(row[2] or row[0], row[3]) for row in rows if row[3]}


def _references(connection: Connection, run: StoredRun) -> set[str]:
    query = select(tables.deferrals.c.reference).where(tables.deferrals.c.root_id == run.id)
    return {f"{run.tenant}:{each}" for each in connection.execute(query).scalars()}


def _not_stored(connection: Connection, listed: list[Execution]) -> list[Execution]:
    stored = tables.runs.c
    query = select(stored.id, stored.closed_by).where(stored.workflow_id.in_([each.workflow_id for each in listed]))
    # Whoever's they are, so that other tenants' histories need not be read. A recovered run has no request.
    rows = connection.execute(query.where(stored.request != ""), execution_options={EVERY_TENANT: True})
    known = {id for row in rows for id in row}
    return [each for each in listed if each.id not in known]


def _has_words(connection: Connection, run_id: str) -> bool:
    """A run that was recovered has most of its words in Temporal alone."""
    return behind.length_of(connection, run_id) is not None and not behind.was_recovered(connection, run_id)
