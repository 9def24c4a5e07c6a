"""Workers of two releases on one task queue."""

import asyncio
import contextlib
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel

from surecall import (
    Agent,
    Approval,
    Client,
    DeclarationError,
    Deferred,
    Grounded,
    Key,
    Limit,
    OutcomeUnknown,
    Worker,
    tool,
)
from surecall.activities import deployment
from surecall.admin import keys_and_limits
from surecall.admin.pausing import unknown_name
from surecall.admin.pruning import delete_run
from surecall.core.releases import Description
from surecall.core.reservations import key_resource
from surecall.store import ledger, pauses, releases
from surecall.store.pauses import Pause
from surecall.testing import ScriptedModel, approve, call
from tests.memory import another_connection
from tests.support import eventually, on_both_databases, outcomes, unique, waiting

FINANCE = Approval(approvers=["finance"])


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(deployment, "BEAT_SECONDS", 0.1)
    monkeypatch.setattr(deployment, "_FRESH_SECONDS", 0.3)


@pytest.fixture
def worker(temporal, database_url):
    @contextlib.asynccontextmanager
    async def serving(agent):
        options = {"database_url": database_url, "graceful_shutdown_timeout": timedelta(0), "identity": unique()}
        async with Worker(await another_connection(temporal), agent, **options):
            yield Client(temporal, agent.name)

    return serving


class Shop:
    """Each of its agents is a release of the same one."""

    def __init__(self):
        self.name, self.paid = unique(), []

    def pay(self, release, order_id):
        self.paid.append((release, order_id))
        if order_id == "doubt":
            raise OutcomeUnknown("The bank hung up.")
        return Deferred(order_id, 3600) if order_id == "later" else "paid"

    def agent(self, release, shape="plain", effect="write", agent=None, **options):
        def plain(order_id: str, amount: Decimal = Decimal(10), memo: str | None = None) -> str | Deferred:
            """Refund."""
            return self.pay(release, order_id)

        def optional(order_id: str, amount: Decimal = Decimal(10), memo: str | None = None, note: str = "-") -> str:
            """Refund."""
            return self.pay(release, order_id)

        def nullable(order_id: str, note: str | None = None, amount: Decimal = Decimal(10), memo: str | None = None):
            """Refund."""
            return self.pay(release, order_id)

        def required(order_id: str, why: str, amount: Decimal = Decimal(10), memo: str | None = None) -> str:
            """Refund."""
            return self.pay(release, order_id)

        refund = tool(effect=effect, **{"name": "refund", **options})(locals()[shape])
        return Agent(name=self.name, tools=[refund], **agent or {})


@pytest.fixture
def shop():
    return Shop()


async def refund(client, order_id="ORD7", tool="refund", **more):
    return await client.call_tool(tool, {"order_id": order_id, **more}, user="li")


async def outcome(client, *arguments, **more):
    return outcomes(await (await refund(client, *arguments, **more)).wait())[0]


async def held_for(run, words):
    async def look():
        return words in " ".join((await run.status()).waiting_for)

    await eventually(look)


@on_both_databases
async def test_approved_calls_of_a_renamed_tool_are_all_paid_by_the_new_release(shop, serve, store):
    client = await serve(shop.agent("old", effect="dangerous", key=Key("order_id")))
    runs = [await refund(client, f"ORD{number}") for number in range(6)]
    await asyncio.gather(*map(waiting, runs))
    await serve(shop.agent("new", effect="dangerous", key=Key("order_id"), name="pay_back", was=["refund"]))
    await asyncio.gather(*map(approve, runs))
    results = [await run.wait() for run in runs]
    assert [outcomes(each) for each in results] == [["ok"]] * 6
    assert sorted(shop.paid) == [("new", f"ORD{number}") for number in range(6)]
    write, current = (
        await store.read(ledger.of_call, results[0].calls[0].call_id),
        await store.read(releases.current, shop.name),
    )
    assert write.release == current.description.release and current.description.tools[0].name == "pay_back"


