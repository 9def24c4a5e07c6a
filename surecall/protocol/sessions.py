"""The JSON that another loop exchanges with a `ToolSession`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, StringConstraints
from pydantic_core import to_json

from surecall.protocol.payloads import (
    SUCCEEDED,
    Caller,
    Effect,
    Incoming,
    Name,
    Outcome,
    Pending,
    Tenant,
    Would,
    tool_error_text,
)


class SessionRequest(Caller):
    """Starts `ToolSession`."""

    tenant: Tenant = ""
    read_only: bool = False
    turnless: bool = False  # for a loop that shows neither the user's words nor its turns, as over MCP


class SessionCall(Incoming):
    """The update `call`."""

    tool: Name
    arguments: dict[str, Any] = {}
    id: Annotated[str, StringConstraints(max_length=256)] = ""  # sent again, it gives the same call
    call_id: Annotated[str, StringConstraints(max_length=64)] = ""  # of a call with no `id` that answered `waiting`
    nonce: Annotated[str, StringConstraints(max_length=64)] = ""  # the same each time that such a call is sent
    detach: bool = False  # answer `waiting` once the call waits, in place of holding the update open


class CallReply(BaseModel):
    call_id: str
    outcome: Outcome | Literal["waiting"]
    result: Any = None
    error: str = ""
    note: str = ""  # what the runtime adds for the model, such as that the result is cut
    repeat_of: str = ""
    attached: str = ""  # the stored message that holds the result's images and documents, if it has any
    pending: Pending | None = None  # what a call that is `waiting` waits for, where it is known
    would: Would | None = None
    needs_receipt: bool = False  # a turnless session keeps it until the signal `delivered`

    @property
    def text(self) -> str:
        """What to tell a model."""
        if self.outcome == "waiting":
            return (
                "This call has not ended yet. Tell the user that it waits. The same call, made again, gets its result."
            )
        if self.outcome == "dry_run":
            return f"{self.error} {self.note}".strip()
        if self.outcome not in SUCCEEDED:
            return tool_error_text(self.outcome, f"{self.error} {self.note}".strip())
        shown = self.result if isinstance(self.result, str) else to_json(self.result).decode()
        return "\n\n".join(filter(None, [shown if shown.strip() else "(no output)", self.note]))


class ListedTool(BaseModel):
    name: str
    description: str  # as a model is given it
    parameters: dict[str, Any]
    effect: Effect
    idempotent: bool = False
    as_written: dict[str, Any] | None = None  # an imported schema, if `parameters` has its references written out
    mcp: dict[str, Any] = {}  # the other fields of its listing in MCP, such as `annotations`


class ToolPage(BaseModel):
    tools: list[ListedTool]
    next_offset: int | None = None
