"""Masking the arguments that a schema declares secret."""

import json
import random
import re
import string
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from surecall._utils.text import dumps, fold
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import MASK, replace_secrets
from surecall.protocol.arguments import Mask
from surecall.protocol.reasons import reason
from surecall.tools.schema.json_schema import Position, Schema, walk

_MASKS = re.compile(rf"{re.escape(MASK)}(?:~[a-z]{{6}})?")

_LIKELY_SECRET = re.compile(
    r"pass|pwd|pin|otp|code|key|token|secret|auth|credential|cookie|card|cvv|cvc|ssn|密|口令|验证|卡", re.IGNORECASE
)


def _is_secret(schema: Schema) -> bool:
    return schema.get("format") == "password" or schema.get("writeOnly") is True


def has_secrets(schema: Schema) -> bool:
    return any(_is_secret(node) for node in walk(schema))


def secrets_in(arguments: Any, schema: Schema) -> list[str]:
    found: list[str] = []
    _map_leaves(arguments, schema, lambda leaf: found.append(_as_text(leaf.value)) if leaf.is_secret else None)
    return found


def hide_likely_secrets(arguments: dict[str, Any], schemas: Sequence[Schema]) -> dict[str, Any]:
    """For a call with no schema. It goes by the names of the secrets in `schemas`, and by the usual ones."""
    members = (each for schema in schemas for node in walk(schema) for each in node.get("properties", {}).items())
    names = {fold(name) for name, member in members if isinstance(member, dict) and has_secrets(member)}

    def hidden(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: MASK if fold(key) in names or _LIKELY_SECRET.search(key) else hidden(item)
                for key, item in value.items()
            }
        return list(map(hidden, value)) if isinstance(value, list) else value

    return dict(hidden(arguments))


class Masks:
    """The masks of one call. Each names the value that it hides, so an edit may move, copy or drop it.

    A call's only secret shows as the bare mask, unless it is in a list.
    """

    def __init__(self, schema: Schema, known: Sequence[Mask] = (), *, named: bool = True) -> None:
        """What nobody will edit needs no names."""
        self._schema, self._named = schema, named
        self._masks = {(dumps(mask.value), mask.in_text): mask for mask in known}
        self._names = {dumps(mask.value): mask.name for mask in known}

    @property
    def all(self) -> list[Mask]:
        return list(self._masks.values())

    def hide(self, arguments: Any, secrets: Collection[str]) -> Any:
        leaves: list[_Leaf] = []
        _map_leaves(arguments, self._schema, lambda leaf: leaves.append(leaf) if leaf.is_secret else None)
        if len(leaves) == 1 and "[]" not in leaves[0].path and not self._names:
            self._names[dumps(leaves[0].value)] = MASK

        elif not leaves and not self._names and len(secrets) == 1:
            self._names[dumps(*secrets)] = MASK

        def hidden(leaf: _Leaf) -> Any:
            if leaf.is_secret:
                return self._name(leaf.value, None)
            if not isinstance(leaf.value, str) or not leaf.is_free_text:
                return leaf.value
            return replace_secrets(leaf.value, secrets, lambda secret: self._name(secret, leaf.path))

        return _map_leaves(arguments, self._schema, hidden)

    def reveal(self, arguments: Any) -> Any:
        """Puts the values back into an edit. A mask cannot carry its secret to where it would be read in clear."""
        by_name = {(mask.name, mask.in_text): mask.value for mask in self._masks.values()}

        def value_of(name: str, in_text: str | None, path: str) -> Any:
            if (name, in_text) not in by_name:
                raise Refusal("invalid_arguments", reason("field", field=path, why=reason("unknown_mask")))
            return by_name[name, in_text]

        def revealed(leaf: _Leaf) -> Any:
            if not isinstance(leaf.value, str) or MASK not in leaf.value:
                return leaf.value
            if leaf.is_secret:
                return value_of(leaf.value, None, leaf.path)
            return _MASKS.sub(lambda found: _as_text(value_of(found[0], leaf.path, leaf.path)), leaf.value)

        return _map_leaves(arguments, self._schema, revealed)

    def _name(self, value: Any, in_text: str | None) -> str:
        if not self._named:
            return MASK
        key = dumps(value)
        if key not in self._names:  # letters, since digits would pass for the end of a card's number
            self._names[key] = f"{MASK}~{''.join(random.choices(string.ascii_lowercase, k=6))}"
        return self._masks.setdefault((key, in_text), Mask(name=self._names[key], value=value, in_text=in_text)).name


@dataclass(frozen=True, slots=True)
class _Leaf:
    value: Any
    path: str
    options: Sequence[Schema]

    @property
    def is_secret(self) -> bool:
        return self.value is not None and any(map(_is_secret, self.options))

    @property
    def is_free_text(self) -> bool:
        """An amount, a date or a choice that equals a secret by chance must stay readable."""
        return not any(
            option.get("format") in ("decimal", "date", "date-time", "time") or self.value in option.get("enum", ())
            for option in self.options
        )


def _map_leaves(arguments: Any, schema: Schema, change: Callable[[_Leaf], Any]) -> Any:
    def visit(value: Any, path: str, position: Position) -> Any:
        leaf = _Leaf(value, path, position.options)
        if leaf.is_secret or not isinstance(value, dict | list):
            return change(leaf)
        if isinstance(value, dict):
            return {
                key: visit(item, f"{path}.{key}" if path else key, position.member(key)) for key, item in value.items()
            }
        return [visit(item, f"{path}[]", inner) for item, inner in zip(value, position.items(), strict=False)]

    return visit(arguments, "", Position(schema))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
