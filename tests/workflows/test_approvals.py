import asyncio
from typing import Annotated

import pytest
from pydantic import Field

from surecall import Approval, Deny, Grounded, ToolContext, tool
from surecall.store import audit, pending
from surecall.testing import call
from tests.support import all_waiting, eventually, on_both_databases, outcomes, scripted, told, tool_error, waiting

FINANCE = {"roles": ["finance"]}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def paying(paid):
    def declare(**options):
        @tool(**{"effect": "dangerous", **options})
        def pay(to: Annotated[str, Grounded(), Deny(["mallory"])], amount: Annotated[int, Field(gt=0)]) -> str:
            """Pay someone."""
            paid.append((to, amount))
            return "paid"

        return pay

    return declare


@on_both_databases
async def test_a_call_waits_while_the_others_of_its_reply_go_on(serve, store, paying, paid):
    looked = asyncio.Event()

    @tool(effect="read")
    async def look() -> str:
        """Look."""
        looked.set()
        return "seen"

    run = await (await serve(scripted([paying(), look], [call("pay", to="acme", amount=5), call("look")], "ok"))).start(
        "pay acme", user="li"
    )
    item = await waiting(run)
    await looked.wait()
    assert ((await run.status()).state, item.kind, item.arguments, paid) == (
        "awaiting_decision",
        "approval",
        {"to": "acme", "amount": 5},
        [],
    )
    (listed,) = await store.read(pending.oldest, 10)
    assert (listed.call_id, listed.request, listed.origins) == (item.call_id, "pay acme", {"to": "user"})
    assert (await run.decide(item.call_id, "approve", by="li")).accepted
    assert (outcomes(await run.wait()), paid) == (["ok", "ok"], [("acme", 5)])
    assert await store.read(pending.oldest, 10) == []
    assert not (await run.decide(item.call_id, "approve", by="li")).accepted


async def test_a_rejection_runs_nothing_and_is_not_asked_again(serve, paying, paid):
    agent = scripted([paying()], call("pay", to="acme", amount=5), call("pay", amount=5.0, to="acme"), "paid!")
    run = await (await serve(agent)).start("pay acme")
    await run.decide((await waiting(run)).call_id, "reject", by="li", reason="太多了")
    result = await run.wait()
    assert (outcomes(result), paid) == (["rejected", "rejected"], [])
    assert "太多了" in tool_error(told(agent.model)[0])["message"]
    assert result.answer == "paid!\n\n[System note: 1 action did not happen (pay).]"
    assert [each.outcome for each in result.failed_writes] == ["rejected", "rejected"]


async def test_answers_in_reverse_order_reach_their_own_calls(serve, paying, paid):
    agent = scripted([paying()], [call("pay", to="acme", amount=1), call("pay", to="acme", amount=2)], "ok")
    run = await (await serve(agent)).start("pay acme")
    first, second = await all_waiting(run, 2)
    await run.decide(second.call_id, "approve", by="li")
    await eventually(lambda: paid)
    await run.decide(first.call_id, "reject", by="li")
    assert (outcomes(await run.wait()), paid) == (["rejected", "ok"], [("acme", 2)])


async def test_a_quorum_is_different_people_with_the_role_and_never_the_starter(serve, paying, paid):
    pay = paying(approval=Approval(approvers=["finance"], quorum=2))
    run = await (await serve(scripted([pay], call("pay", to="acme", amount=5), "ok"))).start(
        "pay acme", user="Li", **FINANCE
    )
    call_id = (await waiting(run)).call_id
    assert "started the run" in (await run.decide(call_id, "approve", by=" li", **FINANCE)).reason
    assert "only the role finance" in (await run.decide(call_id, "reject", by="bob", roles=["sales"])).reason
    assert (await run.decide(call_id, "approve", by="ann", **FINANCE)).accepted
    assert "already voted" in (await run.decide(call_id, "approve", by="ANN", **FINANCE)).reason
    assert ((await waiting(run)).votes, paid) == (["ann"], [])
    assert (await run.decide(call_id, "approve", by="wu", **FINANCE)).accepted
    assert (outcomes(await run.wait()), paid) == (["ok"], [("acme", 5)])


async def test_an_edit_is_checked_voids_votes_and_is_what_runs(serve, store, paying, paid):
    agent = scripted(
        [paying(approval=Approval(approvers=["finance"], quorum=2))], call("pay", to="acme", amount=5), "ok"
    )
    run = await (await serve(agent)).start("pay acme")
    before = await waiting(run)

    async def approve(by, **more):
        return await run.decide(before.call_id, "approve", by=by, **FINANCE, **more)

    await approve("ann")
    assert (await approve("wu", arguments={"to": "acme", "amount": -1})).cause.values["outcome"] == "invalid_arguments"
    assert (await approve("wu", arguments={"to": "Mallory", "amount": 5})).cause.values["outcome"] == "permission"
    assert (await waiting(run)).votes == ["ann"]
    assert (await approve("wu", arguments={"to": "globex", "amount": 5})).accepted
    after = await waiting(run)
    assert (after.votes, after.arguments["to"], after.digest != before.digest) == (["wu"], "globex", True)
    assert "must carry its digest" in (await approve("ann")).reason
    assert "has changed" in (await approve("ann", digest=before.digest)).reason
    assert (await approve("ann", digest=after.digest)).accepted
    result = await run.wait()
    assert (paid, result.calls[0].arguments) == ([("globex", 5)], {"to": "globex", "amount": 5})
    assert '"to":"globex"' in told(agent.model)[0]
    (edit,) = [each.data for each in await store.read(audit.records, result.run_id) if each.kind == "edited"]
    assert (edit["by"], edit["before"]["to"], edit["arguments"]["to"]) == ("wu", "acme", "globex")


