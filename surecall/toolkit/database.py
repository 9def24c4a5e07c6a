"""Connections to the user's own database, and which of its errors are worth a retry."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import AfterValidator, SecretStr
from sqlalchemy.exc import ArgumentError, DBAPIError

from surecall.protocol.errors import OutcomeUnknown, ToolError
from surecall.toolkit.web import quoted

WAIT_SECONDS = 5  # for a connection, or for SQLite's lock
# SQLite's lock; PostgreSQL's serialization failure, deadlock and lock timeout.
_TRANSIENT = ("SQLITE_BUSY", "SQLITE_LOCKED", "40001", "40P01", "55P03")


def _require_database(url: SecretStr) -> SecretStr:
    try:
        parsed = sa.make_url(url.get_secret_value())
        parsed.get_dialect().import_dbapi()
    except (ArgumentError, ValueError):
        raise ValueError("give an SQLAlchemy URL, such as postgresql://user@host/shop or sqlite:///shop.db") from None
    except ImportError as error:
        raise ValueError(f"install this database's driver, {error.name}") from None
    if parsed.get_dialect().is_async:
        raise ValueError("name a driver that is not async, or none")
    if "@" in (parsed.host or ""):
        raise ValueError("write an @ in the password as %40")
    return url


DatabaseUrl = Annotated[SecretStr, AfterValidator(_require_database)]


class Database:
    """Keeps no connection between calls, so there is nothing to close and none goes stale."""

    def __init__(self, url: SecretStr, mode: Literal["ro", "rw"]) -> None:
        parsed = sa.make_url(url.get_secret_value())
        self.kind = parsed.get_backend_name()
        if self.kind == "sqlite":  # either mode refuses a missing file, which SQLite would otherwise create
            file = parsed.database or ""
            parsed = parsed.set(database=file if file.startswith("file:") else Path(file).resolve().as_uri())
            parsed = parsed.update_query_dict({"uri": "true", "mode": mode, "timeout": str(WAIT_SECONDS)})
        elif parsed.get_driver_name().startswith("psycopg"):
            parsed = parsed.set(query={"connect_timeout": str(WAIT_SECONDS), **parsed.query})
        # Behind a pooler, a prepared statement would stay on a session that goes to another client.
        options = {"prepare_threshold": None} if parsed.get_driver_name() == "psycopg" else {}
        self._engine = sa.create_engine(parsed, poolclass=sa.NullPool, hide_parameters=True, connect_args=options)

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sa.Connection]:
        """Opens a transaction, which is committed only if `writes` is set."""
        try:
            connection = self._engine.connect()
        except DBAPIError as error:
            raise ToolError(f"The database cannot be opened: {self.cause(error)}", self.kind != "sqlite") from None
        try:
            with connection:
                yield connection
                if writes:
                    connection.commit()
        except DBAPIError as error:
            if writes and error.connection_invalidated:
                raise OutcomeUnknown("The connection to the database broke during the write.") from None
            transient = error.connection_invalidated or error_code(error).startswith(_TRANSIENT)
            raise ToolError(f"The database says: {self.cause(error)}", retryable=transient) from None
        except (ValueError, PermissionError) as error:
            if writes:  # it is rolled back, so the write is known to have failed, which only a ToolError says
                raise ToolError(str(error)) from None
            raise

    def cause(self, error: DBAPIError) -> str:
        return quoted(str(error.orig).partition("\n")[0], self._engine.url.password)


def error_code(error: DBAPIError) -> str:
    names = ("sqlite_errorname", "sqlstate", "pgcode")
    return next((str(code) for name in names if (code := getattr(error.orig, name, None))), "")
