import csv
import re
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest

from surecall import SurecallError, ToolContext, tool
from surecall.cli.batch_file import read_items
from surecall.testing.serving import in_a_new_namespace


@tool(effect="write")
def credit(
    customer: str, amount: Decimal, due: date, currency: Literal["EUR", "USD"] = "EUR", urgent: bool = False
) -> None:
    """Credit a customer."""


def read(folder, text, name="items.csv"):
    (folder / name).write_bytes(text.encode())
    return read_items(folder / name, credit, ToolContext())


ITEM = {"customer": "007", "amount": 1234.5, "due": "2026-01-31", "currency": "USD", "urgent": True}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "customer,amount,due,currency,urgent\n007,1234.50,2026-01-31,USD,true\n"),
        (
            "a.CSV",
            "\ufeffOutage\r\n\r\nUrgent;Customer;Amount;Due;Currency;Name\r\nTRUE;007;1.234,50;2026/1/31;usd;Li\r\n;;;;;",
        ),
        (
            "a.jsonl",
            '\n{"customer": "007", "amount": 1234.50, "due": "2026-01-31", "currency": "USD", "urgent": true}\r\n',
        ),
    ],
)
def test_a_file_gives_the_same_items_however_it_was_saved(tmp_path, name, text):
    assert list(read(tmp_path, text, name).values()) == [ITEM]


def test_each_problem_is_named_by_its_row_and_column(tmp_path, capsys):
    rows = [
        "c1,5,2026-01-31",
        "c2,five,2026-01-31",
        "c3,5,01/02/2026",
        ",5,2026-01-31",
        "1.23457E+17,5,2026-01-31",
        "Total,20,",
    ]
    with pytest.raises(SurecallError, match="nothing was started: mend the 5 problem"):
        read(tmp_path, "\n".join(["customer,amount,due", *rows]))
    assert re.findall(r"row (\d)(?:, column (\w+))?", capsys.readouterr().err) == [
        ("3", "amount"),
        ("4", "due"),
        ("5", "customer"),
        ("6", "customer"),
        ("7", ""),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "customer,amount,due,curency\nc1,5,2026-01-31,USD", "curency meant to be currency"),
        ("a.csv", "customer,amount,due\n", "has no items"),
        ("a.json", '[\n{"customer": "c1"}\n]', "one JSON object on each line"),
        ("a.jsonl", '{"customer": "c1", "amount": NaN, "due": "2026-01-31"}', "1 problem"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(tmp_path, name, text, message):
    with pytest.raises(SurecallError, match=message):
        read(tmp_path, text, name)


async def test_a_file_is_tried_approved_settled_and_never_paid_twice(place, temporal):
    await place.serve()
    (place.folder / "outage.csv").write_text("order,amount\nA1,10\nlost,5\n=A3,20\nA1,7\nA5,1\n")
    command = ("batch", "shop:agent", "credit", "outage.csv", "--approver", "finance")
    trial = await place.run(*command, "--dry-run", code=3)
    assert "Row 5: duplicate" in trial.out
    assert (
        "4 × credit, in all amount 36. Refused: 1. This is a dry run. It would wait for approval by finance"
        in trial.out
    )

    first = place.start(*command)
    await first.shows("Waiting for approval")
    id, call = re.search(r"Batch (\S+):.*credit_many \((\w+)\)", first.err, re.DOTALL).groups()
    await place.run("approve", call, "--by", "wang", "--role", "finance", "--drop", "5")
    await first.ended(3)
    with (place.folder / "outage.outcomes.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["row"], row["order"], row["outcome"]) for row in csv.DictReader(file)]
    assert rows == [
        ("2", "A1", "ok"),
        ("3", "lost", "outcome_unknown"),
        ("4", "'=A3", "ok"),
        ("5", "A1", "duplicate"),
        ("6", "A5", "dropped"),
    ]

    await place.start("settle", id, "happened", "--items", "all").refused("did not count")
    await place.run("settle", id, "happened", "--items", "2", "--by", "wang", "--role", "finance")
    again = await place.run(*command, "--resume", "--json", code=3)
    assert again.json["counts"] == {"ok": 3, "duplicate": 1, "dropped": 1}
    assert "was started before" in (await place.run(*command, code=3)).err

    without_history = await in_a_new_namespace(temporal.service_client.config.target_host)
    place.environment["TEMPORAL_NAMESPACE"] = without_history.namespace
    await place.serve()
    assert "was started before" in (await place.run(*command, code=3)).err
    assert (await place.run(*command, "--resume", "--json", code=3)).json["counts"] == again.json["counts"]
    assert sorted(place.effects()) == ["credit =A3 20", "credit A1 10"]
