"""An erasure is judged by searching dumps of the store and of Temporal's own database."""

import asyncio
import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from surecall import SurecallError
from surecall._utils.mentions import Mention
from surecall.admin import pruning, verification
from surecall.protocol import records
from surecall.store import audit, behind, indexing, journal, runs, search, tables
from surecall.store.tenants import TenantStore
from surecall.testing import approve, call
from tests.ledger.conftest import Bank, called, listed
from tests.memory import on_a_real_server
from tests.support import idle, on_both_databases, outcomes, reset, unique, waiting


def rows_of(path):
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database:
        database.text_factory = bytes
        names = [name.decode() for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        return repr([database.execute(f'SELECT * FROM "{name}"').fetchall() for name in names])


@pytest.fixture
def dump(request, database_url, tmp_path):
    """All of the store as text. Of SQLite, that is every byte of its files."""

    async def make():
        if database_url.startswith("sqlite"):
            reading = "cat", *map(str, Path(tmp_path).glob("surecall.db*"))  # closing a file here would drop its locks
            return (await (await asyncio.create_subprocess_exec(*reading, stdout=-1)).communicate())[0].decode(
                "latin-1"
            )
        as_text = f"{database_url}?options=-c%20bytea_output%3Descape"
        await asyncio.to_thread(request.getfixturevalue("postgres").client, "pg_dump", "-f", tmp_path / "dump", as_text)
        return (tmp_path / "dump").read_text("utf-8")

    return make


async def findings(temporal, store, run_id):
    return await verification.verify(temporal, TenantStore(store, None), await store.read(runs.get, run_id))


@pytest.mark.slow
@on_a_real_server
@on_both_databases
async def test_a_users_words_go_from_the_store_and_temporal_and_the_money_stays(
    bank, serve, store, temporal, server, dump
):
    eva, word, kept = unique("eva"), unique("private"), unique("kept")
    child = Bank().agent(call("look", text=word, times=3000), word).as_tool("Looks.", name="clerk")
    refund = call("refund", order=word, amount=89, currency="EUR", card=f"{word}-card")
    turns = refund, [call("clerk", request=word), call("voucher", text=word * 2000)], word, f"Again {word}"
    client = await serve(bank.agent(*turns, more=[child]))
    own = await client.start(f"I am {word}.", user=eva.upper(), context={"address": word}, keep_open=True)
    await approve(own, by="li")
    await idle(own, 1)
    await own.close()
    run_id = (await own.wait()).run_id
    large = await client.call_tool("look", {"text": word, "times": 9000}, user=eva)
    await large.wait()
    await reset(temporal, large, 1)
    await large.wait()  # which reads its output through a workflow of its own
    wire = await client.call_tool("wire", {"reference": "W1"}, user=eva)
    await waiting(wire)
    await client.complete("W1", {"to": word})
    by_operator = await client.call_tool("credit", {"customer": eva, "amount": "7.50", "note": word}, user="ops")
    await asyncio.gather(wire.wait(), by_operator.wait())
    await (await client.undo(by_operator.id)).wait()
    pruned = await client.call_tool("look", {"text": word}, user=eva)
    await store.write(pruning.delete_run, (await pruned.wait()).run_id)
    await called(client, "credit", user="bob", customer=kept, amount=1)
    await indexing.catch_up(TenantStore(store, None), 10)
    await listed(temporal, bank.name, 8)
    before = await client.writes()
    assert word in await dump() and word in rows_of(server.database)

    planned = await client.forget(user=eva, dry_run=True)
    assert await client.writes() == before and len(planned.in_temporal) == planned.histories - 1  # one was reset
    done = await client.forget(user=eva, by="dpo")
    assert done.deleted == planned.deleted == [own.id, large.id, wire.id, by_operator.id]
    assert (done.in_temporal, done.still_in, done.writes_kept) == ([], {}, 5)
    for text in (await dump(), rows_of(server.database)):
        assert (word in text, eva in text.lower(), kept in text) == (False, False, True)
    await indexing.catch_up(TenantStore(store, None), 10)
    assert (await store.read(search.find, search.Filters(q=word), None, 9)).runs == []

    after, stays = await client.writes(), {"call_id", "tool", "at", "state", "approved_by", "idempotency_key"}
    assert [each.model_dump(include=stays) for each in after] == [each.model_dump(include=stays) for each in before]
    assert after[0].arguments == {"order": "[erased]", "amount": 89, "currency": "EUR", "card": "[erased]"}
    assert (after[2].reference, after[3].arguments["amount"], after[-1]) == ("W1", "7.50", before[-1])
    assert [(it.problem, it.no_seal, it.not_covered) for it in await findings(temporal, store, run_id)] == [
        (None, None, [])
    ] * 2
    assert await called(client, "refund", order=word, amount=1, currency="EUR") == "duplicate"
    assert not (await behind.compare(temporal, store, await store.read(behind.scope_of, [bank.name]))).lacks


async def test_it_erases_only_where_the_text_is_meant_and_says_what_it_left(bank, serve, store, temporal):
    client = await serve(bank.agent())
    calls = {
        "said": ("look", {"text": json.dumps("我是王芳，找 EVA")}, {}),
        "longer": ("look", {"text": "evaluate"}, {}),
        "elsewhere": ("look", {"text": "eva"}, {"tenant": "acme", "user": "eva"}),
        "in doubt": ("credit", {"customer": "eva", "amount": 1, "note": "crash"}, {}),
        "undoable": ("credit", {"customer": "c1", "amount": 1, "note": "for Eva"}, {}),
    }
    ids = {name: (await client.call_tool(tool, it, **who)).id for name, (tool, it, who) in calls.items()}
    for name, id in ids.items():
        await client.run(id, tenant=calls[name][2].get("tenant", "")).wait()
    await waiting(still_open := await client.call_tool("wire", {"reference": "W1"}, user="Eva"))

    by_user = await client.forget(user="eva")
    assert (by_user.deleted, by_user.open, by_user.in_doubt) == ([], [still_open.id], [ids["in doubt"]])
    assert set(by_user.mentioned_in) == {ids["said"], ids["undoable"]} and by_user.still_in
    assert (await client.forget(mentioning="王芳", dry_run=True)).deleted == [ids["said"]]
    by_text = await client.forget(mentioning="eva")
    assert (set(by_text.deleted), by_text.mentioned_in) == ({ids["said"], ids["undoable"]}, [ids["longer"]])
    assert outcomes(await client.run(ids["elsewhere"], tenant="acme").wait()) == ["ok"]

    (left,) = (await (await client.undo(ids["undoable"])).wait()).not_undone
    assert left.error == "Its arguments were erased." and "undo [erased]" not in bank.paid
    for wrong in ({}, {"user": " "}, {"user": "a", "mentioning": "bc"}, {"mentioning": "e"}):
        with pytest.raises(SurecallError):
            await client.forget(**wrong)


async def test_what_outlives_a_run_loses_the_text_too_and_a_session_can_begin_anew(bank, serve, store, dump):
    client, eva = await serve(bank.agent()), unique("eva")
    await client.complete(f"to-{eva}", {})
    wire = await client.call_tool("wire", {"reference": f"to-{eva}"})
    await store.write(pruning.delete_run, (await wire.wait()).run_id)
    await client.complete("never awaited", {"to": eva})
    session = await client.session(id := unique(), user=eva)
    await session.call("voucher", {"text": "thanks"}, id="c1")
    await session.close()
    await session.wait()
    assert (await client.forget(mentioning=eva)).still_in == {} and eva not in await dump()
    assert [each.reference for each in await client.writes()] == ["[erased]", ""]
    again = await client.session(id, user=eva)
    assert (await again.call("voucher", {"text": "thanks"}, id="c1")).outcome == "ok" and bank.paid.count("thanks") == 1


async def test_the_other_items_of_a_batch_keep_their_words_and_can_be_undone(bank, serve, dump):
    client, eva = await serve(bank.agent()), unique("eva")
    items = [{"customer": name, "amount": 1, "note": "n" * 20_000} for name in (eva, "bob")]
    await (batch := await client.call_many("credit", items, user="ops")).wait()
    assert (await client.forget(user=eva)).deleted == [batch.id] and eva not in await dump()
    assert sorted((it.arguments["customer"], len(it.arguments["note"])) for it in await client.writes()) == [
        ("[erased]", 8),
        ("bob", 20_000),
    ]
    assert len((await (await client.undo(batch.id)).wait()).not_undone) == 1 and bank.paid[2:] == ["undo bob"]


async def test_words_that_go_in_any_other_way_show_as_tampering(bank, serve, store, temporal):
    client = await serve(bank.agent())
    blanked, forged, laundered, later = ids = [
        (await (await client.call_tool("look", {"text": "x"}, user=user)).wait()).run_id
        for user in ("a", "b", "eva", "eva")
    ]

    def change(connection, run_id, **values):
        connection.execute(
            tables.journal.update().where(tables.journal.c.run_id == run_id, tables.journal.c.seq == 1).values(values)
        )

    def forge(connection):
        erased = records.Erased(by="x", remains=journal.erase_words(connection, forged), was_intact=True)
        journal.add(connection, forged, erased, 1.0)
        connection.execute(tables.runs.update().where(tables.runs.c.id == forged).values(user=""))

    await store.write(change, blanked, words="")
    await store.write(forge)
    await store.write(change, laundered, words='["", {"user": "eva"}]')
    await client.forget(user="eva")
    assert (await findings(temporal, store, later))[0].problem is None
    await store.write(change, later, words='["", {"user": "bob"}]')
    problems = [[*(await findings(temporal, store, id))[0].problem.parts()][-1].code for id in ids]
    assert problems == ["record_changed", "erasure_unknown", "record_changed", "record_changed"]
    assert (await store.read(audit.records, laundered))[-1].data["was_intact"] is False


@pytest.mark.parametrize(
    ("text", "stored", "is_in"),
    [
        ("Eva  O'Neil", json.dumps(json.dumps("to\nＥＶＡ\to'neil.")), True),
        ('say "hi" 😀', json.dumps('Say "hi" 😀'), True),
        ("ORD-7", "ORD-71", False),
        ("Émile", "chez émile", True),
        ("mile", "émile", False),
    ],
)
def test_a_text_is_found_however_it_is_stored(text, stored, is_in):
    assert Mention(text).is_in(stored) == is_in


async def test_one_item_of_a_batch_is_forgotten_and_the_others_can_still_be_undone(bank, serve, dump):
    client = await serve(bank.agent())
    run = await client.call_many("credit", [{"customer": name, "amount": 1} for name in ("eva-marie", "bob")])
    await run.wait()
    await client.forget(user="eva-marie")
    assert "eva-marie" not in await dump()
    await (await client.undo(run.id)).wait()
    assert bank.paid[2:] == ["undo bob"]
