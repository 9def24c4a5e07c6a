"""OpenAI's chat completions, as spoken by OpenAI, DeepSeek, Gemini, Ollama, vLLM and llama.cpp."""

import math
from collections.abc import AsyncIterator, Iterable
from statistics import fmean
from typing import Any

from surecall.models.adapter import as_text, filled, sendable, stop_of, token_count
from surecall.models.attachments import PDF, as_url, with_results_attachments_apart
from surecall.models.failures import ProviderError
from surecall.models.hosted import CutStream, Hosted, Json, OnText
from surecall.models.settings import Effort
from surecall.models.streamed_calls import SENT_BACK, StreamedCalls, merge_kept
from surecall.models.types import AssistantMessage, ModelRequest, Reply, ToolCall, ToolMessage, ToolSchema, UserMessage
from surecall.protocol.attachments import Attachment

PATH = "/chat/completions"
FILLER = "(I have the results.)"
CACHE_HITS = ("prompt_cache_hit_tokens", "cached_tokens")  # DeepSeek, Kimi
AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
JSON_HEADERS: Json = {"Accept": "application/json", "Content-Type": "application/json"}
FOREIGN_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCompletions(Hosted):
    def _connect(self, url: str, key: str, **options: Any) -> Any:
        from openai import AsyncOpenAI

        class OtherProvider(AsyncOpenAI):
            default_headers = JSON_HEADERS  # the library's own hold OPENAI_* variables, which are not for others

        client = (AsyncOpenAI if self.provider == "openai" else OtherProvider)(base_url=url, api_key=key, **options)
        client.admin_api_key = None
        return client

    async def _ask(self, request: ModelRequest) -> Reply:
        body: Json = {"model": self.model, "messages": self._messages(request), **self._settings()}
        if request.tools:
            body["tools"] = [function_schema(tool) for tool in request.tools]
        if request.forced_tool:
            body["tool_choice"] = {"type": "function", "function": {"name": request.forced_tool}}
        elif request.tool_choice != "auto":
            body["tool_choice"] = request.tool_choice
        if on_text := request.on_text or (_ignore if self.quirks.needs_stream else None):
            usage = {} if self.quirks.refuses_stream_options else {"stream_options": {"include_usage": True}}
            try:
                return await self._post(PATH, body | {"stream": True} | usage, on_text, self._reply, self._assemble)
            except CutStream as cut:
                if not cut.looks_whole:
                    raise
        return await self._post(PATH, body, None, self._reply, self._assemble)

    def _settings(self) -> Json:
        settings = self.settings
        chosen = {"temperature": settings.temperature, self.quirks.output_limit_field: settings.max_output_tokens}
        effort = self._effort(settings.reasoning_effort) if settings.reasoning_effort else {}
        return {name: value for name, value in chosen.items() if value is not None} | effort

    def _effort(self, effort: Effort) -> Json:
        return {"reasoning_effort": effort}

    def _messages(self, request: ModelRequest) -> list[Json]:
        sent: list[Json] = [{"role": "system", "content": request.system}] if request.system.strip() else []
        for message in with_results_attachments_apart(sendable(request.messages, self.quirks.call_id)):
            if isinstance(message, ToolMessage):
                sent.append({"role": "tool", "tool_call_id": message.call_id, "content": filled(message.text)})
            elif isinstance(message, AssistantMessage):
                sent.append(self._assistant(message))
            else:
                self._add_user(sent, message)
        return sent

    def _add_user(self, sent: list[Json], message: UserMessage) -> None:
        content: Any = filled(message.text)
        if message.attachments:
            content = [*_parts(content), *map(self._part, message.attachments)]
        last_role = sent[-1]["role"] if sent and self.quirks.alternates else ""
        if last_role == "tool":
            sent.append(self._assistant(AssistantMessage(FILLER)))
        elif last_role == "user":
            content = [*_parts(sent.pop()["content"]), *_parts(content)]
        sent.append({"role": "user", "content": content})

    def _takes(self, attachment: Attachment) -> bool:
        return super()._takes(attachment) or bool(attachment.data and attachment.media_type in AUDIO_FORMATS)

    def _part(self, attachment: Attachment) -> Json:
        if audio_format := AUDIO_FORMATS.get(attachment.media_type):
            return {"type": "input_audio", "input_audio": {"data": attachment.data, "format": audio_format}}
        if attachment.media_type == PDF:
            return {"type": "file", "file": {"filename": "attachment.pdf", "file_data": as_url(attachment)}}
        return {"type": "image_url", "image_url": {"url": as_url(attachment)}}

    def _assistant(self, message: AssistantMessage) -> Json:
        quirks = self.quirks
        origin = "" if quirks.refuses_reasoning else self._origin
        sent: Json = {"role": "assistant", "content": message.text or ("" if quirks.needs_content else None)}
        sent.update(message.extra.get(origin, ()))
        if quirks.foreign_reasoning is not None:
            sent["reasoning_content"] = sent.get("reasoning_content") or quirks.foreign_reasoning
        if message.calls:
            calls = sent["tool_calls"] = []
            for call in message.calls:
                function = {"name": call.name, "arguments": call.arguments}
                calls.append({"id": call.id, "type": "function", "function": function, **call.extra.get(origin, {})})
            if quirks.needs_signature:
                calls[0].setdefault("extra_content", FOREIGN_SIGNATURE)
        return sent

    def _reply(self, body: Json) -> Reply:
        if not body.get("choices"):
            if _is_blocked(body):
                return Reply(AssistantMessage(""), refused=True)
            raise ValueError("the reply has no choices")
        choice = body["choices"][0]
        if choice.get("error"):
            raise ProviderError(choice)
        message = choice.get("message") or {}
        calls = tuple(self._call(call or {}) for call in message.get("tool_calls") or ())
        usage = body["usage"] if isinstance(body.get("usage"), dict) else {}
        read, details = token_count(usage, "prompt_tokens"), usage.get("prompt_tokens_details")
        return Reply(
            AssistantMessage(_text(message), calls, self._kept(message)),
            input_tokens=read,
            # Gemini and xAI count the tokens of thinking only in the total, and charge for them as output.
            output_tokens=max(
                token_count(usage, "completion_tokens"), read and token_count(usage, "total_tokens") - read
            ),
            cached_tokens=token_count(details, "cached_tokens") or token_count(usage, *CACHE_HITS),
            cache_write_tokens=token_count(details, "cache_write_tokens"),
            confidence=mean_probability(_logprobs(choice)),
            **stop_of([choice.get("finish_reason"), _refuses(message) and "refusal"], has_calls=bool(calls)),
        )

    def _call(self, call: Json) -> ToolCall:
        function = call.get("function") or {}
        name, arguments = as_text(function.get("name")), as_text(function.get("arguments"))
        return ToolCall(as_text(call.get("id")), name, arguments, self._kept(call))

    def _kept(self, part: Json) -> Json:
        fields = {field: part[field] for field in SENT_BACK if part.get(field) is not None}
        return {self._origin: fields} if fields else {}

    async def _assemble(self, events: AsyncIterator[Json], on_text: OnText) -> Json:
        message: Json = {}
        calls = StreamedCalls()
        texts, logprobs = [], []
        finish_reason, usage, done = None, None, False
        async for event in events:
            usage = event.get("usage") or usage
            finish_reason = "content_filter" if _is_blocked(event) else finish_reason
            done = done or event.get("type") == "done"
            for choice in event.get("choices") or ():
                if choice.get("error"):
                    raise ProviderError(choice)
                delta = choice.get("delta") or {}
                if _refuses(delta):
                    message["refusal"] = message.get("refusal", "") + _text(delta)
                elif text := _text(delta):
                    texts.append(text)
                    await on_text(text)
                merge_kept(message, delta)
                for piece in delta.get("tool_calls") or ():
                    calls.add(piece)
                logprobs += _logprobs(choice)
                usage = choice.get("usage") or usage  # where Kimi puts it
                finish_reason = choice.get("finish_reason") or finish_reason
        if not finish_reason and (calls.pieces or not done):  # a proxy may close a broken stream with [DONE]
            raise CutStream(looks_whole=done and calls.look_whole)
        message |= {"content": "".join(texts), "tool_calls": calls.whole()}
        choice = {"message": message, "finish_reason": finish_reason, "logprobs": {"content": logprobs}}
        return {"choices": [choice], "usage": usage}


async def _ignore(text: str) -> None:
    pass


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(message: Json) -> str:
    content = message.get("content") or message.get("refusal")
    if not isinstance(content, list):
        return as_text(content)
    return "".join(
        part if isinstance(part, str) else as_text(part.get("text") or part.get("refusal")) for part in content
    )


def _refuses(message: Json) -> bool:
    parts = message["content"] if isinstance(message.get("content"), list) else [message]
    return any(isinstance(part, dict) and part.get("refusal") for part in [message, *parts])


def _is_blocked(body: Json) -> bool:
    """Gemini, and the proxies before it, answer a prompt that it blocks with no choices."""
    return isinstance(feedback := body.get("promptFeedback"), dict) and bool(feedback.get("blockReason"))


def _logprobs(choice: Json) -> list[Any]:
    logprobs = choice.get("logprobs")
    return (logprobs.get("content") or []) if isinstance(logprobs, dict) else []


def mean_probability(tokens: Iterable[Any]) -> float | None:
    logs = (token.get("logprob") for token in tokens if isinstance(token, dict))
    probabilities = [math.exp(log) for log in logs if isinstance(log, int | float) and log <= 0]
    return fmean(probabilities) if probabilities else None


def function_schema(tool: ToolSchema) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
