"""Noticing that the store is behind Temporal: it was restored, its replica lost commits, or it is another host's.

Such a store lacks keys, limits and pauses, so it must make no write. Whoever notices leaves a pause in it that covers
every agent, and that only `surecall recover` can lift.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, select
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from surecall.core.reservations import Usage
from surecall.core.write import Recover, write_step
from surecall.protocol import records
from surecall.protocol.errors import UnreadablePayload
from surecall.store import audit, histories, ledger, pauses, runs, tables
from surecall.store.database import Store, clock, generation, insert_new, new_id
from surecall.store.histories import RUNS, SEQUELS, Execution, History

P = ParamSpec("P")
T = TypeVar("T")

CURE = "If it is the wrong store, mend SURECALL_DATABASE_URL. If it was restored, run `surecall recover`"
_LISTED = 1000  # of the runs that ended last
_READ = 8  # histories, of each sort
_WAIT_SECONDS = 8  # for a check, within a tool activity's slack
_CHECK_SECONDS = 180
_PAUSE_SECONDS = 5
_RECHECK_SECONDS = 300

_log = logging.getLogger("surecall")


@dataclass(frozen=True)
class Scope:
    """Whose histories the store must keep up with."""

    agents: Collection[str]  # with the runs that were opened in this store
    served: Collection[str]  # with all their runs, since they must all use one store
    ids: Collection[str]  # of this store


@dataclass
class Comparison:
    listed: int = 0
    lacks: str = ""  # the first thing found that Temporal has and the store does not, in words
    unreadable: list[str] = field(default_factory=list)


def scope_of(connection: Connection, served: Collection[str]) -> Scope:
    ids = set(connection.execute(select(tables.identity.c.id)).scalars())
    known, served = (
        runs.recent_agents(connection),
        {*served, *(each.agent for each in pauses.for_being_behind(connection))},
    )
    return Scope(known | served, served if ids else known | served, ids)


def is_in_use(connection: Connection) -> bool:
    return any(connection.execute(select(each.c.id).limit(1)).first() for each in (tables.identity, tables.runs))


async def compare(temporal: Client, store: Store, scope: Scope, *, is_routine: bool = False) -> Comparison:
    """Looks for Temporal's latest runs in the store. It makes two listings, and reads a few histories.

    A routine check, of a database that is still the same, reads only those of runs that the store has never heard of.
    """

    async def latest(which: str, most: int) -> list[Execution]:
        return [each async for each in histories.executions(temporal, scope.agents, [*RUNS, *SEQUELS], which, most)]

    if not scope.agents:
        return Comparison()
    running, ended = await asyncio.gather(
        latest("ExecutionStatus = 'Running'", _READ), latest("ExecutionStatus != 'Running'", _LISTED)
    )
    found = Comparison(len(running) + len(ended))
    strangers, unended = await store.read(not_recorded, [*running, *ended])
    more = [] if is_routine else [*running, *unended[: len(running) + _READ], *ended[:_READ]]
    for execution in dict.fromkeys([*strangers[: 2 * _READ], *more]):
        if history := await read_history(temporal, execution, found.unreadable):
            found.lacks = await store.read(shortfall, history, scope)
            if found.lacks:
                break
    return found


async def read_history(temporal: Client, execution: Execution, unreadable: list[str]) -> History | None:
    try:
        return await histories.read(temporal, execution)
    except UnreadablePayload:
        unreadable.append(execution.workflow_id)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:  # the list lags behind retention and erasure
            raise
    return None


def not_recorded(connection: Connection, listed: Sequence[Execution]) -> tuple[list[Execution], list[Execution]]:
    """Those whose end the store does not have: the runs that it has never heard of, and the others."""
    stored = select(tables.runs.c.workflow_id, tables.runs.c.closed_by)
    rows = connection.execute(stored.where(tables.runs.c.workflow_id.in_([each.workflow_id for each in listed]))).all()
    pruned = select(tables.pruned_runs.c.id).where(tables.pruned_runs.c.id.in_([each.id for each in listed]))
    explained, names = {*connection.execute(pruned).scalars(), *(row[1] for row in rows)}, {row[0] for row in rows}
    strangers, others = list[Execution](), list[Execution]()
    for each in (each for each in listed if each.id not in explained):
        (others if each.workflow_id in names or each.type in SEQUELS else strangers).append(each)
    return strangers, others


def length_of(connection: Connection, run_id: str) -> int | None:
    """Of a run's journal, or None if the store lacks the run."""
    return connection.execute(select(tables.runs.c.audit_length).where(tables.runs.c.id == run_id)).scalar()


def was_recovered(connection: Connection, run_id: str) -> bool:
    return audit.has(connection, run_id, records.Recovered.kind)


