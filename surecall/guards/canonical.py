"""One JSON spelling for each validated value, so that the same write is known as the same."""

import dataclasses
from collections import deque
from collections.abc import Mapping, Set
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from decimal import Context, Decimal
from enum import Enum
from typing import Any

from pydantic import AliasChoices, BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from surecall._utils.text import dumps


def canonical(value: Any) -> Any:
    """Reads fields directly: a serializer that drops or hides one would make two different writes equal."""
    match value:
        case RootModel():
            return canonical(value.root)
        case BaseModel():
            fields = type(value).model_fields
            return {json_name(name, fields.get(name)): canonical(item) for name, item in value}
        case Enum():
            return canonical(value.value)
        case SecretStr() | SecretBytes() | Secret():
            return canonical(value.get_secret_value())
        case Mapping():
            return {str(canonical(key)): canonical(item) for key, item in value.items()}
        case Set():
            return sorted(map(canonical, value), key=dumps)
        case list() | tuple() | deque():
            return [canonical(item) for item in value]
        case bytes():  # doubled, a backslash cannot pass for an escape
            return value.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
        case Decimal() if value.is_zero():
            return "0"
        case Decimal() if value.is_finite() and abs(value.adjusted()) < 100:
            return format(value.normalize(Context(prec=len(value.as_tuple().digits))), "f")
        case datetime() if value.tzinfo and MINYEAR < value.year < MAXYEAR:
            return value.astimezone(UTC).isoformat()
        case float() if value.is_integer() and abs(value) < 2**53:
            return int(value)
        case _ if dataclasses.is_dataclass(value):
            return {field.name: canonical(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return to_jsonable_python(value, inf_nan_mode="strings")


def json_name(name: str, field: FieldInfo | None) -> str:
    """The key under which the model sends a field."""
    alias = field.validation_alias if field else None
    names = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((each for each in names if isinstance(each, str)), name)
