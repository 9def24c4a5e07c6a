"""One JSON spelling for each validated value, so that the same write is known as the same."""

import dataclasses
from collections.abc import Mapping, Set
from datetime import UTC, datetime
from decimal import Context, Decimal
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from surecall.text import dumps


def canonical(value: Any) -> Any:
    """Reads fields directly: a serializer that drops or hides one would make two different writes equal."""
    match value:
        case RootModel():
            return canonical(value.root)
        case BaseModel():
            fields = type(value).model_fields
            return {(fields[name].alias if name in fields else None) or name: canonical(item) for name, item in value}
        case SecretStr() | SecretBytes() | Secret():
            return canonical(value.get_secret_value())
        case Mapping():
            return {str(canonical(key)): canonical(item) for key, item in value.items()}
        case Set():
            return sorted(map(canonical, value), key=dumps)
        case list() | tuple():
            return [canonical(item) for item in value]
        case Decimal() if value.is_finite() and abs(value.adjusted()) < 100:
            return format(value.normalize(Context(prec=len(value.as_tuple().digits))), "f")
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat()
        case float() if value.is_integer() and abs(value) < 2**53:
            return int(value)
        case _ if dataclasses.is_dataclass(value):
            return {field.name: canonical(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return to_jsonable_python(value, inf_nan_mode="strings")
