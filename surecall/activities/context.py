"""The extra inputs and outputs that the runtime's built-in tools have."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from surecall.protocol.context import ToolContext
from surecall.protocol.runs import RunRef
from surecall.store.database import Store
from surecall.tools.declaration import AnyTool


@dataclass(frozen=True, kw_only=True)
class CallContext(ToolContext):
    run: RunRef = field(repr=False)
    store: Store = field(repr=False, compare=False)
    find_tools: Callable[[str], Awaitable[list[AnyTool]]] = field(repr=False, compare=False)


@dataclass(frozen=True)
class Derived:
    """A result that is only as trustworthy as what it was made from."""

    data: Any
    trusted: bool | Sequence[str] = False
    own_arguments: Any = None
    note: str = ""
    loaded: tuple[str, ...] = ()
