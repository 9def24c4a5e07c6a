"""Language models behind one small interface. A provider's library is imported only when its model is opened."""

import sys
from typing import TYPE_CHECKING

from surecall.models.types import (
    AssistantMessage,
    Message,
    Model,
    ModelError,
    ModelRequest,
    Reply,
    ToolCall,
    ToolMessage,
    ToolSchema,
    UserMessage,
)
from surecall.protocol.errors import SurecallError

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

__all__ = [
    "AssistantMessage",
    "Message",
    "Model",
    "ModelError",
    "ModelRequest",
    "Reply",
    "ToolCall",
    "ToolMessage",
    "ToolSchema",
    "UserMessage",
    "load_model",
]

FORMS = "openai:NAME, anthropic:NAME, deepseek:NAME, ollama:NAME, local, local:ORG/NAME or a LangChain chat model"


def load_model(model: "str | Model | BaseChatModel") -> Model:
    """Makes the adapter for a model, with no I/O. Keys and extras are checked by its `open()`."""
    if isinstance(model, Model):
        return model
    if isinstance(model, str):
        return _load_named(model)
    langchain = sys.modules.get("langchain_core.language_models.chat_models")  # loaded by whoever made such a model
    if langchain and isinstance(model, langchain.BaseChatModel):
        from surecall.models.langchain_chat import LangChainModel

        return LangChainModel(model)
    raise SurecallError(f"A {type(model).__name__} is not a model. Use {FORMS}.")


def _load_named(setting: str) -> Model:
    provider, _, name = setting.partition(":")
    provider, name = provider.strip().lower(), name.strip()
    if provider == "local":
        from surecall.models.local import LocalModel

        return LocalModel(name)
    if name and provider == "anthropic":
        from surecall.models.anthropic_messages import AnthropicMessages

        return AnthropicMessages(provider, name)
    if name and provider in ("openai", "deepseek", "ollama"):
        from surecall.models.chat_completions import ChatCompletions, Ollama

        return (Ollama if provider == "ollama" else ChatCompletions)(provider, name)
    raise SurecallError(f"{setting!r} does not name a model. Use {FORMS}.")
