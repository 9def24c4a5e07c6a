"""Finding the run that an undo or a resume names."""

from surecall.activities.runtime import Runtime
from surecall.protocol.errors import SurecallError
from surecall.store import runs
from surecall.store.runs import StoredRun


async def find_top_run(runtime: Runtime, name: str, tenant: str, verb: str) -> StoredRun:
    run = (await runtime.store.read(runs.latest_by_tenant, name)).get(tenant)
    if run is None:
        raise SurecallError(
            f"there is no run {name} in {runtime.store.location}: check its id, its tenant and SURECALL_DATABASE_URL"
        )
    if run.id != run.root_id:
        raise SurecallError(f"{name} worked for another run: {verb} that one, {run.root_id}")
    return run
