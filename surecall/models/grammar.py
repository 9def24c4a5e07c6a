"""Reduces a tool's JSON schema to what Ollama can turn into a grammar, and to what a small model can read.

A rule that is left out here is still enforced: the runtime checks every call against the whole schema.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from surecall.models.schemas import Schema as Schema
from surecall.models.schemas import follow

MAX_DEPTH = 8
MAX_REFERENCES = 200
DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$"
ANYTHING: Schema = {"type": ["string", "number", "boolean", "null", "array", "object"]}  # Ollama reads {} as an object
FORMATS = ("time", "date-time", "uuid")
# Literals, positive classes, groups and counts. Anything else breaks the grammar, or lets a quote into the string.
SAFE_PATTERN = re.compile(r"\^(?:[\w#@:/ -]|\\\.|\[(?:[\w.@+#:]|\w-\w)+-?\]|\((?!\?)|[)|*+?]|\{\d\d?(?:,\d?\d?)?\})+\$")


def reduced(schema: Mapping[str, Any]) -> Schema:
    references = MAX_REFERENCES

    def reduce(node: Any, depth: int) -> Schema:
        nonlocal references
        if not isinstance(node, Mapping) or depth > MAX_DEPTH or references < 0:
            return ANYTHING
        kept: Schema = {key: node[key] for key in ("type", "enum", "const", "description") if key in node}
        if "$ref" in node:
            references -= 1
            return reduce(follow(schema, node["$ref"]), depth + 1) | kept
        if len(node.get("allOf", ())) == 1:
            return reduce(node["allOf"][0], depth + 1) | kept
        if options := node.get("anyOf") or node.get("oneOf"):
            kept["anyOf"] = [reduce(option, depth + 1) for option in options]
        if "items" in node:
            kept["items"] = reduce(node["items"], depth + 1)
        if properties := node.get("properties"):
            kept["properties"] = {name: reduce(value, depth + 1) for name, value in properties.items()}
            kept["required"] = [name for name in node.get("required", ()) if name in properties]
        elif node.get("additionalProperties") is False:
            kept |= {"properties": {}, "additionalProperties": False}
        return kept | _string_rule(node) if kept.keys() - {"description"} else ANYTHING | kept

    arguments = reduce({"type": "object", **schema}, 0)
    takes_nothing = "properties" not in arguments and not schema.get("additionalProperties")
    return {"const": {}} if takes_nothing else arguments


def _string_rule(node: Mapping[str, Any]) -> Schema:
    if node.get("type") != "string":
        return {}
    if node.get("format") == "date":
        return {"pattern": DATE}
    if node.get("format") in FORMATS:
        return {"format": node["format"]}
    pattern = re.sub(r"\[[^\]]*\]|\\.", _spell_out, node.get("pattern", "")).replace("(?:", "(")
    loose_choice = "|" in re.sub(r"\([^()]*\)", "", pattern)  # the anchors then bind only its outer branches
    return {"pattern": pattern} if SAFE_PATTERN.fullmatch(pattern) and not loose_choice else {}


def _spell_out(found: re.Match[str]) -> str:
    """Ollama's grammar has no shorthand classes."""
    members = found[0].replace(r"\d", "0-9").replace(r"\w", "A-Za-z0-9_")
    return f"[{members}]" if found[0] in (r"\d", r"\w") else members


def in_words(schema: Schema) -> str:
    """A reduced schema's type, shorter than its JSON: a small model reads each token slowly."""
    if "enum" in schema or "const" in schema:
        return " or ".join(json.dumps(value, ensure_ascii=False) for value in schema.get("enum", [schema.get("const")]))
    if "anyOf" in schema:
        return " or ".join(map(in_words, schema["anyOf"]))
    if "items" in schema:
        return f"list of {in_words(schema['items'])}"
    if "properties" in schema:
        return "{" + ", ".join(f"{name}: {in_words(value)}" for name, value in schema["properties"].items()) + "}"
    if "pattern" in schema:
        return "YYYY-MM-DD" if schema["pattern"] == DATE else f"string like {schema['pattern']}"
    kind = schema.get("format") or schema.get("type", "anything")
    return kind if isinstance(kind, str) else " or ".join(kind)
