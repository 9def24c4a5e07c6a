"""Reading a large output through a worker, since a service may have no way to the store."""

import json
import math
import uuid
from typing import Any

from temporalio.client import Client

from surecall.client.requests import payload
from surecall.protocol.limits import MAX_OUTPUT_PAGES
from surecall.protocol.packing import unpack
from surecall.protocol.payloads import OutputPage, OutputRequest, RunResult


async def whole_output(temporal: Client, agent: str, result: RunResult) -> Any:
    """One workflow reads many pages. Its result could hold only one, so they are taken from its history."""
    from surecall.store import histories

    wanted = {"run_id": result.run_id, "handle": result.output_handle, "pages": MAX_OUTPUT_PAGES}
    pages: list[OutputPage] = []
    offset = 0
    while True:
        request, id = payload(OutputRequest, **wanted, offset=offset), f"output-{uuid.uuid4().hex}"
        handle = await temporal.start_workflow("ReadOutput", request, id=id, task_queue=agent)
        offset = (await handle.result())["next_offset"]
        execution = histories.Execution(0, 0, id, handle.result_run_id or "", agent, "ReadOutput")
        pages += [unpack(OutputPage, each) async for each in histories.activity_results(temporal, execution)]
        if offset is None:
            return json.loads("".join(page.text for page in sorted(pages, key=lambda it: it.next_offset or math.inf)))
