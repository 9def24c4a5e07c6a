"""Questions, deferred calls, timers and resumed runs."""

import pytest

from tests.cli.commands import request
from tests.support import outcomes, unique

ASK = ("ask_user", {"question": "Which room?\n\x1b[2J"})


async def answers(shop, run_id):
    records = (await shop.run("audit", run_id, "--json")).json
    return [each["request"] for each in records if each["kind"] == "message" and each["call_id"]]


async def test_a_terminal_is_asked_a_child_agents_question(shop):
    id = unique()
    watcher = shop.start("run", shop.name, request(("clerk", {"request": request(ASK)})), "--id", id, terminal=True)
    await watcher.shows(r"\| Which room\?.*Your answer: ")
    watcher.type("\n蓝色的\n")
    assert "\x1b" not in (await watcher.ended()).out
    assert await answers(shop, id) == ["蓝色的"]


async def test_in_a_piped_chat_the_next_line_is_the_answer(shop):
    done = await shop.run("chat", shop.name, stdin=f"{request(ASK, answer='One.')}\nr7\n{request(answer='Two.')}\n")
    assert done.out.split() == ["One.", "Two."]
    assert await answers(shop, done.err.split()[1]) == ["r7"]


@pytest.mark.slow
async def test_with_no_input_a_question_waits_for_the_command_that_is_printed(shop):
    watcher = shop.start("run", shop.name, request(ASK), "--json")
    call_id = (await watcher.shows(r"surecall answer (\w+)"))[1]
    assert f"Waiting for the user's answer: ask_user ({call_id})" in (await shop.run("approvals")).out
    await shop.start("approve", call_id).refused("user's answer")
    await shop.run("answer", call_id, "r7")
    assert await answers(shop, (await watcher.ended()).json["id"]) == ["r7"]
    await shop.start("answer", call_id, "r8").refused("no question")


@pytest.mark.slow
async def test_a_deferred_call_is_listed_apart_and_completed_once(shop):
    tenant = ("--tenant", unique())
    watcher = shop.start("run", shop.name, request(("wire", {"reference": "W 1"})), *tenant)
    call_id = (await watcher.shows(r"from outside: wire \((\w+)\).*complete --result .* 'W 1'"))[1]
    listing = await shop.run("approvals", *tenant)
    assert call_id not in listing.out and "--kind external" in listing.err
    assert "Its reference: W 1" in (await shop.run("approvals", "--kind", "external", *tenant)).out
    await shop.start("answer", call_id, "yes", *tenant).refused("not a question")
    await shop.start("complete", "W 1", *tenant).refused("--result")
    await shop.start("complete", "W1", "--error", "No.", *tenant).refused("no call has returned", "--agent")
    assert "Delivered" in (await shop.run("complete", "W 1", "--result", '{"sent": true}', *tenant)).out
    assert '← wire {"sent":true}' in (await watcher.ended()).err and "Writes that happened" in watcher.out
    assert "completed before" in (await shop.run("complete", "W 1", "--result", "1", *tenant, code=3)).out
    assert "now in doubt" in (await shop.run("complete", "W 1", "--error", "No.", *tenant, code=3)).out

    early = await shop.run("complete", "W2", "--error", "No funds.", "--agent", shop.name, *tenant, "--json")
    run = await shop.client.start(request(("wire", {"reference": "W2"})), tenant=tenant[1])
    assert (early.json["state"], outcomes(await run.wait())) == ("stored", ["failed"])


async def test_a_timer_is_named_as_what_the_run_waits_for(shop):
    watcher = shop.start("run", shop.name, request(("sleep", {"seconds": 9000})))
    id = (await watcher.shows(r"Run (\S+).*… waiting for sleep"))[1]
    assert "It waits for sleep" in (await shop.run("status", id)).out
    await shop.run("cancel", id)
    assert "Not completed (cancelled)" in (await shop.run("status", id)).out


async def test_a_run_is_resumed_and_is_then_found_by_either_id(shop):
    room = unique()
    calls = [("book", {"room": room}), *(("look", {"text": str(number)}) for number in range(6)), ASK]
    run = await shop.client.start(request(*calls), user="li")
    assert (await run.wait()).status == "limit_reached"
    resumed = shop.start("resume", run.id)
    await resumed.shows("The run is resumed, by li.*surecall answer")
    for name in (run.id, f"resume-{run.id}"):
        assert (await shop.run("status", name, "--json")).json["pending"][0]["kind"] == "question"
    await shop.run("cancel", run.id)
    await resumed.ended(3)
    assert shop.effects(room) == [f"book {room}"]