async def test_a_rename_keeps_keys_limits_and_pauses_through_another_rename_and_a_rollback(shop, worker, store):
    rules = {"key": Key("order_id"), "limits": [Limit("refunds", most=3)]}
    async with worker(shop.agent("first", **rules)) as client:
        pruned = await (await refund(client, "A")).wait()
        assert await store.write(delete_run, pruned.run_id)
    async with worker(shop.agent("second", name="second", was=["refund"], **rules)):
        assert [await outcome(client, order, "second") for order in "AB"] == ["duplicate", "ok"]
    await store.write(pauses.pause, Pause(shop.name, "refund"))
    async with worker(shop.agent("third", name="third", was=["second"], **rules)):
        assert [await outcome(client, order, "third") for order in "ABC"] == ["duplicate", "duplicate", "paused"]
        await store.write(pauses.unpause, Pause(shop.name, "refund"))
        assert await outcome(client, "C", "refund") == "ok"
    async with worker(shop.agent("first", **rules)):
        assert [await outcome(client, order) for order in "ABCD"] == [*["duplicate"] * 3, "over_limit"]
        await store.write(pauses.pause, Pause(shop.name, "third"))
        assert outcomes(await (await client.call_tool("refund", {"order_id": "E"}, tenant="t")).wait()) == ["paused"]
    assert shop.paid == [("first", "A"), ("second", "B"), ("third", "C")]
    for name in ("refund", "third"):
        listed = await client.writes(tool=name, database_url=store.location)
        assert [each.tool for each in listed][:2] == ["refund", "second"] and len(listed) == 3
        assert await store.read(unknown_name, Pause(shop.name, name)) is None


async def test_a_worker_does_not_start_after_what_looks_like_a_rename(shop, worker):
    async with worker(shop.agent("old", key=Key("order_id"))) as client:
        assert await outcome(client) == "ok"
    async with worker(Agent(name=shop.name)):  # it need not vanish in the same release
        pass
    with pytest.raises(DeclarationError, match=r'give credit was=\["refund"\]'):
        async with worker(shop.agent("new", name="credit", key=Key("order_id"))):
            pass
    async with worker(shop.agent("new", name="credit", key=Key("order_id"), was=[])):
        assert await outcome(client, "ORD7", "credit") == "ok"
    async with worker(shop.agent("old", key=Key("order_id"))):
        assert await outcome(client) == "duplicate"


async def test_nor_does_it_for_a_tool_with_no_key_whose_calls_wait(shop, worker):
    async with worker(shop.agent("old", effect="dangerous")) as client:
        await waiting(await refund(client))
    with pytest.raises(DeclarationError, match="the tool refund of agent"):
        async with worker(shop.agent("new", effect="dangerous", name="pay_back")):
            pass


@pytest.mark.parametrize("was", [["refund"], []], ids=["renamed", "gone"])
async def test_a_completion_after_a_rename_is_only_in_writes(shop, worker, was):
    async with worker(shop.agent("old", key=Key("order_id"))) as client:
        await waiting(run := await refund(client, "later"), "external")
    async with worker(shop.agent("new", key=Key("order_id"), name="pay_back", was=was)):
        await client.complete("later", "receipt")
        result = await run.wait()
    assert ([each.outcome for each in result.writes], result.failed_writes, result.output) == (["ok"], [], "receipt")


@pytest.mark.parametrize("amount", [{}, {"amount": 5}], ids=["with a default", "as given"])
@pytest.mark.parametrize(
    "shapes", [("plain", "optional"), ("optional", "plain"), ("plain", "nullable"), ("nullable", "plain")]
)
async def test_a_waiting_call_outlasts_a_new_optional_parameter_and_its_rollback(shop, worker, shapes, amount):
    async with worker(shop.agent("old", shapes[0], "dangerous")) as client:
        await waiting(run := await refund(client, **amount))
    async with worker(shop.agent("new", shapes[1], "dangerous")):
        await approve(run)
        assert outcomes(await run.wait()) == ["ok"]


