"""From the schemas of a document to JSON Schema 2020-12 for what a request may hold."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from surecall.tools.schema.json_schema import UnusableSchema, look_up, walk
from surecall.tools.sources.openapi.document import Json, typed
from surecall.tools.sources.openapi.subtypes import Subtypes, has_discriminator

_UNIONS = ("anyOf", "oneOf")
_NAMED = ("properties", "patternProperties", "dependentSchemas")
_INNER = (
    *("items", "contains", "unevaluatedItems"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_PLAIN = {
    *("type", "enum", "const", "format", "pattern", "default", "description", "readOnly", "writeOnly"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("required", "dependentRequired", "minProperties", "maxProperties", "contentMediaType", "contentEncoding"),
}
_MOST_PARTS = 200_000  # of one operation


class Schemas:
    """A reference to a member's schema stays one, into `$defs`, so a cycle or a much-used type costs nothing more."""

    def __init__(self, document: Json) -> None:
        self._document, self._subtypes = document, Subtypes(document)
        self._names: dict[str, str] = {}  # by reference
        self._references: dict[str, str] = {}  # by the reference into `$defs`
        self._converted: dict[str, tuple[Any, set[str]]] = {}  # each with the references in it
        self._parts = itertools.count()
        self._open: list[str] = []  # the references that are being written out

    def arguments(self, properties: Json, required: list[str]) -> Json:
        """One schema that stands alone."""
        self._parts, self._open = itertools.count(), []
        converted = {name: self._value(schema) for name, schema in properties.items()}
        root: Json = {"type": "object", "properties": converted, **({"required": required} if required else {})}
        definitions: Json = {}
        waiting = sorted(self._references_in(root))
        for reference in waiting:
            if (name := self._names[reference]) not in definitions:
                if reference not in self._converted:
                    schema = self._value({"$ref": reference})
                    self._converted[reference] = schema, self._references_in(schema)
                definitions[name], inner = self._converted[reference]
                waiting += sorted(inner)
        return {**root, "$defs": definitions} if definitions else root

    def _references_in(self, schema: Any) -> set[str]:
        return {self._references[node["$ref"]] for node in walk(schema) if "$ref" in node}

    def _value(self, node: Any, may_refer: bool = False) -> Any:
        """The schema of one value, which may be made of several parts."""
        schema = self._part(node, (), may_refer)
        parts = list(_parts_of(schema))
        unsendable = {name for part in parts for name, held in part.get("properties", {}).items() if held is False}
        for part in parts if unsendable else ():
            if "required" in part:
                part["required"] = [name for name in part["required"] if name not in unsendable]
        return schema

    def _member(self, node: Any) -> Any:
        return self._value(node, may_refer=True)

    def _definition(self, reference: str) -> Json:
        look_up(self._document, reference)
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_]", "_", reference.rpartition("/")[2])
            self._names[reference] = name = f"{name}_{len(self._names)}"
            self._references[f"#/$defs/{name}"] = reference
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _written_out(self, reference: str, around: tuple[str, ...]) -> Any:
        self._open.append(reference)
        schema = self._part(look_up(self._document, reference), (*around, reference))
        self._open.pop()
        return schema

    def _part(self, node: Any, around: tuple[str, ...], may_refer: bool = False) -> Any:
        """`around` holds the references that have led here without going into a member."""
        if next(self._parts) > _MOST_PARTS:
            raise UnusableSchema(f"its schemas have more than {_MOST_PARTS:,} parts")
        if isinstance(node, bool):
            return node
        if not isinstance(node, dict) or "$dynamicRef" in node:
            raise UnusableSchema("a schema is not an object, or has a dynamic reference")
        node = typed(node)
        schema, may_refer = _own_keywords(node), may_refer and not _combines_fields(node)
        for key in node.keys() & _NAMED:
            schema[key] = {
                name: False if key == "properties" and self._is_read_only(held) else self._member(held)
                for name, held in node[key].items()
            }
        schema |= {key: self._member(node[key]) for key in _INNER if key in node}
        schema |= {
            key: self._part(node[key], around, may_refer) for key in ("not", "if", "then", "else") if key in node
        }
        if "prefixItems" in node:
            schema["prefixItems"] = list(map(self._member, node["prefixItems"]))
        if node.get("allOf"):
            schema["allOf"] = [self._part(each, around, may_refer) for each in node["allOf"]]
        schema |= self._unions(node, around, may_refer)
        if "$ref" in node and (reference := node["$ref"]) not in around:
            refers = may_refer or reference in self._open
            schema = _joined(self._definition(reference) if refers else self._written_out(reference, around), schema)
        return _or_null(schema) if node.get("nullable") is True else schema

    def _unions(self, node: Json, around: tuple[str, ...], may_refer: bool) -> Json:
        unions = {key: node[key] for key in _UNIONS if node.get(key)}
        is_tagged = has_discriminator(node) and len(unions) < 2
        if is_tagged:  # the name tells them apart, so several may fit
            implied = self._subtypes.of(node, around[-1]) if around and not unions else []
            unions = {"anyOf": next(iter(unions.values()), [{"$ref": each} for each in implied])}

        def alternative(each: Any) -> Any:
            schema, tag = self._part(each, around, may_refer), is_tagged and self._subtypes.tag(node, each)
            return {"allOf": [schema, tag]} if tag else schema

        # A subtype's parent lists its subtypes. Coming from the subtype, that choice is made.
        return {
            key: list(map(alternative, listed))
            for key, listed in unions.items()
            if listed and not any(isinstance(each, dict) and each.get("$ref") in around[:-1] for each in listed)
        }

    def _is_read_only(self, node: Any, around: tuple[str, ...] = ()) -> bool:
        if not isinstance(node, dict):
            return False
        if "readOnly" in node:
            return typed(node)["readOnly"] is True
        reference = node.get("$ref")
        if reference and reference not in around:
            return self._is_read_only(look_up(self._document, reference), (*around, reference))
        return any(self._is_read_only(part, around) for part in node.get("allOf", ()))


