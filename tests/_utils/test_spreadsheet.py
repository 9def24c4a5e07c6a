from decimal import Decimal

import pytest

from surecall import SurecallError
from surecall._utils.spreadsheet import Sheet


@pytest.fixture
def sheet(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "export.csv").write_bytes(text.encode(encoding))
        return Sheet(tmp_path / "export.csv", ["order_id", "amount"], ["note"])

    return write


@pytest.mark.parametrize(
    "text",
    [
        'order_id,amount\nA1,"1,234.50"\n',
        "\ufeffOrder ID;AMOUNT \r\n\r\nA1;1.234,50\r\n;;\r\n",
        'Refunds, "March\tof 2026"\n\norder-id\tamount\t\n A1 \t1\u00a0234,5\t',
        'sep=;\r"amount"; "order_id"\r"１２３４.５"; "A1"\r',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(sheet, text):
    found = sheet(text)
    assert [(row.cells["order_id"], found.number(row.cells["amount"])) for row in found] == [("A1", Decimal("1234.5"))]


def test_rows_are_numbered_as_a_spreadsheet_shows_them(sheet):
    rows = list(sheet('Title\norder_id,amount,Note,Other\nA1,1,"two\nlines"\n\nA2,2,,x\n'))
    assert [row.number for row in rows] == [3, 5]
    assert rows[0].cells == {"order_id": "A1", "amount": "1", "note": "two\nlines", "Other": ""}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("order_id;sum\nA1;5", "has no column amount. Row 1 has: order_id, sum"),
        ("order_id,amount,Amount\nA1,5,6", "two columns amount"),
        ("order_id,amount\nA1,12,50", "row 2: it has more cells than the header"),
        ('order_id,amount\nA1,"5\nA2,6\n', "row 2: check its quotes"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(sheet, text, message):
    with pytest.raises(SurecallError, match=message):
        list(sheet(text))


def test_another_encoding_is_named(sheet):
    with pytest.raises(SurecallError, match="not UTF-8"):
        sheet("order_id,amount\n订单,5", "gbk")


@pytest.mark.parametrize(
    ("cell", "number"), [("0,125", "0.125"), ("1.234.567", "1234567"), ("\u221212,5", "-12.5"), ("1.5E+01", "15")]
)
def test_a_number_with_one_reading_is_read(sheet, cell, number):
    assert sheet("order_id;amount").number(cell) == Decimal(number)


@pytest.mark.parametrize("cell", ["1,234", "1.234", "1,23,4", "1.234.5", "NaN", "5 EUR", ""])
def test_a_number_is_never_guessed(sheet, cell):
    with pytest.raises(ValueError, match=r"could be 1234 or 1\.234|is not a number"):
        sheet("order_id;amount").number(cell)
