"""The client's way to the ledger. It goes to the store itself, so that no row passes through a Temporal history."""

import contextlib
from collections.abc import AsyncIterator, Callable, Generator
from datetime import UTC, date
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from surecall.protocol.errors import InvalidRequest, SurecallError
from surecall.protocol.ledger import Erasure, WriteRecord
from surecall.protocol.payloads import explain

if TYPE_CHECKING:
    from temporalio.client import Client

    from surecall.store.tenants import TenantStore


class Writes:
    """Await it for a list, or go through it with `async for`, which holds only a page at a time."""

    def __init__(self, read: Callable[[], AsyncIterator[WriteRecord]]) -> None:
        self._read = read

    def __aiter__(self) -> AsyncIterator[WriteRecord]:
        return self._read()

    def __await__(self) -> Generator[Any, None, list[WriteRecord]]:
        async def collect() -> list[WriteRecord]:
            return [each async for each in self]

        return collect().__await__()


@contextlib.asynccontextmanager
async def _workers_store(tenant: str, database_url: str | None) -> AsyncIterator["TenantStore"]:
    """A service often lacks the workers' setting, and an empty store of its own would say that nothing was written."""
    from surecall.store import behind
    from surecall.store.tenants import TenantStore

    async with TenantStore.open(None, database_url) as store:
        if not await store.read(behind.is_in_use):
            raise SurecallError(
                f"no worker has used the store {store.location}: set SURECALL_DATABASE_URL as the workers have it, "
                "or give database_url"
            )
        yield store.within(tenant)


async def read_writes(tenant: str, database_url: str | None, **given: str | date) -> AsyncIterator[WriteRecord]:
    from surecall.store import write_records

    try:
        filters = write_records.Filters(**{name: str(value) for name, value in given.items()})
    except ValidationError as error:
        raise InvalidRequest(f"refused: {explain(error)}") from None
    async with _workers_store(tenant, database_url) as store:
        async for page in write_records.pages(store, filters, UTC):
            for record in page:
                yield record


async def forget(
    temporal: "Client", tenant: str, database_url: str | None, user: str, mentioning: str, by: str, dry_run: bool
) -> Erasure:
    from surecall.admin.forgetting import Forgetting, subject_of

    subject = subject_of(user, mentioning)
    async with _workers_store(tenant, database_url) as store:
        return await Forgetting(temporal, store, subject, by, dry_run).run()