def is_missing(connection: Connection, history: History, scope: Scope) -> bool:
    """For a run that the store lacks: whether it should have it."""
    if connection.execute(select(tables.pruned_runs).where(tables.pruned_runs.c.id == history.run.id)).first():
        return False
    # Before release 0.3, a call did not say what it reserves, and pruning left no trace.
    is_of_a_store = history.store or any(history.writes[each].call.reserves for each in history.recorded)
    return history.store in scope.ids or bool(is_of_a_store and history.execution.agent in scope.served)


def shortfall(connection: Connection, history: History, scope: Scope) -> str:
    """Whatever a history shows was committed before it was read, so no run that is under way can raise an alarm."""
    name, length, now = history.execution.workflow_id, length_of(connection, history.run.id), clock(connection)
    if length is None:
        return f"the run {name}" if is_missing(connection, history, scope) else ""
    for write in (each for each in history.sent if each.id in history.recorded):
        stored = ledger.get(connection, write.id)
        if stored is None or write_step(stored, Usage(), Recover(write=write), now).is_accepted:
            return f"a write of the run {name}"
    is_cut = history.sealed > length and not was_recovered(connection, history.run.id)
    return f"the end of the run {name}" if is_cut else ""


def stop_writes(connection: Connection, agents: Collection[str], lacks: str) -> None:
    for agent in agents:
        pauses.replace(connection, pauses.Pause(agent, operator=pauses.BEHIND, reason=lacks))


def explained(lacks: str) -> str:
    return f"the store is behind Temporal, so it makes no write: it lacks {lacks}. {CURE}"


class CannotTell(Exception):
    """The store could not be compared with Temporal, so no write may start yet."""


class Guard:
    """A worker's watch. It compares at the start, whenever the database is another than before, and now and then."""

    def __init__(self, store: Store, temporal: Client | None = None, served: Collection[str] = ()) -> None:
        self._store, self._temporal, self._served = store, temporal, served
        self.store_id = ""  # for the histories of new runs. Empty while it is behind, so that they alarm no other store
        self._cleared = self._seen = ""  # generations: for writes, and as last compared
        self._compared_at, self._was_failing = -math.inf, False
        self._checking: asyncio.Task[None] | None = None

    async def write(self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A transaction that runs only in a database that has been compared."""

        def guarded(connection: Connection) -> T:
            if self._temporal and generation(connection) != self._cleared:
                raise CannotTell
            return work(connection, *args, **kwargs)

        try:
            return await self._store.write(guarded)
        except CannotTell:
            await self.check(for_a_write=True)
        return await self._store.write(guarded)

    async def check(self, *, for_a_write: bool = False) -> None:
        """A check that takes long goes on by itself. Until one has succeeded, writes wait."""
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._try_to_check(for_a_write))
        await asyncio.wait([self._checking], timeout=_WAIT_SECONDS)

    async def run_forever(self) -> None:
        try:
            while True:
                await asyncio.sleep(_PAUSE_SECONDS)
                await self.check()
        finally:
            if self._checking:
                self._checking.cancel()

    async def _try_to_check(self, for_a_write: bool) -> None:
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                await self._check(for_a_write)
            self._was_failing = False
        except Exception as error:  # Temporal or the database is away
            if not self._was_failing:
                _log.warning("The store cannot be compared with Temporal just now: %r", error)
            self._was_failing = True

    async def _check(self, for_a_write: bool) -> None:
        assert self._temporal is not None
        current, id, marks = await self._store.read(_state)
        self.store_id, lacks = "" if marks else id, marks[0].reason if marks else ""
        is_due = current != self._seen or time.monotonic() > self._compared_at + _RECHECK_SECONDS
        if not (current != self._cleared if for_a_write else is_due):
            return
        found, id = Comparison(1, lacks), id or await self._store.write(new_identity)
        try:
            if not lacks:
                scope = await self._store.read(scope_of, self._served)
                found = await compare(self._temporal, self._store, scope, is_routine=current == self._cleared)
        except RPCError as error:
            if error.status != RPCStatusCode.UNIMPLEMENTED:  # Temporal's time-skipping test server lists nothing
                raise
        if found.lacks:
            await self._store.write(stop_writes, self._served, found.lacks)
            _log.error("%s: %s", self._store.location, explained(found.lacks))
        self.store_id, self._seen, self._compared_at = "" if found.lacks else id, current, time.monotonic()
        if found.listed or for_a_write:  # two hosts that start before the first run both find nothing amiss
            self._cleared = current


def _state(connection: Connection) -> tuple[str, str, list[pauses.Pause]]:
    id = connection.execute(select(tables.identity.c.id).order_by(tables.identity.c.id).limit(1)).scalar()
    return generation(connection), id or "", pauses.for_being_behind(connection)


def new_identity(connection: Connection) -> str:
    """Workers that start together may each add one, and any of them names this store."""
    insert_new(connection, tables.identity, {"id": (id := new_id("s"))})
    return id
