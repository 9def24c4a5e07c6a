"""A write as the ledger lists it, and what an erasure reports."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

WriteState = Literal["running", "deferred", "happened", "failed", "in_doubt", "undone"]
ERASED = "[erased]"  # stands for a value that was pruned or forgotten


class WriteRecord(BaseModel):
    call_id: str
    run_id: str
    tenant: str
    user: str
    tool: str
    at: datetime = Field(description="When it was last sent.")
    state: WriteState
    arguments: dict[str, Any] = Field(description="What the tool got, with secrets masked.")
    result: Any = Field(description="What the tool returned, or why it failed. Null if there is neither.")
    approved_by: list[str]
    idempotency_key: str
    reference: str = Field(description="Of a deferred write.")
    release: str

    def value_at(self, field: str) -> Any:
        """`field` is a name above, or a path such as `arguments.lines.0.amount`. Gives None if there is nothing."""
        name, *path = field.split(".")
        value = getattr(self, name)
        for part in path:
            if isinstance(value, list) and part.isdecimal():
                value = value[int(part)] if int(part) < len(value) else None
            elif value != ERASED:
                value = value.get(part) if isinstance(value, dict) else None
        return value


def known_field(field: str) -> str:
    name, dot, _ = field.partition(".")
    if name not in WriteRecord.model_fields or (dot and name not in ("arguments", "result")):
        raise ValueError(f"name one of {', '.join(WriteRecord.model_fields)}, or a path such as arguments.amount")
    return field


class Erasure(BaseModel):
    """Each list of runs has their ids."""

    dry_run: bool = False
    deleted: list[str] = Field(default=[], description="The runs whose words are gone.")
    writes_kept: int = 0
    histories: int = Field(default=0, description="How many Temporal was told to delete.")
    open: list[str] = Field(default=[], description="Not erased, since they are still open.")
    in_doubt: list[str] = Field(default=[], description="Not erased, since a write of theirs is not settled.")
    unknown: list[str] = Field(default=[], description="Not erased: no end is recorded, and Temporal lacks them.")
    in_temporal: list[str] = Field(default=[], description="Histories that Temporal has yet to delete.")
    mentioned_in: list[str] = Field(default=[], description="Not erased, since the text may mean something else there.")
    still_in: dict[str, int] = Field(default={}, description="How many rows of each table still have the text.")
    has_account: bool = False
    not_reached: list[str] = []
