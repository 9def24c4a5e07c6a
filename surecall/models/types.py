"""What the runtime and a model adapter say to each other, free of any provider's format."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from surecall.protocol.attachments import Attachment
from surecall.protocol.payloads import Usage

Kind = Literal["transient", "overflow", "permanent"]


@dataclass(frozen=True, slots=True)
class ToolSchema:
    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """In a reply, exactly what the provider sent, however broken.

    In a request the runtime has made it sendable: `id` is not empty and is unique in its message, `name` fits the
    providers' pattern, and `arguments` is the text of a JSON object.
    """

    id: str
    name: str
    arguments: str
    extra: Mapping[str, Any] = field(default_factory=dict)  # JSON that the provider needs back


@dataclass(frozen=True, slots=True)
class UserMessage:
    text: str
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    text: str
    calls: tuple[ToolCall, ...] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)  # JSON that the provider needs back


@dataclass(frozen=True, slots=True)
class ToolMessage:
    """Follows its call's message, in the calls' order. `text` is never empty."""

    call_id: str
    name: str
    text: str
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()


Message = UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """`tool_choice` is a wish: an adapter leaves out what its provider refuses, and the runtime checks the reply.

    To ask for one tool, the runtime sets `required` and names it in `forced_tool`.
    """

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSchema] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    forced_tool: str | None = None
    timeout: float = 300
    on_text: Callable[[str], Awaitable[None]] | None = None  # when set, stream, and pass on each piece of the text
    shared_chars: int = 0  # how much of the start of `system` other runs have too, and so is worth caching apart


@dataclass(frozen=True, slots=True)
class Reply:
    message: AssistantMessage
    cut_off: bool = False  # the provider stopped early, so nothing in the message may run
    input_tokens: int = 0
    output_tokens: int = 0
    confidence: float | None = None  # mean token probability, where the provider gives one
    cached_tokens: int = 0  # the part of `input_tokens` that was read from the provider's cache
    cache_write_tokens: int = 0  # the part that was written to it, which some providers charge more for
    cost: float | None = None  # in US dollars
    refused: bool = False  # the model or its provider declined the request
    malformed: bool = False  # the provider could not read the call that the model wrote

    @property
    def usage(self) -> Usage:
        counts = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}
        return Usage(**counts, cached_tokens=self.cached_tokens, cost=self.cost)


class ModelError(Exception):
    """A request that got no reply. The message names the cause and holds no secret.

    A `transient` one may work on another try, `overflow` needs a shorter conversation, and `permanent` needs an
    operator. `passing` and `final` are the first and the last as `kind`, metrics and spans spell them.
    """

    def __init__(
        self, message: str, kind: Kind | Literal["passing", "final"], retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind = {"transient": "passing", "permanent": "final"}.get(kind, kind)
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        return self.kind == "passing"


class Model(ABC):
    name: str
    context_tokens: int = 128_000
    has_price: bool = True  # False, once it is open, for one whose replies will have no `cost`

    @abstractmethod
    async def complete(self, request: ModelRequest) -> Reply:
        """Ask once. Raises only `ModelError`, and never retries: Temporal does."""

    async def open(self) -> None:  # noqa: B027 - most models need no setup
        """Get ready before the first request. Raises `SurecallError` for what an operator must mend."""

    async def close(self) -> None:  # noqa: B027
        """Release connections, and end the processes that `open` started."""
