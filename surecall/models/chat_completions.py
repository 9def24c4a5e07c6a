"""OpenAI's chat completions, as spoken by OpenAI, DeepSeek, Gemini, Ollama, vLLM and llama.cpp."""

import math
import os
from collections.abc import AsyncIterator, Iterable
from statistics import fmean
from typing import Any

from surecall.models.adapter import STOPPED_EARLY, as_text, filled, sendable, token_count
from surecall.models.failures import ProviderError
from surecall.models.hosted import Hosted, Json, OnText
from surecall.models.types import AssistantMessage, ModelRequest, Reply, ToolCall, ToolMessage, ToolSchema
from surecall.protocol.errors import SurecallError

SENT_BACK = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
JSON_HEADERS: Json = {"Accept": "application/json", "Content-Type": "application/json"}
FOREIGN_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCompletions(Hosted):
    default_url = "https://api.openai.com/v1"

    def _connect(self, url: str, key: str, **options: Any) -> Any:
        from openai import AsyncOpenAI

        class OtherProvider(AsyncOpenAI):
            default_headers = JSON_HEADERS  # the library's own hold OPENAI_* variables, which are not for others

        client = (AsyncOpenAI if self.provider == "openai" else OtherProvider)(base_url=url, api_key=key, **options)
        client.admin_api_key = None
        return client

    async def _ask(self, request: ModelRequest) -> Reply:
        body: Json = {"model": self.model, "messages": self._messages(request)}
        if request.tools:
            body["tools"] = [function_schema(tool) for tool in request.tools]
        if request.forced_tool:
            body["tool_choice"] = {"type": "function", "function": {"name": request.forced_tool}}
        elif request.tool_choice != "auto":
            body["tool_choice"] = request.tool_choice
        if request.on_text:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return await self._post("/chat/completions", body, request.on_text)

    def _messages(self, request: ModelRequest) -> list[Json]:
        sent: list[Json] = [{"role": "system", "content": request.system}] if request.system.strip() else []
        for message in sendable(request.messages, self.quirks.call_id):
            if isinstance(message, ToolMessage):
                sent.append({"role": "tool", "tool_call_id": message.call_id, "content": filled(message.text)})
            elif isinstance(message, AssistantMessage):
                sent.append(self._assistant(message))
            else:
                sent.append({"role": "user", "content": filled(message.text)})
        return sent

    def _assistant(self, message: AssistantMessage) -> Json:
        sent: Json = {"role": "assistant", "content": message.text or None}
        if self.quirks.needs_reasoning:
            sent["reasoning_content"] = ""
        if message.extra:
            sent.update(message.extra.get(self._origin, ()))
        if message.calls:
            calls = sent["tool_calls"] = []
            for call in message.calls:
                function = {"name": call.name, "arguments": call.arguments}
                calls.append({"id": call.id, "type": "function", "function": function})
                if call.extra:
                    calls[-1].update(call.extra.get(self._origin, ()))
            if self.quirks.needs_signature:
                calls[0].setdefault("extra_content", FOREIGN_SIGNATURE)
        return sent

    def _reply(self, body: Json) -> Reply:
        if not body.get("choices"):
            raise ValueError("the reply has no choices")
        choice = body["choices"][0]
        if choice.get("error"):
            raise ProviderError(choice)
        message = choice.get("message") or {}
        calls = tuple(self._call(call or {}) for call in message.get("tool_calls") or ())
        return Reply(
            AssistantMessage(_text(message), calls, self._kept(message)),
            cut_off=as_text(choice.get("finish_reason")).lower() in STOPPED_EARLY,
            input_tokens=token_count(body.get("usage"), "prompt_tokens"),
            output_tokens=token_count(body.get("usage"), "completion_tokens"),
            confidence=mean_probability(_logprobs(choice)),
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
        calls = _StreamedCalls()
        texts, logprobs = [], []
        finish_reason, usage, done = None, None, False
        async for event in events:
            usage = event.get("usage") or usage
            done = done or event.get("type") == "done"
            for choice in event.get("choices") or ():
                delta = choice.get("delta") or {}
                if text := _text(delta):
                    texts.append(text)
                    await on_text(text)
                _merge_kept(message, delta)
                for piece in delta.get("tool_calls") or ():
                    calls.add(piece)
                logprobs += _logprobs(choice)
                finish_reason = choice.get("finish_reason") or finish_reason
        if not finish_reason and (calls.pieces or not done):  # a proxy may close a broken stream with [DONE]
            raise ValueError("the stream ended before the reply did")
        message |= {"content": "".join(texts), "tool_calls": calls.whole()}
        choice = {"message": message, "finish_reason": finish_reason, "logprobs": {"content": logprobs}}
        return {"choices": [choice], "usage": usage}


class DeepSeek(ChatCompletions):
    default_url = "https://api.deepseek.com"


class Ollama(ChatCompletions):
    """An Ollama server that the user runs, found by Ollama's own variables."""

    default_url = ""

    async def open(self) -> None:
        length = os.environ.get("OLLAMA_CONTEXT_LENGTH", "").strip() or "0"
        if not length.isdecimal():
            raise SurecallError(f"OLLAMA_CONTEXT_LENGTH is {length!r}. Set it to a number of tokens, such as 32768.")
        self.context_tokens = int(length) or self.context_tokens
        await super().open()

    def _address(self) -> tuple[str, str]:
        host = os.environ.get("OLLAMA_HOST", "").strip().rstrip("/").removesuffix("/v1") or "127.0.0.1"
        if "://" not in host:
            host = "127.0.0.1" + host if host.startswith(":") else host
            host = f"http://{host}" if ":" in host.rpartition("]")[2] else f"http://{host}:11434"
        return "OLLAMA_HOST", f"{host}/v1"


class _StreamedCalls:
    """Joins the pieces of calls. Some servers give every call the index 0, or no index at all."""

    def __init__(self) -> None:
        self.pieces: list[tuple[Json, list[str]]] = []
        self._by_index: dict[int | None, tuple[Json, list[str]]] = {}

    def add(self, piece: Json) -> None:
        index, function = piece.get("index"), piece.get("function") or {}
        call_id, name = as_text(piece.get("id")), as_text(function.get("name"))
        known = self._by_index.get(index)
        if not known or (name and known[0]["name"] and (index is None or call_id not in ("", known[0]["id"]))):
            known = self._by_index[index] = ({"id": "", "name": ""}, [])
            self.pieces.append(known)
        call, arguments = known
        call["id"] = call["id"] or call_id
        if name != call["name"]:  # some servers repeat the name in every piece
            call["name"] += name
        arguments.append(as_text(function.get("arguments")))
        _merge_kept(call, piece)

    def whole(self) -> list[Json]:
        return [call | {"function": {"name": call["name"], "arguments": "".join(text)}} for call, text in self.pieces]


def _merge_kept(whole: Json, piece: Json) -> None:
    for field in SENT_BACK:
        if (value := piece.get(field)) is not None:
            whole[field] = whole[field] + value if field in whole and isinstance(value, str | list) else value


def _text(message: Json) -> str:
    content = message.get("content") or message.get("refusal")
    if not isinstance(content, list):
        return as_text(content)
    return "".join(
        part if isinstance(part, str) else as_text(part.get("text") or part.get("refusal")) for part in content
    )


def _logprobs(choice: Json) -> list[Any]:
    logprobs = choice.get("logprobs")
    return (logprobs.get("content") or []) if isinstance(logprobs, dict) else []


def mean_probability(tokens: Iterable[Any]) -> float | None:
    logs = (token.get("logprob") for token in tokens if isinstance(token, dict))
    probabilities = [math.exp(log) for log in logs if isinstance(log, int | float) and log <= 0]
    return fmean(probabilities) if probabilities else None


def function_schema(tool: ToolSchema) -> Json:
    parameters = {"type": "object", "properties": {}, **tool.parameters}
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": parameters},
    }
