import os
import signal
import socket

import pytest

from tests.cli.commands import request
from tests.support import outcomes, unique, waiting


async def asking(shop, tool, **arguments):
    run = await shop.client.start(request((tool, arguments)), user="li" if tool != "refund" else "zhao")
    return run, await waiting(run)


@pytest.mark.slow
async def test_an_edit_is_merged_and_typed_by_the_tools_schema(shop):
    run, call = await asking(shop, "pay", account=unique(), amount=5)
    await shop.start("approve", call.call_id, "--set", "amuont=7").refused("amuont", "account, amount")
    await shop.start("approve", call.call_id, "--set", "amount=many").refused("did not count", "amount")
    await shop.start("approve", call.call_id, "--digest", "other").refused("has changed")
    done = await shop.run("approve", call.call_id, "--set", "account=1007")
    assert done.out.startswith('Recorded: approve pay {"account":"1007","amount":5}\n')
    assert outcomes(await run.wait()) == ["ok"] and shop.effects("pay 1007") == ["pay 1007 5"]
    await shop.start("approve", call.call_id).refused("no call", "surecall approvals")


@pytest.mark.slow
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


@pytest.mark.slow
async def test_settle_answers_an_unknown_outcome(shop):
    run, call = await asking(shop, "ship", parcel="lost")
    await shop.start("approve", call.call_id).refused("happened or not_happened")
    await shop.run("settle", call.call_id, "not_happened")
    again = await waiting(run)
    await shop.start("settle", call.call_id, "happened").refused("--digest")
    await shop.run("settle", call.call_id, "happened", "--digest", again.digest)
    assert outcomes(await run.wait()) == ["ok"]


@pytest.mark.slow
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
    found = await shop.run("runs", call.call_id, "--tool", "pay", "--since", "2020-01-01", "--json")
    assert [run["id"] for run in found.json] == [alive.id]
    await shop.start("runs", "--until", "last week").refused("until", "write a date")
    await alive.cancel()


async def test_an_edit_changes_only_what_it_names(shop):
    note, payees = unique(), [{"name": "Ann", "card": "card-of-ann"}, {"name": "Ben", "card": "card-of-ben"}]
    exact = {"cents": 50, "fee": "1.50", "at": "2027-01-01T07:00:00+08:00", "serial": 2**70 + 1}
    run, call = await asking(shop, "payout", payees=payees, **exact)
    listing = (await shop.run("approvals")).out
    proposed, runs_as = listing.partition(call.call_id)[2].split("The tool gets:")[:2]
    assert "cents = 50\n" in proposed and 'fee = "1.50"' in proposed and "07:00:00+08:00" in proposed
    assert "cents = 5000\n" in runs_as
    done = await shop.run("approve", call.call_id, "--set", f"note={note}", "--unset", "payees.0")
    await run.wait()
    assert shop.effects(note) == [f"payout {note} Ben:card-of-ben 5000 1.50 2027-01-01T07:00:00+08:00 {2**70 + 1}"]
    assert "card-of" not in listing.partition("payees = ")[2].partition("Answer with")[0] + done.out


async def test_a_new_secret_is_not_printed_back(shop):
    note = unique()
    exact = {"cents": 1, "fee": "0", "at": "2027-01-01T07:00:00Z", "serial": 1, "note": note}
    run, call = await asking(shop, "payout", payees=[{"name": "Ann", "card": "card-of-ann"}], **exact)
    done = await shop.run("approve", call.call_id, "--set", "payees.0.card=4111")
    await run.wait()
    assert "Ann:4111" in shop.effects(note)[0]
    assert "4111" not in (done.out + done.err).replace(note, "").replace(call.call_id, "")


async def test_a_counted_decision_says_what_follows(shop):
    run, call = await asking(shop, "refund", account=unique(), amount=5)
    approve = ("approve", call.call_id, "--role", "finance", "--json")
    first = (await shop.run(*approve, "--by", "wang")).json
    assert first.items() >= {"state": "counted", "follows": "more_votes", "still_waiting": True}.items()
    again = (await shop.run(*approve, "--by", "wang", code=1)).json
    assert again.items() >= {"state": "refused", "accepted": False, "still_waiting": True}.items()
    last = (await shop.run(*approve, "--by", "sun")).json
    assert last.items() >= {"state": "counted", "follows": "approved", "still_waiting": False}.items()
    assert outcomes(await run.wait()) == ["ok"]


@pytest.mark.slow
async def test_with_no_worker_decisions_are_queued_and_the_last_word_wins(place):
    worker = await place.serve()
    asked = {name: await asking(place, "pay", account=name) for name in ("kept", "rejected", "edited", "both")}
    ids = {name: call.call_id for name, (_, call) in asked.items()}
    os.kill(worker.pid, signal.SIGTERM)
    await worker.ended()
    for name, command in {name: place.start("approve", id) for name, id in ids.items()}.items():
        await command.ended(3)
        assert "queued" in command.err and "surecall worker" in command.err
        assert f"surecall reject {ids[name]}" in command.err and command.out == ""
    for command in [place.start("approve", ids[name], "--set", "amount=2") for name in ("edited", "both")]:
        await command.ended(3)
    for command in [place.start("reject", ids[name], "--json") for name in ("rejected", "both")]:
        assert (await command.ended(3)).json.items() >= {"state": "queued", "accepted": None}.items()
    assert "it will be refused" in (await place.run("settle", ids["kept"], "happened", code=3)).err
    await place.serve()
    for run, _ in asked.values():
        await run.wait()
    assert sorted(place.effects()) == ["pay edited 2", "pay kept 1"]


async def test_with_no_temporal_a_decision_is_not_sent(shop):
    run, call = await asking(shop, "pay", account=unique())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        lost = await shop.run("approve", call.call_id, "--json", code=1, TEMPORAL_ADDRESS=address)
    assert lost.json["state"] == "not_sent"
    assert "was not sent" in lost.err and "queued" not in lost.err
    assert (await waiting(run)).votes == []
    await run.cancel()
