"""The single texts and numbers in a message, a result or a call's arguments."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from surecall._utils.text import structured

_DATA_KEY = re.compile(r"[0-9@/]")
_NUMBERED_NAME = re.compile(r"(?i:.*(?:address|line|street|field|phone|name))_?[0-9]")
_QUOTED_KEY = re.compile(r"""(?<=[{,]) ?(["'])([^"'\n]{1,64})\1:""")
_LAST_VALUE_REVERSED = re.compile(r"(?:[^\s\"，。、；]| (?=[0-9]))*+")


class Field(NamedTuple):
    value: str | Decimal
    name: str = ""  # the nearest key above it
    in_list: bool = False


def parsed(text: str) -> Any:
    """Numbers keep all their digits. The hook also lets other threads run while a large text is parsed."""
    return structured(text, parse_float=Decimal, parse_int=Decimal, object_hook=lambda found: found)


def without_cut_value(text: str) -> str:
    """A text may have been cut inside a value, which would make `ORD12` of `ORD123`. JSON is cut between items."""
    last = _LAST_VALUE_REVERSED.match(text[:-300:-1])
    return text[: len(text) - last.end()] if last and parsed(text) is text else text


def fields_in(data: Any, *, all_keys: bool = False) -> Iterator[Field]:
    """Keys that only name a field are left out, unless `all_keys`."""
    waiting: list[Iterator[tuple[Any, str, bool]]] = [iter([(data, "", False)])]
    while waiting:
        for item, name, in_list in waiting[-1]:
            item = _opened(item)
            if isinstance(item, dict | list):
                waiting.append(_members(item, name, in_list, all_keys))
                break
            if isinstance(item, str):
                yield Field(item if all_keys or ":" not in item else _without_keys(item), name, in_list)
            elif item is not None:
                yield Field(str(item).lower() if isinstance(item, bool) else Decimal(str(item)), name, in_list)
        else:
            waiting.pop()


def at_path(data: Any, path: tuple[str, ...]) -> Iterator[Any]:
    """All that a path leads to. It passes through lists, and `*` stands for each key of a mapping."""
    data = _opened(data)
    if not path:
        yield data
    elif isinstance(data, list):
        for item in data:
            yield from at_path(item, path)
    elif isinstance(data, dict):
        for item in data.values() if path[0] == "*" else [data.get(path[0])]:
            yield from at_path(item, path[1:])


def _opened(item: Any) -> Any:
    """JSON in a text is read as JSON, and a table's rows as records."""
    item = parsed(item) if isinstance(item, str) else item
    if isinstance(item, dict) and isinstance(item.get("columns"), list) and isinstance(item.get("rows"), list):
        names = [str(column) for column in item["columns"]]
        fits = (isinstance(row, list) and len(row) == len(set(names)) for row in item["rows"])
        if all(fits):
            return {**item, "columns": None, "rows": [dict(zip(names, row, strict=False)) for row in item["rows"]]}
    return item


def _members(
    item: dict[str, Any] | list[Any], name: str, in_list: bool, all_keys: bool
) -> Iterator[tuple[Any, str, bool]]:
    if isinstance(item, list):
        yield from ((member, name, True) for member in item)
        return
    is_index = _is_index(item)
    for key, member in item.items():
        if all_keys or is_index or _is_data(key):
            yield key, name, in_list
        yield member, key, in_list or is_index


def _is_index(item: dict[str, Any]) -> bool:
    """Whether a mapping holds records of one shape, each under its name or id."""
    first = next(iter(item.values()), None)
    if len(item) < 2 or not isinstance(first, dict) or not first:
        return False
    return all(isinstance(member, dict) and member.keys() == first.keys() for member in item.values())


def _is_data(key: str) -> bool:
    return _DATA_KEY.search(key) is not None and not _NUMBERED_NAME.fullmatch(key)


def _without_keys(text: str) -> str:
    """For JSON that was cut, or stands among other words."""
    return _QUOTED_KEY.sub(lambda found: found[0] if _is_data(found[2]) else " ", text)
