"""A stored result, or a long value of an audit record: in pages, or as a download."""

import asyncio
import bisect
import functools
import math
import operator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path, Query, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from surecall._utils.text import dumps, encodable, fold, structured
from surecall.console.access import SignedIn, Visit
from surecall.console.deciding import PathId
from surecall.console.rendering import render
from surecall.console.run_pages import readable
from surecall.store import audit, journal, result_parts
from surecall.store.inbox import Text
from surecall.store.runs import StoredRun
from surecall.tools.shaping import main_list
from surecall.web.errors import NOT_FOUND

NO_SUCH_PAGE = "There is no such page."
CHANGED = "This result is not the one that the audit recorded, so it is not shown."

_PAGE_CHARS = 30_000
_PAGE_ROWS = 500
_MOST_COLUMNS = 200
_HEADINGS = ("columns", "headers", "header", "fields")

router = APIRouter(include_in_schema=False)


class Wanted(BaseModel):
    page: int = Field(default=1, ge=1)
    view: Literal["", "text", "file"] = ""
    q: Text = ""  # only the rows that have all of these words
    row: int = Field(default=0, ge=0)  # the page begins with this one


@dataclass(frozen=True)
class Table:
    path: tuple[str, ...]  # to the list, in a result that holds more than that
    columns: list[str]  # none, if each row is one value
    rows: list[tuple[int, list[Any]]]  # each with its number
    total: int
    matches: int
    page: int
    pages: int


@router.get("/results/{run_id}/{handle}")
async def whole_result(visit: SignedIn, run_id: str, handle: PathId, wanted: Annotated[Wanted, Query()]) -> Response:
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
    return await _show(visit, run, *found, wanted)


@router.get("/records/{run_id}/{seq}/{field}")
async def whole_value(
    visit: SignedIn,
    run_id: str,
    seq: Annotated[int, Path(ge=1, lt=2**31)],
    field: Literal["arguments", "result", "text"],
    wanted: Annotated[Wanted, Query()],
) -> Response:
    run = await readable(visit, run_id)
    found = await visit.store.read(audit.records, run.id, seq - 1, 1)
    if not found or field not in found[0].data:
        raise HTTPException(404, NOT_FOUND)
    value = found[0].data[field]
    return await _show(visit, run, f"record-{seq}", value if isinstance(value, str) else dumps(value), wanted)


async def _show(visit: Visit, run: StoredRun, anchor: str, text: str, wanted: Wanted) -> Response:
    if wanted.view == "file":
        name = "result.json" if text.startswith(("[", "{")) else "result.txt"
        return PlainTextResponse(encodable(text), headers={"Content-Disposition": f'attachment; filename="{name}"'})
    table = None if wanted.view else await asyncio.to_thread(_table, text, wanted)
    page, pages = (table.page, table.pages) if table else (wanted.page, math.ceil(len(text) / _PAGE_CHARS) or 1)
    if page > pages:
        raise HTTPException(404, NO_SUCH_PAGE)
    text = text[(page - 1) * _PAGE_CHARS : page * _PAGE_CHARS]
    values = {"run": run, "anchor": anchor, "wanted": wanted, "table": table, "page": page, "pages": pages}
    return render(visit.request, "result.html", 200, text=text, **values)


def _table(text: str, wanted: Wanted) -> Table | None:
    path, headings, items = _rows_in(structured(text))
    lines = list(map(dumps, items))
    if len(items) < (1 if headings else 2) or max(map(len, lines)) > _PAGE_CHARS:
        return None
    words = fold(wanted.q).split()
    found = [place for place, item in enumerate(items) if not words or _has(item, words)]
    starts, used = [0], 0
    for count, place in enumerate(found):
        if used + len(lines[place]) > _PAGE_CHARS or count - starts[-1] == _PAGE_ROWS:
            starts, used = [*starts, count], 0
        used += len(lines[place])
    target = min(bisect.bisect_left(found, wanted.row - 1), max(len(found) - 1, 0))
    page = bisect.bisect(starts, target) if wanted.row else wanted.page
    first, end = [*starts, len(found), len(found)][min(page - 1, len(starts)) :][:2]
    shown = found[target if wanted.row else first : end]
    columns, rows = _cells([items[place] for place in shown], headings)
    numbered = [(place + 1, row) for place, row in zip(shown, rows, strict=True)]
    return Table(path, columns, numbered, len(items), len(found), page, len(starts))


def _rows_in(data: Any) -> tuple[tuple[str, ...], list[str], list[Any]]:
    """Its main list, with the headings that stand beside it, if there are any."""
    path, items = main_list(data)
    holder = functools.reduce(operator.getitem, path[:-1], data)
    headings = next((holder[name] for name in _HEADINGS if path and isinstance(holder.get(name), list)), None)
    for name, rows in holder.items() if headings else ():
        if isinstance(rows, list) and rows and all(isinstance(row, list) for row in rows):
            names = (each.get("name", each) if isinstance(each, dict) else each for each in headings or ())
            return (*path[:-1], name), list(map(str, names)), rows
    return path, [], items


def _has(item: Any, words: list[str]) -> bool:
    cells = item.values() if isinstance(item, dict) else item if isinstance(item, list) else [item]
    line = fold(" ".join(each if isinstance(each, str) else dumps(each) for each in cells))
    return all(word in line for word in words)


def _cells(items: list[Any], headings: list[str]) -> tuple[list[str], list[list[Any]]]:
    columns, rows = list[str](), items
    if all(isinstance(item, dict) for item in items):
        columns = list(dict.fromkeys(name for item in items for name in item))
        rows = [[item.get(name, "") for name in columns[:_MOST_COLUMNS]] for item in items]
    elif all(isinstance(item, list) for item in items):
        columns = [*headings, *(str(place + 1) for place in range(len(headings), max(map(len, items))))]
    return (columns, rows) if 0 < len(columns) <= _MOST_COLUMNS else ([], [[item] for item in items])
