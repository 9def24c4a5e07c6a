"""What the ledger costs: a write's start in a small and a large store, and a guarded write beside a plain one."""

import functools
import statistics
import time
import uuid
from decimal import Decimal

from sqlalchemy import text

from surecall import Agent, Client, Key, Limit, Worker, tool
from surecall._utils.text import digest
from surecall.core.reservations import REPEAT_SECONDS, Reservation
from surecall.core.write import Caller, Happened, Start, Succeeded, Write
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.runs import RunRef
from surecall.store import ledger, runs, tables
from surecall.store.database import Store

DAY = 86400
SAMPLES = 300
_RUN = RunRef(id="run")
_LIMITS = [
    Reservation(kind="limit", resource=digest(name), name=name, capacity=Decimal(10**9), window=window)
    for name, window in (("daily", DAY), ("ever", None))
]
# What a new write reserves, given its name.
GUARDS = {
    "a key and two limits": lambda name: [Reservation(kind="key", resource=name), *_LIMITS],
    "the guard against repeats": lambda name: [Reservation(kind="repeat", resource=name, window=REPEAT_SECONDS)],
}
_BATCH = 50_000
_NUMBERS = """WITH RECURSIVE numbers(n) AS
    (SELECT CAST(:first AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < :last)"""
_SCATTERED, _TIME = "CAST(n * 2654435761 % 4294967296 AS TEXT)", ":now - n * :gap"
_TOTAL = """INSERT INTO surecall_limit_totals (scope, since, total, name, per, most, within, tenant)
    SELECT :scope, :since, CAST(count(*) AS TEXT), 'limit', '{}', '0', 0, '' FROM surecall_reservations
    WHERE resource = :scope AND at > :since"""


def _new_write(name):
    return Write(call=Call(id=name, tool="refund", effect="write", write_id=name, intent=name), run=_RUN, agent="shop")


async def fill(store, count):
    """Half of the writes are older than a day. Each has a resource of its own, and a share of both limits."""

    def execute(connection, statement, values):
        connection.execute(text(statement), values)

    row = ledger.row_of(_new_write("old").with_(state=Happened(result=CallResult(), at=1)))
    varying = dict.fromkeys(("id", "intent", "fingerprint", "call_id", "run_id", "root_id"), _SCATTERED)
    varying |= dict.fromkeys(("started_at", "settled_at"), _TIME)
    names, values = ", ".join(f'"{name}"' for name in row), ", ".join(varying.get(name, f":{name}") for name in row)
    statements = [f"INSERT INTO {tables.writes.name} ({names}) {_NUMBERS} SELECT {values} FROM numbers"] + [
        f"""INSERT INTO surecall_reservations (resource, write_id, amount, at, tenant)
        {_NUMBERS} SELECT {resource}, {_SCATTERED}, '1', {_TIME}, '' FROM numbers"""
        for resource in (_SCATTERED, *(f"'{each.resource}'" for each in _LIMITS))
    ]
    now = time.time()
    for first in range(1, count + 1, _BATCH):
        batch = {"first": first, "last": min(count, first + _BATCH - 1), "now": now, "gap": 2 * DAY / count}
        for statement in statements:
            await store.write(execute, statement, row | batch)
    for each in _LIMITS:
        since = time.time() - each.window if each.window else 0
        await store.write(execute, _TOTAL, {"scope": each.resource, "since": since})
    await store.write(execute, "ANALYZE", {})
    await store.write(runs.start, _RUN, "workflow", "shop", "")


async def _time_a_start(store, guard):
    write = _new_write(name := digest(uuid.uuid4().hex))
    caller, wanted = Caller(call_id=name, workflow_id="workflow", execution="1"), GUARDS[guard](name)
    start, began = Start(token="t", caller=caller, call=write.call, run=_RUN, reservations=wanted), time.perf_counter()
    step = await store.write(ledger.apply, write, start)
    seconds = time.perf_counter() - began
    assert step.reservations == wanted
    await store.write(ledger.apply, name, Succeeded(result=CallResult()))
    return seconds


async def _medians(*measures):
    """Taken in turns, so that the machine's load falls on all alike."""
    samples = [[await measure() for measure in measures] for _ in range(SAMPLES)]
    return [statistics.median(each) for each in zip(*samples, strict=True)]


async def start_seconds(small_url, large_url, small, large):
    """For each of `GUARDS`, the time that a write's start takes in either store."""
    async with Store(small_url) as few, Store(large_url) as many:
        await fill(few, small)
        await fill(many, large)
        return {
            guard: await _medians(*(functools.partial(_time_a_start, store, guard) for store in (few, many)))
            for guard in GUARDS
        }


async def write_seconds(temporal, database_url):
    """From the start of a direct call to its result: of a plain write, and of one with a key and two limits."""

    def refund(order_id: str, amount: Decimal) -> None:
        """Refund an order."""

    limits = [Limit("daily", most=10**9, sum="amount", per="ctx.user", within=DAY), Limit("count", most=10**9)]
    plain = tool(effect="write", name="plain")(refund)
    guarded = tool(effect="write", name="guarded", key=Key("order_id"), limits=limits)(refund)
    agent = Agent(name=f"costs-{uuid.uuid4().hex}", tools=[plain, guarded])
    client = Client(temporal, agent.name)

    async def time_a_write(name):
        began = time.perf_counter()
        run = await client.call_tool(name, {"order_id": uuid.uuid4().hex, "amount": "12.50"}, user="li")
        assert (await run.wait()).writes
        return time.perf_counter() - began

    async with Worker(temporal, agent, database_url=database_url):
        return await _medians(lambda: time_a_write("plain"), lambda: time_a_write("guarded"))
