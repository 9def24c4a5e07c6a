"""An agent as another agent's tool."""

from typing import Generic, TypeVar

from surecall.protocol.errors import DeclarationError
from surecall.tools.declaration import ChildRunTool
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


class Delegate(ChildRunTool, Generic[AgentT]):
    def __init__(self, agent: AgentT, name: str, description: str, share: float) -> None:
        if not 0 < share <= 1:
            raise DeclarationError(f"share={share!r}: give a fraction above 0, up to 1")
        policy = ToolPolicy("read", trusted=False)  # its answer is a model's words
        super().__init__(name, description, SchemaParameters(_PARAMETERS, {}), policy)
        self.agent = agent
        self.share = share

    def _effect_in_words(self) -> str:
        return "Hands a request to another agent, which may read, write and ask for approval with its own tools."
