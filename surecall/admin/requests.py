"""The request that a workflow was started with, from Temporal alone."""

from typing import Any

from temporalio.client import Client

from surecall.protocol.errors import SurecallError

_MUST_AGREE = {
    "ToolRun": ("call", ("tool", "arguments", "user", "dry_run")),
    "ToolSession": ("session", ("user", "roles", "context", "read_only", "dry_run", "turnless")),
}


async def first_request(temporal: Client, id: str) -> tuple[str, dict[str, Any]]:
    """With its workflow's type. For a child, and after a continue-as-new, it is made up from the run's state."""
    event = await anext(temporal.get_workflow_handle(id).fetch_history_events(page_size=1))
    started = event.workflow_execution_started_event_attributes
    request = next(iter(await temporal.data_converter.decode(started.input.payloads)), None)
    request = request if isinstance(request, dict) else {}
    if (started.continued_execution_run_id or started.parent_initiated_event_id) and "carried" in request:
        state = request["carried"]
        call: dict[str, Any] = next((each.get("progress", each)["call"] for each in state.get("open_calls", ())), {})
        request = {
            **state["run"],
            **state.get("session", {}),
            "tool": call.get("tool"),
            "arguments": call.get("arguments"),
        }
    return started.workflow_type.name, request


async def require_same_request(temporal: Client, id: str, workflow: str, request: dict[str, Any]) -> None:
    """An id that is used again must not pass off another run's result as this one's."""
    first_workflow, first = await first_request(temporal, id)
    takes_any_tenant = workflow == first_workflow and workflow in ("UndoRun", "ResumeRun") and "tenant" not in request
    if request.get("tenant", "") != (first.get("tenant") or "") and not takes_any_tenant:
        raise SurecallError(f"conflict: the id {id} is taken. Use another, such as one that starts with the tenant")
    if first_workflow != workflow:
        raise SurecallError(
            f"conflict: the id {id} was already used for a run of the type {first_workflow}. Use a new id"
        )
    noun, fields = _MUST_AGREE.get(workflow, ("", ()))
    if different := [name for name in fields if (request.get(name) or None) != (first.get(name) or None)]:
        raise SurecallError(
            f"conflict: the id {id} was already used for a {noun} that differs in {', '.join(different)}"
        )
