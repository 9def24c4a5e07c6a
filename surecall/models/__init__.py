"""Language models behind one small interface. A provider's library is imported only when its model is opened."""

import pkgutil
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

# The adapter of `PROVIDER:NAME`, as module:class in this package. It is called with those two words.
PROVIDERS = {
    "openai": "chat_completions:ChatCompletions",
    "anthropic": "anthropic_messages:AnthropicMessages",
    "deepseek": "chat_completions:DeepSeek",
    "ollama": "chat_completions:Ollama",
    "local": "local:LocalModel",
}
FORMS = ", ".join(f"{name}:NAME" for name in PROVIDERS).replace("local:", "local, local:ORG/")
FORMS += " or a LangChain chat model"


def load_model(model: "str | Model | BaseChatModel") -> Model:
    """Makes the adapter for a model, with no I/O. Keys and extras are checked by its `open()`."""
    if isinstance(model, Model):
        return model
    if isinstance(model, str):
        provider, _, name = (part.strip() for part in model.partition(":"))
        provider = provider.lower()
        if provider not in PROVIDERS or not (name or provider == "local"):
            raise SurecallError(f"{model!r} does not name a model. Use {FORMS}.")
        adapter: Model = pkgutil.resolve_name(f"{__name__}.{PROVIDERS[provider]}")(provider, name)
        return adapter
    langchain = sys.modules.get("langchain_core.language_models.chat_models")  # loaded by whoever made such a model
    if langchain and isinstance(model, langchain.BaseChatModel):
        from surecall.models.langchain_chat import LangChainModel

        return LangChainModel(model)
    raise SurecallError(f"A {type(model).__name__} is not a model. Use {FORMS}.")
