"""The part of a large schema that a model is shown. Arguments are checked against all of it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from surecall._utils.text import clip, dumps
from surecall.tools.schema.json_schema import Schema, branches
from surecall.tools.sources.openapi.document import Json

MOST_CHARS = 8000
_MOST_ALTERNATIVES = 20
_KEPT = (
    *("type", "const", "format", "pattern", "default", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("multipleOf", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
)
_MARKUP = re.compile(r"</?(?:p|a|code|br|ul|ol|li|em|strong|b|i|blockquote)\b[^<>]*>|(?<=\])\([^()\s]*\)")


class _Detail(NamedTuple):
    depth: int  # of objects whose fields are all shown. A field that is required does not count
    description: int  # characters
    choices: int


_DETAILS = [
    _Detail(*each)
    for each in ((8, 500, 300), (5, 200, 50), (3, 120, 30), (2, 120, 30), (2, 60, 12), (1, 120, 30), (1, 40, 12))
]
_LEAST = _Detail(1, 0, 5)
_DEEPEST = 10


class _TooLong(Exception):
    pass


def prose(text: str, length: int) -> str:
    return clip(" ".join(_MARKUP.sub("", text).split()), length)


def shortened(schema: Schema) -> Json:
    """With as much detail as fits, and no references. The outermost fields are always named."""
    for detail in _DETAILS:
        try:
            shown = _View(schema, detail, most_parts=MOST_CHARS // 15).of_arguments()
        except _TooLong:
            continue
        if len(dumps(shown)) <= MOST_CHARS:
            return shown
    return _View(schema, _LEAST, most_parts=None).of_arguments()


class _View:
    def __init__(self, root: Schema, detail: _Detail, most_parts: int | None) -> None:
        self._root, self._detail, self._room = root, detail, most_parts

    def of_arguments(self) -> Json:
        properties = {name: self._value(part, 0, ()) for name, part in self._root["properties"].items()}
        return {key: self._root[key] for key in ("type", "required") if key in self._root} | {"properties": properties}

    def _value(self, schema: Any, depth: int, above: tuple[int, ...]) -> Json:
        if self._room is not None:
            self._room -= 1
            if self._room < 0:
                raise _TooLong
        options = branches(schema, self._root)
        shown = [self._option(option, depth, above) for option in options[:_MOST_ALTERNATIVES]]
        shown = [each for at, each in enumerate(shown) if each not in shown[:at]]
        if len(shown) == 1:
            return shown[0]
        descriptions = {each.get("description") for each in shown}
        common = descriptions.pop() if len(descriptions) == 1 else None
        for each in shown if common else ():
            del each["description"]
        return {**({"description": common} if common else {}), "anyOf": shown}

    def _option(self, option: Schema, depth: int, above: tuple[int, ...]) -> Json:
        shown = {key: option[key] for key in _KEPT if key in option}
        notes = [prose(option.get("description", ""), self._detail.description)] if self._detail.description else []
        if len(choices := option.get("enum", ())) > self._detail.choices:
            notes.append(f"One of {len(choices)} values, such as {dumps(choices[:3])[1:-1]}.")
        elif choices:
            shown["enum"] = choices
        # A type that holds itself is written out once.
        members = option.get("properties") or option.get("items") or option.get("additionalProperties")
        if isinstance(members, Mapping) and (id(members) in above or len(above) >= _DEEPEST):
            notes.append("Its fields are not shown.")
        else:
            shown.update(self._members(option, depth, (*above, id(members)), notes))
        description = " ".join(filter(None, notes))
        return {**shown, "description": description} if description else shown

    def _members(self, option: Schema, depth: int, above: tuple[int, ...], notes: list[str]) -> Iterator[Any]:
        if "prefixItems" in option:
            yield "prefixItems", [self._value(part, depth + 1, above) for part in option["prefixItems"]]
        elif isinstance(option.get("items"), Mapping):
            yield "items", self._value(option["items"], depth, above)
        if isinstance(others := option.get("additionalProperties"), Mapping):
            yield "additionalProperties", self._value(others, depth + 1, above)
        required = option.get("required", ())
        fields = {name: part for name, part in option.get("properties", {}).items() if not _is_forbidden(part)}
        chosen = [name for name in fields if depth < self._detail.depth or (name in required and self._room)]
        if len(chosen) < len(fields):
            left_out = ", ".join(name for name in fields if name not in chosen)
            notes.append(f"Also takes: {clip(left_out, 2 * self._detail.description + 40)}")
        if chosen:
            below = {
                name: depth if name in required and 0 < depth < self._detail.depth else depth + 1 for name in chosen
            }
            yield "properties", {name: self._value(fields[name], below[name], above) for name in chosen}
            if named := [name for name in required if name in chosen]:
                yield "required", named


def _is_forbidden(schema: Any) -> bool:
    return schema is False or (isinstance(schema, Mapping) and any(map(_is_forbidden, schema.get("allOf", ()))))
