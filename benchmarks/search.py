"""The time of a search's first page among 100,000 stored runs, as a ratio to that among 1,000.

    python -m benchmarks.search [SMALL_DATABASE_URL LARGE_DATABASE_URL]

Without the URLs of two empty databases it uses SQLite. The runs are inserted in bulk, with the terms that the
indexer gives them. Each search finds as many runs for its page in both stores, so only the store's size differs.
"""

import asyncio
import statistics
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, cast

import httpx
from sqlalchemy import Connection, Table

from benchmarks.inbox import TENANT, seconds, token
from surecall.console.server import create_app
from surecall.console.settings import read_settings
from surecall.console.site import Site
from surecall.store import indexing, journal, tables
from surecall.store.audit import Record
from surecall.store.database import Store
from surecall.store.runs import StoredRun
from surecall.store.tenants import TenantStore

SIZES = (1000, 100_000)
REPEATS = 21
BEGAN = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
PEOPLE = {
    "auditor": ("eve", ["auditor"], TENANT),
    "approver": ("li", ["finance"], TENANT),
    "user": ("ann", [], TENANT),
    "stranger": ("sun", ["auditor"], "globex"),
}
SEARCHES = {
    "no filter": ("auditor", ""),
    "one order's id": ("auditor", "q=ORD500"),
    "a word in half of the runs": ("auditor", "q=refund"),
    "a Chinese word in half of the runs": ("auditor", "q=退款"),
    "a word in 3% of the runs": ("auditor", "q=teapot"),
    "a word in the 30 oldest runs": ("auditor", "q=recall"),
    "a word in no run": ("auditor", "q=zebra"),
    "two common words that never meet": ("auditor", "q=refund 退款"),
    "a tool, an outcome and an approver": ("auditor", "tool=refund&outcome=rejected&approver=li"),
    "a common word on the first day": ("auditor", "q=refund&until=2026-01-01"),
    "a common word, by an approver": ("approver", "q=refund"),
    "a common word, by the user of 30 runs": ("user", "q=refund"),
    "a common word, in another tenant": ("stranger", "q=refund"),
}
_BATCH = 500


def rows_of_run(number: int) -> Iterator[tuple[Table, dict[str, Any]]]:
    """A refund that was put to finance. One in ten is rejected."""
    id, at, order = str(uuid.uuid4()), BEGAN + 300.0 * number, f"ORD{number}"
    thing = "recall" if number < 30 else "teapot" if number % 33 == 0 else f"item{number % 997}"
    text = f"请给订单 {order} 退款，{thing} 坏了" if number % 2 else f"Please pay back {order}: refund the {thing}."
    user = "ann" if number < 60 and number % 2 == 0 else f"user{number % 5000}"
    tool, outcome = "pay_back" if number % 2 else "refund", "ok" if number % 10 else "rejected"
    events = {
        "proposed": {"arguments": {"order_id": order, "amount": number % 300}, "effect": "dangerous"},
        "decision": {"by": "li", "accepted": True},
        "settled": {"outcome": outcome},
    }
    records = [
        Record(seq, at, kind, f"c_{number}", tool, data, "") for seq, (kind, data) in enumerate(events.items(), 1)
    ]
    run = StoredRun(id, id, f"ticket-{id[:8]}", "shop", user, [], text, "completed", at, at + 9, TENANT)
    terms = indexing.document(indexing.Family(run, [run], {id: records}, [text], recipients={"role:finance"}))
    stored = {"salt": "", "audit_length": len(records), "audit_hash": "", "is_indexed": True, "context": {}}
    yield tables.runs, vars(run) | stored
    data, words = journal.split([journal.Entry(at, each.kind, each.call_id, tool, each.data) for each in records])
    row = {"data": data, "words": words, "words_digest": journal.digest_of(words), "once": "", "hash": ""}
    yield tables.journal, {**row, "run_id": id, "seq": len(records), "at": at}
    said = {"role": "user", "call_id": "", "tool": "", "arguments": None, "outcome": "ok", "text": text, "note": ""}
    place = {"root_id": id, "agent": "shop", "at": at}
    yield tables.messages, {**said, **place, "id": f"m_{number}", "run_id": id, "trusted": True, "duration": 0}
    call = {"call_id": f"c_{number}", "tool": tool, "outcome": outcome, "is_write": True, "is_direct": False}
    yield tables.calls, {**call, **place, "seconds": 0.1, "tenant": TENANT}
    yield tables.search, {"position": indexing.position(at), "root_id": id, "terms": terms, "tenant": TENANT}


async def fill(store: Store, size: int) -> None:
    for first in range(0, size, _BATCH):
        rows = defaultdict(list)
        for table, row in (each for number in range(size)[first : first + _BATCH] for each in rows_of_run(number)):
            rows[table].append(row)
        await store.write(insert, rows)
    await store.write(settle)


def insert(connection: Connection, rows: dict[Table, list[dict[str, Any]]]) -> None:
    for table, some in rows.items():
        connection.execute(table.insert(), some)


def settle(connection: Connection) -> None:
    """What PostgreSQL's autovacuum does by itself, soon after so many inserts."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("ANALYZE")


async def compare(urls: list[str]) -> None:
    async with Store(urls[0]) as small, Store(urls[1]) as large:
        consoles, began = [], time.monotonic()
        for store, size in zip((small, large), SIZES, strict=True):
            await fill(store, size)
            site = Site(TenantStore(store, None), cast(Any, None), read_settings(), "http://localhost")
            client = httpx.AsyncClient(transport=httpx.ASGITransport(create_app(site)), base_url=site.url)
            consoles.append((client, {label: await token(store, *each) for label, each in PEOPLE.items()}))
        print(f"Stored in {time.monotonic() - began:.0f} s.")
        await measure(consoles)


async def measure(consoles: list[tuple[httpx.AsyncClient, dict[str, str]]]) -> None:
    print(f"{'Search':40}{'Found':>6}{SIZES[0]:>10,}{SIZES[1]:>10,}  Ratio")
    for label, (who, query) in SEARCHES.items():
        pages = [
            await client.get(f"/api/runs?{query}", headers={"Authorization": f"Bearer {tokens[who]}"})
            for client, tokens in consoles
        ]
        (found,) = {len(page.json()["runs"]) for page in pages}
        pairs = [
            [await seconds(each, f"/runs?{query}", tokens[who]) for each, tokens in consoles] for _ in range(REPEATS)
        ]
        few, many = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
        print(f"{label:40}{found:6}{few:7.1f} ms{many:7.1f} ms  {many / few:5.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(compare(sys.argv[1:] or [f"sqlite:///{folder}/{size}.db" for size in SIZES]))