def _own_keywords(node: Json) -> Json:
    schema = {key: value for key, value in node.items() if key in _PLAIN and key != "readOnly"}
    for key, kind in ("required", list), ("description", str):  # often misused
        if not isinstance(schema.get(key), kind):
            schema.pop(key, None)
    fields = node["properties"].items() if isinstance(node.get("properties"), dict) else ()
    if marked := [name for name, held in fields if isinstance(held, dict) and typed(held).get("required") is True]:
        schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *marked]))  # as a parameter is marked
    for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:  # as in 3.0
            schema[exclusive] = schema.pop(bound)
    return schema


def _combines_fields(node: Json) -> bool:
    """Then one part may require a field that another makes read-only, which shows only once all are written out."""
    parts = [part for part in (node, *(node.get("allOf") or ())) if isinstance(part, dict)]
    return sum("$ref" in part for part in parts) > 1 or any(part.keys() & {"required", "properties"} for part in parts)


def _joined(target: Any, own: Json) -> Json:
    if isinstance(target, dict) and own.keys() <= {"description", "default", "writeOnly"}:
        return {**target, **own}
    return {**own, "allOf": [target, *own.get("allOf", ())]}


def _or_null(schema: Json) -> Json:
    if not isinstance(schema.get("type"), str) or schema.keys() & {"allOf", "const", *_UNIONS}:
        described = {"description": schema.pop("description")} if "description" in schema else {}
        return {**described, "anyOf": [schema, {"type": "null"}]}
    listed = {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
    return {**schema, "type": list(dict.fromkeys([schema["type"], "null"])), **listed}


def _parts_of(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        for part in (part for key in ("allOf", *_UNIONS) for part in schema.get(key, ())):
            yield from _parts_of(part)
