"""Printing. Whatever came from a user, a model or a tool is text, and cannot steer the terminal."""

import json
import sys
import unicodedata
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, TextIO

import typer

from surecall._utils.markup import plain

UNFINISHED = 3  # the exit code when nothing went wrong, and yet the job is not done

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]


def say(line: str = "", to: TextIO | None = None) -> None:
    print(plain(line), file=to, flush=True)


def say_lines(lines: Iterable[str], to: TextIO | None = None) -> None:
    for line in lines:
        say(line, to)


def say_lists(lists: Mapping[str, Sequence[str]]) -> None:
    """Each list under its title, unless it is empty."""
    for title, lines in lists.items():
        if lines:
            say_lines([title, *(f"  {line}" for line in lines)])


def note(*lines: str) -> None:
    say_lines(lines, sys.stderr)


def say_text(text: str) -> None:
    """Several lines. They are indented, so that they cannot be mistaken for the command's own output."""
    say_lines(f"  {line.expandtabs(4)}" for line in text.splitlines())


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC).astimezone():%Y-%m-%d %H:%M:%S}"


def say_json(value: Any) -> None:
    say(_as_json(value))


async def say_json_array(items: AsyncIterable[Any]) -> None:
    """An item to a line, so that an array of any length takes little memory."""
    before = "["
    async for item in items:
        print(before + plain(_as_json(item)), end="")
        before = ",\n"
    say("[]" if before == "[" else "]")


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=not sys.stdout.encoding.lower().startswith("utf"))


def say_table(*rows: Sequence[str]) -> None:
    """Every column but the last is padded."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)).rstrip())


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)
