"""Checking the calls that another loop's model proposes, and listing the tools that it may be offered."""

from typing import Any

from temporalio import activity

from surecall._utils.text import dumps
from surecall.activities.built_ins import BUILT_INS
from surecall.activities.calls.checks.candidate import Checking
from surecall.activities.calls.planning import local_call_id, plan
from surecall.activities.runtime import Runtime
from surecall.core.write import Undone
from surecall.protocol.calls import Call
from surecall.protocol.messages import CheckProposal, ListTools, Replayed
from surecall.protocol.sessions import CallReply, ListedTool, ToolPage
from surecall.store import ledger, transcript
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.declaration import ChildRunTool
from surecall.tools.listing import mcp_fields
from surecall.tools.schema.parameters import Parameters, SchemaParameters

_ARGUMENT_BYTES = 4000  # in the history, so that all of a session's open calls fit one payload
_PAGE_BYTES = 200_000


async def check_proposal(runtime: Runtime, request: CheckProposal) -> Call | Replayed:
    run, request_id, store = request.run, request.request_id, runtime.store
    key = request_id.reply_key(request.call_id)
    sent = await store.read(ledger.get, request.write_id) if request.write_id else None
    is_undone = sent is not None and isinstance(sent.state, Undone)  # so its stored reply is no longer true
    if (
        (request_id.key or request.call_id)
        and not is_undone
        and (stored := await store.read(transcript.load_reply, key))
    ):
        return Replayed.model_validate_json(stored)
    has_secrets = any(tool.has_secrets for tool in runtime.tools.values())
    known = await store.read(transcript.known_secrets, run.root_id) if has_secrets else set()
    if sent and sent.call.request_id and sent.call.request_id.request != request_id.request:  # in an earlier session
        return Replayed(request=sent.call.request_id.request, reply=CallReply(call_id=sent.call.id, outcome="failed"))
    work = UnitOfWork(run, runtime.agent.name, request.once, activity.info().workflow_run_id or "")
    checking = Checking(runtime, work, _ARGUMENT_BYTES, secrets={*known}, step=request.step, request_id=request_id)
    checking.open_writes, checking.write_id = request.open_writes, request.write_id
    checking.recent_writes, checking.edited_to = request.recent_writes, request.edited_to
    id = local_call_id(request_id.key or run.lineage, request_id.request)
    call = await plan(checking, "proposal", request.tool, dumps(request.arguments), id=id)
    if found := checking.secrets - known:  # later calls, and the user's messages, are shown without them
        work.hide(found)
        work.entry("", 0, {"secrets": sorted(found)})
    await runtime.commit(run, work.save)
    return call


async def list_tools(runtime: Runtime, request: ListTools) -> ToolPage:
    await runtime.require_current(request.run)
    names, page, size = runtime.permitted(request.run), ToolPage(tools=[]), 0
    tools = [*map(runtime.tools.__getitem__, names), BUILT_INS["read_result"]]
    for place, tool in enumerate(tools[request.offset :], request.offset):
        if size > _PAGE_BYTES:
            page.next_offset = place
            break
        schema, policy = tool.schema, tool.policy
        page.tools.append(
            ListedTool(
                name=tool.name,
                description=schema.description,
                parameters=dict(schema.parameters),
                effect="write" if isinstance(tool, ChildRunTool) else policy.effect,  # a child run may write
                idempotent=bool(policy.idempotent),
                as_written=_as_written(tool.parameters),
                mcp=mcp_fields(tool),
            )
        )
        size += len(page.tools[-1].model_dump_json())
    return page


def _as_written(parameters: Parameters) -> dict[str, Any] | None:
    """Not for a subclass: an OpenAPI operation's whole schema is too large to list."""
    written = dict(parameters.as_written) if type(parameters) is SchemaParameters else {}
    return written if written and written != parameters.schema else None
