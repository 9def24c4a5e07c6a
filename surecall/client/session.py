"""Guarded calls for a loop that runs elsewhere."""

import asyncio
import contextlib
import json
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import temporalio.client
from pydantic_core import to_jsonable_python
from temporalio.client import (
    WorkflowExecutionStatus,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from surecall._utils.extras import needs_extra
from surecall.admin.requests import refusal_of, require_same_request
from surecall.client.requests import payload, start
from surecall.client.run import ANSWER_WITHIN, Attachments, Run
from surecall.protocol.errors import SEND_AGAIN, SurecallError
from surecall.protocol.payloads import Pending
from surecall.protocol.runs import SESSION_TITLE
from surecall.protocol.sessions import CallReply, ListedTool, SessionCall, ToolPage
from surecall.protocol.signals import CALL_UPDATE, DELIVERED_SIGNAL, OPEN_CALLS_QUERY, TOOLS_UPDATE

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

_FIRST_ANSWER_SECONDS = 5
_MOST_TRIES = 600  # about ten minutes of a session that is too busy to take a call
_TRANSIENT_FAILURES = (SEND_AGAIN, "AcceptedUpdateCompletedWorkflow", "UnprocessedUpdate")
_TRANSIENT_STATUSES = (RPCStatusCode.NOT_FOUND, RPCStatusCode.RESOURCE_EXHAUSTED, RPCStatusCode.UNAVAILABLE)


class Session(Run):
    """Guards the calls of an agent that runs elsewhere.

    If the session has ended, the next call or message reopens it.
    """

    def __init__(self, temporal: temporalio.client.Client, agent: str, id: str, request: RawValue, tenant: str) -> None:
        super().__init__(temporal, id)
        self._agent, self._request, self._own_tenant = agent, request, tenant
        self._is_turnless = bool(json.loads(request.payload.data).get("turnless"))
        self._updates = self._handle
        self._waiters: dict[asyncio.Event, str] = {}  # each with the id of the call that it waits for
        self._watcher: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Calls go only to the execution that was checked here, even if someone else takes the id later."""
        await start(self._temporal, self._agent, "ToolSession", self._request, self.id, SESSION_TITLE, self._own_tenant)
        described = await self._handle.describe()
        await require_same_request(
            self._temporal, self.id, "ToolSession", self._agent, json.loads(self._request.payload.data)
        )
        first = described.raw_info.first_run_id or None
        self._updates = self._temporal.get_workflow_handle(self.id, first_execution_run_id=first)

    def _on(self, temporal: temporalio.client.Client) -> "Session":
        """The same session, through another connection."""
        other = Session(temporal, self._agent, self.id, self._request, self._own_tenant)
        first = self._updates.first_execution_run_id
        other._updates = other._temporal.get_workflow_handle(self.id, first_execution_run_id=first)
        return other

    async def say(
        self,
        message: str,
        *,
        tool_choice: str = "auto",
        attachments: Attachments = (),
        call_id: str = "",
        id: str = "",
    ) -> None:
        """Gives the user's words, which can ground values, and begins a turn. Messages with one `id` count once."""
        await self.open()
        await super().say(message, attachments=attachments, call_id=call_id, id=id)

    async def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, id: str = "", wait: float | None = None
    ) -> CallReply:
        """Makes a call that a model proposed, and waits for its end. The same `id`, sent again, gives the same call.

        After `wait` seconds the reply's outcome is `waiting`, and the call goes on. However short `wait` is, the call
        has five seconds to end or to begin waiting, so that it is not called `waiting` before it has even arrived.
        """
        id = id or ("" if self._is_turnless else uuid.uuid4().hex)
        call = {"tool": tool, "arguments": to_jsonable_python(arguments), "id": id, "detach": True}
        call["nonce"] = "" if id else uuid.uuid4().hex
        reply, began = CallReply(call_id="", outcome="waiting"), asyncio.get_running_loop().time()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if wait is None else max(wait, _FIRST_ANSWER_SECONDS)) as deadline:
                while reply.outcome == "waiting":
                    if reply.call_id:
                        deadline.reschedule(None if wait is None else began + wait)
                        await self._wait_for_end(reply.call_id)
                    request = payload(SessionCall, **call, call_id=reply.call_id)
                    reply = CallReply(**await self._update(CALL_UPDATE, request))
        if reply.outcome == "waiting" and reply.call_id and wait:
            reply.pending = await self._pending_now(reply.pending.call_id if reply.pending else reply.call_id)
        if reply.needs_receipt:
            with contextlib.suppress(RPCError):  # it then counts as a repeat for longer
                await self._handle.signal(DELIVERED_SIGNAL, reply.call_id)
        return reply

    async def tools(self, *, read_result: bool = False) -> list[ListedTool]:
        """Lists the tools that the session's user may use.

        `read_result` adds the tool that reads the rest of a cut result.
        """
        page, found = ToolPage(tools=[], next_offset=0), list[ListedTool]()
        while page.next_offset is not None:
            page = ToolPage(**await self._update(TOOLS_UPDATE, page.next_offset))
            found += page.tools
        return [each for each in found if read_result or each.name != "read_result"]

    async def langchain_tools(self, *, read_result: bool = False) -> list["BaseTool"]:
        """The same tools, ready for LangChain and LangGraph."""
        with needs_extra("langchain", "langchain_tools"):
            from surecall.client.langchain import as_langchain_tool

        return [as_langchain_tool(each, self.call) for each in await self.tools(read_result=read_result)]

    async def _update(self, name: str, argument: object) -> dict[str, Any]:
        """Sends an update, with retries. These are safe, because the session recognises the call."""
        for tries in range(_MOST_TRIES):
            try:
                return dict(await self._updates.execute_update(name, argument))
            except WorkflowUpdateFailedError as error:
                cause = str(getattr(error.cause, "message", error.cause))
                if getattr(error.cause, "type", None) not in _TRANSIENT_FAILURES:
                    raise SurecallError(cause) from None
            except WorkflowUpdateRPCTimeoutOrCancelledError as error:
                # The SDK raises this in place of a cancellation too.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from error
                cause = "no worker answered in time"
            except RPCError as error:
                cause = error.message
                if error.status not in _TRANSIENT_STATUSES:
                    raise
                if error.status == RPCStatusCode.NOT_FOUND:
                    if refusal := await refusal_of(self._temporal, self.id, self._updates.first_execution_run_id):
                        raise SurecallError(refusal) from None
                    await self.open()
            await asyncio.sleep(min(0.02 * 2 ** min(tries, 6), 1))
        raise SurecallError(f"session {self.id} does not take the call: {cause}")

    async def _wait_for_end(self, call_id: str) -> None:
        """Waits for a call's end without holding one of Temporal's ten open updates. It may return early."""
        self._waiters[ended := asyncio.Event()] = call_id
        try:
            if self._watcher is None or self._watcher.done():
                self._watcher = asyncio.create_task(self._watch())
            else:
                await self._wake_ended()
            await ended.wait()
        except (RPCError, WorkflowQueryFailedError):
            await asyncio.sleep(1)
        finally:
            del self._waiters[ended]
            if self._watcher and not self._waiters:
                self._watcher.cancel()
                self._watcher = None

    async def _watch(self) -> None:
        """One query after each workflow task serves all waiting calls. A query for each could swamp a busy worker."""
        try:
            described = await self._handle.describe()
            if described.status == WorkflowExecutionStatus.RUNNING:
                await self._wake_ended()
                async for _ in self._workflow_tasks_after(described):
                    await self._wake_ended()
        except Exception:  # each waiter sends its call again, and hears the cause there
            await asyncio.sleep(1)
        for ended in self._waiters:
            ended.set()

    async def _wake_ended(self) -> None:
        waiters = dict(self._waiters)
        still_open = await self._handle.query(OPEN_CALLS_QUERY, rpc_timeout=ANSWER_WITHIN)
        for ended, call_id in waiters.items():
            if call_id not in still_open:
                ended.set()

    async def _pending_now(self, call_id: str) -> Pending | None:
        """The call may have been approved or edited during the wait."""
        with contextlib.suppress(SurecallError, RPCError, WorkflowQueryFailedError):
            return next((item for item in (await self.status()).pending if item.is_for(call_id)), None)
        return None
