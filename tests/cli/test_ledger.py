"""The commands of the ledger's page, run as that page has them."""

import csv
import io
import shlex
import shutil
from datetime import date

import pytest

from tests.ledger.conftest import called, listed
from tests.support import waiting
from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.slow


def as_documented(name):
    written = [block for page in ("ledger", "recipes") for block in blocks(ROOT / f"docs/{page}.md", "sh")]
    lines = [line for block in written for line in block.replace("\\\n", "").splitlines()]
    words = (shlex.split(line.partition(" > ")[0], comments=True) for line in lines)
    today = {"2027-01-01": "2020-01-01", "2027-01-31": str(date.today())}  # noqa: DTZ011
    return [[today.get(word, word) for word in each[1:]] for each in words if each[:2] == ["surecall", name]]


async def test_month_end(place):
    await place.serve()
    assert (await place.run("writes", "--json")).json == []
    for order, amount in (("A1", "12.50"), ("=A2", "30"), ("A3", "1")):
        await called(place.client, "credit", user="王芳", order=order, amount=amount)
    await waiting(lost := await place.client.call_tool("credit", {"order": "lost", "amount": 4}, user="ann"))
    rows = (await place.run("writes", "--json")).json
    python = await place.client.writes(database_url=f"sqlite:///{place.database}")
    assert rows == [each.model_dump(mode="json") for each in python] and len(rows) == 4

    table, export, doubts = [(await place.run(*each)).out for each in as_documented("writes")]
    assert table.splitlines()[-2].split() == ["credit", "happened", "3", "43.50"]
    assert [(row["user"], row["arguments.amount"]) for row in csv.DictReader(io.StringIO(export))][1] == ("王芳", "30")
    assert rows[3]["call_id"] in doubts and rows[0]["call_id"] not in doubts
    await place.start("writes", "--since", "31/01/2027").refused("since", "2027-01-31")

    keys = [row["idempotency_key"] for row in rows]
    lines = ["Payouts", "", "KEY;amount", f"{keys[0]};12,50", f"{keys[1]};3,00", f"{keys[3]};4", "other;1.234,50"]
    (place.folder / "bank.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    (reconcile,) = as_documented("reconcile")
    found = (await place.run(*reconcile, "--json", code=3)).json
    assert sorted(each["kind"] for each in found) == ["different", "in_doubt", "only_in_file", "only_in_ledger"]
    said = (await place.run(*reconcile, "--settle", code=3)).out
    assert "'3' in the file, '30' in the ledger" in said and "Settled: 1." in said
    assert (await lost.wait()).calls[0].outcome == "ok"
    (place.folder / "bank.csv").write_text("\n".join([*lines[:4], f"{keys[1]};30", f"{keys[2]};1", lines[5]]), "utf-8")
    assert (await place.run(*reconcile)).out == "Writes: 4. Rows: 4. In agreement: 4.\n"
    for forget in as_documented("forget"):
        await place.run(*forget)


async def test_an_old_file_is_copied_back(place, temporal, tmp_path_factory):
    async def serving(**arguments):
        worker = await place.serve()
        outcome = await called(place.client, "credit", **arguments)
        worker.close()
        return outcome, worker.err

    await serving(order="A1", amount=1)
    backup = shutil.copytree(place.database.parent, tmp_path_factory.mktemp("backup") / "home")
    await serving(order="A2", amount=1)
    await listed(temporal, place.name, 2)
    shutil.rmtree(place.database.parent)
    assert "behind Temporal" in (await place.run("doctor", "shop:agent", code=1)).out
    await place.start("recover").refused("knows no agent")
    shutil.rmtree(place.database.parent)
    shutil.copytree(backup, place.database.parent)

    assert "it lacks the run" in (await place.run("doctor", code=1)).out
    outcome, log = await serving(order="A2", amount=1)
    assert outcome == "paused" and "surecall recover" in log
    await place.start("unpause", place.name).refused("surecall recover")
    assert "behind Temporal" in (await place.run("writes")).err
    said = (await place.run(*as_documented("recover")[0])).out
    assert "Runs: 1. Writes: 1 happened." in said and "Erasures" in said and "A removed account" in said
    assert "are paused" in (await place.run("doctor")).out
    await place.run(*shlex.split(said.splitlines()[-1])[1:])
    assert (await serving(order="A2", amount=1))[0] == "duplicate"
    assert place.effects() == ["credit A1 1", "credit A2 1"]
    assert "lacks nothing" in (await place.run("recover")).out
