"""Finds the images and documents in a tool's result, so that a model sees them in place of their Base64."""

from typing import Any

from pydantic import ValidationError

from surecall.protocol.attachments import Attachment, media_type_of
from surecall.protocol.limits import MAX_ATTACHED_BYTES, MAX_ATTACHMENTS

MAX_FILE_BYTES = 3_750_000  # 5 MB as Base64, which is the most that Anthropic takes
_DEPTH = 3
MOST_SEARCHED_ITEMS = 100  # a big result is a table, and is not searched


def take_attachments(data: Any) -> tuple[Any, tuple[Attachment, ...]]:
    """The result with a short description in the place of each file, and the files that a model can be shown."""
    taken: list[Attachment] = []

    def visit(value: Any, depth: int) -> Any:
        if not isinstance(value, dict | list) or depth > _DEPTH or len(value) > MOST_SEARCHED_ITEMS:
            return value
        if isinstance(value, list):
            return [visit(item, depth + 1) for item in value]
        if (file := _file_in(value)) is None:
            return {key: visit(item, depth + 1) for key, item in value.items()}
        kind = "image" if file.media_type.startswith("image/") else "file"
        return {"type": kind, "mime_type": file.media_type, "bytes": file.size, "note": _take(file, taken)}

    described = visit(data, 0)
    return described, tuple(taken)


def _file_in(value: dict[str, Any]) -> Attachment | None:
    """One with a URL stays text: a tool's result must not make the provider fetch an address."""
    match value:
        case {"media_type": str(kind), "data": str(data), "url": None} if (
            value.keys() <= Attachment.model_fields.keys()
        ):
            pass
        case {"type": "image" | "file", "mime_type": str(kind), "data": str(data)}:  # MCP
            pass
        case {"type": "image", "mimeType": str(kind), "data": str(data)}:
            pass
        case {"type": "image" | "file", "mime_type": str(kind), "base64": str(data)}:  # LangChain
            pass
        case {"type": "image" | "document", "source": {"media_type": str(kind), "data": str(data)}}:  # Anthropic
            pass
        case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith("data:"):  # OpenAI
            kind, _, data = url.removeprefix("data:").partition(";base64,")
        case _:
            return None
    try:
        return Attachment(media_type=kind, data=data)
    except ValidationError:
        return None


def _take(file: Attachment, taken: list[Attachment]) -> str:
    known = media_type_of(file.data or "")
    if not known and not file.media_type.startswith("text/"):
        return "binary content is not shown"
    if file.size > MAX_FILE_BYTES:
        return f"it is not shown, since it is larger than {MAX_FILE_BYTES:,} bytes"
    if len(taken) == MAX_ATTACHMENTS or sum(each.size for each in (*taken, file)) > MAX_ATTACHED_BYTES:
        return "it is not shown, since the result has too many files"
    taken.append(file.model_copy(update={"media_type": known}) if known else file)
    return f"it is attachment {len(taken)}"
