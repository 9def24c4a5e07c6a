"""Finding the run that an undo or a resume names."""

from surecall.activities.runtime import Runtime
from surecall.protocol.errors import SurecallError
from surecall.store import runs
from surecall.store.runs import StoredRun


async def find_top_run(runtime: Runtime, name: str, tenant: str | None, verb: str) -> StoredRun:
    found = await runtime.store.read(runs.latest_by_tenant, name)
    if tenant is None and len(found) > 1:
        raise SurecallError(f"several tenants have a run {name}: name the tenant")
    run = next(iter(found.values()), None) if tenant is None else found.get(tenant)
    if run is None:
        raise SurecallError(
            f"there is no run {name} in {runtime.store.location}: check its id and SURECALL_DATABASE_URL"
        )
    if run.id != run.root_id:
        raise SurecallError(f"{name} worked for another run: {verb} that one, {run.root_id}")
    return run
