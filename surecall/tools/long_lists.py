"""Converting a result with a very long list piece by piece, since each step of a conversion copies all it is given."""

import io
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from surecall._utils.text import dumps
from surecall.guards.refusal import Refusal
from surecall.protocol.limits import MAX_RESULT_BYTES
from surecall.tools.shaping import Path, Shaped, as_json, cut, main_list, too_large, with_list, written

_PIECE = 5000
_ANY = {"type": "any"}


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

    def shape(self, start: Any, secrets: Collection[str], handle: str, max_chars: int, max_items: int | None) -> Shaped:
        """`start` is `self.start` as JSON."""
        first, gap = _at(start, self._path), uuid.uuid4().hex
        before, _, after = written(with_list(start, self._path, [gap])).partition(dumps(gap))
        whole, opening = io.BytesIO(), before + written(first)[1:-1]
        whole.write(opening.encode())
        length = len(opening) + len(after)
        for offset in range(len(first), len(self._items), _PIECE):
            text = f",{written(self._piece(offset, secrets))[1:-1]}"
            length += len(text)
            whole.write(text.encode())
            if whole.tell() > MAX_RESULT_BYTES:
                raise too_large()
        whole.write(after.encode())
        listed = (self._path, first, len(self._items))
        return cut(start, opening, length, whole.getvalue(), listed, handle, max_chars, max_items)

    def _piece(self, offset: int, secrets: Collection[str]) -> Any:
        piece: Any = self._items[offset : offset + _PIECE]
        for key in reversed(self._path):
            piece = {key: piece}
        try:
            return _at(as_json(piece, self._annotation, secrets), self._path)
        except Refusal as refusal:
            raise Refusal("invalid_result", f"Counting from item {offset}: {refusal.message}") from None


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
