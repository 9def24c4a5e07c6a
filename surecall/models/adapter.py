"""What every adapter shares: the deadline, errors, the cost, and fitting a request to what its provider accepts."""

import asyncio
import json
import logging
import re
import weakref
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from surecall._utils.text import dumps
from surecall.models.attachments import IMAGES, PDF, attachments_of, shown
from surecall.models.facts import Facts
from surecall.models.failures import ProviderError, printable
from surecall.models.quirks import Quirks, after_refusal, quirks_of
from surecall.models.schemas import adapted, plain_name
from surecall.models.settings import ModelSettings
from surecall.models.types import (
    AssistantMessage,
    Kind,
    Message,
    Model,
    ModelError,
    ModelRequest,
    Reply,
    ToolMessage,
    ToolSchema,
)
from surecall.protocol.attachments import Attachment
from surecall.protocol.errors import SurecallError

logger = logging.getLogger("surecall.models")

NO_TEXT = "(empty)"  # providers refuse a message with nothing in it
FILTERED = frozenset({"content_filter", "safety", "prohibited_content", "guardrail_intervened"})
FILTERED |= {"content_filtered", "blocklist", "spii", "image_safety", "sensitive"}  # Bedrock, Gemini, GLM
STOPPED_EARLY = FILTERED | {
    *("length", "error"),  # OpenAI and its kin
    *("insufficient_system_resource", "abort", "aborted", "model_length"),  # DeepSeek, vLLM, Mistral
    *("max_tokens", "model_context_window_exceeded", "refusal", "pause_turn", "schema_enforcement_failed"),  # Anthropic
    *("incomplete", "in_progress"),  # OpenAI's Responses
}
_MOST_QUIRKS_AT_ONCE = 6
_KEPT_SCHEMAS = 2000


class Adapter(Model):
    def __init__(self, name: str, settings: ModelSettings, known_as: str = "") -> None:
        self.name, self.settings = name, settings
        self.quirks = quirks_of(known_as or name)
        self._refused_choices = set(self.quirks.refused_choices)
        self._secrets: list[str] = []
        self._schemas: dict[tuple[int, bool, bool], tuple[Mapping[str, Any], Mapping[str, Any]]] = {}
        self._refused_files = weakref.WeakValueDictionary[int, Attachment]()  # for as long as their run holds them

    @cached_property
    def facts(self) -> Facts | None:
        return None

    @cached_property
    def context_tokens(self) -> int:  # type: ignore[override]
        return (self.facts and self.facts.context_tokens) or self.quirks.context_tokens

    @cached_property
    def has_price(self) -> bool:  # type: ignore[override]
        return bool(self.settings.price or self.facts)

    @abstractmethod
    async def _ask(self, request: ModelRequest) -> Reply:
        """One exchange with the provider. It may raise anything."""

    def _kind_of(self, error: Exception) -> Kind:
        """Judges a failure that is not the provider's refusal: a lost connection, say, or a garbled reply."""
        return "transient"

    def _takes(self, attachment: Attachment) -> bool:
        return attachment.media_type in (*IMAGES, PDF)

    async def complete(self, request: ModelRequest) -> Reply:
        try:
            await self.open()
            async with asyncio.timeout(request.timeout):
                reply = await self._ask_with_accepted_files(request)
            return replace(reply, cost=self._cost(reply))
        except ModelError:
            raise
        except Exception as error:
            raise self._explain(error, request) from None  # the cause may quote a key

    def _cost(self, reply: Reply) -> float | None:
        if not reply.input_tokens + reply.output_tokens:  # the server does not count
            return None
        if price := self.settings.price:
            return (reply.input_tokens * float(price[0]) + reply.output_tokens * float(price[1])) / 1_000_000
        return self.facts.cost(reply) if self.facts else None

    async def _ask_with_accepted_files(self, request: ModelRequest) -> Reply:
        """One damaged file would end a conversation for good. So the newest are left out, and then all."""
        groups = [files for message in request.messages if (files := attachments_of(message))]
        try:
            return await self._ask_with_accepted_choice(request, ())
        except Exception as error:
            if not groups or not _is_plain_refusal(error):
                raise
            first = error
        for left_out in [groups[-1], [each for files in groups for each in files]][: len(groups)]:
            try:
                reply = await self._ask_with_accepted_choice(request, left_out)
            except Exception as error:
                if not _is_plain_refusal(error):
                    raise
                continue
            self._refused_files.update({id(each): each for each in left_out})
            logger.warning("Asked again without an attachment, since %s", self._explain(first, request))
            return reply
        raise first

    async def _ask_with_accepted_choice(self, request: ModelRequest, left_out: Sequence[Attachment]) -> Reply:
        choice = request.tool_choice
        if choice == "auto":
            return await self._ask_with_quirks(request, left_out)
        plain = replace(request, tool_choice="auto", forced_tool=None, tools=() if choice == "none" else request.tools)
        if choice in self._refused_choices or not request.tools:
            return await self._ask_with_quirks(plain, left_out)
        try:
            return await self._ask_with_quirks(request, left_out)
        except Exception as error:
            if not _is_plain_refusal(error):
                raise
        reply = await self._ask_with_quirks(plain, left_out)
        self._refused_choices.add(choice)  # only now is it known that the choice was the trouble
        return reply

    async def _ask_with_quirks(self, request: ModelRequest, left_out: Sequence[Attachment]) -> Reply:
        """A refusal that names a quirk is answered by asking again with that quirk. It is kept if that helps."""
        known, tries_left = self.quirks, _MOST_QUIRKS_AT_ONCE
        while True:
            quirks, tries_left = self.quirks, tries_left - 1
            try:
                reply = await self._ask(self._fitted(request, left_out))
                return _with_own_names(reply, request.tools) if quirks.plain_parameter_names else reply
            except Exception as error:
                refusal = ProviderError.within(error)
                if refusal and refusal.is_malformed_call:
                    return Reply(AssistantMessage(""), malformed=True)
                if not refusal or not tries_left or after_refusal(quirks, refusal.text) == quirks:
                    if quirks != known:  # a refusal may quote the request, and so a user's words
                        self.quirks = known
                    raise
                self.quirks = after_refusal(self.quirks, refusal.text)

    def _fitted(self, request: ModelRequest, left_out: Sequence[Attachment]) -> ModelRequest:
        def takes(file: Attachment) -> bool:
            is_refused = id(file) in self._refused_files or any(file is each for each in left_out)
            return self.quirks.sees and not is_refused and self._takes(file)

        messages = shown(request.messages, takes)
        if self.quirks.plain_parameter_names:
            messages = list(map(_with_plain_names, messages))
        return replace(request, messages=messages, tools=list(map(self._adapted, request.tools)))

    def _adapted(self, tool: ToolSchema) -> ToolSchema:
        key = id(tool.parameters), self.quirks.simple_schemas, self.quirks.plain_parameter_names
        if key not in self._schemas:
            if len(self._schemas) >= _KEPT_SCHEMAS:
                self._schemas.clear()
            self._schemas[key] = tool.parameters, adapted(tool.parameters, self.quirks)  # the first keeps its id taken
        return ToolSchema(tool.name, tool.description, self._schemas[key][1])

    def _explain(self, error: Exception, request: ModelRequest) -> ModelError:
        if isinstance(error, SurecallError):
            return ModelError(str(error), "permanent")
        if isinstance(error, TimeoutError):
            return ModelError(f"{self.name} did not answer within {request.timeout:g} s.", "transient")
        if refusal := ProviderError.within(error):
            return refusal.as_error(self.name, self._secrets)
        cause = f"{type(error).__name__}: {error} {error.__cause__ or ''}"
        return ModelError(f"{self.name} gave no usable reply. {printable(cause, self._secrets)}", self._kind_of(error))


