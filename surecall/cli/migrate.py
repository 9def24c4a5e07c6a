"""`surecall migrate`."""

from surecall.cli.output import AsJson, say, say_json
from surecall.store.database import Store
from surecall.store.tables import REVISION


async def migrate(as_json: AsJson = False) -> None:
    """Bring the store's tables up to this release, as a worker does when it starts. Back up first: it is one-way."""
    async with Store(migrate=True) as store:
        if as_json:
            say_json({"database": store.location, "revision": REVISION})
        else:
            say(f"The database {store.location} is up to date, at revision {REVISION}.")
