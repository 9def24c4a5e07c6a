"""Starting a run and waiting for it, whatever happens to Temporal meanwhile."""

import asyncio
import json

from temporalio.service import RPCError

from surecall import RunFailed, SurecallError

LOST_AFTER_SECONDS = 900


async def persist(request, *arguments, **options):
    """Sends a request again while Temporal or the workers do not answer. The caller sets the time limit."""
    while True:
        try:
            return await request(*arguments, **options)
        except RPCError:
            pass
        except SurecallError as error:
            if not str(error).startswith("no worker answered"):
                raise
        await asyncio.sleep(0.5)


async def see_through(client, id, message, seconds=LOST_AFTER_SECONDS):
    """The run's result, or None if it is lost. The message is sent as JSON."""
    try:
        async with asyncio.timeout(seconds):
            run = await persist(client.start, json.dumps(message), id=id, user="customer")
            return await persist(run.wait)
    except (TimeoutError, RunFailed) as error:
        print(f"{id}: {error!r}")
        return None
