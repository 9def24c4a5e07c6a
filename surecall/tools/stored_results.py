"""Paging, searching and aggregating a whole result, exactly."""

import re
from collections import defaultdict
from decimal import Context, Decimal, localcontext
from typing import Any, Literal

from surecall._utils.text import dumps, fold, structured
from surecall.protocol.errors import ToolError
from surecall.tools.shaping import fitting, main_list

Aggregate = Literal["count", "sum", "mean", "min", "max"]
_PAGE_CHARS = 10_000
_PIECE_CHARS = 2000
_NUMBER = re.compile(r"[+-]?\d{1,50}(\.\d{1,50})?")
_TO_LAST_SEPARATOR = re.compile(r".*(?:[\s。；、]|(?<!\d)[,，]|[,，](?=\D))|.*[,，]")  # 1,500 is one value
_MISSING = object()


def read(
    text: str,
    *,
    offset: int,
    limit: int,
    search: str | None,
    where: dict[str, Any] | None,
    aggregate: Aggregate | None,
    field: str | None,
    group_by: str | None,
) -> dict[str, Any]:
    items, columns = _items(text)
    total = len(items)
    for name in (field, group_by, *(where or ())):
        _require_field(items, name, columns)
    if search:
        wanted = fold(search)
        items = [item for item in items if wanted in fold(item if isinstance(item, str) else dumps(item))]
    for name, value in (where or {}).items():
        items = [item for item in items if _same(_get(item, name, columns), value)]
    counts = {"total_items": total, "matching_items": len(items)}
    if group_by:
        groups = defaultdict(list)
        for item in items:
            label = _get(item, group_by, columns)
            groups[dumps(None if label is _MISSING else label)].append(item)
        counts["groups"] = len(groups)
        items = [
            {"group": structured(f"[{label}]")[0], **_aggregate(members, aggregate or "count", field, columns)}
            for label, members in groups.items()
        ]
    elif aggregate:
        return {**counts, **_aggregate(items, aggregate, field, columns)}
    elif field:
        items = [value for item in items if (value := _get(item, field, columns)) is not _MISSING]
    return {**counts, **({"columns": columns} if columns else {}), **_page(items, offset, limit)}


def _items(text: str) -> tuple[list[Any], list[str]]:
    """The main list, with its column names if it is a table. Anything else is read as lines."""
    data = structured(text)
    items = main_list(data)[1]
    columns = data.get("columns") if isinstance(data, dict) else None
    if isinstance(columns, list) and isinstance(data, dict) and isinstance(data.get("rows"), list):
        return data["rows"], [str(column) for column in columns]
    if isinstance(data, dict) and len(data) > 100:
        return [{"key": key, "value": value} for key, value in data.items()], []
    if items and (data is items or len(dumps(items)) * 2 > len(text) or len(items) > 100):
        return items, []
    return _pieces(text), []


def _pieces(text: str) -> list[str]:
    pieces = []
    for line in text.splitlines():
        start = 0
        while start < len(line):
            pieces.append(_whole_values(line, start, _PIECE_CHARS))
            start += len(pieces[-1])
    return pieces


def _whole_values(text: str, start: int, most: int) -> str:
    """Up to `most` characters. They end between two values where they can: half an id would ground a wrong one."""
    end = start + most
    whole = _TO_LAST_SEPARATOR.match(text, start, end) if end < len(text) else None
    return whole[0] if whole else text[start:end]


def _page(items: list[Any], offset: int, limit: int) -> dict[str, Any]:
    wanted = items[offset : offset + limit]
    shown = fitting(wanted, _PAGE_CHARS)
    if wanted and not shown:
        shown = [
            f"{_whole_values(dumps(wanted[0]), 0, _PAGE_CHARS // 2)}… [this item was cut: ask for one field of it]"
        ]
    following = offset + len(shown)
    return {"items": shown, "next_offset": following if following < len(items) else None}


def _get(item: Any, name: str | None, columns: list[str]) -> Any:
    if name is None:
        return item
    if isinstance(item, dict) and name in item:
        return item[name]
    for step in [str(columns.index(name))] if isinstance(item, list) and name in columns else name.split("."):
        if isinstance(item, list) and step.isdecimal() and int(step) < len(item):
            item = item[int(step)]
        elif isinstance(item, dict) and step in item:
            item = item[step]
        else:
            return _MISSING
    return item


def _require_field(items: list[Any], name: str | None, columns: list[str]) -> None:
    if name and items and all(_get(item, name, columns) is _MISSING for item in items):
        known = columns or (list(items[0]) if isinstance(items[0], dict) else [])
        raise ToolError(f"No item has the field {name!r}. The fields are: {', '.join(known[:50]) or 'none'}.")


def _number(value: Any) -> Decimal | None:
    """Money often comes as a string. A float counts as the digits that it was written with."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Decimal(repr(value))
    return Decimal(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else None


def _same(found: Any, wanted: Any) -> bool:
    if isinstance(found, str) != isinstance(wanted, str) and _number(found) is not None:
        return _number(found) == _number(wanted)
    return bool(found == wanted)


def _aggregate(items: list[Any], aggregate: Aggregate, field: str | None, columns: list[str]) -> dict[str, Any]:
    values = [value for item in items if (value := _get(item, field, columns)) is not _MISSING and value is not None]
    skipped = {"items_without_value": len(items) - len(values)} if len(values) < len(items) else {}
    if aggregate == "count" or not values:
        return {aggregate: len(values) if aggregate in ("count", "sum") else None, **skipped}
    numbers = [number for value in values if (number := _number(value)) is not None]
    if len(numbers) < len(values):
        if aggregate in ("min", "max") and all(isinstance(value, str) for value in values):
            return {aggregate: (min if aggregate == "min" else max)(values), **skipped}
        raise ToolError(f"Cannot take the {aggregate}: not every value is a number. Name a numeric `field`.")
    with localcontext(Context(prec=1000)):
        exact = min(numbers) if aggregate == "min" else max(numbers) if aggregate == "max" else sum(numbers, Decimal())
    if aggregate == "mean":
        exact = Context(prec=15).divide(exact, len(numbers))
    return {aggregate: _plain(exact), **skipped}


def _plain(number: Decimal) -> int | float | str:
    """A JSON number where one holds it exactly."""
    if number.is_finite() and number == number.to_integral_value():
        return int(number)
    return float(number) if Decimal(repr(float(number))) == number else str(number)
