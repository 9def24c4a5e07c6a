import uuid

from surecall.admin.sweeping import BATCH, MOST_CHECKS, Sweep
from surecall.notify import Waiting
from surecall.store import accounts, inbox, pending, tables
from surecall.store.tenants import TenantStore
from tests.support import eventually, on_both_databases, reset

LI = accounts.Person(name="li", roles=["finance", "legal"])


def made_up(call_id, approvers=("finance",), user="ann"):
    where = {"run_id": str(uuid.uuid4()), "workflow_id": call_id, "agent": "shop", "user": user, "request": ""}
    return Waiting(
        call_id=call_id, kind="approval", tool="refund", arguments={}, digest="d", approvers=approvers, **where
    )


async def listed(store):
    return [call.call_id for call in (await store.read(inbox.page, LI)).calls]


@on_both_databases
async def test_pages_hold_each_call_once_and_oldest_first(store):
    kinds = [(["finance", "legal"], "ann"), (["Legal"], ""), ([], "LI"), (["finance"], "Li"), (["fin%"], "ann")]
    calls = [made_up(f"c_{number:03}", *kinds[number % 5]) for number in range(100)]
    await store.write(lambda connection: [pending.put(connection, call) for call in calls])
    seen, after = [], ""
    for _ in range(3):
        page = await store.read(inbox.page, LI, after)
        seen, after = seen + page.calls, page.next
    assert (seen, after) == ([call for number, call in enumerate(calls) if number % 5 < 3], None)


async def test_calls_of_terminated_and_reset_runs_leave(shop, temporal, store):
    await shop.open()
    (_, alive), (terminated, _), (rewound, before_reset) = [await shop.ask() for _ in range(3)]
    await store.write(pending.put, made_up("c_elsewhere"))
    assert len(await listed(store)) == 4
    await temporal.get_workflow_handle(terminated.id).terminate()
    await reset(temporal, rewound, after_activities=0)
    after_reset, sweep = await shop.listed(rewound), Sweep(temporal, TenantStore(store, None))
    assert after_reset.call_id != before_reset.call_id

    async def swept():
        await sweep.step()
        return await listed(store) == [alive.call_id, after_reset.call_id]

    await eventually(swept, 20)
    assert await store.read(pending.get, "c_elsewhere")  # a wrong namespace must lose nothing


async def test_a_step_of_the_sweep_is_bounded(temporal, store):
    calls = [made_up(f"c_{number}") for number in range(BATCH + 1)]
    await store.write(lambda connection: [pending.put(connection, call) for call in calls])
    await Sweep(temporal, TenantStore(store, None)).step()
    hidden = tables.recipients.select().where(~tables.recipients.c.waits)
    assert len(await store.read(lambda connection: connection.execute(hidden).all())) == MOST_CHECKS
