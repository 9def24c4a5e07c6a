"""The router's configuration."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from surecall.errors import DeclarationError
from surecall.models.types import Model
from surecall.routing.types import ToolCard

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

    from surecall.routing.graph import CompiledRouter


@dataclass(frozen=True, slots=True, kw_only=True)
class Router:
    """How an agent's tools are chosen for each user turn. No model is called unless an option asks for it."""

    embeddings: "Embeddings | Literal['default'] | None" = "default"  # None routes by keywords alone
    restate: bool = False  # a model restates the request in the tools' language
    choose_groups: bool = False  # a model picks among the tools' declared groups
    choose_tools: bool = False  # a model picks among the best candidates
    nodes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # replacements, by the node's name

    def __post_init__(self) -> None:
        if self.embeddings not in ("default", None) and not hasattr(self.embeddings, "embed_documents"):
            raise DeclarationError(
                "Router(embeddings=...) takes a LangChain Embeddings object, or None for keywords alone. "
                "To name an ONNX model, set SURECALL_EMBEDDER."
            )

    async def compile(self, cards: Sequence[ToolCard], model: Model | None = None) -> "CompiledRouter":
        """Index the tools and build the graph. Without `model`, the steps that would ask one do nothing."""

        def build() -> "CompiledRouter":
            from surecall.routing.graph import CompiledRouter

            return CompiledRouter(self, cards, model)

        return await asyncio.to_thread(build)
