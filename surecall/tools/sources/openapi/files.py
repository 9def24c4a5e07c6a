"""A file in a request. A model can only write text, so it gives any other bytes in Base64."""

import base64
import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any

from surecall.protocol.attachments import media_type_in

BYTES = "application/octet-stream"
_TEXT_TYPE = re.compile(r"text/|.*[/+-](?:json|ndjson|jsonl|json-seq|xml|yaml|csv|sql|graphql|javascript)\Z")
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,")
_BASE64 = re.compile(r"(?:[\w+/-]{60,}\r?\n)*[\w+/-]*={0,2}\s*", re.ASCII)
_UNMISTAKABLE = 16  # a shorter word, such as `test`, is Base64 too


def is_text(media_type: str) -> bool:
    return _TEXT_TYPE.match(media_type.partition(";")[0].strip()) is not None


def is_encoded(schema: Mapping[str, Any]) -> bool:
    """Whether the API itself wants Base64."""
    return schema.get("format") in ("byte", "base64") or "contentEncoding" in schema


def how_to_give(name: str, media_types: Sequence[str]) -> str:
    if media_types and all(map(is_text, media_types)):
        return ""
    return (
        f"Give {name} as plain text, or in Base64 if it is binary."
        if _may_be_text(media_types)
        else f"Give {name} in Base64."
    )


def read_file(value: str, media_types: Sequence[str]) -> tuple[bytes, str]:
    """Its bytes, and the one of `media_types` that it has. Raises `ValueError`, with the rule that the value breaks."""
    if media_types and all(map(is_text, media_types)):
        return value.encode(), media_types[0].replace("text/*", "text/plain")
    marked = _DATA_URL.match(value)
    letters = value[marked.end() :] if marked else value
    if not marked and _may_be_text(media_types):
        if not value.strip() or not _BASE64.fullmatch(value):
            return value.encode(), _concrete([*filter(is_text, media_types), *media_types])
        if len(value) < _UNMISTAKABLE and "=" not in value:
            raise ValueError("could be text or Base64: give it in Base64, with data:;base64, before it")
    try:
        letters = "".join(letters.splitlines()).strip().rstrip("=")
        content = base64.b64decode(letters + "=" * (-len(letters) % 4), altchars="-_", validate=True)
    except ValueError:
        raise ValueError("must be the whole file in Base64") from None
    found = media_type_in(content)
    if found and any(fnmatch.fnmatchcase(found, each) for each in media_types or ["*"]):
        return content, found
    return content, _concrete(media_types)


def _may_be_text(media_types: Sequence[str]) -> bool:
    return not media_types or any(each in (BYTES, "*/*", "application/*") or is_text(each) for each in media_types)


def _concrete(media_types: Sequence[str]) -> str:
    return next((each for each in media_types if "*" not in each), BYTES)
