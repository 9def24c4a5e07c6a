"""Reading and tidying JSON Schema. References are followed within the document, and nothing is ever fetched."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from typing import Any
from urllib.parse import quote, urljoin

from surecall._utils.json_pointer import pointed_at
from surecall.protocol.errors import DeclarationError
from surecall.tools.schema import patterns

Schema = Mapping[str, Any]
_DEFINITIONS = ("$defs", "definitions")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "dependencies", *_DEFINITIONS)
_LEFT_OUT = ("$ref", "$id", "$anchor", "$schema", *_DEFINITIONS)  # once references are written out
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")  # about the same value, not a part of it
_UNNAMED = (
    *_IN_PLACE,
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_MAX_NODES = 20_000
JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    Decimal: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


class UnusableSchema(DeclarationError):
    """The fault is in the schema itself, not in what the user declared around it."""


def walk(schema: Any) -> Iterator[dict[str, Any]]:
    """A schema and all those written inside it."""
    if isinstance(schema, dict):
        yield schema
        for inner in _inside(schema, (*_NAMED, *_UNNAMED)):
            yield from walk(inner)


def _inside(schema: Schema, keys: Iterable[str]) -> Iterator[dict[str, Any]]:
    for key in keys:
        held = schema.get(key)
        if key in _NAMED and isinstance(held, dict):
            held = list(held.values())
        yield from (item for item in (held if isinstance(held, list) else [held]) if isinstance(item, dict))


def branches(schema: Any, root: Schema) -> list[Schema]:
    """The alternatives that a schema allows, each with its `$ref` and `allOf` folded in."""
    if not isinstance(schema, Mapping):
        return [{}]
    found: list[Schema] = [{key: schema[key] for key in schema if key not in ("$ref", "allOf", "anyOf", "oneOf")}]
    demands = [[part] for part in schema.get("allOf", ())] + [schema.get("anyOf"), schema.get("oneOf")]
    if "$ref" in schema:
        demands.append([_target(schema["$ref"], root)])
    for demand in filter(None, demands):
        options = [option for choice in demand for option in branches(choice, root)]
        if len(found) * len(options) > _MAX_NODES:
            raise UnusableSchema(f"the schema allows more than {_MAX_NODES:,} alternatives for one value")
        found = [_merge(option, own) for own in found for option in options]
    return found


def _merge(inner: Schema, outer: Schema) -> dict[str, Any]:
    """Close enough to tell types and members. Validation goes by the schema as it was written."""
    merged = {**inner, **outer}
    first, second = inner.get("properties"), outer.get("properties")
    if isinstance(first, dict) and isinstance(second, dict):
        shared = {name: {"allOf": [first[name], second[name]]} for name in first if name in second}
        merged["properties"] = {**first, **second, **shared}
    if isinstance(inner.get("required"), list) and isinstance(outer.get("required"), list):
        merged["required"] = [
            *inner["required"],
            *(name for name in outer["required"] if name not in inner["required"]),
        ]
    return merged


def member(schema: Schema, key: str | int) -> Any:
    """The schema of one property or item."""
    if isinstance(key, str):
        if key in schema.get("properties", ()):
            return schema["properties"][key]
        by_pattern = schema.get("patternProperties", {})
        matching = (by_pattern[each] for each in by_pattern if patterns.search(patterns.ecmascript(each), key))
        return next(matching, schema.get("additionalProperties"))
    fixed, others = schema.get("prefixItems", ()), schema.get("items")
    if isinstance(others, list):  # a tuple, before draft 2020
        fixed, others = others, schema.get("additionalItems")
    return fixed[key] if key < len(fixed) else others


def member_branches(options: Iterable[Schema], key: str | int, root: Schema) -> list[Schema]:
    """The alternatives for one property or item, under any of `options`."""
    found: list[Schema] = []
    for option in options:
        found += [branch for branch in branches(member(option, key), root) if branch not in found]
    return found


class Position:
    """A place in a value, with the alternatives that the schema allows there.

    It remembers the places below it, so a walk reads the schema once however many items the value has.
    """

    def __init__(self, root: Schema, options: Sequence[Schema] | None = None) -> None:
        self._root = root
        self.options = branches(root, root) if options is None else options
        self._below: dict[tuple[int, ...], Position] = {}
        self._narrowed: dict[tuple[int, ...], Position] = {}

    def member(self, key: str | int) -> "Position":
        ids = tuple([id(member(option, key)) for option in self.options])
        if ids not in self._below:
            self._below[ids] = Position(self._root, member_branches(self.options, key, self._root))
        return self._below[ids]

    def items(self) -> Iterator["Position"]:
        """The place of each item of a list in turn, without end."""
        yield from map(self.member, range(self._fixed_items))
        yield from itertools.repeat(self.member(self._fixed_items))

    def only(self, options: Sequence[Schema]) -> "Position":
        """With some of its alternatives."""
        ids = tuple(map(id, options))
        if ids not in self._narrowed:
            self._narrowed[ids] = Position(self._root, options)
        return self._narrowed[ids]

    @functools.cached_property
    def by_type(self) -> dict[str, "Position"]:
        """For each JSON type that is allowed here, the alternatives that allow it."""
        allowed = [(option, _types(option)) for option in self.options]
        names = {name for _, types in allowed for name in types}
        return {name: self.only([option for option, types in allowed if name in types]) for name in names}

    @functools.cached_property
    def _fixed_items(self) -> int:
        held = (option.get(key) for option in self.options for key in ("prefixItems", "items"))
        return max((len(parts) for parts in held if isinstance(parts, list)), default=0)


def _types(schema: Schema) -> set[str]:
    listed = [schema["const"]] if "const" in schema else schema.get("enum", ())
    declared = schema.get("type") or [JSON_TYPES[type(value)] for value in listed] or JSON_TYPES.values()
    names = {declared} if isinstance(declared, str) else set(declared)
    return names | {"integer"} if "number" in names else names


def with_plain_references(schema: Schema) -> dict[str, Any]:
    """A copy in which each reference to an `$anchor` or an `$id` is a path from the top."""
    root = deepcopy(dict(schema))
    paths: dict[int, str] = {}
    waiting: list[tuple[str, Any]] = [("#", root)]
    while waiting:
        path, node = waiting.pop()
        paths[id(node)] = path
        for key, item in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(item, dict | list):
                waiting.append((f"{path}/{quote(str(key).replace('~', '~0').replace('/', '~1'), safe='$')}", item))

    places = list(_with_addresses(root, "", "id" if "draft-04" in str(root.get("$schema")) else "$id"))
    named: dict[tuple[str, str], dict[str, Any]] = {}
    for node, address, anchors in reversed(places):  # of the nodes that share an address, the outermost has it
        named |= {(address, anchor): node for anchor in ("", *anchors)}
    resolved: list[tuple[dict[str, Any], Any]] = []
    for node, address, _ in places:
        if isinstance(node.get("$ref"), str):
            address, fragment = _joined(address, node["$ref"])
            anchor, pointer = ("", fragment) if fragment.startswith("/") else (fragment, "")
            with suppress(LookupError):  # `inline` says what is wrong with it
                resolved.append((node, pointed_at(named[address, anchor], f"#{pointer}")))
    for node, target in resolved:
        if isinstance(target, bool):
            del node["$ref"]
            node["allOf"] = [*node.get("allOf", ()), target]
        else:
            node["$ref"] = paths.get(id(target), node["$ref"])
    return root


def _with_addresses(node: dict[str, Any], base: str, id_key: str) -> Iterator[tuple[dict[str, Any], str, list[str]]]:
    """Each schema, the address that its references start from, and its anchors. Old drafts put one in the id."""
    address, fragment = _joined(base, own if isinstance(own := node.get(id_key), str) else "")
    anchors = (fragment, node.get("$anchor"), node.get("$dynamicAnchor"))
    yield node, address, [each for each in anchors if isinstance(each, str)]
    for inner in _inside(node, (*_NAMED, *_UNNAMED)):
        yield from _with_addresses(inner, address, id_key)


def _joined(base: str, reference: str) -> tuple[str, str]:
    address, _, fragment = reference.partition("#")
    with suppress(ValueError):  # not a URL, so it can only be itself
        address = urljoin(base, address)
    return address, fragment


def look_up(document: Schema, reference: Any) -> Any:
    try:
        return pointed_at(document, reference)
    except LookupError as error:
        raise UnusableSchema(str(error)) from None


def _target(reference: Any, root: Schema) -> Schema:
    return target if isinstance(target := look_up(root, reference), dict) else {}


def inline(root: Schema) -> dict[str, Any]:
    """A copy with no references but recursive ones, and those into `$defs`, where providers look for them."""
    recursive: dict[str, bool] = {}
    kept: dict[str, str] = {}
    definitions: dict[str, Any] = {}
    nodes = itertools.count()

    def is_recursive(reference: str) -> bool:
        if reference not in recursive:
            if _is_cyclic(reference, root, _IN_PLACE):
                raise UnusableSchema(f"$ref {reference!r} leads only to itself")
            recursive[reference] = _is_cyclic(reference, root, {*_NAMED, *_UNNAMED} - {*_DEFINITIONS})
        return recursive[reference]

    def copy(node: Any) -> Any:
        if isinstance(node, list):
            return [copy(item) for item in node]
        if not isinstance(node, Mapping):
            return node
        if next(nodes) > _MAX_NODES:
            raise UnusableSchema(f"with its references written out, the schema has more than {_MAX_NODES:,} parts")
        if node.keys() & {"$dynamicRef", "$recursiveRef"}:
            raise UnusableSchema("a dynamic reference cannot be followed: use $ref")
        own = _map_inside({k: v for k, v in node.items() if k not in _LEFT_OUT}, copy)
        if "$ref" not in node:
            return own
        reference = node["$ref"]
        target = _target(reference, root)
        if node is root or not is_recursive(reference):
            return _merge(copy(target), own)
        if reference not in kept:
            name = "".join(filter(str.isalnum, reference.rpartition("/")[2])) or "Arguments"
            kept[reference] = name = f"{name}_{len(kept)}" if name in kept.values() else name
            definitions[name] = copy(target)
        return {**own, "$ref": f"#/$defs/{kept[reference]}"}

    schema: dict[str, Any] = copy(root)
    return {**schema, "$defs": definitions} if definitions else schema


def _map_inside(schema: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    for key, held in schema.items():
        if key in _NAMED and isinstance(held, Mapping):
            schema[key] = {name: change(item) for name, item in held.items()}
        elif key in _UNNAMED:
            schema[key] = change(held)
    return schema


def _is_cyclic(reference: str, root: Schema, keys: Iterable[str]) -> bool:
    start = _target(reference, root)
    waiting, seen = [start], set()
    while waiting:
        node = waiting.pop()
        for inner in (*_inside(node, keys), *([_target(node["$ref"], root)] if "$ref" in node else ())):
            if inner is start:
                return True
            if id(inner) not in seen:
                seen.add(id(inner))
                waiting.append(inner)
    return False


def tidy(schema: Schema) -> dict[str, Any]:
    """Make pydantic's schema easy for a model: no titles, few references, units and meanings in the descriptions."""
    tidied = inline(schema)
    for node in walk(tidied):
        node.pop("title", None)
        if "discriminator" in node:
            node["discriminator"] = {"propertyName": node["discriminator"]["propertyName"]}
        if len(node.get("patternProperties", ())) == 1 and "additionalProperties" not in node:
            # pydantic refuses a key that does not match, and reads the pattern in its own dialect.
            ((pattern, node["additionalProperties"]),) = node.pop("patternProperties").items()
            node["propertyNames"] = {**node.get("propertyNames", {}), "pattern": pattern}
        _describe_extensions(node, tidied)
    return tidied


def choices(schema: Any, root: Schema) -> list[Any]:
    """The values that a schema lists for itself, or for its items."""
    options = [inner for option in branches(schema, root) for inner in branches(option.get("items", option), root)]
    return [value for option in options for value in option.get("enum", [option.get("const")]) if value is not None]


def _describe_extensions(node: dict[str, Any], root: Schema) -> None:
    sentences = []
    if unit := node.pop("x-unit", None):
        sentences.append(f"Unit: {unit}.")
    if meanings := node.pop("x-meanings", None):
        values = choices(node, root)
        if unknown := [value for value, _ in meanings if value is not None and value not in values]:
            raise DeclarationError(f"Meanings names {unknown}, but the values are {values}")
        sentences.append("; ".join(f"{value}: {meaning}" for value, meaning in meanings) + ".")
    if sentences:
        lead = node.get("description", "").rstrip(".。")
        node["description"] = " ".join([f"{lead}.", *sentences] if lead else sentences)
