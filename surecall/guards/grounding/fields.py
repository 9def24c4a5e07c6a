"""Splitting a message, a result or a call's arguments into its individual texts and numbers."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from surecall._utils.text import structured

_DATA_KEY = re.compile(r"[0-9@/]")
_NUMBERED_NAME = re.compile(r"(?i:.*(?:address|line|street|field|phone|name))_?[0-9]")
_QUOTED_KEY = re.compile(r"""(?<=[{,]) ?(["'])([^"'\n]{1,64})\1:""")
_RECORD = re.compile(r"""\A\s*+\[\s*+["']|\{\s*+["'][^"'\n]{1,64}["']\s*+:""")
_QUOTED = re.compile(r"""(?<=[:,\[{])\s*+(["'])((?:(?!\1)[^\\]|\\.)*+)\1?(\s*+:)?""", re.DOTALL)
_LAST_VALUE_REVERSED = re.compile(r"(?:[^\s\"，。、；]| (?=[0-9]))*+")


class Field(NamedTuple):
    value: str | Decimal
    name: str = ""  # the nearest key above it
    in_list: bool = False
    is_key: bool = False


Path = tuple[str, ...]
_Member = Field | tuple[Any, str, bool]  # a key, or a value with its `name` and `in_list`


def parsed(text: str) -> Any:
    """Parses JSON without rounding numbers. The object hook lets other threads run while a large text is parsed."""
    return structured(text, parse_float=Decimal, parse_int=Decimal, object_hook=lambda found: found)


def without_cut_value(text: str) -> str:
    """Drops the last value of a text that was cut, since `ORD12` may be the start of `ORD123`.

    JSON is cut between items, so it stays whole.
    """
    last = _LAST_VALUE_REVERSED.match(text[:-300:-1])
    return text[: len(text) - last.end()] if last and parsed(text) is text else text


def fields_in(data: Any, *, all_keys: bool = False) -> Iterator[Field]:
    """Yields each text and number. Keys that are only field names are left out, unless `all_keys` is set."""
    waiting: list[Iterator[_Member]] = [iter([(data, "", False)])]
    while waiting:
        for member in waiting[-1]:
            if isinstance(member, Field):
                yield member
                continue
            item, name, in_list = member
            if isinstance(item := opened(item), dict | list):
                waiting.append(_members(item, name, in_list, all_keys))
                break
            if isinstance(item, str):
                yield Field(item if all_keys or ":" not in item else _without_keys(item), name, in_list)
            elif item is not None:
                yield Field(str(item).lower() if isinstance(item, bool) else Decimal(str(item)), name, in_list)
        else:
            waiting.pop()


def quoted_fields(text: str) -> tuple[str, list[str]]:
    """Splits records that cannot be parsed into their quoted values and the rest.

    They may be cut, surrounded by other words, one to a line, or printed by Python.
    """
    values: list[str] = []

    def take(found: re.Match[str]) -> str:
        if not found[3] or _is_data(found[2]):
            values.append(found[2])
        return " "

    return _QUOTED.sub(take, text) if _RECORD.search(text) else text, values


def at_path(data: Any, path: Path) -> Iterator[Any]:
    """Yields every value at a path. A path passes through lists, and `*` stands for each key of a mapping."""
    data = opened(data)
    if not path:
        yield data
    elif isinstance(data, list):
        for item in data:
            yield from at_path(item, path)
    elif isinstance(data, dict):
        for item in data.values() if path[0] == "*" else [data.get(path[0])]:
            yield from at_path(item, path[1:])


def opened(item: Any) -> Any:
    """Parses JSON that is held in a text, and turns a table's rows into records."""
    item = parsed(item) if isinstance(item, str) else item
    if isinstance(item, dict) and isinstance(item.get("columns"), list) and isinstance(item.get("rows"), list):
        names = [str(column) for column in item["columns"]]
        fits = (isinstance(row, list) and len(row) == len(set(names)) for row in item["rows"])
        if all(fits):
            rest = {key: value for key, value in item.items() if key != "columns"}
            return rest | {"rows": [dict(zip(names, row, strict=False)) for row in item["rows"]]}
    return item


def _members(item: dict[str, Any] | list[Any], name: str, in_list: bool, all_keys: bool) -> Iterator[_Member]:
    if isinstance(item, list):
        yield from ((member, name, True) for member in item)
        return
    is_index = _is_index(item)
    for key, member in item.items():
        if all_keys or is_index or _is_data(key):
            yield Field(key, name, in_list, is_key=True)
        yield member, key, in_list or is_index


def _is_index(item: dict[str, Any]) -> bool:
    """Whether a mapping's keys are data, not field names.

    They are if its values are records of one shape, addresses or numbers.
    """
    if len(item) < 2:
        return False
    first = next(iter(item.values()))
    if isinstance(first, dict):
        return bool(first) and all(isinstance(each, dict) and each.keys() == first.keys() for each in item.values())
    if all(isinstance(each, str) and "@" in each for each in item.values()):
        return not any("mail" in key.lower() for key in item)
    are_numbers = (isinstance(each, Decimal) or (isinstance(each, str) and each.isdigit()) for each in item.values())
    return all(are_numbers) and all(key.istitle() or not key.isascii() for key in item)


def _is_data(key: str) -> bool:
    return _DATA_KEY.search(key) is not None and not _NUMBERED_NAME.fullmatch(key)


def _without_keys(text: str) -> str:
    """Removes the keys from JSON that cannot be parsed, because it was cut or is surrounded by other words."""
    return _QUOTED_KEY.sub(lambda found: found[0] if _is_data(found[2]) else " ", text)
