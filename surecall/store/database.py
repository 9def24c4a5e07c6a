"""The SQL database: connecting, migrating, and running transactions off the event loop."""

import asyncio
import contextlib
import contextvars
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from surecall._utils.settings import Settings
from surecall.protocol.errors import SurecallError
from surecall.store.tables import REVISION, VERSION_TABLE

P = ParamSpec("P")
T = TypeVar("T")
AuditRows = list[dict[str, Any]]

_OUTAGE_SECONDS = 60  # how long one transaction outlasts a restart of the database
_STARTUP_SECONDS = 5
_MIGRATION_LOCK = 0x5375726563616C6C
# Behind a pooler, each transaction may get another session, so it brings its own settings, in one round trip.
# Locks need a fresh snapshot for each statement, and a worker that freezes in a transaction must not keep them.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'"
_SQLITE_OUTAGES = ("BUSY", "LOCKED", "FULL", "IOERR", "CANTOPEN", "READONLY")
_READ_ONLY = "25006"  # PostgreSQL's state on a standby, as during a failover
_PATIENCE = contextvars.ContextVar[float | None]("patience", default=None)
_FORMS = "sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME"


class Store:
    def __init__(
        self,
        url: str | None = None,
        *,
        migrate: bool = False,
        on_audit: Callable[[AuditRows], Awaitable[None]] | None = None,
    ) -> None:
        """`migrate` lets `open` change an older store. `on_audit` gets each transaction's records after its commit."""
        self._may_migrate, self._on_audit = migrate, on_audit
        self._url = _parse(url or Settings().store_url)
        self._sqlite = self._url.get_backend_name() == "sqlite"
        # A locked file is being migrated by another worker. A server that does not answer is likely a wrong setting.
        self._patience = _OUTAGE_SECONDS if self._sqlite else _STARTUP_SECONDS
        self._is_opening = True
        # SQLite has one writer at a time: queueing here is quicker than its own busy wait.
        threads = 1 if self._sqlite else 8
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="surecall-store")
        self._engine = _sqlite_engine(self._url) if self._sqlite else _postgres_engine(self._url, threads)

    @property
    def location(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

    async def open(self) -> None:
        """Makes the tables, or brings them up to date. Of several processes that start together, one does the work."""
        try:
            if self._sqlite:
                path = Path(str(self._url.database))
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():
                    path.touch(mode=0o600)
            if await self.read(self._needs_migration):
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
        began, pause = time.monotonic(), 0.05
        while True:
            try:
                job = self._threads.submit(contextvars.copy_context().run, self._transact, work, writes)
                result, audited = await asyncio.wrap_future(job)
                break
            except DBAPIError as error:
                patience = self._patience and (_PATIENCE.get() or self._patience)
                is_permanent = not is_outage(error) or (
                    self._sqlite and self._is_opening and "locked" not in str(error)
                )
                if is_permanent or time.monotonic() - began > patience:
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 1)
        if audited and self._on_audit:
            await self._on_audit(audited)
        return result

    def _transact(self, work: Callable[[Connection], T], writes: bool) -> tuple[T, AuditRows]:
        with self._engine.begin() as connection:
            if not self._sqlite:
                connection.exec_driver_sql(_BEGIN)
            elif writes:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            connection.info["audited"] = []
            return work(connection), connection.info.pop("audited")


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


def report_on_commit(connection: Connection, rows: AuditRows) -> None:
    connection.info.get("audited", []).extend(rows)


def insert_new(connection: Connection, table: Table, row: dict[str, Any]) -> bool:
    """Whether the row was new."""
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    if (statement := _INSERTS.get((insert, table))) is None:
        statement = insert(table).on_conflict_do_nothing().execution_options(preserve_rowcount=True)
        _INSERTS[insert, table] = statement
    return connection.execute(statement, row).rowcount == 1


_INSERTS: dict[tuple[Any, Table], Any] = {}


def clock(connection: Connection) -> float:
    """Returns the database's time, so that all workers use one clock. With SQLite they are on one host anyway."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())


def serialize_on(connection: Connection, names: Iterable[str]) -> None:
    """Takes an advisory lock for each of these hashes.

    They are taken together and in order, so they cannot deadlock.
    """
    if connection.dialect.name != "sqlite" and (numbers := sorted({int(name[:15], 16) for name in names})):
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(n) FROM unnest(%s::bigint[]) AS n", (numbers,))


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


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"isolation_level": None, "timeout": 2}, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=FULL")  # a claim must survive a power cut

    return engine


def _postgres_engine(url: URL, connections: int) -> Engine:
    options = {
        "connect_timeout": 5,
        "tcp_user_timeout": 15_000,
        "client_encoding": "utf8",
        "autocommit": True,  # so that the driver leaves BEGIN to `_transact`. It still commits and rolls back
        "prepare_threshold": None,  # a prepared statement belongs to a session, which a pooler does not keep
    }
    try:
        # One extra connection lets `write_now` work while every thread is busy.
        return create_engine(url, pool_size=connections, max_overflow=1, hide_parameters=True, connect_args=options)
    except ImportError:
        raise SurecallError("PostgreSQL needs a driver: install Surecall with its `postgres` extra") from None


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.execute(text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar()


def new_id(prefix: str) -> str:
    """Returns a random id.

    A workflow reset applies old signals again, and with counted ids they could match a new call.
    """
    return f"{prefix}_{os.urandom(8).hex()}"
