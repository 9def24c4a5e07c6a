"""The MCP server. It checks nothing itself: each caller's calls go to a session of their own."""

import contextlib
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.session import ServerSession
from temporalio.service import RPCError

from surecall._utils.text import digest
from surecall.client import Client, Session
from surecall.gateway import answers
from surecall.gateway.numbers import ROUNDED, with_rounding_noted
from surecall.protocol.errors import SurecallError
from surecall.protocol.sessions import ListedTool
from surecall.store import originals, transcript
from surecall.store.tenants import TenantStore

Context = ServerRequestContext[Any, Any]

_INSTRUCTIONS = (
    "Some calls wait for a person's decision, and answer that they are waiting. Give the user the link in that answer. "
    "Making the same call again is safe, and gets its result. You cannot decide a call yourself."
)
_ROUNDED = "The call was not made: a number in it would be rounded. Give at most 15 significant digits, or a string."
_PLAIN_NAME = re.compile(r"_[0-9a-f]{8}\Z")  # as one that stands for another ends
_MOST_SESSIONS = 1000  # that are kept at hand. Any other is joined again


@dataclass(frozen=True)
class Caller:
    user: str
    roles: Sequence[str] = ()
    tenant: str = ""
    context: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Gateway:
    client: Client
    store: TenantStore  # of all tenants
    name: str  # the agent's
    wait: float = 25
    read_only: bool = False
    dry_run: bool = False
    _sessions: OrderedDict[str, Session] = field(default_factory=OrderedDict, init=False)
    _listed: dict[str, ListedTool] = field(default_factory=dict, init=False)
    _stdio: ServerSession | None = field(default=None, init=False)

    def server(self, caller_of: Callable[[Context], Caller]) -> Server[Any]:
        async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
            try:
                tools = await self._list(await self.session(caller_of(context)))
            except (SurecallError, RPCError) as error:
                raise MCPError(types.INTERNAL_ERROR, f"The tools cannot be listed: {error}") from None
            self._stdio = None if context.request else context.session
            return types.ListToolsResult(tools=[answers.as_tool(each) for each in tools])

        async def call_tool(context: Context, call: types.CallToolRequestParams) -> types.CallToolResult:
            if ROUNDED in (call.meta or {}) or (context.request and with_rounding_noted(await context.request.body())):
                return types.CallToolResult(content=[types.TextContent(text=_ROUNDED)], is_error=True)
            return await self._call(caller_of(context), call.name, call.arguments or {})

        return Server(
            "surecall",
            title=self.name,
            version=version("surecall"),
            instructions=_INSTRUCTIONS,
            get_tool_input_schema=lambda _: None,  # else the SDK lists all tools for each call, to check its headers
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )

    async def session(self, caller: Caller) -> Session:
        """Its id depends only on who is calling, so a new connection or a new gateway finds the calls that wait."""
        who: dict[str, Any] = {
            **vars(caller),
            "roles": sorted(set(caller.roles)),
            "read_only": self.read_only,
            "dry_run": self.dry_run,
        }
        id = f"{self.name}-mcp-{digest(who)[:20]}"
        session = self._sessions.get(id) or await self.client.session(id, **who, turnless=True)
        self._sessions[id] = session
        self._sessions.move_to_end(id)
        if len(self._sessions) > _MOST_SESSIONS:
            self._sessions.popitem(last=False)
        return session

    async def tools_changed(self) -> None:
        """Over HTTP there is no connection to tell, and a client sees it when it lists the tools again."""
        if self._stdio:
            with contextlib.suppress(MCPError, anyio.ClosedResourceError, anyio.BrokenResourceError):
                await self._stdio.send_tool_list_changed()

    async def _list(self, session: Session) -> list[ListedTool]:
        tools = await session.tools(read_result=True)
        self._listed |= {each.name: each for each in tools}
        return tools

    async def _with_own_names(self, session: Session, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if not any(map(_PLAIN_NAME.search, arguments)):
            return arguments
        if tool not in self._listed:  # another gateway listed it
            await self._list(session)
        names = answers.own_names(self._listed[tool]) if tool in self._listed else {}
        # One that is given under both names keeps both, and is refused.
        return {name if names.get(name, name) in arguments else names[name]: arguments[name] for name in arguments}

    async def _call(self, caller: Caller, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            session = await self.session(caller)
            reply = await session.call(tool, await self._with_own_names(session, tool, arguments), wait=self.wait)
        except SurecallError as error:
            return answers.no_reply(str(error))
        except RPCError as error:
            return answers.no_reply(f"Temporal failed ({error.message}). Making the same call again is safe.")
        if reply.outcome == "waiting":
            return answers.still_waiting(reply, session.id)
        store = self.store.within(caller.tenant)
        original = await store.read(originals.get, reply.repeat_of or reply.call_id)
        if original and (result := answers.passed_on(reply, original)):
            return result
        files = await store.read(transcript.load_attachments, reply.attached) if reply.attached else ()
        return answers.ended(reply, files, has_schema=tool in self._listed and "outputSchema" in self._listed[tool].mcp)
