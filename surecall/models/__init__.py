"""Language models behind one small interface. A provider's library is imported only when its model is opened."""

import pkgutil
import sys
from typing import TYPE_CHECKING

from surecall.models.settings import DEFAULTS, Effort, ModelSettings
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

# The adapter of `PROVIDER:NAME`, as module:class in this package. It is called with those two words and the settings.
PROVIDERS = {
    "openai": "compatible:OpenAI",
    "anthropic": "anthropic_messages:AnthropicMessages",
    "gemini": "compatible:Gemini",
    "azure": "compatible:Azure",
    "deepseek": "compatible:DeepSeek",
    "qwen": "compatible:Qwen",
    "ollama": "compatible:Ollama",
    "local": "local:LocalModel",
}
FORMS = ", ".join(f"{name}:NAME" for name in PROVIDERS).replace("local:", "local, local:ORG/")
FORMS += " or a LangChain chat model"


def load_model(
    model: "str | Model | BaseChatModel",
    *,
    temperature: float | None = None,
    reasoning_effort: Effort | None = None,
    max_output_tokens: int | None = None,
    price: tuple[float, float] | None = None,
) -> Model:
    """Makes the adapter for a model, with no I/O. Keys and extras are checked by its `open()`.

    `price` is the US dollars for a million tokens in and out, for a model whose price is not known or is not yours.
    """
    settings = ModelSettings(temperature, reasoning_effort, max_output_tokens, price)
    if not isinstance(model, str) and settings != (
        DEFAULTS if isinstance(model, Model) else ModelSettings(price=price)
    ):
        raise SurecallError(f"These settings go with a model's name. Give a {type(model).__name__} its own.")
    if isinstance(model, Model):
        return model
    if isinstance(model, str):
        provider, _, name = (part.strip() for part in model.partition(":"))
        provider = provider.lower()
        if provider not in PROVIDERS or not (name or provider == "local"):
            raise SurecallError(f"{model!r} does not name a model. Use {FORMS}.")
        adapter: Model = pkgutil.resolve_name(f"{__name__}.{PROVIDERS[provider]}")(provider, name, settings)
        return adapter
    langchain = sys.modules.get("langchain_core.language_models.chat_models")  # loaded by whoever made such a model
    if langchain and isinstance(model, langchain.BaseChatModel):
        from surecall.models.langchain_chat import LangChainModel

        return LangChainModel(model, settings)
    raise SurecallError(f"A {type(model).__name__} is not a model. Use {FORMS}.")
