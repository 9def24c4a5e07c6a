"""Reading a batch's items from outside its run."""

from collections.abc import AsyncIterator

from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import BatchItem
from surecall.store import batches, runs
from surecall.store.tenants import TenantStore

_PAGE = 1000


async def find_batch(store: TenantStore, name: str) -> runs.StoredRun:
    run = await store.read(runs.find, name)
    if run is None or await store.read(batches.get, run.id) is None:
        raise SurecallError(f"there is no batch {name} in {store.location}")
    return run


async def items_of(name: str, tenant: str, database_url: str | None = None) -> AsyncIterator[BatchItem]:
    async with TenantStore.open(tenant, database_url) as store:
        run, after = await find_batch(store, name), 0
        while page := await store.read(batches.find, run.id, after=after, most=_PAGE):
            for item, outcome in page:
                yield item.as_shown(outcome)
            after = page[-1][0].number
