"""The SQL database: connecting, migrating, and running transactions off the event loop."""

import asyncio
import contextlib
import contextvars
import functools
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from sqlalchemy import URL, Connection, Dialect, Engine, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.util import LRUCache

from surecall._utils.extras import needs_extra
from surecall._utils.settings import Settings
from surecall.protocol.errors import SurecallError
from surecall.store.statements import Statement, send
from surecall.store.tables import REVISION, TEXT_INDEX, VERSION_TABLE, metadata

P = ParamSpec("P")
T = TypeVar("T")
Committed = list[tuple[str, Any]]  # the entries that a transaction has added to the journal of each run

_OUTAGE_SECONDS = 60  # how long one transaction outlasts a restart of the database
_STARTUP_SECONDS = 5
_MIGRATION_SECONDS = 7200  # for which another process may lock a large SQLite file, to migrate it
_MIGRATION_LOCK = 0x5375726563616C6C
# Behind a pooler, each transaction may get another session, so it brings its own settings, in one round trip.
# Locks need a fresh snapshot for each statement, and a worker that freezes in a transaction must not keep them.
# A write is on disk when it commits, whatever the server's default. A stricter default is kept.
_IDLE = "SET LOCAL idle_in_transaction_session_timeout = '5s'"
_DURABLE = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
_BEGIN = {  # by whether it is SQLite, and whether it writes. One that only reads sees a single moment
    (True, True): "BEGIN IMMEDIATE",
    (True, False): "BEGIN",
    (False, True): f"BEGIN ISOLATION LEVEL READ COMMITTED; {_IDLE}; {_DURABLE}",
    (False, False): f"BEGIN ISOLATION LEVEL REPEATABLE READ; {_IDLE}",
}
_GENERATION = {  # by whether it is SQLite
    True: "PRAGMA schema_version",
    False: "SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), oid, "
    "pg_relation_filenode('surecall_writes')) FROM pg_database WHERE datname = current_database()",
}
_NOW = "SELECT extract(epoch FROM clock_timestamp())"
_SKIPPED: dict[URL, float] = {}  # the seconds by which a test has moved a store's clock on
_SQLITE_OUTAGES = ("BUSY", "LOCKED", "FULL", "IOERR", "CANTOPEN", "READONLY")
_READ_ONLY = "25006"  # PostgreSQL's state on a standby, as during a failover
_PATIENCE = contextvars.ContextVar[float | None]("patience", default=None)
_FORMS = "sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME"


@dataclass
class Transaction:
    is_retry: bool = False  # an earlier try may have committed
    deferred: dict[str, tuple[Callable[[Connection, str, Any], object], Any]] = field(default_factory=dict)
    committed: Committed = field(default_factory=list)


def transaction_of(connection: Connection) -> Transaction:
    """What is `deferred` is written just before the commit, in the order of its names."""
    transaction: Transaction = connection.info["transaction"]
    return transaction


