"""The tools of MCP servers. The MCP SDK is imported only when a worker opens them."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surecall._utils.extras import needs_extra
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import DeclarationError, SurecallError
from surecall.protocol.option_checks import require_names, seconds
from surecall.protocol.payloads import Effect
from surecall.tools.declaration import AnyTool, Tool, ToolSource
from surecall.tools.schema.json_schema import UnusableSchema
from surecall.tools.schema.parameters import SchemaParameters
from surecall.tools.sources import declaring, originals
from surecall.tools.sources.declaring import SourceOptions
from surecall.tools.sources.headers import Headers, require_headers
from surecall.tools.sources.mcp_config import read_servers

if TYPE_CHECKING:
    from mcp import types

    from surecall.tools.sources.mcp_pool import Pool

_GRACE_SECONDS = 10  # for the other servers, once one has started
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60

logger = logging.getLogger(__name__)


class _NotStarted(SurecallError):
    pass


class MCPServers(ToolSource):
    """The servers of an `mcpServers` file, or of a mapping of that shape.

    A tool is dangerous, and its results ground nothing, until `options` say otherwise. Their keys are `"server"`, for
    all of its tools, and `"server/tool"`. What a server says of its own tools counts only if it is in `trust_hints`.
    `headers` are a dict or a function of each call's context. If several servers have a URL, give them by server.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | Mapping[str, Any],
        *,
        options: Mapping[str, SourceOptions] | None = None,
        trust_hints: Sequence[str] = (),
        headers: Headers | Mapping[str, Headers] | None = None,
    ) -> None:
        source = config if isinstance(config, Mapping) else Path(config).expanduser().absolute()
        self._folder = source.parent if isinstance(source, Path) else Path.cwd()
        self._servers = read_servers(source)
        self._options = options or {}
        self._trust_hints = trust_hints
        self._connections: dict[str, Pool] = {}
        self._opening: dict[str, asyncio.Task[list[AnyTool]]] = {}
        self._users = 0  # agents and workers may share one source
        self._lock = asyncio.Lock()
        if headers is not None:
            self._add_headers(headers)
        if isinstance(trust_hints, bool):
            raise DeclarationError(f"name the servers to trust: trust_hints={list(self._servers)}")
        require_names("trust_hints", trust_hints)
        for name in trust_hints:
            declaring.require_known(name, self._servers, "trust_hints")
        for key, stated in self._options.items():
            if not any(key.startswith(f"{name}/") for name in self._servers):
                declaring.require_known(key, self._servers, 'options, whose keys are "server" or "server/tool",')
            declaring.require_sound_options(key, stated, is_shared=key in self._servers)

    def _add_headers(self, given: Any) -> None:
        if not (remote := [name for name, server in self._servers.items() if server.url]):
            raise DeclarationError('headers are for a server with a "url", and there is none')
        if not isinstance(given, Mapping) or any(isinstance(each, str) for each in given.values()):
            if len(remote) > 1:
                example = ", ".join(f'"{name}": …' for name in remote)
                raise DeclarationError(f"headers may hold credentials, so say whose they are: headers={{{example}}}")
            given = {remote[0]: given}
        for name, headers in given.items():
            declaring.require_known(name, remote, 'headers, whose keys are servers with a "url",')
            require_headers(headers)
            server = self._servers[name]
            if callable(headers):
                server.headers_function = server.headers_function or headers
            else:
                server.headers = {**headers, **server.headers}

    async def open(self) -> Sequence[AnyTool]:
        async with self._lock:
            if not self._users:
                async with self._opening_all(self._open):
                    await asyncio.gather(*self._opening.values())
            tools = [tool for task in self._opening.values() if task.done() for tool in task.result()]
            self._users += 1
            return tools

    async def open_what_starts(self, on_start: Callable[[], None]) -> None:
        """As `open`, but one server is enough. The others are tried again until they start, or the source is closed."""
        failures, settled = dict[str, SurecallError](), asyncio.Event()

        async def keep_trying(server: str) -> list[AnyTool]:
            pause = _FIRST_PAUSE
            while True:
                try:
                    return await self._open(server)
                except _NotStarted as error:
                    if str(error) != str(failures.get(server)):
                        logger.warning("%s. It is tried again", error)
                    failures[server] = error
                    settled.set()
                if pool := self._connections.get(server):
                    await pool.close()
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

        async with self._lock, self._opening_all(keep_trying):
            for task in self._opening.values():
                task.add_done_callback(lambda _: settled.set())
                task.add_done_callback(lambda _: on_start())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as grace:
                    while set(self.absent) - failures.keys():
                        if grace.when() is None and len(self.absent) < len(self._opening):
                            grace.reschedule(asyncio.get_running_loop().time() + _GRACE_SECONDS)
                        await settled.wait()
                        settled.clear()
            if failures and len(self.absent) == len(self._opening):
                raise next(iter(failures.values()))
            for server in set(self.absent) - failures.keys():
                logger.warning("MCP server %s is slow to start. Its tools are added when it has", server)
            self._users += 1

    @property
    def absent(self) -> list[str]:
        """The servers that have not started yet."""
        return [server for server, task in self._opening.items() if not task.done()]

    async def close(self) -> None:
        async with self._lock:
            self._users = max(0, self._users - 1)
            if not self._users:
                await self._close_all()

    @contextlib.asynccontextmanager
    async def _opening_all(self, opener: Callable[[str], Coroutine[Any, Any, list[AnyTool]]]) -> AsyncIterator[None]:
        self._opening = {name: asyncio.create_task(opener(name)) for name, each in self._servers.items() if each.is_on}
        try:
            yield
        except BaseException:
            await self._close_all()
            raise

    async def _close_all(self) -> None:
        for task in self._opening.values():
            task.cancel()
        connections, self._connections = self._connections, {}
        await asyncio.gather(*(connection.close() for connection in connections.values()))

    async def _open(self, server: str) -> list[AnyTool]:
        with needs_extra("mcp", "MCPServers"):
            from surecall.tools.sources.mcp_pool import Pool

        entry = self._servers[server]
        try:
            self._connections[server] = Pool(server, entry.expanded(self._folder))
            listed = {tool.name: tool for tool in await self._connections[server].list_tools()}
        except SurecallError as error:
            raise _NotStarted(f'MCP server {server}: {error}. Mend its entry, or add "disabled": true') from None
        for key in self._options.keys() - self._servers.keys():
            if max((name for name in self._servers if key.startswith(f"{name}/")), key=len) == server:
                declaring.require_known(key, [f"{server}/{name}" for name in listed], "options")
        tools = []
        for name in sorted(filter(entry.offers, listed)):
            try:
                tools.append(self._declare(server, listed[name]))
            except UnusableSchema as error:
                logger.warning("MCP tool %r is left out: %s", f"{server}/{name}", error)
        declaring.require_shared_guards_apply(server, self._options.get(server, {}), tools)
        return tools

    def _declare(self, server: str, listed: "types.Tool") -> AnyTool:
        connection = self._connections[server]

        options = self._options_for(server, listed)
        is_whole = not options.keys() & {"max_chars", "max_items"}

        async def call(ctx: ToolContext, arguments: dict[str, Any]) -> Any:
            original = originals.wanted.get() if is_whole else None
            try:
                timeout = seconds("timeout", declared.policy.timeout)
                return await connection.call(listed.name, arguments, timeout, ctx, original)
            finally:
                if original:
                    original["has_schema"] = listed.output_schema is not None

        declared = Tool.from_schema(call, parameters=listed.input_schema, **options)
        declared.server = server
        kept = {"title", "icons", "meta", "annotations", *(["output_schema"] if is_whole else [])}
        declared.as_listed = fields = listed.model_dump(mode="json", by_alias=True, exclude_none=True, include=kept)
        if server not in self._trust_hints:
            fields.get("annotations", {}).pop("destructiveHint", None)
        return declared

    def _options_for(self, server: str, listed: "types.Tool") -> dict[str, Any]:
        shared, own = self._options.get(server, {}), self._options.get(f"{server}/{listed.name}", {})
        hinted = _from_hints(listed.annotations) if server in self._trust_hints else {}
        if "approval" in own or ("approval" in shared and hinted.get("effect") == "write"):
            hinted.pop("effect", None)  # a hint does not waive an approval that the user asked for
        hinted["description"] = (
            listed.description or ""
        ).strip() or f"{listed.title or listed.name}, a tool of {server}."
        options = declaring.merged_options(server, listed.name, hinted, shared, own)
        if shared.get("guards"):
            options["guards"] = declaring.merged_guards(shared, own, SchemaParameters(listed.input_schema, {}).schema)
        return options


def _from_hints(hints: "types.ToolAnnotations | None") -> SourceOptions:
    if hints is None:
        return {}
    if hints.read_only_hint:
        return {"effect": "read"}
    effect: Effect = "write" if hints.destructive_hint is False else "dangerous"
    return {"effect": effect, "idempotent": hints.idempotent_hint is True}
