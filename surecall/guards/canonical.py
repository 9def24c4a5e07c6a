"""Converting validated values to JSON, either normalised to recognise a repeated write, or unchanged to show them."""

import dataclasses
from collections import deque
from collections.abc import Callable, Mapping, Set
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from decimal import Context, Decimal
from enum import Enum
from typing import Any

from pydantic import AliasChoices, BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from surecall._utils.text import dumps


def canonical(value: Any) -> Any:
    """Returns JSON that is equal for values that mean the same, such as 1.5 and 1.50."""
    return _as_json(value, _canonical_leaf)


def faithful(value: Any) -> Any:
    """Returns JSON that keeps every difference a tool could notice, such as trailing zeros and a time's offset."""
    return _as_json(value, _faithful_leaf)


def _as_json(value: Any, leaf: Callable[[Any], Any]) -> Any:
    """Reads fields directly: a serializer that drops or hides one would make two different writes equal."""
    if value is None or type(value) in (str, int, bool):
        return value
    match value:
        case RootModel():
            return _as_json(value.root, leaf)
        case BaseModel():
            fields = type(value).model_fields
            return {json_name(name, fields.get(name)): _as_json(item, leaf) for name, item in value}
        case Enum():
            return _as_json(value.value, leaf)
        case SecretStr() | SecretBytes() | Secret():
            return _as_json(value.get_secret_value(), leaf)
        case Mapping():
            return {str(_as_json(key, leaf)): _as_json(item, leaf) for key, item in value.items()}
        case Set():
            return sorted((_as_json(item, leaf) for item in value), key=dumps)
        case list() | tuple() | deque():
            return [_as_json(item, leaf) for item in value]
        case _ if dataclasses.is_dataclass(value):
            return {field.name: _as_json(getattr(value, field.name), leaf) for field in dataclasses.fields(value)}
    return leaf(value)


def _canonical_leaf(value: Any) -> Any:
    match value:
        case Decimal() if value.is_zero():
            return "0"
        case Decimal() if value.is_finite() and abs(value.adjusted()) < 100:
            return format(value.normalize(Context(prec=len(value.as_tuple().digits))), "f")
        case datetime() if value.tzinfo and MINYEAR < value.year < MAXYEAR:
            return value.astimezone(UTC).isoformat()
        case float() if value.is_integer() and abs(value) < 2**53:
            return int(value)
    return _faithful_leaf(value)


def _faithful_leaf(value: Any) -> Any:
    if isinstance(value, bytes):  # backslashes are doubled, so that a real one differs from an escape
        return value.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
    return to_jsonable_python(value, inf_nan_mode="strings")


def json_name(name: str, field: FieldInfo | None) -> str:
    """The key under which the model sends a field."""
    alias = field.validation_alias if field else None
    names = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((each for each in names if isinstance(each, str)), name)
