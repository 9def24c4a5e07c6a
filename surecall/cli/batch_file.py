"""Reading a batch's items from a CSV or JSON Lines file, and checking each against the tool's parameters."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surecall._utils.files import numbered_lines, read_text
from surecall._utils.spreadsheet import Sheet
from surecall._utils.text import clip, dumps, fits_a_float, float_or_text, fold
from surecall._utils.typos import json_mistake
from surecall.cli.output import note
from surecall.guards.refusal import Refusal
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import MAX_BATCH_ITEMS
from surecall.tools.declaration import AnyTool
from surecall.tools.schema.decoding import decode_arguments, unique_keys
from surecall.tools.schema.json_schema import Position, choices

Problems = list[str]
Rows = Iterator[tuple[int, dict[str, Any] | None]]

_MOST_PROBLEMS = 50
_TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "1", "是"), True),
    **dict.fromkeys(("false", "no", "n", "0", "否"), False),
}
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|(合计|总计|小计):?")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")  # what a spreadsheet makes of a long number
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!)")
_YEAR_FIRST = re.compile(r"(\d{4})[/.年-](\d\d?)[/.月-](\d\d?)日?")


def read_items(path: Path, tool: AnyTool, ctx: ToolContext) -> dict[int, dict[str, Any]]:
    """By the number of their row. Raises, after it has named the problems, unless every row is sound."""
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    problems, items = Problems(), dict[int, dict[str, Any]]()
    place = "line {}, field {}" if is_json else "row {}, column {}"
    for count, (number, item) in enumerate(_lines(path, problems) if is_json else _rows(path, tool, problems)):
        if count == MAX_BATCH_ITEMS:
            raise SurecallError(f"{path} has more than {MAX_BATCH_ITEMS:,} items. Split it.")
        if item is not None:
            items[number] = item
            problems += [f"{place.format(number, name)}: {why}" for name, why in _misfits(tool, item, ctx)]
    if problems:
        note(*(f"{path}, {each}" for each in problems[:_MOST_PROBLEMS]))
        raise SurecallError(f"nothing was started: mend the {len(problems):,} problem(s) in {path}")
    if not items:
        raise SurecallError(f"{path} has no items.")
    return items


def _misfits(tool: AnyTool, item: dict[str, Any], ctx: ToolContext) -> Iterator[tuple[str, str]]:
    try:
        tool.parameters.validate(decode_arguments(dumps(item), tool.parameters.position), ctx)
    except Refusal as refusal:
        fields = [each.values for each in refusal.cause.parts() if each.code == "field"]
        yield from [(str(each["field"]), str(each["why"])) for each in fields] or [("any", str(refusal.cause))]
    except Exception:  # a validator needs what only a worker has, and the worker checks the item too
        return


def _lines(path: Path, problems: Problems) -> Rows:
    for number, line in numbered_lines(text := read_text(path)):
        item = None
        try:
            item = json.loads(line, object_pairs_hook=unique_keys, parse_float=float_or_text)
            json.dumps(item, allow_nan=False)
            why = "" if isinstance(item, dict) else "it is not a JSON object"
        except (ValueError, RecursionError) as error:
            why = json_mistake(error) if isinstance(error, json.JSONDecodeError) else str(error)
        if why and text.lstrip().startswith(("[", "{\n", "```")):
            raise SurecallError(f"{path} must have one JSON object on each line, and nothing around them.")
        problems += [f"line {number}: {why}"] if why else []
        yield number, None if why else item


def _rows(path: Path, tool: AnyTool, problems: Problems) -> Rows:
    schema = tool.parameters.schema
    places = {name: tool.parameters.position.member(name) for name in schema["properties"]}
    sheet = Sheet(path, schema.get("required", ()), places)
    _require_known_columns(sheet, list(places))
    rows = iter(sheet)
    following = next(rows, None)
    while row := following:
        item, before, following = dict[str, Any](), len(problems), next(rows, None)
        if following is None and (label := next((it for it in row.cells.values() if _TOTAL.fullmatch(fold(it))), None)):
            problems.append(f"row {row.number}: {label} makes it look like a row of totals. Remove it")
        for name, place in places.items() if len(problems) == before else ():
            try:
                item |= {name: _value(sheet, cell, place, schema)} if (cell := row.cells.get(name)) else {}
            except ValueError as error:
                why = "its value does not fit" if tool.has_secrets else error
                problems.append(f"row {row.number}, column {name}: {why}")
        yield row.number, item if len(problems) == before else None


def _require_known_columns(sheet: Sheet, names: list[str]) -> None:
    """A misspelt optional column would silently leave every item with the default."""
    absent, others = [each for each in names if each not in sheet.columns], [*filter(None, sheet.columns)]
    others = [each for each in others if each not in names]
    if len(absent) == len(names):
        raise SurecallError(f"{sheet.path} has none of the columns {', '.join(names)}.")
    for column in others:
        if near := difflib.get_close_matches(fold(column), absent, n=1, cutoff=0.75):
            raise SurecallError(f"{sheet.path}: is the column {column} meant to be {near[0]}? Rename it, or remove it.")
    if others:
        note(f"The tool has no parameter for these columns, so they are ignored: {clip(', '.join(others), 300)}")


def _value(sheet: Sheet, cell: str, place: Position, schema: dict[str, Any]) -> Any:
    """A list or an object stays text, which the check of arguments reads as JSON."""
    types, formats = set(place.by_type), {option.get("format") for option in place.options}
    listed = [each for option in place.options for each in choices(option, schema) if fold(str(each)) == fold(cell)]
    if _SPREADSHEET_ERROR.fullmatch(cell):
        raise ValueError(f"{cell} is a spreadsheet's error")
    if len(listed) == 1 and "array" not in types:
        return listed[0]
    if types & {"number", "integer"} and ("string" not in types or "decimal" in formats):
        number = sheet.number(cell)
        return int(number) if number == int(number) else float(number) if fits_a_float(number) else str(number)
    if "boolean" in types and "string" not in types:
        if fold(cell) not in _TRUTH:
            raise ValueError(f"{clip(cell, 40)!r} is neither true nor false")
        return _TRUTH[fold(cell)]
    if formats & {"date", "date-time"} and (date := _YEAR_FIRST.match(cell)):
        return "{}-{:0>2}-{:0>2}".format(*date.groups()) + cell[date.end() :]
    if _ROUNDED_ID.fullmatch(cell):
        raise ValueError(f"a spreadsheet has rounded {cell}. Format the column as text, and fill it in again")
    return cell if "password" in formats else unicodedata.normalize("NFC", cell)
