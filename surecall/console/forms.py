"""Reading what a browser sends."""

from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo

from fastapi import Request

from surecall.web.errors import MAX_BODY_BYTES

_MAX_FIELDS = 100_000


async def posted_fields(request: Request) -> list[tuple[str, str]]:
    """Of a file, it gives only the name."""
    form = await request.form(max_fields=_MAX_FIELDS, max_part_size=MAX_BODY_BYTES)
    return [(name, value if isinstance(value, str) else value.filename or "") for name, value in form.multi_items()]


def zone_named(name: str) -> tzinfo:
    """The page's script fills in the visitor's. Without it, the pages show UTC too."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return UTC
