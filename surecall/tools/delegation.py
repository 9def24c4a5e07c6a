"""An agent as another agent's tool."""

from typing import Any, Generic, NoReturn, TypeVar

from surecall.protocol.errors import DeclarationError, SurecallError
from surecall.tools.declaration import Tool
from surecall.tools.options import ToolPolicy
from surecall.tools.schema.parameters import SchemaParameters

AgentT = TypeVar("AgentT")

_PARAMETERS = {
    "properties": {
        "request": {
            "type": "string",
            "pattern": r"\S",
            "description": "All that the other agent must know and do. It cannot see this conversation.",
        }
    },
    "required": ["request"],
    "additionalProperties": False,
}


def _never_called(*_: Any) -> NoReturn:
    raise SurecallError("an agent runs as a child workflow: start a run with surecall.Client")


class Delegate(Tool[..., Any], Generic[AgentT]):
    """Needs no approval or ledger of its own: each of the child's calls passes every guard."""

    def __init__(self, agent: AgentT, name: str, description: str, share: float) -> None:
        if not 0 < share <= 1:
            raise DeclarationError(f"share={share!r}: give a fraction above 0, up to 1")
        policy = ToolPolicy("read", trusted=False)  # its answer is a model's words
        super().__init__(_never_called, name, description, SchemaParameters(_PARAMETERS, {}), policy, _never_called)
        self.agent = agent
        self.share = share

    def _effect_in_words(self) -> str:
        return "Hands a request to another agent, which may read, write and ask for approval with its own tools."
