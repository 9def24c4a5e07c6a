"""Checking a tool's result, and cutting a big one down to what a model can read."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from surecall._utils.text import clip, dumps, encodable, structured
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.limits import MAX_NESTING, MAX_RESULT_BYTES, too_deep
from surecall.protocol.payloads import explain
from surecall.tools.foreign_values import to_plain

Path = tuple[str, ...]


@dataclass(frozen=True)
class Shaped:
    text: str
    is_json: bool
    note: str = ""
    whole: bytes | None = None  # set when `text` is cut. Of a list in parts, it is the first


def too_large() -> Refusal:
    megabytes = MAX_RESULT_BYTES // 2**20
    return Refusal("invalid_result", f"The result is larger than the limit of {megabytes} MB. Ask for less.")


def as_json(value: Any, annotation: TypeAdapter[Any], secrets: Collection[str] = ()) -> Any:
    if isinstance(value, Iterator):  # it may never end
        raise Refusal("invalid_result", "The tool returned an iterator: return a list, or yield the rows.")
    if isinstance(value, str | bytes) and len(value) > MAX_RESULT_BYTES:
        raise too_large()
    return checked(dumped(encodable(value) if isinstance(value, str) else value, annotation), secrets)


def dumped(value: Any, annotation: TypeAdapter[Any]) -> Any:
    """A copy in plain types, of a value that fits its annotation."""
    try:
        return annotation.dump_python(_validated(value, annotation), mode="json", warnings=False, fallback=_known)
    except ValidationError as error:
        raise Refusal("invalid_result", f"The tool's result is not of its declared type: {explain(error)}") from None
    except Exception as error:
        raise _unwritable(error) from None


def checked(data: Any, secrets: Collection[str]) -> Any:
    if too_deep(data):
        raise Refusal("invalid_result", f"The result is nested more than {MAX_NESTING} levels deep.")
    try:
        return scrub(to_jsonable_python(data, inf_nan_mode="null"), secrets)
    except Exception as error:
        raise _unwritable(error) from None


def _unwritable(error: Exception) -> Refusal:
    return Refusal("invalid_result", f"The tool's result cannot be written as JSON: {error}")


def _validated(value: Any, annotation: TypeAdapter[Any]) -> Any:
    try:
        return annotation.validate_python(value)
    except ValidationError:
        return annotation.validate_python(to_plain(value))


def _known(value: Any) -> Any:
    if (plain := to_plain(value)) is value:
        raise TypeError(f"it holds a {type(value).__name__}")
    return plain


def written(data: Any) -> str:
    try:
        return encodable(data) if isinstance(data, str) else dumps(data)
    except ValueError as error:  # an integer of thousands of digits
        raise _unwritable(error) from None


def shape(data: Any, handle: str, max_chars: int, max_items: int | None) -> Shaped:
    text = written(data)
    if len(text) <= max_chars and (max_items is None or len(main_list(data)[1]) <= max_items):
        return Shaped(text, not isinstance(data, str))
    whole = text.encode()
    if len(whole) > MAX_RESULT_BYTES:
        raise too_large()
    if isinstance(data, str):
        data = structured(text)
    path, items = main_list(data)
    return cut(data, text, len(text), whole, (path, items, len(items)), handle, max_chars, max_items)


def cut(
    data: Any,
    text: str,
    length: int,
    whole: bytes,
    listed: tuple[Path, list[Any], int],
    handle: str,
    max_chars: int,
    max_items: int | None,
) -> Shaped:
    """`text` begins the result's `length` characters. `listed` is its main list's place, first items and length."""
    more = (
        f'Do not count or add up from this part: use read_result(handle="{handle}") to page, search or aggregate all.'
    )
    path, items, total = listed
    if items and (preview := _first_items(data, path, items, max_chars, max_items)):
        where = f' of "{".".join(path)}"' if path else ""
        note = f"[This result was cut: it shows the first {preview[1]} of {total} items{where}. {more}]"
        return Shaped(preview[0], True, note, whole)
    count = f" ({total} items)" if items else ""
    note = f"[This result was cut: it shows the first {max_chars} of {length} characters{count}. {more}]"
    return Shaped(text[:max_chars], False, note, whole)


def main_list(data: Any, depth: int = 0) -> tuple[Path, list[Any]]:
    """The longest list, at the top or under a few keys."""
    if isinstance(data, list):
        return (), data
    best: tuple[Path, list[Any]] = (), []
    if isinstance(data, dict) and depth < 4 and len(data) <= 100:
        for key, value in data.items():
            path, items = main_list(value, depth + 1)
            if len(items) > len(best[1]):
                best = (key, *path), items
    return best


def _first_items(
    data: Any, path: Path, items: list[Any], max_chars: int, max_items: int | None
) -> tuple[str, int] | None:
    room = max_chars - len(dumps(with_list(data, path, [])))
    shown = fitting(items[: max_items or max_chars], room)
    return (dumps(with_list(data, path, shown)), len(shown)) if shown else None


def fitting(items: list[Any], room: int) -> list[Any]:
    for index, item in enumerate(items):
        room -= len(dumps(item)) + 1
        if room < 0:
            return items[:index]
    return items


def with_list(data: Any, path: Path, items: list[Any]) -> Any:
    return {**data, path[0]: with_list(data[path[0]], path[1:], items)} if path else items


def preview(arguments: dict[str, Any], room: int) -> dict[str, Any]:
    """Arguments within about `room` bytes: the long values are cut, and say so."""
    if len(dumps(arguments).encode()) <= room:
        return arguments
    names = list(arguments)[: max(1, room // 200)]
    share = max(8, (room // len(names) - 100) // 6)  # an escaped character takes six bytes
    texts = {name: value if isinstance(value := arguments[name], str) else dumps(value) for name in names}
    return {
        clip(name, 64): arguments[name] if len(text) <= share else f"{text[:share]}… [cut from {len(text)} characters]"
        for name, text in texts.items()
    }
