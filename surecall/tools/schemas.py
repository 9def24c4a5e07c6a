"""Reading and tidying JSON Schema."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from surecall.errors import DeclarationError
from surecall.limits import MAX_NESTING

Schema = Mapping[str, Any]
_NAMED = ("properties", "$defs", "definitions", "patternProperties")
_LISTED = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")


def resolve(schema: Any, root: Schema) -> Schema:
    """Follow `$ref` within the same document. Nothing is ever fetched."""
    for _ in range(MAX_NESTING):
        if not isinstance(schema, Mapping):
            return {}
        if "$ref" not in schema:
            return schema
        target = _target(schema["$ref"], root)
        schema = {**(target if isinstance(target, Mapping) else {}), **{k: v for k, v in schema.items() if k != "$ref"}}
    raise DeclarationError("a $ref leads only to itself")


def _target(reference: str, root: Schema) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        raise DeclarationError(f"$ref {reference!r} is not a path within the schema")
    target: Any = root
    try:
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, ValueError, TypeError):
        raise DeclarationError(f"$ref {reference!r} leads nowhere") from None
    return target


def branches(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """The alternatives that a schema allows."""
    resolved = resolve(schema, root)
    options = resolved.get("anyOf") or resolved.get("oneOf")
    if not options or "type" in resolved or depth > 8:
        return [resolved]
    return [branch for option in options for branch in branches(option, root, depth + 1)]


def member(schema: Schema, key: str | int) -> Any:
    """The schema of one property or item."""
    if isinstance(key, str):
        return schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    fixed = schema.get("prefixItems", ())
    return fixed[key] if key < len(fixed) else schema.get("items")


def walk(schema: Any) -> Iterator[dict[str, Any]]:
    """A schema and all those written inside it."""
    if isinstance(schema, dict):
        yield schema
        for inner in (
            *(item for key in _NAMED for item in schema.get(key, {}).values()),
            *(item for key in _LISTED for item in schema.get(key, ())),
            *(schema.get(key) for key in _SINGLE),
        ):
            yield from walk(inner)


def tidy(schema: dict[str, Any]) -> dict[str, Any]:
    """Make pydantic's schema easy for a model: no titles, no references but recursive ones, marks put in words."""
    definitions = schema.get("$defs", {})
    for _ in range(len(definitions)):
        flat = {name for name, item in definitions.items() if not any("$ref" in node for node in walk(item))}
        for node in walk(schema):
            if node.get("$ref", "").removeprefix("#/$defs/") in flat:
                node.update({**_target(node.pop("$ref"), schema), **node})
        for name in flat:
            del definitions[name]
    if not definitions:
        schema.pop("$defs", None)
    for node in walk(schema):
        node.pop("title", None)
        node.get("discriminator", {}).pop("mapping", None)
        _put_marks_in_words(node, schema)
    return schema


def _put_marks_in_words(node: dict[str, Any], root: Schema) -> None:
    sentences = []
    if unit := node.pop("x-unit", None):
        sentences.append(f"Unit: {unit}.")
    if meanings := node.pop("x-meanings", None):
        options = branches(node.get("items", node), root)
        values = [value for option in options for value in option.get("enum", [option.get("const")])]
        if strangers := [value for value, _ in meanings if value not in values]:
            raise DeclarationError(f"Meanings names {strangers}, but the values are {values}")
        sentences.append("; ".join(f"{value}: {meaning}" for value, meaning in meanings) + ".")
    if sentences:
        lead = node.get("description", "").rstrip(".。")
        node["description"] = " ".join([f"{lead}.", *sentences] if lead else sentences)
