"""The time of the inbox's first page among 10,000 waiting calls, as a ratio to that among 100.

    python -m benchmarks.inbox [SMALL_DATABASE_URL LARGE_DATABASE_URL]

Without the URLs of two empty databases it uses SQLite. The console gets no Temporal client, so it can ask nothing.
"""

import asyncio
import statistics
import sys
import tempfile
import time
import uuid
from typing import Any, cast

import httpx
from sqlalchemy import Connection

from surecall.console.server import create_app
from surecall.console.settings import read_settings
from surecall.console.site import Site
from surecall.notify import Waiting
from surecall.store import accounts, pending
from surecall.store.database import Store
from surecall.store.tenants import TenantStore

SIZES = (100, 10_000)
REPEATS = 100
TENANT = "acme"  # has all the calls
PEOPLE = {
    "may decide nearly all": ("li", ["finance"], TENANT),
    "may decide the 3 newest": ("wang", ["legal"], TENANT),
    "may decide none": ("zhao", ["support"], TENANT),
    "has the role, but started nearly all": ("ann", ["finance", "legal"], TENANT),
    "has the role in another tenant": ("sun", ["finance"], "globex"),
    "has the role in all tenants": ("zhou", ["finance"], ""),
}


def fill(connection: Connection, size: int) -> None:
    for number in range(size):
        is_rare = number >= size - 3
        call = Waiting(
            call_id=f"c_{number}",
            kind="approval",
            tool="refund",
            arguments={"order_id": f"ORD{number}", "amount": 12.5},
            digest=uuid.uuid4().hex,
            workflow_id=f"shop-{number}",
            approvers=["legal" if is_rare else "finance"],
            run_id=str(uuid.uuid4()),
            agent="shop",
            tenant=TENANT,
            user="bob" if is_rare else "ann",
            request=f"Please refund order ORD{number}.",
        )
        pending.put(connection, call)


async def token(store: Store, name: str, roles: list[str], tenant: str) -> str:
    own = TenantStore(store, tenant)
    await own.write(accounts.add, accounts.person(name, roles, tenant, all_tenants=not tenant))
    return (await own.write(accounts.issue, name))[1]


async def seconds(client: httpx.AsyncClient, path: str, token: str) -> float:
    began = time.perf_counter()
    (await client.get(path, headers={"Authorization": f"Bearer {token}"})).raise_for_status()
    return time.perf_counter() - began


async def compare(urls: list[str]) -> None:
    async with Store(urls[0]) as small, Store(urls[1]) as large:
        consoles = []
        for store, size in zip((small, large), SIZES, strict=True):
            site = Site(TenantStore(store, None), cast(Any, None), read_settings(), "http://localhost")
            client = httpx.AsyncClient(transport=httpx.ASGITransport(create_app(site)), base_url=site.url)
            await store.write(fill, size)
            consoles.append((client, {each[0]: await token(store, *each) for each in PEOPLE.values()}))
        print(f"{'A person who':38}{'Path':12}{SIZES[0]:>9,}{SIZES[1]:>10,}  Ratio")
        for label, (name, *_) in PEOPLE.items():
            for path in ("/", "/api/inbox"):
                pairs = [[await seconds(each, path, tokens[name]) for each, tokens in consoles] for _ in range(REPEATS)]
                few, many = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
                print(f"{label:38}{path:12}{few:6.1f} ms{many:7.1f} ms  {many / few:5.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(compare(sys.argv[1:] or [f"sqlite:///{folder}/{size}.db" for size in SIZES]))
