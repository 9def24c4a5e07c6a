"""Calling a tool from a service's own workflow."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from surecall.protocol.payloads import SUCCEEDED

_MOST_PAGES = 40  # of 250 KB each. They are stored in the caller's history, which may hold 50 MB


async def call_tool(
    agent: str,
    tool: str,
    arguments: Mapping[str, Any] | None = None,
    *,
    user: str = "",
    roles: Sequence[str] = (),
    tenant: str = "",
    context: Mapping[str, Any] | None = None,
    dry_run: bool = False,
) -> Any:
    """Runs one of an agent's tools, with all its guards, as a child workflow, and returns the whole result as JSON.

    A call that fails or is refused raises an `ApplicationError` whose `type` is the error type.
    """
    request = {"tool": tool, "arguments": dict(arguments or {}), "user": user, "roles": list(roles)}
    stated = {name: value for name, value in (("tenant", tenant), ("context", context), ("dry_run", dry_run)) if value}
    result = await workflow.execute_child_workflow(
        "ToolRun",
        request | stated,
        task_queue=agent,
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        static_summary=tool,
    )
    (call,) = result["calls"]
    if call["outcome"] not in SUCCEEDED:
        raise ApplicationError(f"{tool}: {call['error']}", type=call["outcome"], non_retryable=True)
    if not (handle := result.get("output_handle")):
        return result["output"]
    wanted, text = {"run_id": result["run_id"], "handle": handle, "offset": 0}, ""
    for _ in range(_MOST_PAGES):
        page = await workflow.execute_child_workflow("ReadOutput", wanted, task_queue=agent)
        wanted["offset"], text = page["next_offset"], text + page["text"]
        if wanted["offset"] is None:
            return json.loads(text)
    message = f"{tool} ran, but its result is over 10 MB. Read it in pages, with the workflow ReadOutput."
    raise ApplicationError(message, {**wanted, "offset": 0}, type="invalid_result", non_retryable=True)
