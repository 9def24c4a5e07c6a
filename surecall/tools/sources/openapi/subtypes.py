"""What a `discriminator` says: which subtypes a value may be of, and the names that select each."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from surecall.tools.schema.json_schema import look_up
from surecall.tools.sources.openapi.document import Json

_SCHEMAS = "#/components/schemas/"


class Subtypes:
    def __init__(self, document: Json) -> None:
        self._document = document

    def of(self, parent: Json, reference: str) -> list[str]:
        """Those of a type that has a discriminator and does not list them in a union. It is one of them itself."""
        found = dict.fromkeys([*_mapping(parent).values(), *self._children.get(reference, ())])
        return list({**found, reference: None}) if found else []

    def tag(self, parent: Json, subtype: Any) -> Json | None:
        """The schema of the field that selects `subtype`. Where the document contradicts itself, its schemas decide."""
        if not isinstance(subtype, dict) or "$ref" not in subtype:
            return None
        field, reference = parent["discriminator"]["propertyName"], subtype["$ref"]
        names = [name for name, target in _mapping(parent).items() if target == reference]
        names = names or [reference.rpartition("/")[2]]
        holders = [part.get("properties", {}) for each in (parent, subtype) for part in self._parts(each)]
        rules = [part for holder in holders if field in holder for part in self._parts(holder[field])]
        for rule in rules:
            allowed = [rule["const"]] if "const" in rule else rule.get("enum", names)
            is_text = rule.get("type", "string") == "string" and not rule.get("readOnly")
            names = [name for name in names if is_text and name in allowed]
        return {"properties": {field: {"enum": names}}, "required": [field]} if rules and names else None

    @functools.cached_property
    def _children(self) -> dict[str, list[str]]:
        children = defaultdict(list)
        for name, schema in ((self._document.get("components") or {}).get("schemas") or {}).items():
            for part in (schema.get("allOf") or ()) if isinstance(schema, dict) else ():
                if isinstance(part, dict) and "$ref" in part:
                    children[part["$ref"]].append(_SCHEMAS + name)
        return children

    def _parts(self, node: Any, around: tuple[str, ...] = ()) -> Iterator[Json]:
        if isinstance(node, dict):
            yield node
            if "$ref" in node and node["$ref"] not in around:
                yield from self._parts(look_up(self._document, node["$ref"]), (*around, node["$ref"]))
            for part in node.get("allOf") or ():
                yield from self._parts(part, around)


def has_discriminator(node: Json) -> bool:
    return isinstance(node.get("discriminator"), dict) and "propertyName" in node["discriminator"]


def _mapping(parent: Json) -> dict[str, str]:
    """A target is a reference, or a schema's bare name."""
    written = parent["discriminator"].get("mapping") or {}
    return {name: target if "/" in target else _SCHEMAS + target for name, target in written.items()}
