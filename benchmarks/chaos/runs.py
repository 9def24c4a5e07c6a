"""Starting a run and waiting for it, whatever happens to Temporal meanwhile."""

import asyncio
import contextlib
import json

from temporalio.service import RPCError

from surecall import RunFailed, SurecallError

LOST_AFTER_SECONDS = 300


async def see_through(client, id, replies, seconds=LOST_AFTER_SECONDS):
    """The run's result, or None if it is lost."""
    with contextlib.suppress(TimeoutError, RunFailed):
        async with asyncio.timeout(seconds):
            while True:
                with contextlib.suppress(RPCError):  # Temporal is restarting
                    await client.start(json.dumps(replies), id=id, user="customer")
                    break
                await asyncio.sleep(0.5)
            while True:
                try:
                    return await client.run(id).wait()
                except RunFailed as failure:
                    print(failure)
                    raise
                except (RPCError, SurecallError):
                    await asyncio.sleep(0.5)
    return None
