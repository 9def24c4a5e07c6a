"""Payloads as plain JSON, whichever data converter the Temporal client has."""

import functools
from collections.abc import Hashable
from types import UnionType
from typing import Any, TypeVar, cast

from pydantic import BaseModel, TypeAdapter
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

T = TypeVar("T")


class HistoryModel(BaseModel):
    """Travels without the fields that hold their default."""

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


def pack(value: BaseModel, *, omit_defaults: bool = False) -> RawValue:
    data = value.__pydantic_serializer__.to_json(
        value, exclude_defaults=omit_defaults or isinstance(value, HistoryModel)
    )
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def unpack(kind: type[T] | UnionType, raw: RawValue) -> T:
    value: T = _adapter(cast(Hashable, kind)).validate_json(raw.payload.data)
    return value


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
