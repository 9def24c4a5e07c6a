"""A session's tools and replies, as MCP writes them."""

from collections.abc import Sequence
from urllib.parse import quote

from mcp import types

from surecall._utils.settings import Settings
from surecall.protocol.attachments import Attachment
from surecall.protocol.sessions import CallReply, ListedTool

_AGAIN = "Do not say that it is done. To get its result, make exactly the same call again: it will not run twice."
_WAITS_FOR = {
    "approval": "It has not run, and waits for a person's approval",
    "unknown_outcome": "Nobody knows yet whether it took effect, and it waits for a person to find out",
    "question": "It waits for the user's answer",
    "external": "It has started, and waits for its result from another system",
}


def as_tool(tool: ListedTool) -> types.Tool:
    """The hints come from the declaration that the guards enforce, never from the server behind the tool."""
    reads = tool.effect == "read"
    hints = types.ToolAnnotations(
        read_only_hint=reads, destructive_hint=tool.effect == "dangerous", idempotent_hint=reads or tool.idempotent
    )
    schema = {**(tool.as_written or tool.parameters), "type": "object"}
    return types.Tool(name=tool.name, description=tool.description, input_schema=schema, annotations=hints)


def ended(reply: CallReply, files: Sequence[Attachment] = ()) -> types.CallToolResult:
    result = _result(reply, reply.text)
    result.content += [_as_content(file, f"{reply.call_id}/{place}") for place, file in enumerate(files, 1)]
    # Some clients show a model only the structured content, which would hide the note.
    if reply.outcome == "ok" and isinstance(reply.result, dict) and not reply.note:
        result.structured_content = reply.result
    return result


def still_waiting(reply: CallReply, session_id: str) -> types.CallToolResult:
    """The link needs a sign-in, so a model that follows it can decide nothing."""
    page = f"calls/{reply.pending.call_id}" if reply.pending else f"runs/{quote(session_id)}"
    state = _WAITS_FOR[reply.pending.kind] if reply.pending else "It may be running or waiting"
    link = f"{Settings().console_address}/{page}"
    text = f"WAITING: this call has not ended. {state}. Give the user this link: {link}\n{_AGAIN}"
    return _result(reply, text, link=link)


def no_reply(cause: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=f"The call got no answer: {cause}")], is_error=True)


def _result(reply: CallReply, text: str, **more: str) -> types.CallToolResult:
    facts = {"outcome": reply.outcome, "call_id": reply.call_id, "repeat_of": reply.repeat_of, **more}
    meta = {f"surecall/{name}": value for name, value in facts.items() if value}
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=reply.outcome != "ok", _meta=meta)


def _as_content(file: Attachment, name: str) -> types.ContentBlock:
    if file.media_type.startswith("image/"):
        return types.ImageContent(data=file.data or "", mime_type=file.media_type)
    blob = types.BlobResourceContents(uri=f"surecall://files/{name}", mime_type=file.media_type, blob=file.data or "")
    return types.EmbeddedResource(resource=blob)
