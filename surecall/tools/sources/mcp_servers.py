"""The tools of MCP servers. The MCP SDK is imported only when a worker opens them."""

import asyncio
import difflib
import logging
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surecall._utils.text import digest
from surecall.guards.parameter_guards import AnyGuard
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import DeclarationError, SurecallError
from surecall.protocol.option_checks import require_names, seconds
from surecall.protocol.payloads import Effect
from surecall.tools.declaration import TOOL_NAME, AnyTool, Tool, ToolSource
from surecall.tools.options import Routing, ToolOptions
from surecall.tools.schema.guarded_values import has_path
from surecall.tools.schema.json_schema import UnusableSchema
from surecall.tools.schema.parameters import SchemaParameters
from surecall.tools.sources.mcp_config import read_servers

if TYPE_CHECKING:
    from mcp import types

    from surecall.tools.sources.mcp_connection import Connection

logger = logging.getLogger(__name__)


class MCPOptions(ToolOptions, total=False):
    effect: Effect
    guards: Mapping[str, Sequence[AnyGuard]]
    name: str
    description: str


class MCPServers(ToolSource):
    """The servers of an `mcpServers` file, or of a mapping of that shape.

    A tool is dangerous, and its results ground nothing, until `options` say otherwise. Their keys are `"server"`, for
    all of its tools, and `"server/tool"`. What a server says of its own tools counts only if it is in `trust_hints`.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | Mapping[str, Any],
        *,
        options: Mapping[str, MCPOptions] | None = None,
        trust_hints: Sequence[str] = (),
    ) -> None:
        source = config if isinstance(config, Mapping) else Path(config).expanduser().absolute()
        self._folder = source.parent if isinstance(source, Path) else Path.cwd()
        self._servers = read_servers(source)
        self._options = options or {}
        self._trust_hints = trust_hints
        self._connections: dict[str, Connection] = {}
        self._tools: list[AnyTool] = []
        self._users = 0  # agents and workers may share one source
        self._lock = asyncio.Lock()
        if isinstance(trust_hints, bool):
            raise DeclarationError(f"name the servers to trust: trust_hints={list(self._servers)}")
        require_names("trust_hints", trust_hints)
        for name in trust_hints:
            _require_known(name, self._servers, "trust_hints")
        for key, stated in self._options.items():
            if not any(key.startswith(f"{name}/") for name in self._servers):
                _require_known(key, self._servers, 'options, whose keys are "server" or "server/tool",')
            if not isinstance(stated, Mapping):
                raise DeclarationError(f'options[{key!r}]: give a dict, such as {{"effect": "read"}}')
            if key in self._servers and stated.keys() & {"name", "description"}:
                raise DeclarationError(f'options[{key!r}]: a name or a description is for one tool, under "{key}/tool"')
            for option in stated:
                _require_known(option, MCPOptions.__annotations__, f"options[{key!r}]")

    async def open(self) -> Sequence[AnyTool]:
        async with self._lock:
            if not self._users:
                self._tools = await self._open_all()
            self._users += 1
            return self._tools

    async def close(self) -> None:
        async with self._lock:
            self._users = max(0, self._users - 1)
            if not self._users:
                await self._close_all()

    async def _open_all(self) -> list[AnyTool]:
        tasks = [asyncio.create_task(self._open(name)) for name, server in self._servers.items() if server.is_on]
        try:
            return [tool for tools in await asyncio.gather(*tasks) for tool in tools]
        except BaseException:
            for task in tasks:
                task.cancel()
            await self._close_all()
            raise

    async def _close_all(self) -> None:
        connections, self._connections = self._connections, {}
        await asyncio.gather(*(connection.close() for connection in connections.values()))

    async def _open(self, server: str) -> list[AnyTool]:
        from surecall.tools.sources.mcp_connection import Connection

        entry = self._servers[server]
        try:
            self._connections[server] = Connection(server, entry.expanded(self._folder))
            listed = {tool.name: tool for tool in await self._connections[server].list_tools()}
        except SurecallError as error:
            raise SurecallError(f'MCP server {server}: {error}. Mend its entry, or add "disabled": true') from None
        for key in self._options.keys() - self._servers.keys():
            if max((name for name in self._servers if key.startswith(f"{name}/")), key=len) == server:
                _require_known(key, [f"{server}/{name}" for name in listed], "options")
        tools = []
        for name in sorted(filter(entry.offers, listed)):
            try:
                tools.append(self._declare(server, listed[name]))
            except UnusableSchema as error:
                logger.warning("MCP tool %r is left out: %s", f"{server}/{name}", error)
        for path in self._options.get(server, {}).get("guards", ()):
            if not any(has_path(tool.parameters.schema, path) for tool in tools):
                raise DeclarationError(f"options[{server!r}] guards {path!r}, which none of that server's tools has")
        return tools

    def _declare(self, server: str, listed: "types.Tool") -> AnyTool:
        from surecall.tools.sources.mcp_results import plain_result

        connection = self._connections[server]

        async def call(ctx: ToolContext, arguments: dict[str, Any]) -> Any:
            timeout = seconds("timeout", declared.policy.timeout)
            return plain_result(await connection.call(listed.name, arguments, timeout))

        declared = Tool.from_schema(call, parameters=listed.input_schema, **self._options_for(server, listed))
        return declared

    def _options_for(self, server: str, listed: "types.Tool") -> dict[str, Any]:
        shared, own = self._options.get(server, {}), self._options.get(f"{server}/{listed.name}", {})
        hinted = _from_hints(listed.annotations) if server in self._trust_hints else {}
        if "approval" in own or ("approval" in shared and hinted.get("effect") == "write"):
            hinted.pop("effect", None)  # a hint does not waive an approval that the user asked for
        options: dict[str, Any] = {
            "name": _tool_name(server, listed.name),
            "description": (listed.description or "").strip() or f"{listed.title or listed.name}, a tool of {server}.",
            "effect": "dangerous",
            "trusted": False,
            "api": server,
            "routing": Routing(group=server),
            **hinted,
            **shared,
            **own,
        }
        applies = ("dangerous", "write") if callable(shared.get("approval")) else ("dangerous",)
        if "approval" not in own and options["effect"] not in applies:
            options.pop("approval", None)  # a server's approvers are for those of its tools that need any
        if common := shared.get("guards"):
            schema = SchemaParameters(listed.input_schema, {}).schema
            guards = options["guards"] = dict(own.get("guards", {}))
            for path in filter(lambda path: has_path(schema, path), common):
                guards[path] = [*common[path], *guards[path]] if path in guards else common[path]
        return options


def _from_hints(hints: "types.ToolAnnotations | None") -> MCPOptions:
    if hints is None:
        return {}
    if hints.read_only_hint:
        return {"effect": "read"}
    effect: Effect = "write" if hints.destructive_hint is False else "dangerous"
    return {"effect": effect, "idempotent": hints.idempotent_hint is True}


def _tool_name(server: str, tool: str) -> str:
    """Depends on these two alone, so no other tool's arrival can rename one that waits for approval."""
    name = f"{server}__{tool}"
    if TOOL_NAME.fullmatch(name) and name.index("__") == len(server):
        return name
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", f"{server[:16]}__{tool}")
    return f"{readable[:55].strip('_') or 'tool'}_{digest(server, tool)[:8]}"


def _require_known(name: str, known: Collection[str], where: str) -> None:
    if name not in known:
        nearest = difflib.get_close_matches(name, known, n=5, cutoff=0)
        raise DeclarationError(f"{where} names {name!r}, which does not exist; the nearest are: {', '.join(nearest)}")