async def test_approval_can_depend_on_the_arguments_and_an_edit_cannot_dodge_it(serve, paying, paid):
    def rule(amount):
        return None if amount < 10 else Approval() if amount < 100 else Approval(approvers=["finance"])

    agent = scripted(
        [paying(effect="write", approval=rule)],
        call("pay", to="acme", amount=1),
        call("pay", to="acme", amount=50),
        "ok",
    )
    run = await (await serve(agent)).start("pay acme", user="li")
    item = await waiting(run)
    assert paid == [("acme", 1)]
    await run.decide(item.call_id, "approve", by="li", arguments={"to": "acme", "amount": 5000})
    item = await waiting(run)
    assert (item.approvers, item.votes, len(paid)) == (["finance"], [], 1)
    await run.decide(item.call_id, "approve", by="ann", digest=item.digest, **FINANCE)
    await run.wait()
    assert paid == [("acme", 1), ("acme", 5000)]


async def test_an_approval_expires(serve, paying, paid):
    agent = scripted([paying(approval=Approval(expires=0.2))], call("pay", to="acme", amount=5), "ok")
    assert (outcomes(await (await (await serve(agent)).start("pay acme")).wait()), paid) == (["expired"], [])


async def test_every_bad_signal_changes_nothing_and_is_audited(serve, temporal, store, paying, paid):
    run = await (await serve(scripted([paying()], call("pay", to="acme", amount=5), "ok"))).start("pay acme")
    item, handle = await waiting(run), temporal.get_workflow_handle(run.id)
    good = {"call_id": item.call_id, "verdict": "approve", "by": "li"}
    deep = {}
    for _ in range(70):
        deep = {"a": deep}
    changes = [
        {"verdict": "yes"},
        {"verdict": "happened"},
        {"by": " "},
        {"call_id": "c_1"},
        {"digest": "x"},
        {"argument": {}},
    ]
    changes += [{"roles": "finance"}, {"arguments": deep}, {"by": "\ud800"}, {"verdict": "reject", "arguments": {}}]
    bad = [[], [None], ["approve"], [b"\xff"], [[good]], [good, good], *([{**good, **change}] for change in changes)]
    for args in bad:
        await handle.signal("decide", args=args)
    await handle.signal("approve", good)
    assert ((await waiting(run)).digest, paid) == (item.digest, [])
    await handle.signal("decide", {**good, "reason": None})
    records = await store.read(audit.records, (await run.wait()).run_id)
    verdicts = [each.data["accepted"] for each in records if each.kind in ("decision", "signal")]
    assert (sorted(verdicts), paid) == ([False] * (len(bad) + 1) + [True], [("acme", 5)])


async def test_a_rule_that_tightens_while_a_call_waits_puts_it_to_people_again(serve, paying, paid):
    rules = [Approval()]
    agent = scripted([paying(approval=lambda: rules[-1])], call("pay", to="acme", amount=5), "ok")
    run = await (await serve(agent)).start("pay acme")
    item = await waiting(run)
    rules.append(Approval(approvers=["finance"]))
    await run.decide(item.call_id, "approve", by="li")

    async def asked_again():
        return [each for each in (await run.status()).pending if each.approvers == ["finance"]]

    assert ((await eventually(asked_again))[0].votes, paid) == ([], [])


async def test_a_business_rule_is_asked_before_the_person_and_again_before_the_write(serve, paying, paid):
    balance = [10]

    def affordable(ctx: ToolContext, amount):
        if amount > balance[0]:
            raise ValueError(f"{ctx.user} has only {balance[0]}")

    agent = scripted(
        [paying(validate=affordable)], call("pay", to="acme", amount=11), call("pay", to="acme", amount=9), "ok"
    )
    run = await (await serve(agent)).start("pay acme", user="li")
    item, balance[0] = await waiting(run), 3
    await run.decide(item.call_id, "approve", by="li")
    assert ([each.error for each in (await run.wait()).calls], paid) == (["li has only 10", "li has only 3"], [])


async def test_a_failing_notifier_neither_blocks_nor_loses_the_approval(serve, paying, paid):
    heard = []

    def broken(waiting):
        raise RuntimeError("no")

    async def stuck(waiting):
        await asyncio.Event().wait()

    agent = scripted([paying()], call("pay", to="acme", amount=5), "ok", notify=[broken, stuck, heard.append])
    run = await (await serve(agent)).start("pay acme")
    await eventually(lambda: heard)
    await run.decide(heard[0].call_id, "approve", by="li")
    assert (outcomes(await run.wait()), len(heard)) == (["ok"], 1)
