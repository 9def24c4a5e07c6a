"""The files that a person attaches. Each reaches the model as they saw it, or they are told why it cannot."""

import mimetypes
from collections.abc import Sequence

from fastapi import HTTPException
from starlette.datastructures import UploadFile

from surecall._utils.text import clip
from surecall.protocol.attachments import TEXTS, Attachment, media_type_in, text_in
from surecall.protocol.limits import MAX_ATTACHMENTS
from surecall.protocol.reasons import Reason, reason

MOST_BYTES = 700_000  # of one message's files. As Base64 they leave room for its text in a request
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # the chat shows these


class Unusable(HTTPException):
    def __init__(self, cause: Reason) -> None:
        super().__init__(422, str(cause))
        self.cause = cause


async def attachments_of(files: Sequence[UploadFile | str]) -> list[Attachment]:
    """A form that was kept during a sign-in has only the names of its files."""
    if names := [each for each in files if isinstance(each, str) and each]:
        raise Unusable(reason("file.not_kept", name=names[0]))
    chosen = [each for each in files if isinstance(each, UploadFile) and each.filename]
    if len(chosen) > MAX_ATTACHMENTS or sum(each.size or 0 for each in chosen) > MOST_BYTES:
        raise Unusable(too_much())
    return [_attachment(clip(each.filename or "", 200), await each.read()) for each in chosen]


def too_much() -> Reason:
    return reason("file.too_much", count=MAX_ATTACHMENTS, kilobytes=MOST_BYTES // 1000)


def _attachment(name: str, content: bytes) -> Attachment:
    """It goes by the content, since a browser on Windows calls a CSV file a spreadsheet."""
    if not content:
        raise Unusable(reason("file.empty", name=name))
    if (media_type := media_type_in(content)) is None:
        named = mimetypes.guess_type(name)[0] or ""
        if text_in(content) is None:
            raise Unusable(reason("file.not_utf8" if named.startswith(TEXTS) else "file.unreadable", name=name))
        media_type = named if named.startswith(TEXTS) else "text/plain"
    return Attachment.model_validate({"media_type": media_type, "data": content, "name": name})
