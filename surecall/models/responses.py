"""OpenAI's Responses API. Nothing is stored at the provider, so the model's reasoning travels with each request."""

from collections.abc import AsyncIterator, Iterator

from surecall.models.adapter import as_text, filled, sendable, stop_of, token_count
from surecall.models.attachments import IMAGES, as_url
from surecall.models.failures import ProviderError
from surecall.models.hosted import CutStream, Json, OnText
from surecall.models.quirks import Quirks
from surecall.models.settings import ModelSettings
from surecall.models.types import AssistantMessage, ModelRequest, Reply, ToolCall, ToolMessage, UserMessage
from surecall.protocol.attachments import Attachment

CALL_ID = r".{1,64}"
LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
STALE_REASONING = r"invalid_encrypted_content|encrypted content .{0,200}could not be|Item (with id )?.{0,3}rs_"


def request_body(request: ModelRequest, settings: ModelSettings, quirks: Quirks, origin: str) -> Json:
    body: Json = {"store": False, "input": list(_items(request, origin))}
    if request.system.strip():
        body["instructions"] = request.system
    if request.tools:
        # Left to itself, the API makes a schema strict, and then the model must fill every optional parameter.
        body["tools"] = [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": t.parameters,
                "strict": False,
            }
            for t in request.tools
        ]
    if request.forced_tool:
        body["tool_choice"] = {"type": "function", "name": request.forced_tool}
    elif request.tool_choice != "auto":
        body["tool_choice"] = request.tool_choice
    if quirks.encrypts_reasoning:
        body["include"] = ["reasoning.encrypted_content"]
    if request.on_text:
        body["stream"] = True
    reasoning = settings.reasoning_effort and {"effort": settings.reasoning_effort}
    chosen = {
        "temperature": settings.temperature,
        "max_output_tokens": settings.max_output_tokens,
        "reasoning": reasoning,
    }
    return body | {name: value for name, value in chosen.items() if value is not None}


def _items(request: ModelRequest, origin: str) -> Iterator[Json]:
    for message in sendable(request.messages, CALL_ID):
        if isinstance(message, AssistantMessage):
            yield from _assistant(message, origin)
        elif isinstance(message, ToolMessage):
            yield {"type": "function_call_output", "call_id": message.call_id, "output": _content(message)}
        else:
            yield {"role": "user", "content": _content(message)}


def _content(message: UserMessage | ToolMessage) -> str | list[Json]:
    text = filled(message.text)
    return [{"type": "input_text", "text": text}, *map(_part, message.attachments)] if message.attachments else text


def _part(attachment: Attachment) -> Json:
    if attachment.media_type in IMAGES:
        return {"type": "input_image", "image_url": as_url(attachment), "detail": "auto"}
    if attachment.url:
        return {"type": "input_file", "file_url": attachment.url}
    return {"type": "input_file", "filename": "attachment.pdf", "file_data": as_url(attachment)}


def _assistant(message: AssistantMessage, origin: str) -> list[Json]:
    """Puts the text and the calls back between the reasoning items, with no ids: those would be looked up."""
    text = message.text
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.calls
    ]
    items: list[Json] = []
    layout: list[Json] = [*message.extra.get(origin, ()), {"type": "message", "length": len(text)}]
    for place in layout:
        if place["type"] == "message":
            piece, text = text[: place["length"]], text[place["length"] :]
            if piece.strip():
                phase = {"phase": place["phase"]} if place.get("phase") else {}
                items.append({"role": "assistant", "content": piece, **phase})
        elif place["type"] == "reasoning":
            items.append(place)
        elif calls:
            items.append(calls.pop(0))
    items += calls
    while items and items[-1].get("type") == "reasoning":  # it is refused without the item that it led to
        items.pop()
    return items


def read_reply(body: Json, origin: str) -> Reply:
    if not isinstance(body.get("output"), list) or body.get("status") in ("failed", "cancelled"):
        raise ValueError("the reply has no output")
    texts, calls, layout, kinds = [], [], [], []
    for item in body["output"]:
        if item["type"] == "message":
            texts.append("".join(as_text(part.get("text") or part.get("refusal")) for part in item["content"]))
            kinds += [part.get("type") for part in item["content"]]
            layout.append({"type": "message", "length": len(texts[-1]), "phase": item.get("phase")})
        elif item["type"] == "function_call":
            call_id, name, arguments = (as_text(item.get(field)) for field in ("call_id", "name", "arguments"))
            calls.append(ToolCall(call_id, name, arguments))
            layout.append({"type": "function_call"})
        elif item["type"] == "reasoning" and item.get("encrypted_content"):
            layout.append(
                {"summary": []} | {k: item[k] for k in ("type", "id", "summary", "encrypted_content") if k in item}
            )
    is_plain = not any(place["type"] == "reasoning" or place.get("phase") for place in layout)
    statuses = [part.get("status") for part in (body, *body["output"])]
    usage = body.get("usage") or {}
    return Reply(
        AssistantMessage("".join(texts), tuple(calls), {} if is_plain else {origin: layout}),
        input_tokens=token_count(usage, "input_tokens"),
        output_tokens=token_count(usage, "output_tokens"),
        cached_tokens=token_count(usage.get("input_tokens_details"), "cached_tokens"),
        cache_write_tokens=token_count(usage.get("input_tokens_details"), "cache_write_tokens"),
        **stop_of([(body.get("incomplete_details") or {}).get("reason"), *statuses, *kinds], has_calls=bool(calls)),
    )


async def assemble(events: AsyncIterator[Json], on_text: OnText) -> Json:
    """The last event holds the whole response, though some servers leave its items out."""
    items, response = [], None
    async for event in events:
        kind = event.get("type")
        if kind == "response.output_text.delta" and event.get("delta"):
            await on_text(event["delta"])
        elif kind == "response.output_item.done":
            items.append(event["item"])
        elif kind == "error":
            raise ProviderError(event)
        elif kind in LAST_EVENTS:
            response = dict(event["response"])
    if response is None:
        raise CutStream
    if response.get("error"):
        raise ProviderError({"error": response["error"]})
    return response | {"output": response.get("output") or items}
