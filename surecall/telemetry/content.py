"""Content for spans and logs, where it is switched on. It comes from the store, which has masked declared secrets."""

from collections.abc import Sequence
from typing import Any

from surecall._utils.text import clip, dumps
from surecall.telemetry.events import Event
from surecall.telemetry.step import masked

_CHARS = 8000
_PARTS = 50


def shown(value: Any) -> str:
    return clip(masked(value if isinstance(value, str) else dumps(value)), _CHARS)


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "content": shown(text)}


def of_requests(requests: Sequence[str]) -> str:
    return dumps([{"role": "user", "parts": [_text(text)]} for text in requests[-_PARTS:]])


def of_chat(events: Sequence[Event]) -> dict[str, str]:
    """The results that were new to the model, and its reply."""
    heard, said, reason = [], [], "stop"
    for event in events:
        data, call_id = event.data, event.call_id
        match event.kind:
            case "told":
                heard.append({"type": "tool_call_response", "id": call_id, "response": shown(data["text"])})
            case "replied" | "answered" if text := data.get("text") or data.get("answer"):
                said.append(_text(text))
            case "proposed":
                reason = "tool_call"
                said.append(
                    {"type": "tool_call", "id": call_id, "name": event.tool, "arguments": shown(data["arguments"])}
                )
    attributes = {}
    if heard:
        attributes["gen_ai.input.messages"] = dumps([{"role": "tool", "parts": heard[:_PARTS]}])
    if said:
        message = {"role": "assistant", "parts": said[:_PARTS], "finish_reason": reason}
        attributes["gen_ai.output.messages"] = dumps([message])
    return attributes
