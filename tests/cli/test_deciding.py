import os
import signal

from tests.cli.commands import request
from tests.support import outcomes, unique, waiting


async def asking(shop, tool, **arguments):
    run = await shop.client.start(request((tool, arguments)), user="zhao")
    return run, await waiting(run)


async def test_an_edit_is_merged_and_typed_by_the_tools_schema(shop):
    run, call = await asking(shop, "pay", account=unique(), amount=5)
    await shop.start("approve", call.call_id, "--set", "amuont=7").refused("amuont", "account, amount")
    await shop.start("approve", call.call_id, "--set", "amount=many").refused("did not count", "amount")
    await shop.start("approve", call.call_id, "--digest", "other").refused("has changed")
    done = await shop.run("approve", call.call_id, "--set", "account=1007")
    assert done.out == 'Recorded: approve pay {"account":"1007","amount":5}\n'
    assert outcomes(await run.wait()) == ["ok"] and shop.effects("pay 1007") == ["pay 1007 5"]
    await shop.start("approve", call.call_id).refused("no call", "surecall approvals")


async def test_an_edited_call_is_approved_only_by_someone_who_has_seen_it(shop):
    account = unique()
    run, call = await asking(shop, "refund", account=account, amount=5)
    approve = ("approve", call.call_id, "--role", "finance")
    await shop.start("approve", call.call_id).refused("only the role finance")
    assert "Votes: 1 of 2" in (await shop.run(*approve, "--by", "wang", "--set", "amount=5000")).out
    await shop.start(*approve).refused("--digest", "surecall approvals")
    listing = (await shop.run("approvals")).out
    assert "amount = 5000" in listing and f"--role finance --digest {(await waiting(run)).digest}" in listing
    prompted = shop.start(*approve, terminal=True)
    await prompted.shows("amount = 5000.*y/n")
    assert not shop.effects(account)
    prompted.type("y\n")
    await prompted.ended()
    await run.wait()
    assert shop.effects(account) == [f"refund {account} 5000"]


async def test_reject_runs_nothing_and_gives_the_reason(shop):
    account = unique()
    run, call = await asking(shop, "pay", account=account)
    assert (await shop.run("reject", call.call_id, "--reason", "太多了", "--json")).json["accepted"]
    (write,) = (await run.wait()).failed_writes
    assert "li rejected" in write.error and "太多了" in write.error and not shop.effects(account)


async def test_settle_answers_an_unknown_outcome(shop):
    run, call = await asking(shop, "ship", parcel="lost")
    await shop.start("approve", call.call_id).refused("happened or not_happened")
    await shop.run("settle", call.call_id, "not_happened")
    again = await waiting(run)
    await shop.start("settle", call.call_id, "happened").refused("--digest")
    await shop.run("settle", call.call_id, "happened", "--digest", again.digest)
    assert outcomes(await run.wait()) == ["ok"]


async def test_the_lists_know_of_a_termination(shop, temporal):
    dead, gone = await asking(shop, "pay", account="a")
    alive, call = await asking(shop, "pay", account="b\u202e")
    await temporal.get_workflow_handle(dead.id).terminate()
    await shop.start("approve", gone.call_id).refused("is not open")
    listed = {item["call_id"]: item for item in (await shop.run("approvals", "--json")).json}
    assert gone.call_id not in listed and listed[call.call_id]["arguments"]["account"] == "b\u202e"
    latest = (await shop.run("runs", "--json", "--limit", "2")).json
    assert [(run["id"], run["status"]) for run in latest] == [(alive.id, "waiting"), (dead.id, "terminated")]
    assert (await shop.run("runs", "--limit", "1")).out.splitlines()[1].split()[::3][:2] == [alive.id, "waiting"]
    await alive.cancel()


async def test_a_decision_waits_for_a_worker(place):
    worker = await place.serve()
    run, call = await asking(place, "pay", account="a")
    os.kill(worker.pid, signal.SIGTERM)
    await worker.ended()
    queued = await place.run("approve", call.call_id, code=3)
    assert "queued" in queued.err and "surecall worker" in queued.err
    await place.serve()
    await run.wait()
    assert place.effects() == ["pay a 1"]
