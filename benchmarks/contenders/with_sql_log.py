"""Surecall, with the first word of each SQL statement logged, to count them."""

import sqlite3

from sqlalchemy import Engine, event

from benchmarks.contenders.with_surecall import worker

__all__ = ["worker"]


@event.listens_for(Engine, "connect")
def trace(connection: sqlite3.Connection, _: object) -> None:
    connection.set_trace_callback(lambda statement: print("SQL", statement.split(maxsplit=1)[0].upper(), flush=True))
