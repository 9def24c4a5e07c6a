"""The tools that the runtime itself offers."""

import asyncio
from typing import Annotated, Any, cast

from pydantic import Field

from surecall._utils.text import clip
from surecall.activities.context import CallContext, Derived
from surecall.guards.grounding.trust import Trust
from surecall.protocol.calls import WITHDRAW_TOOL
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import ToolError
from surecall.store import result_parts, transcript
from surecall.tools.declaration import AnyTool, tool
from surecall.tools.stored_results import Aggregate, Reading


@tool(effect="read", timeout=120, max_chars=14_000)
async def read_result(
    ctx: ToolContext,
    handle: Annotated[str, Field(pattern=r"^\w{1,64}$")],
    offset: Annotated[int, Field(ge=0)] = 0,
    limit: Annotated[int, Field(ge=1, le=500)] = 50,
    search: str | None = None,
    where: dict[str, str | int | float | bool | None] | None = None,
    aggregate: Aggregate | None = None,
    field: str | None = None,
    group_by: str | None = None,
) -> Any:
    """Page, search or aggregate the whole of an earlier result that was cut or removed. Totals are exact.

    Args:
        handle: The handle that the result named.
        offset: How many items to skip.
        limit: How many items to return.
        search: Keep the items that contain this text.
        where: Keep the items whose fields equal these values.
        aggregate: Work this out over all the items kept.
        field: The field to aggregate, or the only one to return. `a.b` names a nested field.
        group_by: Aggregate for each value of this field.
    """
    store = cast(CallContext, ctx).store
    if (source := await store.read(transcript.load_result, ctx.run_id, handle)) is None:
        raise ToolError(f"This run has no result with the handle {handle}.")
    reading = Reading(offset, limit, search, where, aggregate, field, group_by)
    parts = await store.read(result_parts.sizes, ctx.run_id, handle)
    if len(parts) > 1 and source.text.startswith("["):
        for id in parts:
            await asyncio.to_thread(reading.add_part, await store.read(result_parts.load, id))
    else:
        whole = await store.read(result_parts.whole, ctx.run_id, handle)
        await asyncio.to_thread(lambda: reading.add_whole(source.text if whole is None else whole.decode()))
    data = await asyncio.to_thread(reading.result)
    following = data.pop("next_offset", None)  # the model chooses this number, so it must ground nothing
    note = "" if following is None else f"[There are more: go on with offset={following}.]"
    trust = Trust.load(source.arguments)
    page = Trust([trust.own_arguments, search, where], trust.fields, trust.page_of or handle)
    return Derived(data, source.trusted, page.stored(), note)


@tool(effect="read")
async def search_tools(ctx: ToolContext, query: Annotated[str, Field(pattern=r"\S")]) -> Any:
    """Find more tools. Use when none of the tools here can do what is needed.

    Args:
        query: What the tool should do, in a few words.
    """
    tools = await cast(CallContext, ctx).find_tools(query)
    found = [{"name": each.name, "description": clip(each.description, 200)} for each in tools]
    note = "[These tools can now be called.]" if found else ""
    return Derived(found, note=note, loaded=tuple(each.name for each in tools))


@tool(effect="read")
async def withdraw_call(call_id: str) -> None:
    """Take back a call that still waits, so that it never runs. Use when the user no longer wants it.

    Args:
        call_id: The id that you were told when the call began to wait.
    """
    raise ToolError("No call of this run can be withdrawn.")  # in a conversation, the workflow takes this call


BUILT_INS: dict[str, AnyTool] = {"read_result": read_result, "search_tools": search_tools, WITHDRAW_TOOL: withdraw_call}
