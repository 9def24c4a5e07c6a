"""Vectors kept on disk by content, so that only new text is embedded."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from surecall._utils.settings import cache_folder

Vectors = NDArray[np.float32]

TABLES = """
create table if not exists embedders (id integer primary key, name text not null, fingerprint blob not null);
create table if not exists vectors (embedder integer, digest blob, vector blob, primary key (embedder, digest));
"""
logger = logging.getLogger(__name__)


class VectorCache:
    """One embedder's vectors. A cache that cannot be used costs time, and nothing else.

    `Embeddings` has no notion of identity, so an embedder is known by its name and by `fingerprint`, its vectors for
    fixed texts. They are compared loosely, since hosted models differ in the last digits from call to call.
    """

    def __init__(self, name: str, fingerprint: Vectors) -> None:
        self._path = cache_folder() / "routing" / "vectors.db"
        self._name = name
        self._fingerprint = fingerprint

    def get(self, texts: Sequence[str]) -> dict[str, Vectors]:
        found = {}
        with self._tolerating_faults(), self._open() as (database, embedder):
            for text in texts:
                row = database.execute(
                    "select vector from vectors where embedder = ? and digest = ? and length(vector) = ?",
                    (embedder, _digest(text), self._fingerprint[0].nbytes),
                ).fetchone()
                if row:
                    found[text] = np.frombuffer(row[0], dtype=np.float32)
        return found

    def put(self, vectors: Mapping[str, Vectors]) -> None:
        with self._tolerating_faults(), self._open() as (database, embedder):
            rows = [(embedder, _digest(text), vector.tobytes()) for text, vector in vectors.items()]
            database.executemany("insert or replace into vectors values (?, ?, ?)", rows)

    @contextmanager
    def _open(self) -> Iterator[tuple[sqlite3.Connection, int | None]]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as database, database:
            database.executescript(TABLES)
            yield database, self._identify(database)

    def _identify(self, database: sqlite3.Connection) -> int | None:
        namesakes = database.execute(
            "select id, fingerprint from embedders where name = ? and length(fingerprint) = ? order by id",
            (self._name, self._fingerprint.nbytes),
        )
        for embedder, fingerprint in namesakes.fetchall():
            if np.linalg.norm(np.frombuffer(fingerprint, dtype=np.float32) - self._fingerprint.ravel()) < 0.05:
                return int(embedder)
        row = (self._name, self._fingerprint.tobytes())
        return database.execute("insert into embedders (name, fingerprint) values (?, ?)", row).lastrowid

    @contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:  # unwritable, full or busy
            logger.info("The router's cache %s cannot be used: %s", self._path, error)
        except sqlite3.DatabaseError:  # corrupt, so start afresh
            with suppress(OSError):
                self._path.unlink()


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
