"""Calling a tool from a service's own workflow."""

from collections.abc import Mapping, Sequence
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError


async def call_tool(
    agent: str, tool: str, arguments: Mapping[str, Any] | None = None, *, user: str = "", roles: Sequence[str] = ()
) -> Any:
    """Runs one of an agent's tools, with all its guards, as a child workflow, and returns the result as JSON.

    A call that fails or is refused raises an `ApplicationError` whose `type` is the error type.
    """
    result = await workflow.execute_child_workflow(
        "ToolRun",
        {"tool": tool, "arguments": dict(arguments or {}), "user": user, "roles": list(roles)},
        task_queue=agent,
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        static_summary=tool,
    )
    (call,) = result["calls"]
    if call["outcome"] != "ok":
        raise ApplicationError(f"{tool}: {call['error']}", type=call["outcome"], non_retryable=True)
    return result["output"]
