"""A durable runtime for agents whose tool calls matter.

Names load on first use, so that a service which only starts runs pays for the client alone.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surecall.agent import Agent as Agent
    from surecall.client import Client as Client
    from surecall.client import Run as Run
    from surecall.client import RunFailed as RunFailed
    from surecall.client import Session as Session
    from surecall.client.sync import SyncClient as SyncClient
    from surecall.client.sync import SyncRun as SyncRun
    from surecall.client.sync import SyncSession as SyncSession
    from surecall.guards.parameter_guards import Allow as Allow
    from surecall.guards.parameter_guards import Deny as Deny
    from surecall.guards.parameter_guards import Grounded as Grounded
    from surecall.guards.parameter_guards import Guard as Guard
    from surecall.guards.rate_limit import RateLimit as RateLimit
    from surecall.protocol.attachments import Attachment as Attachment
    from surecall.protocol.context import ProposedCall as ProposedCall
    from surecall.protocol.context import ToolContext as ToolContext
    from surecall.protocol.deferred import Deferred as Deferred
    from surecall.protocol.errors import DeclarationError as DeclarationError
    from surecall.protocol.errors import NotSent as NotSent
    from surecall.protocol.errors import OutcomeUnknown as OutcomeUnknown
    from surecall.protocol.errors import SurecallError as SurecallError
    from surecall.protocol.errors import ToolError as ToolError
    from surecall.protocol.payloads import RunResult as RunResult
    from surecall.routing import Router as Router
    from surecall.tools.declaration import Tool as Tool
    from surecall.tools.declaration import tool as tool
    from surecall.tools.options import Approval as Approval
    from surecall.tools.options import ByAmount as ByAmount
    from surecall.tools.options import Example as Example
    from surecall.tools.options import Key as Key
    from surecall.tools.options import Limit as Limit
    from surecall.tools.options import Routing as Routing
    from surecall.tools.options import Undo as Undo
    from surecall.tools.schema.annotations import Meanings as Meanings
    from surecall.tools.schema.annotations import Unit as Unit
    from surecall.tools.sources.langchain import from_langchain as from_langchain
    from surecall.tools.sources.mcp_servers import MCPServers as MCPServers
    from surecall.tools.sources.openapi.source import OpenAPI as OpenAPI
    from surecall.worker import Worker as Worker

_EXPORTS = {
    "agent": ("Agent",),
    "client": ("Client", "Run", "RunFailed", "Session"),
    "client.sync": ("SyncClient", "SyncRun", "SyncSession"),
    "guards.parameter_guards": ("Allow", "Deny", "Grounded", "Guard"),
    "guards.rate_limit": ("RateLimit",),
    "protocol.attachments": ("Attachment",),
    "protocol.context": ("ProposedCall", "ToolContext"),
    "protocol.deferred": ("Deferred",),
    "protocol.errors": ("DeclarationError", "NotSent", "OutcomeUnknown", "SurecallError", "ToolError"),
    "protocol.payloads": ("RunResult",),
    "routing": ("Router",),
    "tools.declaration": ("Tool", "tool"),
    "tools.options": ("Approval", "ByAmount", "Example", "Key", "Limit", "Routing", "Undo"),
    "tools.schema.annotations": ("Meanings", "Unit"),
    "tools.sources.langchain": ("from_langchain",),
    "tools.sources.mcp_servers": ("MCPServers",),
    "tools.sources.openapi.source": ("OpenAPI",),
    "worker": ("Worker",),
}

if not TYPE_CHECKING:
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'surecall' has no attribute {name!r}")
        return getattr(import_module(f"surecall.{_MODULES[name]}"), name)