@pytest.mark.parametrize(
    "change", [{"shape": "optional"}, {"name": "pay_back", "was": ["refund"]}, {"key": Key("order_id")}], ids=str
)
async def test_a_write_in_doubt_is_not_made_again_across_a_release_or_its_rollback(shop, worker, change):
    old, new = shop.agent("old"), shop.agent("new", **change)
    for tenant, (first, second) in {"a": (old, new), "b": (new, old)}.items():
        async with worker(first) as client:
            await waiting(await client.call_tool("refund", {"order_id": "doubt"}, tenant=tenant), "unknown_outcome")
        async with worker(second):
            again = await client.call_tool("refund", {"order_id": "doubt"}, tenant=tenant)
            assert outcomes(await again.wait()) == ["outcome_unknown"]
    assert len(shop.paid) == 2


@pytest.mark.parametrize("change", [{"shape": "required"}, {"name": "other", "was": []}], ids=str)
async def test_an_approved_call_that_a_release_cannot_run_waits_for_the_rollback(shop, worker, change):
    async with worker(shop.agent("old", effect="dangerous")) as client:
        run, rejected = await refund(client), await refund(client, "ORD8")
        _, item = await waiting(run), await waiting(rejected)
        async with worker(shop.agent("new", effect="dangerous", **change)):
            for each in (run, rejected):
                await approve(each)
                await held_for(each, "a release that can run it")
            assert (await rejected.decide(item.call_id, "reject", by="li")).accepted
            assert outcomes(await rejected.wait()) == ["rejected"] and not shop.paid
        assert outcomes(await run.wait()) == ["ok"]
    assert shop.paid == [("old", "ORD7")]


async def test_an_edit_can_give_a_waiting_call_its_new_required_parameter(shop, serve):
    client = await serve(shop.agent("old", effect="dangerous"))
    await waiting(run := await refund(client))
    await serve(shop.agent("new", "required", "dangerous"))
    await approve(run, arguments={"order_id": "ORD7", "why": "damaged"})
    assert outcomes(await run.wait()) == ["ok"] and shop.paid == [("new", "ORD7")]


async def test_a_stricter_approval_asks_for_what_is_missing_and_keeps_the_votes(shop, serve):
    client = await serve(shop.agent("old", effect="dangerous", approval=FINANCE))
    await waiting(run := await refund(client))
    await serve(shop.agent("new", effect="dangerous", approval=Approval(["finance"], quorum=2)))
    await approve(run, by="ann")

    async def asked_again():
        return [each for each in (await run.status()).pending if each.quorum == 2]

    (item,) = await eventually(asked_again)
    assert (item.votes, item.cause.code, shop.paid) == (["ann"], "stricter_approval", [])
    await approve(run, by="bob")
    assert outcomes(await run.wait()) == ["ok"] and shop.paid == [("new", "ORD7")]


async def test_an_old_worker_neither_runs_nor_refuses_what_has_changed(shop, serve, worker):
    client = await serve(shop.agent("old", roles=["old"]))
    async with worker(shop.agent("new", "optional", roles=["new"])):
        await serve(shop.agent("old", roles=["old"]))  # a restart does not make its release the newest
        for number in range(6):
            run = await client.call_tool("refund", {"order_id": str(number), "note": "x"}, roles=["new"])
            assert outcomes(await run.wait()) == ["ok"]
            run = await client.call_tool("refund", {"order_id": "no"}, roles=["old"])
            assert outcomes(await run.wait()) == ["permission"]
    assert {release for release, _ in shop.paid} == {"new"}


async def test_a_new_guard_on_sources_holds_although_only_the_proposal_is_checked(shop, serve):
    @tool(effect="write", name="refund")
    def grounded(order_id: Annotated[str, Grounded()]) -> str:
        """Refund."""
        return shop.pay("new", order_id)

    model = ScriptedModel(*[call("refund", order_id="ORD9"), "No."] * 4)
    client = await serve(shop.agent("old", agent={"model": model}))
    await serve(Agent(name=shop.name, tools=[grounded], model=model))
    for _ in range(4):
        assert outcomes(await (await client.start("Refund something")).wait()) == ["ungrounded"]


