import os
import signal

import pytest

from surecall.cli.options import attachment
from tests.cli.commands import request
from tests.support import unique, waiting

HOSTILE = "\x1b[2J\x9b\u202e[bold]订单[/bold]\rfake"


async def test_run_shows_its_steps_and_a_failed_write_that_the_answer_denies(shop):
    asked = request(("look", {"text": HOSTILE}), ("ship", {"parcel": "broken"}), answer=f"All shipped. {HOSTILE}")
    done = await shop.run("run", shop.name, asked, code=3)
    assert "\n  [System note: 1 action did not happen (ship).]\n" in done.out
    assert "→ look" in done.err and "← look \\u001b[2J\\u009b\\u202e[bold]订单[/bold]\\rfake" in done.err
    assert done.out.startswith("Answer:\n  All shipped.")
    assert 'Writes that did not succeed:\n  ✗ ship {"parcel":"broken"}: failed. The carrier refused it.' in done.out
    assert (done.out + done.err).replace("\n", "").isprintable()


async def test_a_repeated_write_is_shown_as_not_run(shop):
    room = unique()
    done = await shop.run("run", shop.name, request(*[("book", {"room": room})] * 2))
    assert (done.err.count("→ book"), done.err.count("← book is not run again")) == (2, 1)
    assert shop.effects(room) == [f"book {room}"]
    assert done.out.count("✓ book") == 1
    assert f'Repeats, which did not run again:\n  = book {{"room":"{room}"}}: a repeat of c_' in done.out


@pytest.mark.slow
async def test_the_end_of_a_run_lists_a_child_agents_writes(shop):
    room = unique()
    done = await shop.run("run", shop.name, request(("clerk", {"request": request(("book", {"room": room}))})))
    assert f'✓ book {{"room":"{room}"}}' in done.out.partition("Writes that happened:")[2]


async def test_run_and_chat_pass_on_the_tenant_and_the_context(shop):
    options = ("--tenant", "东方", "--context", '{"shop": "east", "floor": 2}', "--context", "shop=007")
    seen = '← whoami {"tenant":"东方","shop":"007","floor":2}'
    assert seen in (await shop.run("run", shop.name, request(("whoami", {})), *options)).err
    assert seen in (await shop.run("chat", shop.name, *options, stdin=request(("whoami", {})))).err


@pytest.mark.parametrize(
    ("context", "cause"),
    [("east", "NAME=TEXT"), ("{'a': 1}", "not a JSON object"), ("a=" + "x" * 17000, "16 KB")],
    ids=["no name", "not JSON", "too large"],
)
async def test_a_context_that_cannot_be_used(shop, context, cause):
    await shop.start("run", shop.name, "hello", "--context", context).refused(cause)


async def test_json_is_alone_on_standard_output_and_one_id_gives_one_run(shop):
    room = unique()
    arguments = ("run", "shop:agent", request(("book", {"room": room}), answer=HOSTILE), "--id", room, "--json")
    first, second = await shop.run(*arguments), await shop.run(*arguments)
    assert first.json == second.json and first.out.strip().isprintable() and "订单" in first.out
    assert (first.json["id"], first.json["status"], first.json["answer"]) == (room, "completed", HOSTILE)
    assert shop.effects(room) == [f"book {room}"]


@pytest.mark.parametrize("is_a_database", [True, False])
@pytest.mark.slow
async def test_run_works_from_a_host_without_the_store(shop, tmp_path, is_a_database):
    url = f"sqlite:///{tmp_path}/other.db" if is_a_database else f"sqlite:///{tmp_path}"
    account = unique()
    watcher = shop.start(
        "run", shop.name, request(("pay", {"account": account})), "--id", account, SURECALL_DATABASE_URL=url
    )
    await watcher.shows(f'account = "{account}".*temporal workflow signal')
    run = shop.client.run(account)
    await run.decide((await waiting(run)).call_id, "approve", by="li")
    assert f'→ pay {{"account":"{account}"' in (await watcher.ended()).err and "Done." in watcher.out


