"""What every adapter shares: the deadline, error handling, refused tool choices and foreign call ids."""

import asyncio
import json
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from surecall.models.failures import ProviderError, printable
from surecall.models.quirks import quirks_of
from surecall.models.types import AssistantMessage, Kind, Message, Model, ModelError, ModelRequest, Reply, ToolMessage
from surecall.protocol.errors import SurecallError

NO_TEXT = "(empty)"  # providers refuse a message with nothing in it
STOPPED_EARLY = frozenset(
    {
        *("length", "content_filter", "error"),  # OpenAI and its kin
        *("insufficient_system_resource", "abort", "aborted", "model_length"),  # DeepSeek, vLLM, Mistral
        *("max_tokens", "model_context_window_exceeded", "refusal", "pause_turn"),  # Anthropic
        *("schema_enforcement_failed", "safety", "incomplete"),  # Anthropic, Gemini, OpenAI's Responses
    }
)


class Adapter(Model):
    def __init__(self, name: str) -> None:
        self.name = name
        self.quirks = quirks_of(name)
        self.context_tokens = self.quirks.context_tokens
        self._refused_choices = set(self.quirks.refused_choices)
        self._secrets: list[str] = []

    @abstractmethod
    async def _ask(self, request: ModelRequest) -> Reply:
        """One exchange with the provider. It may raise anything."""

    def _kind_of(self, error: Exception) -> Kind:
        """Judges a failure that is not the provider's refusal: a lost connection, say, or a garbled reply."""
        return "transient"

    async def complete(self, request: ModelRequest) -> Reply:
        try:
            await self.open()
            async with asyncio.timeout(request.timeout):
                return await self._ask_with_accepted_choice(request)
        except ModelError:
            raise
        except Exception as error:
            raise self._explain(error, request) from None  # the cause may quote a key

    async def _ask_with_accepted_choice(self, request: ModelRequest) -> Reply:
        choice = request.tool_choice
        if choice == "auto":
            return await self._ask(request)
        plain = replace(request, tool_choice="auto", forced_tool=None, tools=() if choice == "none" else request.tools)
        if choice in self._refused_choices or not request.tools:
            return await self._ask(plain)
        try:
            return await self._ask(request)
        except Exception as error:
            refusal = ProviderError.within(error)
            if not (refusal and refusal.status in (400, 422) and refusal.classify() == ("permanent", "")):
                raise
        reply = await self._ask(plain)
        self._refused_choices.add(choice)  # only now is it known that the choice was the trouble
        return reply

    def _explain(self, error: Exception, request: ModelRequest) -> ModelError:
        if isinstance(error, SurecallError):
            return ModelError(str(error), "permanent")
        if isinstance(error, TimeoutError):
            return ModelError(f"{self.name} did not answer within {request.timeout:g} s.", "transient")
        if refusal := ProviderError.within(error):
            return refusal.as_error(self.name, self._secrets)
        cause = f"{type(error).__name__}: {error} {error.__cause__ or ''}"
        return ModelError(f"{self.name} gave no usable reply. {printable(cause, self._secrets)}", self._kind_of(error))


def sendable(messages: Sequence[Message], call_id: str) -> Iterator[Message]:
    """Drops empty replies, and renames each call whose id was used before or does not match `call_id`.

    A new id depends only on what came earlier, so a growing conversation keeps its prefix.
    """
    fits = re.compile(call_id).fullmatch
    used: set[str] = set()
    renamed: dict[str, str] = {}
    for message in messages:
        if isinstance(message, AssistantMessage):
            renamed.clear()
            for call in message.calls:
                new_id, number = call.id, len(used)
                while new_id in used or not fits(new_id):
                    new_id = renamed[call.id] = f"call_{(number := number + 1)}"
                used.add(new_id)
            if renamed:
                calls = tuple(replace(call, id=renamed.get(call.id, call.id)) for call in message.calls)
                message = replace(message, calls=calls)
            elif not message.calls and not message.text.strip():
                continue
        elif isinstance(message, ToolMessage) and message.call_id in renamed:
            message = replace(message, call_id=renamed[message.call_id])
        yield message


def filled(text: str) -> str:
    return text if text and not text.isspace() else NO_TEXT


def encode(body: Any) -> bytes:
    try:
        return to_json(body)
    except PydanticSerializationError:  # half of a surrogate pair, which is not UTF-8
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")


def as_text(value: Any) -> str:
    """A field that should be a string. Servers also send null, and objects in place of their JSON."""
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def token_count(usage: Any, *fields: str) -> int:
    counts = (usage.get(field) for field in fields) if isinstance(usage, dict) else ()
    return sum(count for count in counts if isinstance(count, int) and 0 < count < 2**31)
