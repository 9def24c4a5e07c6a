"""The whole of a result that was cut. A long list is several artifacts, each of which ends between two items.

The first has the handle as its id, and is stored last, with the result's record. Without it there is no result.
"""

from sqlalchemy import Connection, LargeBinary, delete, func, select

from surecall.protocol.limits import MAX_RESULT_BYTES, PART_BYTES
from surecall.protocol.payloads import OutputRequest
from surecall.store.database import insert_new
from surecall.store.tables import artifacts, runs

OUTPUT_PREFIX = "o"  # of the artifacts that hold a direct call's whole output, as JSON
_MOST_PARTS = MAX_RESULT_BYTES // PART_BYTES + 1


def part_id(handle: str, number: int) -> str:
    return f"{handle}.{number}" if number else handle


def _ids(handle: str) -> list[str]:
    return [part_id(handle, number) for number in range(_MOST_PARTS)]


def add(connection: Connection, run_id: str, id: str, body: bytes) -> None:
    insert_new(connection, artifacts, {"id": id, "run_id": run_id, "body": body})


def discard(connection: Connection, handle: str) -> None:
    connection.execute(delete(artifacts).where(artifacts.c.id.in_(_ids(handle))))


def sizes(connection: Connection, run_id: str | None, handle: str) -> dict[str, int]:
    """The parts' sizes in bytes, by their ids and in order. With a `run_id`, only that run's are found."""
    query = select(artifacts.c.id, func.length(artifacts.c.body), artifacts.c.run_id)
    rows = connection.execute(query.where(artifacts.c.id.in_(ids := _ids(handle))))
    found = {id: size for id, size, owner in rows if run_id in (None, owner)}
    return {id: found[id] for id in ids if id in found} if handle in found else {}


def load(connection: Connection, id: str) -> bytes:
    body: bytes = connection.execute(select(artifacts.c.body).where(artifacts.c.id == id)).scalar_one()
    return body


def whole(connection: Connection, run_id: str | None, handle: str) -> bytes | None:
    parts = [load(connection, id) for id in sizes(connection, run_id, handle)]
    return b"".join(parts) if parts else None


def output_page(connection: Connection, request: OutputRequest, size: int) -> bytes | None:
    """None unless that run, of that tenant if one is named, has stored an output under the handle."""
    tenant = [] if request.tenant is None else [runs.c.tenant == request.tenant]
    run_id = connection.execute(select(runs.c.id).where(runs.c.id == request.run_id, *tenant)).scalar()
    if not (
        run_id and request.handle.startswith(OUTPUT_PREFIX) and (parts := sizes(connection, run_id, request.handle))
    ):
        return None
    page, offset = b"", request.offset
    for id, length in parts.items():
        if offset < length and len(page) < size:
            piece = func.substr(artifacts.c.body, offset + 1, size - len(page), type_=LargeBinary)
            page += connection.execute(select(piece).where(artifacts.c.id == id)).scalar_one()
        offset = max(0, offset - length)
    return page
