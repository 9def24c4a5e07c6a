"""Masking the arguments that a schema declares secret."""

import json
from typing import Any

from surecall.guards.secrets import MASK
from surecall.tools.schema.json_schema import Schema, branches, member_branches, walk


def _is_secret(schema: Schema) -> bool:
    return schema.get("format") == "password" or schema.get("writeOnly") is True


def has_secrets(schema: Schema) -> bool:
    return any(_is_secret(node) for node in walk(schema))


def mask(arguments: Any, schema: Schema, found: list[str]) -> Any:
    """A copy with each secret field masked. What was masked is added to `found`."""

    def visit(value: Any, options: list[Schema]) -> Any:
        if value is not None and any(_is_secret(option) for option in options):
            found.append(value if isinstance(value, str) else json.dumps(value))
            return MASK
        if isinstance(value, dict):
            return {key: visit(item, member_branches(options, key, schema)) for key, item in value.items()}
        if isinstance(value, list):
            return [visit(item, member_branches(options, index, schema)) for index, item in enumerate(value)]
        return value

    return visit(arguments, branches(schema, schema))
