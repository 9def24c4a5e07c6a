"""Checking arguments against an imported JSON Schema, as the specification reads it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jsonschema_rs
import regex

from surecall._utils.text import clip, dumps
from surecall.guards.refusal import Refusal
from surecall.protocol.reasons import Reason, reason, several
from surecall.tools.schema import patterns
from surecall.tools.schema.json_schema import Schema, UnusableSchema

_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]|draft/2019-09)/schema#?")
_VALIDATORS = {
    "draft-04": jsonschema_rs.Draft4Validator,
    "draft-06": jsonschema_rs.Draft6Validator,
    "draft-07": jsonschema_rs.Draft7Validator,
    "draft/2019-09": jsonschema_rs.Draft201909Validator,
}
# The library holds the interpreter while it works. These keep that short.
_KEY_BACKTRACKS = 100_000
_EXPLAINED_VALUES, _EXPLAINED_DEPTH = 5000, 12


class _Pattern:
    """The `pattern` keyword, within a time limit."""

    def __init__(self, parent_schema: Any, value: str, schema_path: Any) -> None:
        self._pattern = patterns.ecmascript(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not patterns.search(self._pattern, instance):
            raise ValueError("does not match its pattern")


class SchemaChecker:
    def __init__(self, schema: Schema) -> None:
        draft = _DRAFT.fullmatch(str(schema.get("$schema")))
        validator: Any = _VALIDATORS[draft[1]] if draft else jsonschema_rs.Draft202012Validator
        self._schema = {key: value for key, value in schema.items() if key != "$schema"}
        self._has_unions = re.search('"(any|one)Of"', dumps(self._schema)) is not None
        try:
            self._validator = validator(
                self._schema,
                validate_formats=True,
                offline=True,
                mask="the value",  # which may be secret
                keywords={"pattern": _Pattern},
                pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=_KEY_BACKTRACKS),
            )
        except (ValueError, jsonschema_rs.ReferencingError, regex.error) as error:
            place = "/".join(map(str, getattr(error, "instance_path", ())))
            cause = clip(getattr(error, "message", str(error)), 200)
            raise UnusableSchema(f"the schema is not valid at #/{place}: {cause}") from None

    def require_valid(self, arguments: dict[str, Any]) -> None:
        with patterns.time_limit():
            if not self._validator.is_valid(arguments):
                raise Refusal("invalid_arguments", self._explain(arguments))

    def _explain(self, arguments: dict[str, Any]) -> str | Reason:
        """Under a union, the library collects every error of every alternative."""
        if _is_small(arguments):
            errors = list(self._validator.iter_errors(arguments))
        else:
            errors = [] if self._has_unions else self._first_error(arguments)
        problems: dict[str, Reason] = {}
        for whole in errors:
            error = max(_causes(whole), key=lambda cause: (len(cause.instance_path), cause.kind.name != "type"))
            path = ".".join(map(str, error.instance_path)) or "arguments"
            problems.setdefault(path, reason("field", field=path, why=self._rule(error)))
        if problems:
            return several(list(problems.values()))
        return "The arguments do not satisfy the schema. Send less at a time to be told where."

    def _first_error(self, arguments: dict[str, Any]) -> list[jsonschema_rs.ValidationError]:
        try:
            self._validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            return [error]
        return []

    def _rule(self, error: jsonschema_rs.ValidationError) -> str | Reason:
        if error.kind.name not in ("required", "falseSchema"):
            with suppress(LookupError, TypeError):  # under an inner `$id`, the path starts there
                rule: Any = self._schema
                for step in error.schema_path:
                    rule = rule[step]
                return reason("must_satisfy", keyword=error.schema_path[-1], rule=dumps(rule))
        return error.message


def _causes(error: jsonschema_rs.ValidationError) -> Iterator[jsonschema_rs.ValidationError]:
    """An error, and for a union the first error of each alternative that is of the value's type."""
    alternatives = [errors[0] for errors in getattr(error.kind, "context", ()) if errors]
    fitting = [each for each in alternatives if each.kind.name != "type" or each.instance_path != error.instance_path]
    if len(fitting) != 1:
        yield error
    for each in fitting:
        yield from _causes(each)


def _is_small(value: Any) -> bool:
    level, count = [value], 0
    for _ in range(_EXPLAINED_DEPTH):
        containers = (
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        )
        level = [child for container in containers for child in container]
        count += len(level)
    return not level and count <= _EXPLAINED_VALUES
