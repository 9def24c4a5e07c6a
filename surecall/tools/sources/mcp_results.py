"""From an MCP result to the plain value that a tool of one's own would return."""

import re
from typing import Any

from mcp import types

from surecall._utils.text import dumps
from surecall.protocol.attachments import media_type_of
from surecall.protocol.errors import ToolCrashed
from surecall.tools.attachments import take_attachments
from surecall.tools.sources.results import NO_OUTPUT, as_data, left_out, reported_failure

# All that the Python SDK and FastMCP say of a crash. To a deliberate error they add a colon and its words.
_CRASHED = re.compile(
    r"(?:Error (?:(?:executing|calling) tool|reading resource|creating resource from template) \S+ ?)*"
)


def plain_result(result: types.CallToolResult) -> Any:
    parts = [part for part in map(_plain_part, result.content) if part != ""]
    data = result.structured_content
    if data is not None:
        # The SDKs wrap what is not an object, and give the bare value as text.
        if isinstance(data, dict) and list(data) == ["result"] and data not in parts:
            data = data["result"]
        # Servers repeat the structured part as text for older clients: whole, or an item at a time.
        members = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
        copies = {_spelling(copy) for copy in (result.structured_content, data, *members)}
        parts = [data, *(part for part in parts if _spelling(part) not in copies)]
    if result.is_error:
        text = "\n".join(part if isinstance(part, str) else dumps(part) for part in take_attachments(parts)[0])
        if _CRASHED.fullmatch(text := text.strip()):
            raise ToolCrashed(f"The tool crashed, and gave no reason. {text}".strip())
        raise reported_failure(text)
    if not parts or parts == [""]:
        return NO_OUTPUT
    return parts[0] if len(parts) == 1 else parts


def _spelling(value: Any) -> str:
    value = as_data(value) if isinstance(value, str) else value
    return value if isinstance(value, str) else dumps(value, sort_keys=True)


def _plain_part(block: types.ContentBlock) -> Any:
    match block:
        case types.TextContent():
            return as_data(block.text)
        case types.ResourceLink():
            return block.model_dump(include={"type", "uri", "name", "description", "mime_type"}, exclude_none=True)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return {"type": "resource", "uri": resource.uri, "content": as_data(resource.text)}
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob) if kind := media_type_of(blob.blob):
            return {"type": "file", "mime_type": kind, "data": blob.blob}  # the runtime makes an attachment of it
        case types.ImageContent() if kind := media_type_of(block.data):
            return {"type": "image", "mime_type": kind, "data": block.data}
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return {"type": "resource", "uri": blob.uri, **left_out(blob.mime_type, blob.blob)}
        case types.ImageContent() | types.AudioContent():
            return {"type": block.type, **left_out(block.mime_type, block.data)}
