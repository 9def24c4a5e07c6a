"""From an MCP result to the plain value that a tool of one's own would return."""

from typing import Any

from mcp import types

from surecall._utils.text import dumps, structured
from surecall.protocol.errors import ToolError


def plain_result(result: types.CallToolResult) -> Any:
    parts = [part for part in map(_plain_part, result.content) if part != ""]
    data = result.structured_content
    if data is not None:
        if isinstance(data, dict) and list(data) == ["result"]:  # how the SDKs wrap what is not an object
            data = data["result"]
        # Servers repeat the structured part as text for older clients: whole, or an item at a time.
        members = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
        copies = {_spelling(copy) for copy in (result.structured_content, data, *members)}
        parts = [data, *(part for part in parts if _spelling(part) not in copies)]
    if result.is_error:
        text = "\n".join(part if isinstance(part, str) else dumps(part) for part in parts)
        raise ToolError(text or "The tool failed and gave no reason.")
    if not parts or parts == [""]:
        return "Done, with no output."
    return parts[0] if len(parts) == 1 else parts


def _spelling(value: Any) -> str:
    value = _parsed(value) if isinstance(value, str) else value
    return value if isinstance(value, str) else dumps(value, sort_keys=True)


def _plain_part(block: types.ContentBlock) -> Any:
    match block:
        case types.TextContent():
            return _parsed(block.text)
        case types.ResourceLink():
            return block.model_dump(include={"type", "uri", "name", "description", "mime_type"}, exclude_none=True)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return {"type": "resource", "uri": resource.uri, "content": _parsed(resource.text)}
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return {"type": "resource", "uri": blob.uri, **_left_out(blob.mime_type, blob.blob)}
        case types.ImageContent() | types.AudioContent():
            return {"type": block.type, **_left_out(block.mime_type, block.data)}


def _left_out(mime_type: str | None, base64: str) -> dict[str, Any]:
    return {"mime_type": mime_type, "bytes": len(base64.rstrip("=")) * 3 // 4, "note": "binary content is not shown"}


def _parsed(text: str) -> Any:
    """An object or a list becomes data, so that it can be paged. A lone `007` or `1.10` is text."""
    return structured(text, parse_constant=str)
