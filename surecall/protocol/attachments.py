"""Files that go with a user's message, or with a tool's result."""

import base64
import re
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

_MEDIA_TYPE = re.compile(r"[a-z0-9][\w.+-]{0,60}/[a-z0-9][\w.+-]{0,126}", re.ASCII)
_URL = re.compile(r"https?://[^\s/?#]+\S*", re.IGNORECASE)
_URL_SAFE_ALPHABET = str.maketrans("-_", "+/")
TEXTS = ("text/", "application/json", "application/xml", "application/yaml")
_MARKS = (((b"\xff\xfe\0\0", b"\0\0\xfe\xff"), "utf-32"), ((b"\xff\xfe", b"\xfe\xff"), "utf-16"))
_SIGNATURES = {
    re.compile(rb"\x89PNG\r\n\x1a\n"): "image/png",
    re.compile(rb"\xff\xd8\xff"): "image/jpeg",
    re.compile(rb"GIF8[79]a"): "image/gif",
    re.compile(rb"RIFF.{4}WEBP", re.DOTALL): "image/webp",
    re.compile(rb"%PDF-"): "application/pdf",
}


def media_type_in(content: bytes) -> str | None:
    """Of an image or a PDF file, by its first bytes."""
    return next((kind for signature, kind in _SIGNATURES.items() if signature.match(content)), None)


def media_type_of(data: str) -> str | None:
    """The same, for Base64."""
    try:
        return media_type_in(base64.b64decode(data[:16], altchars="-_"))
    except ValueError:
        return None


def text_in(content: bytes) -> str | None:
    """A file's text as its writer saw it. None if it is no text, or its encoding would have to be guessed."""
    encoding = next((name for marks, name in _MARKS if content.startswith(marks)), "utf-8-sig")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


class Attachment(BaseModel):
    """Has either `data`, as Base64 or as bytes, or a `url`, which only the model's provider fetches."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    media_type: str
    data: str | None = Field(default=None, repr=False)
    url: str | None = Field(default=None, max_length=8192, repr=False)
    name: str | None = Field(default=None, max_length=256)

    @field_validator("media_type")
    @classmethod
    def _names_a_type(cls, media_type: str) -> str:
        media_type = media_type.partition(";")[0].strip().lower()
        if not _MEDIA_TYPE.fullmatch(media_type):
            raise ValueError("give a media type, such as image/png or application/pdf")
        return "image/jpeg" if media_type == "image/jpg" else media_type

    @field_validator("data", mode="before")
    @classmethod
    def _as_plain_base64(cls, data: Any) -> Any:
        """Encoders differ in line breaks, padding and alphabet. Providers take only one form."""
        if isinstance(data, str):
            text = "".join(data.split()).rstrip("=").translate(_URL_SAFE_ALPHABET)
            try:
                data = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
            except ValueError:
                raise ValueError("it is not Base64. Give the encoded bytes alone, with no data: prefix") from None
        return base64.b64encode(data).decode() or None if isinstance(data, bytes | bytearray) else data

    @field_validator("url")
    @classmethod
    def _is_on_the_web(cls, url: str | None) -> str | None:
        if url and not (_URL.fullmatch(url) and url.isprintable()):
            raise ValueError("give an http or https address, or the file's content as `data`")
        return url or None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.data is None) == (self.url is None):
            raise ValueError("give either `data` or `url`")
        # A provider refuses a file that is not what it claims to be, and a file's name often misleads.
        if not self.media_type.startswith("text/") and (found := media_type_of(self.data or "")):
            vars(self)["media_type"] = found
        return self

    @property
    def size(self) -> int:
        """In bytes. It is 0 for a URL."""
        return 0 if self.data is None else len(self.data) * 3 // 4 - self.data[-2:].count("=")
