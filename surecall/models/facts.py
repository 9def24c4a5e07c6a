"""A model's context size and prices, from the data that comes with genai-prices. Nothing is fetched."""

import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from surecall.models.types import Reply

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# Our prefix for each of LangChain's classes, where its name in lower case and without "Chat" is not that.
_PREFIXES = {
    "azureopenai": "azure",
    "googlegenerativeai": "gemini",
    "vertexai": "vertex",
    "bedrockconverse": "bedrock",
    "mistralai": "mistral",
    "tongyi": "qwen",
}
_OPENTELEMETRY_NAMES = {
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "mistral": "mistral_ai",
    "xai": "x_ai",
    "local": "ollama",
}
_PRICE_LISTS = {"gemini": "google", "vertex": "google", "bedrock": "aws", "xai": "x-ai"}
_NEVER_SELF_HOSTED = {"claude-": "anthropic", "gemini-": "google"}  # so a gateway's price is likely to be the maker's


def prefix_of(model: str) -> str:
    """Of a model's `name`, which for a LangChain model starts with its class."""
    provider = model.partition(":")[0].replace("Chat", "").lower()
    return _PREFIXES.get(provider, provider)


def opentelemetry_provider(model: str) -> str:
    return _OPENTELEMETRY_NAMES.get(prefix := prefix_of(model), prefix)


@dataclass(frozen=True)
class Facts:
    provider: "Provider"
    model: "ModelInfo"

    @property
    def context_tokens(self) -> int | None:
        return self.model.context_window

    def cost(self, reply: Reply) -> float | None:
        from genai_prices import Usage

        read = min(reply.cached_tokens, reply.input_tokens)
        usage = Usage(
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=min(reply.cache_write_tokens, reply.input_tokens - read),
        )
        try:
            priced = self.model.calc_price(usage, self.provider, genai_request_timestamp=datetime.now(UTC))
        except ValueError:  # the reply is worth more than its price
            return None
        return float(priced.total_price)


def find_facts(prefix: str, name: str, url: str = "") -> Facts | None:
    """A known address decides whose prices apply. At any other, the prefix or the model's name does."""
    from genai_prices.data_snapshot import get_snapshot

    snapshot, name = get_snapshot(), name.removeprefix("models/")
    maker = next((maker for start, maker in _NEVER_SELF_HOSTED.items() if name.startswith(start)), prefix)
    price_list = _PRICE_LISTS.get(prefix, maker if prefix == "openai" else prefix)
    with contextlib.suppress(LookupError):
        price_list = snapshot.find_provider(None, None, url).id
    try:
        return Facts(*snapshot.find_provider_model(name, None, price_list, None))
    except LookupError:
        return None
