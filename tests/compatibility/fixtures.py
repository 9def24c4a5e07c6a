"""Saving a release's database and histories, and loading them. Earlier releases can import this too."""

import asyncio
import json

from alembic import command, config
from sqlalchemy import MetaData
from temporalio.client import WorkflowHistory

from surecall.store.database import Store
from surecall.store.tables import REVISION, TEXT_INDEX, VERSION_TABLE


def dump(connection):
    tables = MetaData()
    tables.reflect(connection)
    return {
        name: [
            {key: {"hex": value.hex()} if isinstance(value, bytes) else value for key, value in row._mapping.items()}
            for row in connection.execute(table.select())
        ]
        for name, table in tables.tables.items()
        if name != VERSION_TABLE and not name.startswith(TEXT_INDEX)
    }


def _without_machine(value):
    """Stack traces and worker identities name the machine that recorded."""
    if isinstance(value, dict):
        return {key: _without_machine(item) for key, item in value.items() if key not in ("stackTrace", "identity")}
    return [_without_machine(item) for item in value] if isinstance(value, list) else value


def _write(path, value):
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


async def save(folder, temporal, store, **more):
    (folder / "histories").mkdir(parents=True)
    await asyncio.sleep(2)  # the list of workflows lags behind them
    executions = sorted([each async for each in temporal.list_workflows()], key=lambda each: each.start_time)
    for place, each in enumerate(executions):
        history = await temporal.get_workflow_handle(each.id, run_id=each.run_id).fetch_history()
        events = _without_machine(history.to_json_dict())
        _write(folder / f"histories/{place:02}-{each.id[:40]}.json", {"workflow_id": each.id, **events})
    _write(folder / "database.json", {"revision": REVISION, **more, "tables": await store.read(dump)})


def recorded_database(folder):
    return json.loads((folder / "database.json").read_text(encoding="utf-8"))


def _restore(connection, recorded):
    if connection.dialect.name != "sqlite":  # loading the migrations can take longer than a transaction may be idle
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "surecall.store:migrations")
    command.upgrade(settings, recorded["revision"])
    then = MetaData()
    then.reflect(connection)
    for name, rows in recorded["tables"].items():
        for row in rows:
            values = {
                key: bytes.fromhex(value["hex"]) if isinstance(value, dict) else value for key, value in row.items()
            }
            connection.execute(then.tables[name].insert(), values)


async def restore(database_url, recorded):
    """Leaves the store at the revision that it was recorded at."""
    old = Store(database_url)
    await old.write(_restore, recorded)
    await old.close()


async def replay_failures(replayer, folder):
    async def histories():
        for path in paths:
            recorded = json.loads(path.read_text(encoding="utf-8"))
            yield WorkflowHistory.from_json(recorded.pop("workflow_id"), recorded)

    paths = sorted(folder.glob("histories/*.json"))
    assert paths
    async with replayer.workflow_replay_iterator(histories()) as replays:
        failures = [each.replay_failure async for each in replays]
    return {path.name: failure for path, failure in zip(paths, failures, strict=True) if failure}
