"""A reply's text as it comes."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, select

from surecall.store.database import insert_new
from surecall.store.tables import drafts


@dataclass(frozen=True)
class Chunk:
    at: float
    attempt: str
    text: str


def add(connection: Connection, run_id: str, attempt: str, text: str) -> None:
    insert_new(connection, drafts, {"run_id": run_id, "at": time.time(), "attempt": attempt, "text": text})


def since(connection: Connection, run_id: str, moment: float) -> list[Chunk]:
    query = select(drafts.c.at, drafts.c.attempt, drafts.c.text).where(drafts.c.run_id == run_id, drafts.c.at > moment)
    return [Chunk(*row) for row in connection.execute(query.order_by(drafts.c.at))]
