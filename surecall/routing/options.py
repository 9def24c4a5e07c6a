"""The router's options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from surecall.protocol.errors import DeclarationError

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings


@dataclass(frozen=True, slots=True, kw_only=True)
class RouterOptions:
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
