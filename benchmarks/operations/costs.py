"""What a key and two limits cost: a claim in a small and a large store, and a whole write beside a plain one."""

import statistics
import time
import uuid
from decimal import Decimal

from sqlalchemy import text

from surecall import Agent, Client, Key, Limit, Worker, tool
from surecall._utils.text import digest
from surecall.guards.amounts import Charge, Operation, OperationKey
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.runs import RunRef
from surecall.store import ledger, runs
from surecall.store.database import Store

DAY = 86400
SAMPLES = 300
_RUN = RunRef(id="run")
_SCOPES = {digest("daily"): DAY, digest("ever"): None}
_BATCH = 50_000
# Half of the writes are older than the daily window. Every one has a key, and a share of both limits.
_NUMBERS = """WITH RECURSIVE numbers(n) AS
    (SELECT CAST(:first AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < :last)"""
_SCATTERED = "CAST(n * 2654435761 % 4294967296 AS TEXT)"
_FILL = (
    f"""INSERT INTO surecall_effects (key, intent, fingerprint, run_id, root_id, agent, turn, call, state, token, fence,
        attempts, claimed_at, recorded_at, record)
    {_NUMBERS} SELECT {_SCATTERED}, {_SCATTERED}, {_SCATTERED}, {_SCATTERED}, {_SCATTERED}, 'shop', 1,
        '{{"id": "c", "tool": "refund"}}', 'done', '', '', 1, :now - n * :gap, :now - n * :gap, '{{}}' FROM numbers""",
    *(
        f"""INSERT INTO surecall_holds (name, effect_key, amount, at, run_id, call_id, tenant)
        {_NUMBERS} SELECT {name}, {_SCATTERED}, '{amount}', :now - n * :gap, {_SCATTERED}, 'c', '' FROM numbers"""
        for name, amount in [(_SCATTERED, ""), *((f"'{scope}'", "1") for scope in _SCOPES)]
    ),
)
_TOTAL = """INSERT INTO surecall_limit_totals (scope, since, total, name, per, most, within, tenant)
    SELECT :scope, :since, CAST(count(*) AS TEXT), 'limit', '{}', '0', 0, '' FROM surecall_holds
    WHERE name = :scope AND at > :since"""


async def _fill(store, count):
    def execute(connection, statement, values):
        connection.execute(text(statement), values)

    now = time.time()
    for first in range(1, count + 1, _BATCH):
        batch = {"first": first, "last": min(count, first + _BATCH - 1), "now": now, "gap": 2 * DAY / count}
        for statement in _FILL:
            await store.write(execute, statement, batch)
    for scope, within in _SCOPES.items():
        await store.write(execute, _TOTAL, {"scope": scope, "since": time.time() - within if within else 0})
    await store.write(execute, "ANALYZE", {})
    await store.write(runs.start, _RUN, "workflow", "shop", "")


async def _time_a_claim(store):
    name = digest(uuid.uuid4().hex)
    entry = ledger.Entry(_RUN, "shop", Call(id=name, tool="refund", effect="write", key=name, intent=name), name)
    charges = [Charge(scope, "limit", {}, Decimal(1), Decimal(10**9), within) for scope, within in _SCOPES.items()]
    operation, began = Operation(OperationKey(name), charges, fingerprint=name), time.perf_counter()
    claim = await store.write(entry.claim, "token", "", is_renewal=False, operation=operation)
    seconds = time.perf_counter() - began
    assert claim is not None and len(claim.holds) == 3
    await store.write(entry.record_done, CallResult())
    return seconds


async def _medians(*measures):
    """Taken in turns, so that the machine's load falls on all alike."""
    samples = [[await measure() for measure in measures] for _ in range(SAMPLES)]
    return [statistics.median(each) for each in zip(*samples, strict=True)]


async def claim_seconds(small_url, large_url, small, large):
    async with Store(small_url) as few, Store(large_url) as many:
        await _fill(few, small)
        await _fill(many, large)
        return await _medians(lambda: _time_a_claim(few), lambda: _time_a_claim(many))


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
