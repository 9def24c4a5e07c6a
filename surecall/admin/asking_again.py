"""Having a run check a waiting call again, when the store shows something that its approvers were not told."""

import asyncio
import contextlib
from collections.abc import Sequence
from datetime import timedelta

from temporalio.client import Client
from temporalio.service import RPCError

from surecall.protocol.packing import pack
from surecall.protocol.payloads import Waiting
from surecall.protocol.signals import RECHECK_SIGNAL, Recheck
from surecall.store import current_facts, pending
from surecall.store.tenants import TenantStore

_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.2)  # for the run's answer. Without one, the write's last check still asks again


async def ask_again_if_stale(temporal: Client, store: TenantStore, calls: Sequence[Waiting]) -> bool:
    """Returns whether any run was asked. Each piece of news is sent once, however many people look at the call."""
    ids = [call.call_id for call in calls if call.kind == "approval"]
    marks = await store.read(lambda connection: {id: current_facts.news(connection, id) for id in ids}) if ids else {}
    stale = (_ask(temporal, store, call, mark) for call in calls if (mark := marks.get(call.call_id)))
    return any(await asyncio.gather(*stale))


async def _ask(temporal: Client, store: TenantStore, call: Waiting, mark: str) -> bool:
    if await store.read(pending.has_mark, call.call_id, mark):
        return False
    with contextlib.suppress(RPCError):
        handle, signal = temporal.get_workflow_handle(call.workflow_id), pack(Recheck(call_id=call.call_id))
        await handle.signal(RECHECK_SIGNAL, signal, rpc_timeout=timedelta(seconds=2))
        await store.write(pending.set_mark, call.call_id, mark)
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            if not await store.read(current_facts.news, call.call_id):
                break
    return True
