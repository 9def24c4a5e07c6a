"""The tool schemas that model providers refuse, in the words of their errors."""

import functools
import json
import re

import jsonschema_rs

from surecall.tools.schema.json_schema import walk

SIMPLE_KEYWORDS = {"type", "description", "enum", "properties", "required", "items", "anyOf", "pattern", "default"}
SIMPLE_KEYWORDS |= {"minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"}
SIMPLE_ERRORS = {
    "gemini": "Invalid JSON payload received at 'tools[0].function_declarations'",
    "kimi": "tools.function.parameters is not a valid moonshot flavored json schema",
}


def schema_fault(schema, dialect):
    return _fault(json.dumps(schema), dialect)


@functools.lru_cache(maxsize=256)
def _fault(text, dialect):
    schema = json.loads(text)
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "const", "not"}:
        return "Invalid schema: it must have type 'object' and no 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level"
    if not jsonschema_rs.meta.is_valid({**schema, "$schema": "https://json-schema.org/draft/2020-12/schema"}):
        return "Invalid schema: it must match JSON Schema draft 2020-12"
    if dialect == "anthropic" and not all(
        re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", n) for n in schema.get("properties", ())
    ):
        return "input_schema.properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'"
    for node in walk(schema):
        if "array" in node.get("type", ()) and not isinstance(node.get("items"), dict):
            return "Invalid schema: array schema missing items"
        if "\\p{" in str(node.get("pattern")):
            return f"Invalid schema: {node['pattern']!r} is not a 'regex'"
        if dialect in SIMPLE_ERRORS and (fault := _beyond_simple(node)):
            return f"{SIMPLE_ERRORS[dialect]}: {fault}"
    return None


def _beyond_simple(node):
    if unknown := node.keys() - SIMPLE_KEYWORDS:
        return f"Unknown name {unknown}"
    if "anyOf" in node:
        return "anyOf must be the only field set" if len(node) > 1 else None
    if not isinstance(node.get("type"), str):
        return "each schema needs one type"
    if "enum" in node and not (
        node["type"] == "string" and all(each and isinstance(each, str) for each in node["enum"])
    ):
        return "enum: only allowed for STRING type, and cannot be empty"
    return (
        "required: property is not defined" if set(node.get("required", ())) - {*node.get("properties", ())} else None
    )
