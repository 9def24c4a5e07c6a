"""One database for all the scenarios of a process, so that its statements are compiled once."""

import asyncio
import sqlite3
import time
from unittest import mock

from sqlalchemy import StaticPool, create_engine, text

from benchmarks.chaos.guards import wrap
from surecall.store import database, tables
from surecall.store.database import Store
from surecall.store.statements import Result


def _on_simulated_time(send, connection, sql, *parameters):
    return Result([(time.time(),)], 0) if sql == database._NOW else send(connection, sql, *parameters)


class Database:
    def __init__(self, url):
        self.url, self.is_sqlite = url, url.startswith("sqlite")
        if self.is_sqlite:
            self._connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            self.engine = create_engine("sqlite://", creator=lambda: self._connection, poolclass=StaticPool)
        else:
            self.engine = Store(url)._engine
            wrap(database, "send", _on_simulated_time)
        self.engine.dispose = lambda: None
        for name in ("_sqlite_engine", "_postgres_engine"):
            mock.patch.object(database, name, lambda *_: self.engine).start()
        asyncio.run(Store(url).open())
        self._empty = self.backup()

    def backup(self):
        if self.is_sqlite:
            return self._connection.serialize()
        with self.engine.connect() as connection:
            return {
                table: connection.execute(table.select()).mappings().all() for table in tables.metadata.sorted_tables
            }

    def restore(self, backup=None):
        if self.is_sqlite:
            (generation,) = self._connection.execute("PRAGMA schema_version").fetchone()
            self._connection.deserialize(backup or self._empty)
            self._connection.execute(f"PRAGMA schema_version = {generation + 1 if backup else 1}")  # as `.restore` does
            return
        with self.engine.connect() as connection:
            connection.execute(text("TRUNCATE surecall_writes"))  # which gives it a new file, as `pg_restore` does
            for table, rows in (backup or self._empty).items():
                connection.execute(table.delete())
                if rows:
                    connection.execute(table.insert(), rows)

    def rows(self, query):
        with self.engine.connect() as connection:
            return [dict(row) for row in connection.execute(text(query)).mappings()]
