"""The ledger: the Writes page, the same through the API, and erasure."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, field_validator

from surecall.admin.forgetting import Forgetting, subject_of
from surecall.console.access import SignedIn, Visit
from surecall.console.deciding import OTHER_TENANT
from surecall.console.forms import zone_named
from surecall.console.rendering import render
from surecall.protocol.ledger import Erasure, WriteRecord, known_field
from surecall.protocol.payloads import Incoming, Tenant
from surecall.store import pauses, runs, write_records
from surecall.store.inbox import CURSOR, Text
from surecall.store.recipients import ADMIN
from surecall.store.write_records import AMOUNT, STATES, Total, Totals
from surecall.web.errors import problems

_ON_A_PAGE = 50
_MOST_ADDED_UP = 20_000  # for the page, which must not keep its visitor waiting

Wait = Annotated[float, Query(ge=0, le=120, description="Seconds to wait until Temporal has deleted the histories.")]

router = APIRouter()


class Wanted(write_records.Filters):
    zone: Text = Field(default="", description="Of since and until, such as Asia/Shanghai. UTC by default.")


class Summed(Wanted):
    sum: Text = Field(default="", description=f"The field to add up, in place of {AMOUNT}.")

    @field_validator("sum")
    @classmethod
    def _is_a_field(cls, text: str) -> str:
        return text and known_field(text)


class Paged(Wanted):
    after: str = Field(default="", pattern=CURSOR, description="The field next of the page before.")
    limit: int = Field(default=1000, ge=1, le=1000)


class Shown(Summed):
    after: str = Field(default="", pattern=CURSOR)


class Forget(Incoming):
    user: Text = ""
    mentioning: Text = ""
    tenant: Tenant = Field(default="", description="Only the operator's staff may name another than their own.")
    dry_run: bool = False


class WriteList(BaseModel):
    writes: list[WriteRecord]
    next: str | None


def _pages(visit: Visit, wanted: Wanted) -> AsyncIterator[list[WriteRecord]]:
    return write_records.pages(visit.store, wanted, zone_named(wanted.zone), visit.person)


async def _page(visit: Visit, wanted: Paged | Shown, most: int, *, newest_first: bool = False) -> write_records.Page:
    which = await visit.store.read(write_records.conditions, wanted, zone_named(wanted.zone), visit.person)
    return await visit.store.read(
        write_records.page, which, wanted.state, wanted.after, most, newest_first=newest_first
    )


@router.get("/api/writes", responses=problems(401, 422), operation_id="listWrites")
async def list_writes(visit: SignedIn, wanted: Annotated[Paged, Query()]) -> WriteList:
    """The writes of the runs that this person may read, oldest first."""
    return WriteList(**vars(await _page(visit, wanted, wanted.limit)))


@router.get("/api/writes/totals", responses=problems(401, 422), operation_id="totalWrites")
async def total_writes(visit: SignedIn, wanted: Annotated[Summed, Query()]) -> list[Total]:
    """The number and the sum of those writes, for each tool, state and currency."""
    totals = Totals(wanted.sum or AMOUNT)
    async for page in _pages(visit, wanted):
        totals.add(page)
    return totals.rows


@router.get("/api/writes.csv", response_class=Response, responses=problems(401, 422), operation_id="exportWrites")
async def export_writes(visit: SignedIn, wanted: Annotated[Summed, Query()]) -> Response:
    """All those writes as a file for a spreadsheet. The field named by sum gets a column of its own."""

    async def file() -> AsyncIterator[str]:
        yield "\ufeff"  # without it, Excel does not read UTF-8
        async for text in write_records.as_csv(_pages(visit, wanted), wanted.sum):
            yield text

    headers = {"Content-Disposition": 'attachment; filename="writes.csv"'}
    return StreamingResponse(file(), media_type="text/csv", headers=headers)


@router.post("/api/erasures", responses=problems(401, 403, 422, 503), operation_id="forget")
async def forget(visit: SignedIn, wanted: Forget, wait: Wait = 45) -> Erasure:
    """Erase the words of a user's ended runs, or of those that mention a text. Needs the role admin."""
    visit.require(ADMIN)
    person, subject = visit.person, subject_of(wanted.user, wanted.mentioning)
    if (tenant := wanted.tenant or person.tenant) != person.tenant and not person.all_tenants:
        raise HTTPException(403, OTHER_TENANT)
    store = visit.store.within(tenant)
    return await Forgetting(visit.site.temporal, store, subject, person.name, wanted.dry_run, wait=wait).run()


@router.get("/writes", include_in_schema=False)
async def writes_page(visit: SignedIn, wanted: Annotated[Shown, Query()]) -> Response:
    found, totals, count = await _page(visit, wanted, _ON_A_PAGE, newest_first=True), Totals(wanted.sum or AMOUNT), 0
    if not wanted.after:
        async for page in _pages(visit, wanted):
            totals.add(page)
            if (count := count + len(page)) > _MOST_ADDED_UP:
                break
    shown: dict[str, Any] = {"totals": totals, "too_many": _MOST_ADDED_UP * (count > _MOST_ADDED_UP), "states": STATES}
    shown["is_behind"] = any(each.operator == pauses.BEHIND for each in await visit.pauses())
    shown["stored"] = await visit.store.read(runs.not_pruned, [each.run_id for each in found.writes])
    filters = wanted.model_dump(exclude={"after", "sum"}, exclude_defaults=True)
    return render(visit.request, "writes.html", found=found, wanted=wanted, filters=filters, **shown)
