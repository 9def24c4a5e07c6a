"""Turns a tool's JSON Schema into one that a provider accepts.

The result may allow more than the original, and says in words what it had to leave out. The runtime checks every
call against the original.
"""

import hashlib
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

from surecall._utils.json_pointer import pointed_at
from surecall._utils.text import clip, dumps
from surecall.models.quirks import Quirks

Schema = dict[str, Any]

_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_UNIONS = ("anyOf", "oneOf")
_LISTED = ("allOf", *_UNIONS, "prefixItems")
_SINGLE = ("items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else")
_NOT_AT_THE_ROOT = ("enum", "const", "not", "if", "then", "else")
# What Gemini and Kimi both take, for each type.
_SIMPLE = {
    "string": ("minLength", "maxLength"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "array": ("minItems", "maxItems"),
}
_WORTH_WORDS = ("format", "pattern", "default", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_SCALARS = ("string", "number", "boolean")
_PLAIN_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_MOST_FOLLOWED = 300  # references of one schema; a recursive one has no end
_MOST_NESTED_REFERENCES = 3
_RULE_CHARS = 400


def adapted(parameters: Mapping[str, Any], quirks: Quirks) -> Schema:
    schema = _Adaptation(_portable(parameters)).result(quirks.simple_schemas)
    return with_plain_names(schema) if quirks.plain_parameter_names else schema


def with_plain_names(schema: Schema) -> Schema:
    properties = {}
    for name, value in schema["properties"].items():
        is_renamed = plain_name(name) != name and isinstance(value, dict)
        properties[plain_name(name)] = _noted(value, f"This is {dumps(name)}.") if is_renamed else value
    required = {"required": list(map(plain_name, schema["required"]))} if "required" in schema else {}
    return schema | {"properties": properties} | required


def plain_name(name: str) -> str:
    """For a parameter whose own name Anthropic refuses. It ends in a digest, so that no other text is like it."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    start = re.sub(r"[^a-zA-Z0-9_.-]+", "_", name)[:40].strip("_") or "parameter"
    return f"{start}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def follow(root: Any, reference: Any) -> Any:
    """A reference that leads nowhere allows anything."""
    try:
        return pointed_at(root, reference)
    except LookupError:
        return {}


def _portable(node: Any) -> Schema:
    """A copy without what any provider refuses below the root."""
    if not isinstance(node, Mapping):
        return {}
    schema = {key: value for key, value in node.items() if key != "$schema"}
    if isinstance(schema.get("items"), list):  # a tuple, before draft 2020
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", True)
    is_closed = schema.get("items") is False
    for key, held in schema.items():
        if key in _NAMED and isinstance(held, Mapping):
            schema[key] = {name: _portable(each) for name, each in held.items() if each is not False}
        elif key in _LISTED and isinstance(held, list):
            schema[key] = [_portable(each) for each in held if each is not False or key == "prefixItems"] or [{}]
        elif key in _SINGLE and (key == "items" or isinstance(held, Mapping)):
            schema[key] = _portable(held)
    if "prefixItems" in schema:
        schema = _as_list(schema, is_closed)
    elif "array" in _types_of(schema):
        schema.setdefault("items", {})
    return _in_todays_words(schema)


def _as_list(schema: Schema, is_closed: bool) -> Schema:
    """A tuple, as a list of any of its members."""
    members = schema.pop("prefixItems")
    if is_closed:
        schema["maxItems"] = min(schema.get("maxItems", len(members)), len(members))
    has_more = schema.get("maxItems", len(members) + 1) > len(members)
    schema["items"] = _any_of([*members, schema.get("items", {})] if has_more else members)
    return _noted(schema, f"Its items, in this order: {clip(', '.join(map(_brief, members)), _RULE_CHARS)}.")


def _in_todays_words(schema: Schema) -> Schema:
    """Providers check a schema against draft 2020-12, and its patterns as Python reads them."""
    for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    if not all(map(_compiles, schema.get("patternProperties", ()))):
        schema = {key: schema[key] for key in schema if key not in ("patternProperties", "additionalProperties")}
    if not _compiles(pattern := schema.get("pattern", "")):
        del schema["pattern"]
        return _noted(schema, f"It matches {pattern}")
    return schema


def _compiles(pattern: str) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            return bool(re.compile(pattern))
        except (re.error, TypeError, OverflowError):
            return False


class _Adaptation:
    def __init__(self, root: Schema) -> None:
        self._root, self._followed = root, 0

    def result(self, simple: bool) -> Schema:
        schema = self._one_object(self._root)
        if simple:
            return {"properties": {}, **self._simple(schema, 0)}
        return schema

    def _folded(self, node: Schema) -> Schema:
        """With its `$ref` and its `allOf` written out."""
        parts = list(node.get("allOf", ()))
        if "$ref" in node and (followed := self._followed + 1) <= _MOST_FOLLOWED:
            self._followed, target = followed, follow(self._root, str(node["$ref"]))
            parts.append(target if isinstance(target, dict) else {})
        whole = {key: value for key, value in node.items() if key not in ("$ref", "allOf")}
        for part in parts:
            whole = _both(self._folded(part), whole)
        return whole

    def _one_object(self, node: Schema) -> Schema:
        """No provider takes a union at the root. So it becomes one object with the members of all its branches."""
        whole = {key: value for key, value in node.items() if key not in ("allOf", "$ref", *_UNIONS)}
        for part in [*node.get("allOf", ()), *([self._folded({"$ref": node["$ref"]})] if "$ref" in node else ())]:
            whole = _both(self._one_object(part), whole)
        for key in _UNIONS:
            objects = [each for each in node.get(key, ()) if "object" in (_types_of(each) or ["object"])]
            if branches := [self._one_object(each) for each in objects]:
                whole = _noted(_both(_either(branches), whole), _forms(branches, key))
        rules = {key: whole.pop(key) for key in _NOT_AT_THE_ROOT if key in whole}
        for key in "then", "else":
            if isinstance(rules.get(key), dict):
                whole["properties"] = rules[key].get("properties", {}) | whole.get("properties", {})
        whole = _noted(whole, f"Also: {clip(dumps(rules), _RULE_CHARS)}") if rules else whole
        return {"type": "object", "properties": {}} | whole | {"type": "object"}

    def _simple(self, node: Schema, nested: int) -> Schema:
        """One type to a schema, no references, and only the keywords in `_SIMPLE`."""
        followed, node = self._followed, self._folded(node)
        nested += self._followed > followed
        if nested > _MOST_NESTED_REFERENCES:
            return {"type": "object", "description": "Of the same form as the object that holds it."}
        rest = {key: value for key, value in node.items() if key not in _UNIONS}
        if branches := node.get("anyOf") or node.get("oneOf"):
            options = [self._simple(_both(each, rest), nested) for each in branches if _types_of(each) != ["null"]]
            return _any_of([inner for each in options for inner in each.get("anyOf", [each])] or [{"type": "null"}])
        values = [node["const"]] if "const" in node else node.get("enum", [])
        hinted = [kind for kind, key in (("object", "properties"), ("array", "items")) if key in node]
        kinds = _types_of(node) or [_TYPES[type(each)] for each in values if type(each) in _TYPES] or hinted
        kinds = [kind for kind in kinds if kind != "null"] or kinds or [*_SCALARS, "object", "array"]
        return _any_of([self._of_type(kind, node, values, nested) for kind in dict.fromkeys(kinds)])

    def _of_type(self, kind: str, node: Schema, values: list[Any], nested: int) -> Schema:
        schema = {"type": kind} | {key: node[key] for key in ("description", *_SIMPLE.get(kind, ())) if key in node}
        rules = {key: node[key] for key in _WORTH_WORDS if node.get(key) is not None}
        listed = [each for each in values if each is not None]
        if kind == "string" and listed and all(isinstance(each, str) and each for each in listed):
            schema["enum"] = listed
        elif listed:
            rules["enum"] = listed
        if kind == "array":
            scalars = _any_of([{"type": each} for each in (*_SCALARS, "object")])
            schema["items"] = self._simple(node["items"], nested) if node.get("items") else scalars
        elif kind == "object":
            if properties := {name: self._simple(each, nested) for name, each in node.get("properties", {}).items()}:
                schema["properties"] = properties
            if required := [name for name in node.get("required", ()) if name in properties]:
                schema["required"] = required
            if isinstance(others := node.get("additionalProperties"), dict) and others:
                rules["additionalProperties"] = others
        return _noted(schema, clip(dumps(rules), _RULE_CHARS)) if rules else schema


def _types_of(schema: Schema) -> list[str]:
    kinds = schema.get("type") or []
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _both(inner: Schema, outer: Schema) -> Schema:
    """Where the two differ, `outer` wins. A part that is closed does not close the whole."""
    whole = inner | outer
    if "properties" in inner and "properties" in outer:
        first, second = inner["properties"], outer["properties"]
        whole["properties"] = {name: first.get(name, {}) | second.get(name, {}) for name in second | first}
        if whole.get("additionalProperties") is False and "additionalProperties" not in outer:
            del whole["additionalProperties"]
    if "required" in inner and "required" in outer:
        whole["required"] = list(dict.fromkeys([*outer["required"], *inner["required"]]))
    if inner.get("description") and outer.get("description") not in (None, inner["description"]):
        whole["description"] = f"{outer['description']} {inner['description']}"
    return whole


def _either(branches: list[Schema]) -> Schema:
    names = dict.fromkeys(name for each in branches for name in each["properties"])
    members = {name: [each["properties"][name] for each in branches if name in each["properties"]] for name in names}
    always = [name for name in branches[0].get("required", ()) if all(name in b.get("required", ()) for b in branches)]
    properties = {name: _any_of(options) for name, options in members.items()}
    return {"properties": properties} | ({"required": always} if always else {})


def _any_of(options: list[Schema]) -> Schema:
    distinct = list({json.dumps(each, sort_keys=True, default=str): each for each in options}.values())
    return {} if {} in distinct else distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _forms(branches: list[Schema], union: str) -> str:
    def form(branch: Schema) -> str:
        required, words = branch.get("required", ()), []
        for name in dict.fromkeys([*required, *branch["properties"]]):
            member = branch["properties"].get(name, {})
            values = [member["const"]] if "const" in member else member.get("enum", ())
            value = f" = {dumps(values[0])}" if len(values) == 1 else ""
            words.append(f"{name}{value}{'' if name in required else ' (optional)'}")
        return "{" + ", ".join(words) + "}"

    how_many = "exactly" if union == "oneOf" else "at least"
    return f"Give {how_many} one of these sets of arguments: {clip(' or '.join(map(form, branches)), 2000)}."


def _brief(schema: Schema) -> str:
    kind = " or ".join(_types_of(schema)) or "any value"
    return f"{kind} ({schema['description']})" if schema.get("description") else kind


def _noted(schema: Schema, note: str) -> Schema:
    return schema | {"description": f"{schema.get('description') or ''} {note}".strip()}
