"""Payloads as plain JSON, whichever data converter the Temporal client has."""

import functools
import hashlib
from collections.abc import Hashable
from types import UnionType
from typing import Any, TypeVar, cast

from pydantic import BaseModel, Field, TypeAdapter
from temporalio.api.common.v1 import Payload
from temporalio.common import Priority, RawValue

from surecall.protocol.errors import UnreadablePayload

T = TypeVar("T")

_PLAIN_ENCODINGS = {b"", b"json/plain", b"json/protobuf", b"binary/null", b"binary/plain", b"binary/protobuf"}
FORMAT = "surecall-format"  # a payload's metadata has this key from release 0.3 on
CAME_UNENCODED = "surecall-unencoded"  # a codec adds this key to a payload that it would have encoded
_PUBLIC = {"encoding": b"json/plain"}
_INTERNAL = {**_PUBLIC, FORMAT: b"3"}


class HistoryModel(BaseModel):
    """A model that is serialized without the fields that hold their default.

    Temporal's histories and the store record it. So a field may be added, with a default, and a default never changes.
    A field that is renamed needs an entry in `earlier_releases.py`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        """Pydantic would deep-copy an empty list or dict for each instance, which is slower than making a new one."""
        super().__init_subclass__(**options)
        for name in cls.__annotations__:
            if isinstance(default := vars(cls).get(name), list | dict) and not default:
                setattr(cls, name, Field(default_factory=type(default)))

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


def pack(value: BaseModel, *, omit_defaults: bool = False) -> RawValue:
    is_internal = isinstance(value, HistoryModel)
    data = value.__pydantic_serializer__.to_json(value, exclude_defaults=omit_defaults or is_internal)
    return RawValue(Payload(metadata=_INTERNAL if is_internal else _PUBLIC, data=data))


def unpack(kind: type[T] | UnionType, raw: RawValue) -> T:
    value: T = _adapter(cast(Hashable, kind)).validate_json(readable_data(raw.payload))
    return value


def readable_data(payload: Payload) -> bytes:
    """Returns a payload's bytes, or raises if it is encoded.

    In a workflow, that fails only the task, so another worker can take it.
    """
    if (encoding := payload.metadata.get("encoding", b"")) not in _PLAIN_ENCODINGS:
        raise UnreadablePayload(
            f"a run's data is encoded as {encoding[:40].decode(errors='replace')!a}, and this process has no codec "
            "for that: set SURECALL_CODEC as the other processes have it"
        )
    return payload.data


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def fair_share(tenant: str, *, is_bulk: bool = False) -> Priority:
    """Returns the priority with which Temporal serves tenants in turn. A fairness key may have at most 64 bytes."""
    key = hashlib.sha256(tenant.encode()).hexdigest()[:16] if tenant else None
    return Priority(priority_key=4 if is_bulk else None, fairness_key=key)  # the default is 3, and goes first
