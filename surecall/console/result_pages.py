"""A stored result, or a long value of an audit record: in pages, or as a download."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path, Query, Response
from fastapi.responses import PlainTextResponse
from sqlalchemy import Connection

from surecall._utils.text import dumps, encodable, structured
from surecall.console.access import SignedIn, Visit
from surecall.console.deciding import PathId
from surecall.console.rendering import render
from surecall.console.run_pages import readable
from surecall.store import audit, journal, result_parts
from surecall.store.runs import StoredRun
from surecall.tools.shaping import main_list
from surecall.web.errors import NOT_FOUND

NO_SUCH_PAGE = "There is no such page."
CHANGED = "This result is not the one that the audit recorded, so it is not shown."

PageNumber = Annotated[int, Query(ge=1)]

_PAGE_CHARS = 30_000
_PAGE_ROWS = 500
_MOST_COLUMNS = 12

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class Page:
    """Of a list's rows, or else of a text."""

    count: int  # of all pages
    text: str = ""
    rows: list[Any] | None = None
    first: int = 0
    total: int = 0
    path: tuple[str, ...] = ()  # to the list, in a result that holds more than that
    columns: tuple[str, ...] = ()


@router.get("/results/{run_id}/{handle}")
async def whole_result(
    visit: SignedIn, run_id: str, handle: PathId, page: PageNumber = 1, view: Literal["", "text", "file"] = ""
) -> Response:
    def load(connection: Connection) -> tuple[str, str] | None:
        """Only what the audit names, since nothing else is under the seal."""
        returned = (each for each in audit.records(connection, run.id) if each.data.get("handle") == handle)
        record, body = next(returned, None), result_parts.whole(connection, run.id, handle)
        if record is None or body is None:
            return None
        if record.data.get("whole_digest") not in (None, journal.digest_of(body)):
            raise HTTPException(409, CHANGED)
        return record.call_id, body.decode(errors="replace")

    run = await readable(visit, run_id)
    if (found := await visit.store.read(load)) is None:
        raise HTTPException(404, NOT_FOUND)
    return await _show(visit, run, *found, page, view)


@router.get("/records/{run_id}/{seq}/{field}")
async def whole_value(
    visit: SignedIn,
    run_id: str,
    seq: Annotated[int, Path(ge=1, lt=2**31)],
    field: Literal["arguments", "result", "text"],
    page: PageNumber = 1,
    view: Literal["", "text", "file"] = "",
) -> Response:
    run = await readable(visit, run_id)
    found = await visit.store.read(audit.records, run.id, seq - 1, 1)
    if not found or field not in found[0].data:
        raise HTTPException(404, NOT_FOUND)
    value = found[0].data[field]
    return await _show(visit, run, f"record-{seq}", value if isinstance(value, str) else dumps(value), page, view)


async def _show(visit: Visit, run: StoredRun, anchor: str, text: str, number: int, view: str) -> Response:
    if view == "file":
        name = "result.json" if text.startswith(("[", "{")) else "result.txt"
        return PlainTextResponse(encodable(text), headers={"Content-Disposition": f'attachment; filename="{name}"'})
    page = await asyncio.to_thread(_page, text, number, as_text=view == "text")
    if number > page.count:
        raise HTTPException(404, NO_SUCH_PAGE)
    return render(visit.request, "result.html", run=run, anchor=anchor, page=page, number=number)


def _page(text: str, number: int, *, as_text: bool) -> Page:
    path, items = ((), []) if as_text else main_list(structured(text))
    starts, used = [0], 0
    for place, item in enumerate(items):
        if (length := len(dumps(item))) > _PAGE_CHARS:
            items = []
            break
        if used + length > _PAGE_CHARS or place - starts[-1] == _PAGE_ROWS:
            starts, used = [*starts, place], 0
        used += length
    if len(items) < 2:
        return Page(max(1, -(-len(text) // _PAGE_CHARS)), text[(number - 1) * _PAGE_CHARS : number * _PAGE_CHARS])
    first, end = [*starts, len(items), len(items)][min(number - 1, len(starts)) :][:2]
    rows = items[first:end]
    names = dict.fromkeys(name for row in rows for name in row) if all(isinstance(row, dict) for row in rows) else {}
    return Page(len(starts), "", rows, first, len(items), path, tuple(names) if len(names) <= _MOST_COLUMNS else ())