def _is_plain_refusal(error: Exception) -> bool:
    refusal = ProviderError.within(error)
    return bool(refusal and refusal.status in (400, 415, 422) and refusal.classify() == ("permanent", ""))


def _with_plain_names(message: Message) -> Message:
    if not isinstance(message, AssistantMessage):
        return message
    calls = list(message.calls)
    for index, call in enumerate(calls):
        arguments = json.loads(call.arguments)
        if any(plain_name(name) != name for name in arguments):
            calls[index] = replace(call, arguments=dumps({plain_name(name): arguments[name] for name in arguments}))
    return message if tuple(calls) == message.calls else replace(message, calls=tuple(calls))


def _with_own_names(reply: Reply, tools: Sequence[ToolSchema]) -> Reply:
    """The text is edited and not parsed, so that the runtime still sees all that is wrong with it."""
    calls, schemas = [], {tool.name: tool.parameters for tool in tools}
    for call in reply.message.calls:
        text = call.arguments
        if re.search(r'_[0-9a-f]{8}"', text):
            for name in adapted(schemas.get(call.name, {}), Quirks())["properties"]:
                text = text.replace(f'"{plain_name(name)}"', dumps(name))
        calls.append(replace(call, arguments=text))
    return replace(reply, message=replace(reply.message, calls=tuple(calls)))


def stop_of(reasons: Iterable[Any], *, has_calls: bool) -> dict[str, Any]:
    """The fields of a reply that say why the model stopped."""
    words = {word for reason in reasons for word in re.findall(r"\w+", as_text(reason).lower())}
    return {
        "cut_off": not words.isdisjoint(STOPPED_EARLY),
        "refused": "refusal" in words or (not has_calls and not words.isdisjoint(FILTERED)),
        "malformed": "malformed_function_call" in words and not has_calls,  # Gemini
    }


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
                    new_id = renamed[call.id] = f"call{(number := number + 1):05d}"  # nine, for Mistral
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
