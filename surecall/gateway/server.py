"""The MCP server. It checks nothing itself: each caller's calls go to a session of their own."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from temporalio.service import RPCError

from surecall._utils.text import digest
from surecall.client import Client, Session
from surecall.gateway import answers
from surecall.protocol.errors import SurecallError
from surecall.store import transcript
from surecall.store.tenants import TenantStore

Context = ServerRequestContext[Any, Any]

_INSTRUCTIONS = (
    "Some calls wait for a person's decision, and answer that they are waiting. Give the user the link in that answer. "
    "Making the same call again is safe, and gets its result. You cannot decide a call yourself."
)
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

    def server(self, caller_of: Callable[[Context], Caller]) -> Server[Any]:
        async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
            try:
                tools = await (await self.session(caller_of(context))).tools(read_result=True)
            except (SurecallError, RPCError) as error:
                raise MCPError(types.INTERNAL_ERROR, f"The tools cannot be listed: {error}") from None
            return types.ListToolsResult(tools=[answers.as_tool(each) for each in tools])

        async def call_tool(context: Context, call: types.CallToolRequestParams) -> types.CallToolResult:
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

    async def _call(self, caller: Caller, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            session = await self.session(caller)
            reply = await session.call(tool, arguments, wait=self.wait)
        except SurecallError as error:
            return answers.no_reply(str(error))
        except RPCError as error:
            return answers.no_reply(f"Temporal failed ({error.message}). Making the same call again is safe.")
        if reply.outcome == "waiting":
            return answers.still_waiting(reply, session.id)
        if not reply.attached:
            return answers.ended(reply)
        files = await self.store.within(caller.tenant).read(transcript.load_attachments, reply.attached)
        return answers.ended(reply, files)