async def test_a_policy_sees_a_waiting_call_under_its_new_name(shop, worker):
    def policy(ctx, call):
        if call.tool == "pay_back":
            raise PermissionError("No.")

    async with worker(shop.agent("old", effect="dangerous")) as client:
        await waiting(run := await refund(client))
    async with worker(shop.agent("new", effect="dangerous", name="pay_back", was=["refund"], agent={"policy": policy})):
        await approve(run)
        assert outcomes(await run.wait()) == ["permission"]


@on_both_databases
async def test_a_write_does_not_start_under_rules_that_were_replaced_during_its_checks(shop, serve, monkeypatch):
    checks, gate = [], asyncio.Event()

    async def slow():
        checks.append(True)
        if len(checks) == 2:
            await gate.wait()

    monkeypatch.setattr(deployment, "BEAT_SECONDS", 600)  # so only the ledger can tell the old worker
    monkeypatch.setattr(deployment, "_FRESH_SECONDS", 600)
    monkeypatch.setattr(deployment.Deployment, "others_have_heard", lambda _: asyncio.sleep(0))
    client = await serve(shop.agent("old", validate=slow))
    run = await refund(client)
    await eventually(lambda: len(checks) == 2)
    await serve(shop.agent("new", effect="dangerous", approval=FINANCE))
    gate.set()
    assert (await waiting(run)).approvers == ["finance"] and not shop.paid


class Line(BaseModel):
    sku: str
    price: Decimal


@on_both_databases
async def test_a_new_key_covers_earlier_writes_as_they_were_validated(worker, store, monkeypatch):
    monkeypatch.setattr("surecall.activities.covering._PAGE", 2)

    def ship(lines: list[Line], at: datetime, depot: str = "north") -> None:
        """Ship."""

    async def sent(sku, price="1.5", at="2027-01-01T00:00:00Z"):
        return outcomes(
            await (await client.call_tool("ship", {"lines": [{"sku": sku, "price": price}], "at": at})).wait()
        )

    name, key = unique(), Key("lines.sku", "lines.price", "at", "depot")
    old, new = (Agent(name=name, tools=[tool(effect="write", key=each)(ship)]) for each in (None, key))
    async with worker(old) as client:
        for sku in "ABC":
            assert await sent(sku, "1.50", "2027-01-01T08:00:00+08:00") == ["ok"]
    async with worker(new):
        assert [await sent(sku) for sku in "abcd"] == [["duplicate"]] * 3 + [["ok"]]
        item = {"lines.sku": "A", "lines.price": "1.5", "at": "2027-01-01T00:00:00+00:00", "depot": "north"}
        assert await store.write(keys_and_limits.free_key, key_resource("", "ship", item), "ops", "It was lost.")
    async with worker(old):
        assert await sent("E") == ["ok"]
    async with worker(new):
        assert [await sent(sku) for sku in "EA"] == [["duplicate"], ["ok"]]


async def test_the_release_before_takes_over_from_one_whose_worker_has_died(shop, serve, store):
    client = await serve(shop.agent("old"))
    async with deployment.Deployment(store, Description(agent=shop.name, tools=[]), []).joined("it never beats again"):
        await asyncio.sleep(0.3)
        run = await refund(client)
        await asyncio.sleep(0.5)
        assert not shop.paid
        store.skip_time(releases.LEASE_SECONDS)
        assert outcomes(await run.wait()) == ["ok"]


async def test_a_waiting_batch_outlasts_a_rename_with_a_new_optional_parameter(shop, serve):
    client = await serve(shop.agent("old", effect="dangerous", key=Key("order_id")))
    await waiting(run := await client.call_many("refund", [{"order_id": id} for id in "ABC"], user="li"))
    await serve(shop.agent("new", "optional", "dangerous", key=Key("order_id"), name="pay_back", was=["refund"]))
    await approve(run)
    assert (await run.wait()).counts == {"ok": 3} and sorted(shop.paid) == [("new", id) for id in "ABC"]