class Store:
    def __init__(
        self,
        url: str | None = None,
        *,
        migrate: bool = False,
        is_durable: bool = True,
        on_audit: Callable[[Committed], Awaitable[None]] | None = None,
    ) -> None:
        """`migrate` lets `open` change an older store. `on_audit` gets each transaction's records after its commit.

        A test's SQLite file need not be durable, since it is thrown away.
        """
        self._may_migrate, self._on_audit = migrate, on_audit
        self._url = _parse(url or Settings().store_url)
        self._sqlite = self._url.get_backend_name() == "sqlite"
        # A locked file is being migrated by another worker. A server that does not answer is likely a wrong setting.
        self._patience = _OUTAGE_SECONDS if self._sqlite else _STARTUP_SECONDS
        self._is_opening = True
        # SQLite has one writer at a time: queueing here is quicker than its own busy wait.
        threads = 1 if self._sqlite else 8
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="surecall-store")
        self._engine = _sqlite_engine(self._url, is_durable) if self._sqlite else _postgres_engine(self._url, threads)

    @property
    def location(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

    @property
    def is_absent(self) -> bool:
        """Whether opening it would make a new file."""
        return self._sqlite and not Path(str(self._url.database)).exists()

    async def open(self) -> None:
        """Makes the tables, or brings them up to date. Of several processes that start together, one does the work."""
        try:
            if self._sqlite:
                path = Path(str(self._url.database))
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():
                    path.touch(mode=0o600)
            if await self.read(self._needs_migration):
                with patience(_MIGRATION_SECONDS if self._sqlite else self._patience):
                    await self.write(self._migrate)
        except SurecallError:
            await self.close()
            raise
        except (DBAPIError, OSError) as error:
            await self.close()
            raise SurecallError(
                f"cannot use the database {self.location} ({cause_of(error)}): start it, or mend SURECALL_DATABASE_URL"
            ) from None
        self._patience, self._is_opening = _OUTAGE_SECONDS, False

    async def close(self) -> None:
        self._patience = 0
        self._threads.shutdown(wait=False)
        self._engine.dispose()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def read(self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(lambda connection: work(connection, *args, **kwargs), writes=False)

    async def write(self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """One transaction. After a lost connection it runs again, though it may have committed."""
        return await self._run(lambda connection: work(connection, *args, **kwargs), writes=True)

    def write_now(self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Tries one transaction once, on the caller's thread. It needs no event loop, and skips `on_audit`."""
        return self._transact(lambda connection: work(connection, *args, **kwargs), writes=True)[0]

    async def wipe_deleted(self) -> None:
        """SQLite keeps what was deleted in its text index and its log. PostgreSQL's vacuum needs no prompting."""

        def wipe() -> None:
            with self._engine.connect() as connection:
                connection.exec_driver_sql(f"INSERT INTO {TEXT_INDEX}({TEXT_INDEX}) VALUES ('optimize')")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

        if self._sqlite:
            with unless_outage():
                await asyncio.get_running_loop().run_in_executor(self._threads, wipe)

    def skip_time(self, seconds: float) -> None:
        """For tests. It holds for every `Store` of this process that has the same database."""
        _SKIPPED[self._url] = _SKIPPED.get(self._url, 0) + seconds

    def _needs_migration(self, connection: Connection) -> bool:
        found = _revision(connection)
        if found is None or found == REVISION:
            return found is None
        state = f"the database {self.location} is at revision {found}"
        if found > REVISION:
            raise SurecallError(f"{state}, newer than this Surecall's {REVISION}: upgrade Surecall")
        if not self._may_migrate:
            raise SurecallError(
                f"{state}, older than this Surecall's {REVISION}: run `surecall migrate`, or start a worker"
            )
        return True

    def _migrate(self, connection: Connection) -> None:
        if not self._sqlite:
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = '10min'"))
            connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _MIGRATION_LOCK})
        if self._needs_migration(connection):
            from alembic import command, config

            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "surecall.store:migrations")
            command.upgrade(settings, REVISION)

    async def _run(self, work: Callable[[Connection], T], writes: bool) -> T:
        began, pause, is_retry, loop = time.monotonic(), 0.05, False, asyncio.get_running_loop()
        while True:
            try:
                job = functools.partial(contextvars.copy_context().run, self._transact, work, writes, is_retry)
                result, audited = await loop.run_in_executor(self._threads, job)
                break
            except DBAPIError as error:
                patience = self._patience and (_PATIENCE.get() or self._patience)
                is_permanent = not is_outage(error) or (
                    self._sqlite and self._is_opening and "locked" not in str(error)
                )
                if is_permanent or time.monotonic() - began > patience:
                    raise
            await asyncio.sleep(pause)
            pause, is_retry = min(pause * 2, 1), True
        if audited and self._on_audit:
            await self._on_audit(audited)
        return result

    def _transact(self, work: Callable[[Connection], T], writes: bool, is_retry: bool = False) -> tuple[T, Committed]:
        with self._engine.begin() as connection:
            send(connection, _BEGIN[self._sqlite, writes])
            transaction = connection.info["transaction"] = Transaction(is_retry)
            result = work(connection)
            for name, (write, content) in sorted(transaction.deferred.items()):
                write(connection, name, content)
            del connection.info["transaction"]
            return result, transaction.committed


@contextlib.contextmanager
def scratch() -> Iterator[Connection]:
    """A transaction in an empty store in memory, which is thrown away."""
    engine = create_engine("sqlite://")
    with engine.connect() as connection:
        metadata.create_all(connection)
        connection.info["transaction"] = Transaction()
        yield connection
    engine.dispose()


def is_outage(error: BaseException) -> bool:
    """Whether the database is down, full or locked, so that the same transaction may work later."""
    if not isinstance(error, DBAPIError):
        return False
    if name := getattr(error.orig, "sqlite_errorname", ""):
        return bool(name.removeprefix("SQLITE_").startswith(_SQLITE_OUTAGES))
    is_read_only = getattr(error.orig, "sqlstate", None) == _READ_ONLY
    return error.connection_invalidated or isinstance(error, OperationalError) or is_read_only


def cause_of(error: BaseException) -> str:
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]


