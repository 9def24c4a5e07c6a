"""A durable runtime for agents whose tool calls matter.

Names load on first use, so that a service which only starts runs pays for the client alone.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surecall.agent import Agent as Agent
    from surecall.agent import RateLimit as RateLimit
    from surecall.client import Client as Client
    from surecall.client import Run as Run
    from surecall.client import RunFailed as RunFailed
    from surecall.contract import RunResult as RunResult
    from surecall.errors import DeclarationError as DeclarationError
    from surecall.errors import OutcomeUnknown as OutcomeUnknown
    from surecall.errors import SurecallError as SurecallError
    from surecall.errors import ToolError as ToolError
    from surecall.routing import Router as Router
    from surecall.tools.declaration import Tool as Tool
    from surecall.tools.declaration import tool as tool
    from surecall.tools.marks import Allow as Allow
    from surecall.tools.marks import Deny as Deny
    from surecall.tools.marks import Grounded as Grounded
    from surecall.tools.marks import Meanings as Meanings
    from surecall.tools.marks import Unit as Unit
    from surecall.tools.options import Approval as Approval
    from surecall.tools.options import Example as Example
    from surecall.tools.options import Routing as Routing
    from surecall.tools.options import ToolContext as ToolContext
    from surecall.tools.options import Undo as Undo
    from surecall.tools.sources.langchain import from_langchain as from_langchain
    from surecall.tools.sources.mcp_servers import MCPServers as MCPServers
    from surecall.worker import Worker as Worker

_EXPORTS = {
    "agent": ("Agent", "RateLimit"),
    "client": ("Client", "Run", "RunFailed"),
    "contract": ("RunResult",),
    "errors": ("DeclarationError", "OutcomeUnknown", "SurecallError", "ToolError"),
    "routing": ("Router",),
    "tools.declaration": ("Tool", "tool"),
    "tools.marks": ("Allow", "Deny", "Grounded", "Meanings", "Unit"),
    "tools.options": ("Approval", "Example", "Routing", "ToolContext", "Undo"),
    "tools.sources.langchain": ("from_langchain",),
    "tools.sources.mcp_servers": ("MCPServers",),
    "worker": ("Worker",),
}

if not TYPE_CHECKING:
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'surecall' has no attribute {name!r}")
        return getattr(import_module(f"surecall.{_MODULES[name]}"), name)
