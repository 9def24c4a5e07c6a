"""The extra inputs and outputs that the runtime's built-in tools have."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from surecall.protocol.context import ToolContext
from surecall.protocol.runs import RunRef


@dataclass(frozen=True, kw_only=True)
class CallContext(ToolContext):
    run: RunRef = field(repr=False)


@dataclass(frozen=True)
class Derived:
    """A result that is only as trustworthy as what it was made from."""

    data: Any
    trusted: bool | Sequence[str] = False
    own_arguments: Any = None
    note: str = ""
    loaded: tuple[str, ...] = ()
