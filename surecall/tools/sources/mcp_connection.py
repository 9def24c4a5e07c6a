"""A connection to one MCP server that outlives the server's exits and hangs."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from surecall._utils.retry_after import retry_after
from surecall.guards.secrets import scrub_credentials
from surecall.protocol.errors import OutcomeUnknown, SourceDown, SurecallError, ToolError
from surecall.tools.faults import may_have_happened
from surecall.tools.sources.mcp_config import Server
from surecall.tools.sources.mcp_transport import AS_LISTED, HTTPStatus, NoToken, streams
from surecall.tools.sources.results import reported_failure

START_SECONDS = 120.0  # `npx` and `uvx` may have to download the server first
PROBE_SECONDS = 3.0
_MAX_PAGES = 1000
_SERVER_FAULTS = (types.INTERNAL_ERROR, -32000)  # JSON-RPC's two codes for a fault that has no name
_SHARE_FOR_CONNECTING = 0.8  # of a tool's timeout: giving up before it runs out can still say that nothing was sent

logger = logging.getLogger(__name__)


class Connection:
    def __init__(self, name: str, server: Server, auth: httpx2.Auth | None) -> None:
        self._name, self._server, self._auth = name, server, auth
        self._sessions: list[_Session] = []  # the last takes new calls; the others are ending
        self._closed = False
        self._mode = "auto"

    async def list_tools(self) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        try:
            async with asyncio.timeout(START_SECONDS):
                client = (await self._first_session()).client
                if client.server_capabilities.tools is None:
                    logger.warning("MCP server %s has no tools", self._name)
                    return []
                for _ in range(_MAX_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    for tool in page.tools:
                        tool.input_schema = tool.input_schema.get(AS_LISTED, tool.input_schema)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        return tools
        except (MCPError, TimeoutError, ValueError) as error:
            raise SurecallError(f"it did not list its tools: {_cause(error)}") from None
        raise SurecallError(f"its list of tools did not end after {_MAX_PAGES} pages")

    async def call(self, tool: str, arguments: dict[str, Any], timeout: float) -> types.CallToolResult:
        deadline = asyncio.get_running_loop().time() + timeout
        try:
            async with asyncio.timeout(timeout * _SHARE_FOR_CONNECTING):
                session = await self._session()
        except (SurecallError, TimeoutError) as error:
            raise SourceDown(f"MCP server {self._name} is not available: {_cause(error)}") from None
        try:
            async with asyncio.timeout_at(deadline):
                with session.calling():
                    return await session.client.call_tool(tool, arguments)
        except TimeoutError:
            raise TimeoutError(f"MCP server {self._name} gave no answer within {timeout:g} s") from None
        except Exception as error:
            answered = isinstance(error.__cause__, HTTPStatus)
            if isinstance(error, ConnectionClosedError | SessionNotFoundError) and not answered:
                session.retire()
            _raise_failure(error, f"MCP server {self._name}: {_cause(error)}")

    async def close(self) -> None:
        self._closed = True
        for session in self._sessions:
            session.stop()
        if self._sessions:
            await asyncio.wait([session.task for session in self._sessions])

    @property
    def has_ended(self) -> bool:
        return all(session.task.done() for session in self._sessions)

    def retire(self) -> None:
        """Closes once the calls in flight have ended."""
        self._closed = True
        for session in self._sessions:
            session.retire()

    async def _first_session(self) -> "_Session":
        try:
            return await self._session()
        except SurecallError:
            if not self._server.command:
                raise
        self._mode = "legacy"  # some servers exit when the first message is not `initialize`
        return await self._session()

    async def _session(self) -> "_Session":
        if self._sessions:
            await self._sessions[-1].settled.wait()
        if self._closed:
            raise SurecallError("the connection is closed")
        if not self._sessions or self._sessions[-1].retired:
            self._sessions = [
                *(old for old in self._sessions if not old.task.done()),
                _Session(self._server, self._auth, self._mode),
            ]
        session = self._sessions[-1]
        await session.settled.wait()
        if session.retired:
            raise SurecallError(session.failure)
        return session


class _Session:
    """One process or HTTP session. It has a task of its own, since the SDK must be entered and left in the same one."""

    def __init__(self, server: Server, auth: httpx2.Auth | None, mode: str) -> None:
        self.client = Client(streams(server, auth, self.retire), mode=mode, cache=None, validate_tool_results=False)
        self.settled = asyncio.Event()  # clear while the server starts, or is being asked for a sign of life
        self.retired = False
        self.failure = "it went away"
        self._calls = 0
        self._changed = asyncio.Event()
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._live())

    def retire(self) -> None:
        """Take no more calls, and end once those in flight have."""
        self.retired = True
        self._changed.set()

    def stop(self) -> None:
        self.retire()
        self._scope.cancel()

    @contextmanager
    def calling(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        except asyncio.CancelledError:
            if not self.retired:
                self.settled.clear()  # the call was slow, or the whole server hangs
            raise
        finally:
            self._calls -= 1
            self._changed.set()

    async def _live(self) -> None:
        try:
            with self._scope:
                self._scope.deadline = anyio.current_time() + START_SECONDS
                async with self.client:
                    self._scope.deadline = float("inf")
                    self.settled.set()
                    await self._watch()
        except Exception as error:
            self.failure = _cause(error)
        finally:
            self.retire()
            self.settled.set()

    async def _watch(self) -> None:
        while not self.retired or self._calls:
            await self._changed.wait()
            self._changed.clear()
            if not self.settled.is_set():
                if not await self._answers():
                    self.retire()
                self.settled.set()

    async def _answers(self) -> bool:
        with anyio.move_on_after(PROBE_SECONDS), suppress(MCPError):
            await self.client.list_tools()  # newer protocol versions have no ping
            return True
        return False


def _raise_failure(error: Exception, message: str) -> NoReturn:
    """Says what a failed call means for its effect."""
    cause = error.__cause__
    if isinstance(cause, HTTPStatus) and not may_have_happened(status := cause.response.status_code):
        wait = retry_after(cause.response.headers)
        raise ToolError(message, retry_after=(wait or 1) if status == 429 else wait) from None
    unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"
    if unsent:
        raise SourceDown(message) from None
    if isinstance(error, SessionNotFoundError):
        raise ToolError(message, retryable=True) from None
    if type(error) is MCPError and error.code not in (types.PARSE_ERROR, types.REQUEST_TIMEOUT):
        # The server's own answer, so a read has failed. But it may have broken down after a write.
        doubt = OutcomeUnknown(message) if error.code in _SERVER_FAULTS else reported_failure(message).__cause__
        raise ToolError(message) from doubt
    raise OutcomeUnknown(message) from None


def _cause(error: BaseException) -> str:
    """In words that hold no URL or header, which may be secret."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error.__cause__ if isinstance(error, ConnectionClosedError) and error.__cause__ else error:
        case HTTPStatus(response=response) | httpx2.HTTPStatusError(response=response):
            return f"it answered HTTP {response.status_code} {response.reason_phrase}"
        case NoToken() as failure:
            return str(failure)
        case httpx2.HTTPError() | httpx2.InvalidURL() as failure:
            return f"the request to it failed ({type(failure).__name__})"
        case ConnectionClosedError():
            return "it exited or closed the connection"
        case TimeoutError():
            return "it did not answer in time"
        case OSError(filename=str(filename), strerror=reason):
            return f"{filename}: {reason}"
    return scrub_credentials(" ".join(str(error).split()))
