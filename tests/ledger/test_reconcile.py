from datetime import UTC, datetime

import pytest

from surecall import SurecallError
from surecall._utils.spreadsheet import Sheet
from surecall.admin.reconciling import Pair, Reconciliation
from surecall.protocol.ledger import WriteRecord

ORDER, AMOUNT = Pair("Order", "arguments.order"), Pair("Amount", "arguments.amount")


def write(order, amount, state="happened"):
    blank = dict.fromkeys(("run_id", "tenant", "user", "tool", "idempotency_key", "reference", "release"), "")
    return WriteRecord(
        **blank,
        call_id=f"{order}/{amount}",
        at=datetime(2027, 1, 31, 23, 30, tzinfo=UTC),
        state=state,
        arguments={"order": order, "amount": amount},
        result="done" if state == "happened" else None,
        approved_by=[],
    )


@pytest.fixture
def reconcile(tmp_path):
    async def run(text, *writes, match=(ORDER,), compare=(AMOUNT,)):
        async def pages():
            yield writes

        (file := tmp_path / "bank.csv").write_bytes(text.encode())
        work = Reconciliation(Sheet(file, [each.column for each in (*match, *compare)]), match, compare, UTC)
        return [each async for each in work.differences(pages())]

    return run


async def test_it_lists_every_kind_of_difference(reconcile):
    ledger = [
        write("same", 0.1),
        write("other", "2.50"),
        write("ledger", 3),
        write("twice", 4),
        write("no", 5, "failed"),
    ]
    ledger += [write("doubt", 6, "in_doubt"), write("unsent", 7, "in_doubt"), write("fine", 8, "failed")]
    ledger += [write("retried", 9, "failed"), write("retried", 9), write("parts", 1), write("parts", 2, "undone")]
    rows = "same,0.10 other,2.51 twice,4 twice,4 no,5 doubt,6 retried,9 parts,2 parts,1 file,1"
    found = await reconcile("\n".join(["Order,Amount", *rows.split()]), *ledger)
    assert [(each.match["Order"], each.kind, each.row, each.can_settle) for each in found] == [
        ("doubt", "in_doubt", 7, True),
        ("file", "only_in_file", 11, False),
        ("ledger", "only_in_ledger", None, False),
        ("no", "different", 6, False),
        ("other", "different", 3, False),
        ("twice", "twice_in_file", 5, False),
        ("unsent", "only_in_ledger", None, False),
    ]
    assert found[4].differences == {"Amount": {"file": "2.51", "ledger": "2.5"}}


@pytest.mark.parametrize(
    ("rows", "ledger"),
    [
        ("A,6", [write("A", 5, "in_doubt")]),
        ("A,5", [write("A", 5, "in_doubt"), write("A", 5)]),
        ("A,5", [write("A", 5, "in_doubt"), write("A", 5, "in_doubt")]),
        (",5", [write(None, 5, "in_doubt")]),
    ],
)
async def test_a_row_that_may_be_another_writes_settles_nothing(reconcile, rows, ledger):
    found = await reconcile(f"Order,Amount\n{rows}", *ledger)
    assert found and not any(each.can_settle for each in found)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffStatement;January\r\n\r\n ORDER ;amount\r\n;\r\n007;1.234,50\r\nB;-12\r\nTotal;1.222,50\r\n",
        "Order\tAmount\n'007\t€ 1 234,50\nOrder\tAmount\nB\t(12.00)\n",
        'Order,Amount\n"=""007""","$1,234.50"\nＢ,12-\n',
        "Order,Amount\n007,1234.5 EUR\nB,−12.000\n",
    ],
)
async def test_a_file_agrees_however_it_was_saved(reconcile, text):
    assert await reconcile(text, write("007", "1234.50"), write("B", -12)) == []


async def test_it_matches_by_an_amount_and_a_day_and_passes_over_what_was_erased(reconcile):
    by = {"match": (AMOUNT, Pair("Day", "at")), "compare": (ORDER,)}
    text = "Amount;Day;Order\n5,00;2027/1/31;a\n6;2027-02-01T07:30:00+08:00;b\n7;31.01.2027 9:05;c"
    assert await reconcile(text, write("A", 5), write("[erased]", 6), write("C", 7), **by) == []


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("Order;Amount\nA;1.234", {}, "row 2, column Amount: 1.234 could be 1234 or 1.234"),
        ("Order,Amount\nA,1,234.50", {}, "row 2: it has more cells"),
        ("Order,Day\nA,01/02/2027", {"compare": [Pair("Day", "at")]}, "could be 2027-01-02 or 2027-02-01"),
        ("Order,Sum\nA,1", {"compare": [Pair("Sum", "arguments.amuont")]}, "no write has a value in arguments.amuont"),
        ("Order,Amount" + "\nA,1" * 1001, {}, "tells one write from another"),
        ('Order,Amount\nA,"1\n2\n3"', {}, "row 2, column Amount: .* is not a number"),
        ("Order,Amount\nA,1" + " " * 100_000 + "2", {}, "row 2, column Amount: .* is not a number"),
    ],
    ids=["number", "cells", "date", "field", "key", "lines", "long"],
)
async def test_what_is_ambiguous_is_named(reconcile, text, options, cause):
    with pytest.raises(SurecallError, match=cause):
        await reconcile(text, write("A", 1), **options)
