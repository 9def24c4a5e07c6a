"""Anthropic's Messages API."""

import json
from collections.abc import AsyncIterator
from typing import Any

from surecall._utils.extras import needs_extra
from surecall.models.adapter import as_text, filled, sendable, stop_of, token_count
from surecall.models.attachments import PDF
from surecall.models.hosted import CutStream, Hosted, Json, OnText
from surecall.models.types import AssistantMessage, ModelRequest, Reply, ToolCall, ToolMessage
from surecall.protocol.attachments import Attachment

OUTPUT_TOKENS = 16_384
THINKING = ("thinking", "redacted_thinking")
DROP_STALE_THINKING = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
BINDING_BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
CACHE_MARK = {"type": "ephemeral"}
DELTA_FIELDS = ("text", "thinking", "signature", "partial_json")


class AnthropicMessages(Hosted):
    default_url = "https://api.anthropic.com"

    def _connect(self, url: str, key: str, **options: Any) -> Any:
        with needs_extra("anthropic", self.name):
            from anthropic import AsyncAnthropic
        return AsyncAnthropic(base_url=url, api_key=key, **options)

    async def _ask(self, request: ModelRequest) -> Reply:
        body: Json = {"model": self.model, "messages": self._messages(request), **self._settings()}
        parts = request.system[: request.shared_chars], request.system[request.shared_chars :]
        if system := [{"type": "text", "text": part} for part in parts if part.strip()]:
            body["system"] = system
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        if not self.quirks.refuses_cache_marks:
            _mark_for_caching(body)
        if request.forced_tool:
            body["tool_choice"] = {"type": "tool", "name": request.forced_tool}
        elif request.tool_choice != "auto":
            body["tool_choice"] = {"type": "any" if request.tool_choice == "required" else "none"}
        if request.on_text:
            body["stream"] = True
        if self.quirks.binds_thinking:  # the router changes the tools between steps, and old results are trimmed
            body["thinking"] = DROP_STALE_THINKING
        headers = BINDING_BETA if self.quirks.binds_thinking else None
        return await self._post("/v1/messages", body, request.on_text, self._reply, self._assemble, headers)

    def _settings(self) -> Json:
        settings, effort = self.settings, self.settings.reasoning_effort
        chosen: Json = {"max_tokens": settings.max_output_tokens or OUTPUT_TOKENS}
        if settings.temperature is not None:
            chosen["temperature"] = settings.temperature
        if effort == "none" and not self.quirks.binds_thinking:  # those models always think
            chosen["thinking"] = {"type": "disabled"}
        elif effort:
            chosen["output_config"] = {"effort": "low" if effort in ("none", "minimal") else effort}
        return chosen

    def _messages(self, request: ModelRequest) -> list[Json]:
        sent: list[Json] = []
        for message in sendable(request.messages, self.quirks.call_id):
            if isinstance(message, AssistantMessage):
                role, blocks = "assistant", self._blocks(message)
            elif isinstance(message, ToolMessage):
                text, files = filled(message.text), list(map(_block, message.attachments))
                content = [{"type": "text", "text": text}, *files] if files else text
                result = {"type": "tool_result", "tool_use_id": message.call_id, "content": content}
                role, blocks = "user", [result | {"is_error": True} if message.is_error else result]
            else:
                role, blocks = (
                    "user",
                    [*map(_block, message.attachments), {"type": "text", "text": filled(message.text)}],
                )
            if sent and sent[-1]["role"] == role:
                sent[-1]["content"] += blocks
            else:
                sent.append({"role": role, "content": blocks})
        return sent

    def _blocks(self, message: AssistantMessage) -> list[Json]:
        """Puts the text and the calls back in their places between the thinking blocks."""
        text = message.text
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
            for call in message.calls
        ]
        blocks: list[Json] = []
        layout: list[Json] = [*message.extra.get(self._origin, ()), {"type": "text", "length": len(text)}]
        for place in layout:
            if place["type"] == "text":
                piece, text = text[: place["length"]], text[place["length"] :]
                if piece.strip():
                    blocks.append({"type": "text", "text": piece})
            elif place["type"] in THINKING:
                blocks.append(place)
            elif calls:
                blocks.append(calls.pop(0))
        return blocks + calls

    def _reply(self, body: Json) -> Reply:
        if not isinstance(body.get("content"), list):
            raise ValueError("the reply has no content")
        texts, calls, layout = [], [], []
        for block in body["content"]:
            if block["type"] == "text":
                texts.append(as_text(block.get("text")))
                layout.append({"type": "text", "length": len(texts[-1])})
            elif block["type"] == "tool_use":
                arguments = as_text(block.get("partial_json") or block.get("input"))
                calls.append(ToolCall(as_text(block.get("id")), as_text(block.get("name")), arguments))
                layout.append({"type": "tool_use"})
            elif block["type"] == "redacted_thinking" or (block["type"] == "thinking" and block.get("signature")):
                layout.append(block)  # thinking that was cut off has no signature, and would be refused
        extra = {self._origin: layout} if any(place["type"] in THINKING for place in layout) else {}
        usage = body.get("usage")
        return Reply(
            AssistantMessage("".join(texts), tuple(calls), extra),
            input_tokens=token_count(usage, "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
            output_tokens=token_count(usage, "output_tokens"),
            cached_tokens=token_count(usage, "cache_read_input_tokens"),
            cache_write_tokens=token_count(usage, "cache_creation_input_tokens"),
            **stop_of([body.get("stop_reason")], has_calls=bool(calls)),
        )

    async def _assemble(self, events: AsyncIterator[Json], on_text: OnText) -> Json:
        blocks: dict[int, Json] = {}
        pieces: dict[tuple[int, str], list[str]] = {}
        usage: Json = {}
        stop_reason = None
        async for event in events:
            delta = event.get("delta") or {}
            counts = (event.get("message") or event).get("usage") or {}
            usage |= {field: count for field, count in counts.items() if count is not None}
            stop_reason = delta.get("stop_reason") or stop_reason
            if event.get("type") == "content_block_start":
                blocks[event["index"]] = event["content_block"]
            for field in DELTA_FIELDS:
                if piece := delta.get(field):
                    pieces.setdefault((event["index"], field), []).append(piece)
            if delta.get("text"):
                await on_text(delta["text"])
        if not stop_reason:
            raise CutStream
        for (index, field), parts in pieces.items():
            blocks[index][field] = (blocks[index].get(field) or "") + "".join(parts)
        return {"content": list(blocks.values()), "stop_reason": stop_reason, "usage": usage}


def _block(attachment: Attachment) -> Json:
    data = {"type": "base64", "media_type": attachment.media_type, "data": attachment.data}
    source = {"type": "url", "url": attachment.url} if attachment.url else data
    return {"type": "document" if attachment.media_type == PDF else "image", "source": source}


def _mark_for_caching(body: Json) -> None:
    """Nothing is cached without a mark, and a request may have four.

    The tools and the start of the system prompt serve other runs too. The last message serves the next step. The end
    of the step before is marked again, since the provider looks only 20 blocks back from a mark.
    """
    asked = [message["content"][-1] for message in body["messages"] if message["role"] == "user"]
    for block in [*body.get("tools", [])[-1:], *body.get("system", [])[:1], *asked[-2:]]:
        block["cache_control"] = CACHE_MARK
