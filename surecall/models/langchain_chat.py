"""Any LangChain chat model."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from langchain_core import messages as lc
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import Runnable
from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from surecall.models.adapter import Adapter, as_text, filled, sendable, stop_of, token_count
from surecall.models.anthropic_messages import BINDING_BETA, CACHE_MARK, DROP_STALE_THINKING
from surecall.models.attachments import PDF, with_results_attachments_apart
from surecall.models.chat_completions import function_schema, mean_probability
from surecall.models.facts import Facts, find_facts, prefix_of
from surecall.models.failures import OVERFLOW
from surecall.models.quirks import NINE_CHARACTERS
from surecall.models.settings import ModelSettings
from surecall.models.types import AssistantMessage, Kind, ModelRequest, Reply, ToolCall, ToolMessage
from surecall.protocol.attachments import Attachment
from surecall.protocol.errors import SurecallError

PORTABLE_CALL_ID = r"[a-zA-Z0-9_-]{1,40}"
PASS_URLS_ON = ("openai", "azure", "anthropic")  # other integrations may fetch a URL themselves
CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "function_call")
FINISH_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
TRANSIENT_ERRORS = ("Connect", "Timeout", "Transport", "RateLimit", "Throttl", "Unavailable", "JSONDecode")


class LangChainModel(Adapter):
    def __init__(self, chat: BaseChatModel, settings: ModelSettings) -> None:
        model = getattr(chat, "model_name", None) or getattr(chat, "model", None)
        name = f"{type(chat).__name__}:{model}" if isinstance(model, str) else type(chat).__name__
        # A user's subclass speaks the protocol of the integration that it comes from.
        integration = next(kind for kind in type(chat).__mro__ if kind.__module__.startswith("langchain"))
        self._prefix, self._model = prefix_of(integration.__name__), name.partition(":")[2]
        super().__init__(name, settings, f"{self._prefix}:{self._model}")
        if tokens := (chat.profile or {}).get("max_input_tokens"):
            self.context_tokens = tokens
        self._chat = _without_retries(chat)
        self._origin = f"langchain@{chat._llm_type}"  # despite its name, every chat model must define it
        self._secrets = [value.get_secret_value() for value in vars(chat).values() if isinstance(value, SecretStr)]

    @cached_property
    def facts(self) -> Facts | None:
        url = getattr(self._chat, "openai_api_base", None) or ""
        return find_facts(self._prefix, self._model, str(url)) if self._model else None

    def _takes(self, attachment: Attachment) -> bool:
        return super()._takes(attachment) and bool(attachment.data or self._prefix in PASS_URLS_ON)

    async def _ask(self, request: ModelRequest) -> Reply:
        runnable, messages = self._bound(request).bind(**self._claude_options()), list(self._messages(request))
        # A model may stream even when it is invoked, and LangChain then completes cut-off arguments by guessing.
        recorder = _ChunkRecorder()
        if not request.on_text:
            message = await runnable.ainvoke(messages, {"callbacks": [recorder]})
            return self._reply(message, recorder.chunks)
        pieces = []
        async for piece in runnable.astream(messages, {"callbacks": [recorder]}):
            pieces.append(piece)
            if piece.text:
                await request.on_text(str(piece.text))
        return self._reply(pieces[0] + pieces[1:] if pieces[1:] else pieces[0], recorder.chunks)

    def _bound(self, request: ModelRequest) -> Runnable[Any, Any]:
        if not request.tools or request.tool_choice == "none":  # integrations do not agree on how to say "none"
            return self._chat
        choice: Any = {"tool_choice": request.forced_tool or "any"} if request.tool_choice == "required" else {}
        try:
            return self._chat.bind_tools([function_schema(tool) for tool in request.tools], **choice)
        except NotImplementedError:
            raise SurecallError(f"{self.name} cannot call tools: it has no bind_tools. Use a model that has.") from None

    def _claude_options(self) -> dict[str, Any]:
        if self._prefix != "anthropic":
            return {}
        options: dict[str, Any] = {} if self.quirks.refuses_cache_marks else {"cache_control": CACHE_MARK}
        if self.quirks.binds_thinking:
            options["thinking"] = DROP_STALE_THINKING | (getattr(self._chat, "thinking", None) or {})
            options["betas"] = list(
                dict.fromkeys([*(getattr(self._chat, "betas", None) or ()), *BINDING_BETA.values()])
            )
        return options

    def _messages(self, request: ModelRequest) -> Iterator[lc.BaseMessage]:
        if request.system.strip():
            yield lc.SystemMessage(request.system)
        call_id = NINE_CHARACTERS if self.quirks.call_id == NINE_CHARACTERS else PORTABLE_CALL_ID
        for message in with_results_attachments_apart(sendable(request.messages, call_id)):
            if isinstance(message, ToolMessage):
                status = "error" if message.is_error else "success"
                yield lc.ToolMessage(
                    filled(message.text), tool_call_id=message.call_id, name=message.name, status=status
                )
            elif isinstance(message, AssistantMessage):
                calls = [
                    {"id": call.id, "name": call.name, "args": json.loads(call.arguments)} for call in message.calls
                ]
                yield lc.AIMessage(**{"content": message.text, **message.extra.get(self._origin, {})}, tool_calls=calls)
            elif message.attachments:
                yield lc.HumanMessage(
                    [{"type": "text", "text": filled(message.text)}, *map(_block, message.attachments)]
                )
            else:
                yield lc.HumanMessage(filled(message.text))

    def _reply(self, message: lc.AIMessage, chunks: list[lc.AIMessageChunk]) -> Reply:
        metadata = message.response_metadata
        reasons = {str(metadata[field]).lower() for field in FINISH_FIELDS if metadata.get(field)}
        if chunks and not reasons and "model_provider" in metadata:  # a real provider always says why it stopped
            raise ConnectionError("the stream ended before the reply did")
        text = str(message.text) or as_text(message.additional_kwargs.get("refusal"))
        kinds = [block.get("type") for block in message.content if isinstance(block, dict)]
        reasons |= {"refusal"} if message.additional_kwargs.get("refusal") or "refusal" in kinds else set()
        logprobs = metadata.get("logprobs")
        calls, details = _raw_calls(message, chunks), dict(message.usage_metadata or {}).get("input_token_details")
        return Reply(
            AssistantMessage(text, calls, self._kept(message)),
            cached_tokens=token_count(details, "cache_read"),
            cache_write_tokens=token_count(details, "cache_creation")
            or token_count(details, "ephemeral_5m_input_tokens"),
            input_tokens=token_count(message.usage_metadata, "input_tokens"),
            output_tokens=token_count(message.usage_metadata, "output_tokens"),
            confidence=mean_probability(logprobs.get("content") or ()) if isinstance(logprobs, dict) else None,
            **stop_of(reasons, has_calls=bool(calls)),
        )

    def _kept(self, message: lc.AIMessage) -> dict[str, Any]:
        """Reasoning and signatures. The calls are left out, since the runtime may rename or drop them."""
        kept: dict[str, Any] = {}
        blocks = [
            block for block in message.content if isinstance(block, dict) and block.get("type") not in CALL_BLOCKS
        ]
        if any(block.get("type") != "text" or "extras" in block for block in blocks):
            kept["content"] = blocks
            metadata = message.response_metadata
            kept["response_metadata"] = {k: metadata[k] for k in ("model_provider", "output_version") if k in metadata}
        left_out = ("tool_calls", "function_call", "refusal")
        if fields := {name: value for name, value in message.additional_kwargs.items() if name not in left_out}:
            kept["additional_kwargs"] = fields
        return {self._origin: to_jsonable_python(kept, bytes_mode="base64", fallback=str)} if kept else {}

    def _kind_of(self, error: Exception) -> Kind:
        if isinstance(error, ContextOverflowError) or OVERFLOW.search(str(error)):
            return "overflow"
        # Each integration has error classes of its own, and only their names are alike.
        names = " ".join(kind.__name__ for kind in (*type(error).__mro__, *type(error.__cause__).__mro__))
        transient = getattr(error, "is_retryable", False) or any(word in names for word in TRANSIENT_ERRORS)
        return "transient" if transient else "permanent"


class _ChunkRecorder(AsyncCallbackHandler):
    def __init__(self) -> None:
        self.chunks: list[lc.AIMessageChunk] = []

    async def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if isinstance(chunk, ChatGenerationChunk) and isinstance(chunk.message, lc.AIMessageChunk):
            self.chunks.append(chunk.message)


def _block(attachment: Attachment) -> dict[str, Any]:
    kind = {"type": "file", "filename": "attachment.pdf"} if attachment.media_type == PDF else {"type": "image"}
    source = {"url": attachment.url} if attachment.url else {"base64": attachment.data}
    return {**kind, **source, "mime_type": attachment.media_type}


def _raw_calls(message: lc.AIMessage, chunks: list[lc.AIMessageChunk]) -> tuple[ToolCall, ...]:
    """The calls as the provider wrote them, from the rawest form that LangChain has kept."""
    streamed = chunks[0] + chunks[1:] if chunks else message
    calls: list[Any] = getattr(streamed, "tool_call_chunks", [])
    if not calls:
        wire = [call for call in message.additional_kwargs.get("tool_calls") or () if "function" in call]
        calls = [{**call, **call["function"], "args": call["function"].get("arguments")} for call in wire]
    calls = calls or [*message.tool_calls, *message.invalid_tool_calls]
    return tuple(
        ToolCall(as_text(call.get("id")), as_text(call.get("name")), as_text(call.get("args"))) for call in calls
    )


def _without_retries(chat: BaseChatModel) -> BaseChatModel:
    """A copy that asks only once. The user's own object is left as it is."""
    if "max_retries" not in type(chat).model_fields:
        return chat
    changes: dict[str, Any] = {"max_retries": 0}
    if client := getattr(chat, "root_async_client", None):  # ChatOpenAI and its heirs make their client at once
        client = client.with_options(max_retries=0)
        changes |= {"root_async_client": client, "async_client": client.chat.completions}
    copy = chat.model_copy(update=changes)
    for name in list(vars(copy)):
        if isinstance(getattr(type(copy), name, None), cached_property):  # others make theirs on first use
            del vars(copy)[name]
    return copy
