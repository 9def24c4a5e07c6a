"""The values of numpy and SQLAlchemy in a tool's result, as plain ones."""

import sys
from collections.abc import Mapping, MappingView
from typing import Any, get_args, get_origin

import sqlalchemy as sa

from surecall.protocol.limits import MAX_RESULT_BYTES


def names_foreign_type(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    is_foreign = str(getattr(kind, "__module__", "")).partition(".")[0] in ("numpy", "sqlalchemy")
    return is_foreign or hasattr(kind, "__mapper__") or any(map(names_foreign_type, get_args(annotation)))


def to_plain(value: Any) -> Any:
    """At any depth of lists and mappings. Any other value stays as it is."""
    np = sys.modules.get("numpy")  # loaded by whoever made such a value
    match value:
        case _ if np and isinstance(value, np.ndarray | np.generic):
            if value.size > MAX_RESULT_BYTES // 2:
                raise ValueError("the array is too large")
            # As a list, a time in nanoseconds would be a bare number.
            return (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
        case sa.Row() if len(set(value._fields)) == len(value):  # a join may give two columns one name
            return to_plain(value._asdict())
        case Mapping():
            return {to_plain(key): to_plain(item) for key, item in value.items()}
        case list() | sa.Row() | MappingView():
            return [to_plain(item) for item in value]  # type: ignore[union-attr]
        case tuple() if type(value) is tuple:
            return tuple(map(to_plain, value))
        case _ if hasattr(type(value), "__mapper__"):
            state = sa.inspect(value)
            hidden = state.unloaded - state.expired_attributes  # deferred columns
            return {name: getattr(value, name) for name in state.mapper.column_attrs.keys() if name not in hidden}  # noqa: SIM118
    return value
