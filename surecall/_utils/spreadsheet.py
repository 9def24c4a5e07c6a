"""CSV files as spreadsheets and banks save them. A file is read row by row, so it may be of any length."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from surecall._utils.text import clip, fold
from surecall.protocol.errors import SurecallError

_SEPARATORS = ",;\t"
_HEADER_WITHIN = 50  # rows, since an export may begin with a title and its details
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"([+-]?(?:[1-9]\d{0,2}(?P<mark>[,. '])\d{3}(?:(?P=mark)\d{3})*|\d+))(?:(?!(?P=mark))[,.](\d+))?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([,.])\d{3}")


class Row(NamedTuple):
    number: int  # as a spreadsheet counts it
    cells: dict[str, str]


class Sheet:
    """The header is the first row that has all the `required` columns, in any letter case.

    `columns` has those and the `optional` ones as they are spelt here, and any others as the file spells them.
    """

    def __init__(self, path: Path, required: Collection[str], optional: Collection[str] = ()) -> None:
        self.path = path
        known = {_name(each): each for each in (*required, *optional)}
        tops = {each: list(itertools.islice(self._read(each, strict=False), _HEADER_WITHIN)) for each in _SEPARATORS}
        rows = [(number, separator, cells) for separator, top in tops.items() for number, cells in top]
        if not rows:
            raise SurecallError(f"{path} is empty.")

        def missing(cells: list[str]) -> list[str]:
            return [each for each in required if _name(each) not in map(_name, cells)]

        def rank(row: tuple[int, str, list[str]]) -> tuple[int, int, int, int]:
            return len(missing(row[2])), -len(known.keys() & map(_name, row[2])), row[0], -len(row[2])

        self._header, self._separator, names = min(rows, key=rank)
        if absent := missing(names):
            raise SurecallError(
                f"{path} has no column {', '.join(absent)}. Row {self._header} has: {clip(', '.join(names), 300)}"
            )
        self.columns = [known.get(_name(each), each) for each in names]
        if twice := next((each for each in known.values() if self.columns.count(each) > 1), None):
            raise SurecallError(f"{path}, row {self._header}: there are two columns {twice}. Remove one.")

    def __iter__(self) -> Iterator[Row]:
        for number, cells in self._read(self._separator, strict=True):
            if number > self._header:
                if any(cells[len(self.columns) :]):
                    raise SurecallError(
                        f"{self.path}, row {number}: it has more cells than the header. "
                        f"Put quotes around a value that has {self._separator!r} in it."
                    )
                yield Row(number, dict(zip(self.columns, itertools.chain(cells, itertools.repeat("")), strict=False)))

    def number(self, cell: str) -> Decimal:
        """Reads `1234.5`, `1,234.50` and `1.234,50`. Raises `ValueError` for what is no number, or could be two."""
        text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
        if (found := _AMBIGUOUS.fullmatch(text)) and (found[1] == "," or self._separator != ","):
            whole, fraction = text.replace(found[1], ""), text.replace(",", ".")
            raise ValueError(f"{cell} could be {whole} or {fraction}. Write {whole} or {fraction}0")
        if _PLAIN.fullmatch(text):
            return Decimal(text)
        if found := _GROUPED.fullmatch(text):
            return Decimal(".".join(filter(None, [re.sub("[,. ']", "", found[1]), found[3]])))
        raise ValueError(f"{clip(cell, 40)!r} is not a number")

    def _read(self, separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
        number = 0
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                for number, row in enumerate(
                    csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict), 1
                ):
                    if any(cells := [each.strip() for each in row]):
                        yield number, cells
        except OSError as error:
            raise SurecallError(f"Cannot read {self.path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise SurecallError(f"{self.path} is not UTF-8 text. Save it as “CSV UTF-8”.") from None
        except csv.Error as error:
            if strict:
                raise SurecallError(f"{self.path}, row {number + 1}: check its quotes ({error}).") from None


def _name(column: str) -> str:
    return re.sub(r"[\s_-]+", "_", fold(column))


def as_text(cell: str) -> str:
    """For a file that Surecall writes: a spreadsheet would run a cell that begins like a formula."""
    return f"'{cell}" if unicodedata.normalize("NFKC", cell).lstrip().startswith(("=", "+", "-", "@")) else cell
