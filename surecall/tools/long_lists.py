"""Converting a result with a very long list piece by piece, since each step of a conversion copies all it is given."""

import contextlib
import dataclasses
import hashlib
import itertools
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json

from surecall._utils.text import dumps
from surecall.guards.grounding.trust import has_untrusted_fields
from surecall.guards.refusal import Refusal
from surecall.protocol.limits import MAX_RESULT_BYTES, PART_BYTES
from surecall.tools.shaping import Path, Shaped, as_json, cut, main_list, too_large, with_list, written

_PIECE = 5000
_DEPTH, _SAMPLE = 5, 30
_ANY = {"type": "any"}


class ListInParts:
    """Writes a result's JSON as the items of its list come. It holds the first part, and gives the others to `keep`."""

    def __init__(self, start: Any, path: Path, trusted: bool | Sequence[str], keep: Callable[[bytes], None]) -> None:
        """`start` is the result as JSON, with the first items of the list at `path`."""
        self._start, self._path, self._trusted, self._keep = start, path, trusted, keep
        self.is_mixed = has_untrusted_fields(start, trusted)
        self.hash = hashlib.sha256()
        self._first, self._part = b"", bytearray()
        self._count, self._chars, self._bytes = len(_at(start, path)), 0, 0
        gap = uuid.uuid4().hex
        before, _, self._closing = written(with_list(start, path, [gap])).partition(dumps(gap))
        self._opening = before + written(_at(start, path))[1:-1]
        self._write(self._opening)

    def add(self, items: list[Any]) -> int:
        """Returns the characters that they take."""
        self.is_mixed = self.is_mixed or has_untrusted_fields(with_list(self._start, self._path, items), self._trusted)
        self._count += len(items)
        self._write(text := f",{written(items)[1:-1]}")
        return len(text)

    def shape(self, handle: str, max_chars: int, max_items: int | None) -> Shaped:
        self._write(self._closing, is_last=True)
        listed = (self._path, _at(self._start, self._path), self._count)
        return cut(self._start, self._opening, self._chars, self._first, listed, handle, max_chars, max_items)

    def _write(self, text: str, *, is_last: bool = False) -> None:
        data = text.encode()
        self._chars, self._bytes = self._chars + len(text), self._bytes + len(data)
        if self._bytes > MAX_RESULT_BYTES:
            raise too_large()
        self.hash.update(data)
        self._part += data
        if is_last or len(self._part) >= PART_BYTES:
            if self._first:
                self._keep(bytes(self._part))
            else:
                self._first = bytes(self._part)
            self._part.clear()


@dataclass(frozen=True)
class LongList:
    start: Any  # the result, with only as many items of the list as could be shown
    _path: Path
    _items: list[Any]
    _annotation: TypeAdapter[Any]

    @classmethod
    def find(cls, value: Any, annotation: TypeAdapter[Any], max_chars: int) -> "LongList | None":
        """None for a short list, and for a type that must see the whole list."""
        path, items = main_list(value)
        shown = max(_PIECE, max_chars)
        if len(items) <= shown or not _is_plain(annotation.core_schema, path):
            return None
        return cls(with_list(value, path, items[:shown]), path, items, annotation)

    def in_parts(
        self, start: Any, secrets: Collection[str], trusted: bool | Sequence[str], keep: Callable[[bytes], None]
    ) -> ListInParts:
        """`start` is `self.start` as JSON."""
        first = _at(start, self._path)
        if len(written(first)) * len(self._items) / len(first) > MAX_RESULT_BYTES:  # measuring is quicker than storing
            require_within_limit(self._items)
        parts = ListInParts(start, self._path, trusted, keep)
        for offset in range(len(first), len(self._items), _PIECE):
            parts.add(self._piece(offset, secrets))
        return parts

    def _piece(self, offset: int, secrets: Collection[str]) -> Any:
        piece: Any = self._items[offset : offset + _PIECE]
        for key in reversed(self._path):
            piece = {key: piece}
        try:
            return _at(as_json(piece, self._annotation, secrets), self._path)
        except Refusal as refusal:
            raise counting_from(offset, refusal) from None


def counting_from(offset: int, refusal: Refusal) -> Refusal:
    return Refusal("invalid_result", f"Counting from item {offset}: {refusal.message}")


def require_within_limit(value: Any) -> None:
    """For a value that is to be converted in one step, which would stall every other thread until it ended.

    Only one that looks too large is measured, a few items at a time.
    """
    if _guessed_bytes(value) > MAX_RESULT_BYTES:
        sizes = (len(to_json(piece, fallback=lambda _: None)) for piece in _pieces(value))
        with contextlib.suppress(ValueError):  # the conversion says what is wrong with it
            if any(total > MAX_RESULT_BYTES for total in itertools.accumulate(sizes)):
                raise too_large()


def _members(value: Any) -> Sequence[Any]:
    if isinstance(value, BaseModel):
        return [getattr(value, name, None) for name, field in type(value).model_fields.items() if not field.exclude]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()


def _guessed_bytes(value: Any, depth: int = 0) -> float:
    """On the high side, from a few members of each container."""
    members = _members(value) if depth < _DEPTH else ()
    sample = members[:: len(members) // _SAMPLE + 1]
    own = 3 * len(value) if isinstance(value, str | bytes) else 30
    return own + sum(_guessed_bytes(each, depth + 1) for each in sample) * len(members) / (len(sample) or 1)


def _pieces(value: Any, depth: int = 0) -> Iterator[Any]:
    members = _members(value) if depth < _DEPTH else ()
    if len(members) > _SAMPLE:
        yield from (members[at : at + _SAMPLE] for at in range(0, len(members), _SAMPLE))
    elif members:
        yield from (piece for each in members for piece in _pieces(each, depth + 1))
    else:
        yield value


def _at(data: Any, path: Path) -> Any:
    return _at(data[path[0]], path[1:]) if path else data


def _is_plain(schema: Mapping[str, Any], path: Path) -> bool:
    """Whether the type treats each item of the list at `path` on its own."""
    if not all(type(key) is str for key in path) or schema.keys() & {"min_length", "max_length", "serialization"}:
        return False
    match schema["type"]:
        case "nullable" | "definitions":
            return _is_plain(schema["schema"], path)
        case "dict" if path and schema.get("keys_schema", _ANY) in (_ANY, {"type": "str"}):
            return _is_plain(schema.get("values_schema", _ANY), path[1:])
        case kind:
            return kind == "any" or (kind == "list" and not path)