async def test_a_terminal_is_asked_and_what_was_typed_earlier_does_not_count(shop):
    first, second = unique(), unique()
    watcher = shop.start(
        "run", shop.name, request(("pay", {"account": first}), ("pay", {"account": second})), terminal=True
    )
    watcher.type("y\n")
    await watcher.shows(f'account = "{first}".*y/n')
    watcher.type("No\n")
    await watcher.shows(f'account = "{second}".*y/n')
    watcher.type("y\n")
    assert "rejected" in (await watcher.ended(3)).out
    assert (shop.effects(first), shop.effects(second)) == ([], [f"pay {second} 1"])


async def test_a_question_is_withdrawn_when_it_is_answered_elsewhere(shop):
    id = unique()
    watcher = shop.start("run", shop.name, request(("pay", {"account": id})), "--id", id, terminal=True)
    call_id = (await watcher.shows(r"\((c_\w+)\).*y/n"))[1]
    await shop.client.run(id).decide(call_id, "approve", by="li")
    assert "approve, by li" in (await watcher.ended()).out


@pytest.mark.slow
async def test_a_run_outlives_ctrl_c_and_cancel_ends_it(shop):
    id = unique()
    arguments = (
        "run",
        shop.name,
        request(("ship", {"parcel": id}), ("pay", {"account": id})),
        "--id",
        id,
        "--undo-on-failure",
    )
    leaving, staying = shop.start(*arguments), shop.start(*arguments)
    await leaving.shows("surecall approve c_")
    os.kill(leaving.pid, signal.SIGINT)
    assert f"surecall cancel {id}" in (await leaving.ended(130)).err
    assert "Not completed (cancelled)" in (await shop.run("cancel", id)).out
    assert "Not undone:\n  ✗ ship" in (await staying.ended(3)).out
    await shop.start("cancel", id).refused("already ended")
    await shop.start("cancel", "nobody").refused("no run nobody", "surecall runs")


@pytest.mark.slow
async def test_a_failed_run_exits_with_its_cause(place):
    worker = place.start("worker", "shop:agent", SURECALL_MODEL=None)
    await worker.shows("warning: .* has no model.*SURECALL_MODEL.*serving")
    failed = await place.run("run", place.name, "hello", "--json", code=1)
    assert failed.json["status"] == "failed" and "set SURECALL_MODEL" in failed.err.splitlines()[-1]


async def test_undo_takes_back_what_it_can_and_lists_the_rest(shop):
    room = unique()
    started = await shop.run("run", shop.name, request(("book", {"room": room}), ("ship", {"parcel": "a"})), "--detach")
    await shop.client.run(started.out.strip()).wait()
    undone = await shop.run("undo", started.out.strip(), code=3)
    assert "Not undone:\n  ✗ ship" in undone.out and "declares no undo" in undone.out
    assert shop.effects(room) == [f"book {room}", f"release {room}"]


async def test_chat_answers_each_piped_line(shop):
    lines = f"\ufeff{request(answer='你好')}\r\n\r\n{request(('ship', {'parcel': 'broken'}), answer='Shipped.')}"
    done = await shop.run("chat", shop.name, stdin=lines, code=3)
    assert done.out.startswith("  你好\n  Shipped.\n  \n  [System note: 1 action did not happen (ship).]\nWrites that")


async def test_chat_streams_an_answer_once_in_a_terminal(shop):
    chat = shop.start("chat", shop.name, terminal=True)
    await chat.shows("> ")
    chat.type(request(answer="First line\nsecond \x1b line") + "\n")
    await chat.shows(r"  First line\r\n  second \\u001b line\r\n> ")
    chat.type("\x04")
    assert (await chat.ended()).out.count("  First line") == 1


async def test_an_attachment_is_a_file_or_a_url_of_a_known_type(place):
    (path := place.folder / "Receipt.PNG").write_bytes(b"\x89PNG")
    assert attachment(str(path)) == {"media_type": "image/png", "data": b"\x89PNG"}
    assert attachment("https://shop.example/a.pdf?v=2")["media_type"] == "application/pdf"
    await place.start("run", place.name, "Look", "--attach", "missing.png").refused("missing.png", "cannot be read")
