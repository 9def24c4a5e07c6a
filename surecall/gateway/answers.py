"""A session's tools and replies, as MCP writes them."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from mcp import types

from surecall._utils.settings import Settings
from surecall.models.schemas import plain_name, with_plain_names
from surecall.protocol.attachments import Attachment
from surecall.protocol.payloads import NO_ERROR
from surecall.protocol.sessions import CallReply, ListedTool

_AGAIN = "Do not say that it is done. To get its result, make exactly the same call again: it will not run twice."
_NOT_AS_PROMISED = "This call did succeed, so do not repeat it. But its result is not at hand in its usual form."
_OWN_META = ("surecall/", "io.modelcontextprotocol/")
_WAITS_FOR = {
    "approval": "It has not run, and waits for a person's approval",
    "unknown_outcome": "Nobody knows yet whether it took effect, and it waits for a person to find out",
    "question": "It waits for the user's answer",
    "external": "It has started, and waits for its result from another system",
}


def as_tool(tool: ListedTool) -> types.Tool:
    schema = with_plain_names(tool.parameters) if own_names(tool) else tool.as_written or tool.parameters
    fields = {"name": tool.name, "description": tool.description, "inputSchema": {**schema, "type": "object"}}
    return types.Tool.model_validate(tool.mcp | fields)


def own_names(tool: ListedTool) -> dict[str, str]:
    """Of the parameters that are listed under another name, since Claude's clients refuse one such as `DateSent<`."""
    return {plain_name(name): name for name in tool.parameters.get("properties", ()) if plain_name(name) != name}


def passed_on(reply: CallReply, original: Mapping[str, Any]) -> types.CallToolResult | None:
    """An MCP server's own result, with what the guards have to add. None if the call ended in another way."""
    result = types.CallToolResult.model_validate(original["result"])
    if reply.outcome != ("failed" if result.is_error else "ok"):
        return None
    theirs = {key: value for key, value in (result.meta or {}).items() if not key.startswith(_OWN_META)}
    result.meta = theirs | _facts(reply)
    if note := reply.note.removeprefix(original["needless_note"].strip()).strip():
        result.content.append(types.TextContent(text=note))
        if not original["has_schema"]:  # as in `ended`. With a schema, a client insists on it
            result.structured_content = None
    return result


def ended(reply: CallReply, files: Sequence[Attachment] = (), *, has_schema: bool = False) -> types.CallToolResult:
    result = _result(reply, reply.text)
    result.content += [_as_content(file, f"{reply.call_id}/{place}") for place, file in enumerate(files, 1)]
    if reply.outcome == "ok" and has_schema:
        # A client would drop a result that does not fit the schema, and with it the news that the call did happen.
        result.content.insert(0, types.TextContent(text=_NOT_AS_PROMISED))
        result.is_error = True
    elif reply.outcome == "dry_run":
        result.is_error = has_schema  # a client drops any other result that does not fit the schema
    # Some clients show a model only the structured content, which would hide the note.
    elif reply.outcome == "ok" and isinstance(reply.result, dict) and not reply.note:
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
    content: list[types.ContentBlock] = [types.TextContent(text=text)]
    return types.CallToolResult(content=content, is_error=reply.outcome not in NO_ERROR, _meta=_facts(reply, **more))


def _facts(reply: CallReply, **more: str) -> dict[str, Any]:
    facts = {
        "outcome": reply.outcome,
        "call_id": reply.call_id,
        "repeat_of": reply.repeat_of,
        "would": reply.would,
        **more,
    }
    return {f"surecall/{name}": value for name, value in facts.items() if value}


def _as_content(file: Attachment, name: str) -> types.ContentBlock:
    if file.media_type.startswith("image/"):
        return types.ImageContent(data=file.data or "", mime_type=file.media_type)
    blob = types.BlobResourceContents(uri=f"surecall://files/{name}", mime_type=file.media_type, blob=file.data or "")
    return types.EmbeddedResource(resource=blob)