@contextlib.contextmanager
def patience(seconds: float) -> Iterator[None]:
    """Sets how long this task's transactions keep retrying during an outage."""
    token = _PATIENCE.set(seconds)
    try:
        yield
    finally:
        _PATIENCE.reset(token)


@contextlib.contextmanager
def unless_outage() -> Iterator[None]:
    """Ignores an outage during clean-up, which must not hide a tool's result."""
    try:
        yield
    except DBAPIError as error:
        if not is_outage(error):
            raise


def insert_new(connection: Connection, table: Table, row: dict[str, Any]) -> bool:
    """Whether the row was new."""
    return insert_all_new(connection, table, [row]) == 1


def insert_all_new(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> int:
    return _insert_new(connection.dialect.name, table).change(connection, *rows)


@functools.cache
def _insert_new(dialect: str, table: Table) -> Statement:
    return Statement((sqlite.insert if dialect == "sqlite" else postgresql.insert)(table).on_conflict_do_nothing())


def clock(connection: Connection) -> float:
    """Returns the database's time, so that all workers use one clock. With SQLite they are on one host anyway."""
    skipped = _SKIPPED.get(connection.engine.url, 0) if _SKIPPED else 0
    if connection.dialect.name == "sqlite":
        return time.time() + skipped
    return float(send(connection, _NOW).rows[0][0]) + skipped


def generation(connection: Connection) -> str:
    """Changes with every restore and failover, even one that breaks no connection. So does some upkeep."""
    return str(send(connection, _GENERATION[connection.dialect.name == "sqlite"]).rows[0][0])


def serialize_on(connection: Connection, names: Iterable[str]) -> None:
    """Takes an advisory lock for each of these hashes.

    They are taken together and in order, so they cannot deadlock.
    """
    if connection.dialect.name != "sqlite" and (numbers := sorted({int(name[:15], 16) for name in names})):
        send(connection, "SELECT pg_advisory_xact_lock(n) FROM unnest(%s::bigint[]) AS n", (numbers,))


def _parse(setting: str) -> URL:
    try:
        url = make_url(setting.strip())
    except (ArgumentError, ValueError):
        raise SurecallError(f"SURECALL_DATABASE_URL is not a database URL: write {_FORMS}") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise SurecallError(f"SURECALL_DATABASE_URL must name a database that outlives the worker: write {_FORMS}")
    return url.set(drivername="sqlite", database=str(Path(url.database or "").expanduser().resolve()))


class _Compiled(LRUCache[Any, Any]):
    """Statements as compiled for SQLite. SQLAlchemy would compile them again for each store that a process opens."""

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(_of_any_engine(key), default)

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(_of_any_engine(key), value)


def _of_any_engine(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([part for part in key if not isinstance(part, Dialect)])


_COMPILED = _Compiled(1000)


def _sqlite_engine(url: URL, is_durable: bool) -> Engine:
    options = {"isolation_level": None, "timeout": 2}
    shared = {"compiled_cache": _COMPILED}
    engine = create_engine(url, connect_args=options, execution_options=shared, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute(f"PRAGMA synchronous={'FULL' if is_durable else 'OFF'}")  # a write must survive a power cut
        connection.execute("PRAGMA secure_delete=ON")  # erased words must not stay in the file's free pages

    return engine


def _postgres_engine(url: URL, connections: int) -> Engine:
    options = {
        "connect_timeout": 5,
        "tcp_user_timeout": 15_000,
        "client_encoding": "utf8",
        "autocommit": True,  # so that the driver leaves BEGIN to `_transact`. It still commits and rolls back
        "prepare_threshold": None,  # a prepared statement belongs to a session, which a pooler does not keep
    }
    with needs_extra("postgres", "PostgreSQL"):
        # One extra connection lets `write_now` work while every thread is busy.
        return create_engine(url, pool_size=connections, max_overflow=1, hide_parameters=True, connect_args=options)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.execute(text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar()


def new_id(prefix: str) -> str:
    """Returns a random id.

    A workflow reset applies old signals again, and with counted ids they could match a new call.
    """
    return f"{prefix}_{os.urandom(8).hex()}"
