"""Model providers on loopback. They speak the real protocols, and refuse what the real services refuse.

    with Provider(Says(calls=[Call("get_order", {"id": 1})]), "Done.") as provider:
        os.environ.update(provider.environment)
        model = load_model(provider.model)

A turn is a `str`, a `Says`, a `Raw` response, or a function from the request's body to one of these. `repeat=True`
plays the last turn for ever. Every body is kept in `requests`, and the reason for every refusal in `refusals`.
"""

import json
import re
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.standins.provider_rules import OWN_FIELDS, Refused, check_anthropic, check_chat, check_responses, signature

MODELS = {
    "openai": "openai:gpt-4o",
    "compatible": "openai:qwen3",  # vLLM or llama.cpp, with no key
    "gemini": "gemini:gemini-3-pro",
    "azure": "azure:gpt-4o",
    "qwen": "qwen:qwen-plus",
    "kimi": "openai:kimi-k2.6",
    "mistral": "openai:mistral-large-latest",
    "deepseek": "deepseek:deepseek-v4",
    "ollama": "ollama:qwen3",
    "anthropic": "anthropic:claude-sonnet-4-6",
}
KEY = "standin-key-0123456789"
CACHED = {"cached_tokens": 6}


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)  # a string is sent as it is, however broken
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex[:24]}")

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments, ensure_ascii=False)


@dataclass
class Says:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str | None = None
    finish: str | None = None
    dropped_events: int = 0  # a stream ends this many events early


@dataclass
class Raw:
    """A response sent as it is. A `str` body is not encoded again."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def failure(status, message, kind="api_error", code=None, headers=None):
    return Raw({"type": "error", "error": {"message": message, "type": kind, "code": code}}, status, headers or {})


def stream(*events):
    lines = (
        (f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else "")
        + f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
        for event in events
    )
    return Raw("".join(lines), headers={"content-type": "text/event-stream"})


class Provider:
    def __init__(self, *turns, dialect="openai", repeat=False, pace=lambda: None):
        """`pace` is called before each event of a stream is sent, and may block."""
        self.pace = pace
        self.dialect, self.model = dialect, MODELS[dialect]
        self.requests, self.headers, self.refusals = [], [], []
        self._turns, self._repeat = list(turns), repeat
        self._reasoning = {}  # by the id of the call that it led to
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def environment(self):
        """The variables that lead `self.model` here."""
        if self.dialect == "ollama":
            return {"OLLAMA_HOST": self.url}
        if self.dialect == "azure":
            return {"AZURE_OPENAI_ENDPOINT": f"{self.url}/", "AZURE_OPENAI_API_KEY": KEY}
        prefix = self.model.partition(":")[0].upper()
        url = self.url if self.dialect == "anthropic" else f"{self.url}/v1"
        return {f"{prefix}_BASE_URL": url, f"{prefix}_API_KEY": "" if self.dialect == "compatible" else KEY}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def respond(self, path, headers, body):
        with self._lock:
            self.requests.append(body)
            self.headers.append(headers)
            try:
                self._check(path, headers, body)
            except Refused as refused:
                self.refusals.append(str(refused))
                return failure(refused.status, str(refused), "invalid_request_error")
            turn = self._turns[0] if self._repeat and len(self._turns) == 1 else self._turns.pop(0)
        turn = turn(body) if callable(turn) else turn
        if isinstance(turn, Raw):
            return turn
        says = Says(turn) if isinstance(turn, str) else turn
        speak = _anthropic if self.dialect == "anthropic" else _responses if "input" in body else self._chat
        whole, events = speak(says, body)
        return stream(*events[: len(events) - says.dropped_events]) if body.get("stream") else Raw(whole)

    def _check(self, path, headers, body):
        ends = ["messages"] if self.dialect == "anthropic" else ["chat/completions"]
        ends += ["responses"] if self.dialect in ("openai", "azure") else []
        path = path.partition("?")[0]
        if path not in [f"{'/openai' if self.dialect == 'azure' else ''}/v1/{end}" for end in ends]:
            raise Refused(f"Unknown path {path}", 404)
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self.dialect not in ("ollama", "compatible") and key != KEY:
            raise Refused(f"Incorrect API key provided: {key}.", 401)
        if self.dialect == "anthropic":
            check_anthropic(body, headers)
        elif path.endswith("responses"):
            check_responses(body)
        else:
            check_chat(body, self.dialect, self._reasoning)
        if not self._turns:
            raise Refused("The stand-in's script has no turn left.")

    def _chat(self, says, body):
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
            for call in says.calls
        ]
        thought = {}
        if self.dialect == "gemini" and calls:
            calls[0]["extra_content"] = {"google": {"thought_signature": f"signed:{calls[0]['function']['name']}"}}
        elif says.thinking is not None:
            thought = dict.fromkeys(OWN_FIELDS.get(self.dialect, ["reasoning"]), says.thinking)
            self._reasoning.update({call.id: says.thinking for call in says.calls})
        message = {"role": "assistant", "content": says.text or None, **thought}
        finish = says.finish or ("tool_calls" if calls else "stop")
        head = {"id": "chatcmpl-1", "created": 1, "model": body["model"]}
        usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
        usage |= {"prompt_cache_hit_tokens": 6} if self.dialect == "deepseek" else {"prompt_tokens_details": CACHED}
        choice = {"index": 0, "message": message | ({"tool_calls": calls} if calls else {}), "finish_reason": finish}

        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{name: piece} for name, text in thought.items() for piece in _pieces(text)]
        deltas += [{"content": piece} for piece in _pieces(says.text)]
        for index, call in enumerate(calls):
            deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
            for piece in _pieces(call["function"]["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        chunk = head | {"object": "chat.completion.chunk"}
        events = [chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        events.append(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        if body.get("stream_options", {}).get("include_usage"):
            events.append(chunk | {"choices": [], "usage": usage})
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, [*events, "[DONE]"]


def _responses(says, body):
    items = []
    if says.thinking is not None:
        is_asked_for = "reasoning.encrypted_content" in body.get("include", ())
        encrypted = f"{body['model']}:{says.thinking}" if is_asked_for else None
        items.append({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": encrypted})
    if says.text:
        content, phase = [{"type": "output_text", "text": says.text}], "commentary" if says.calls else "final_answer"
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content, "phase": phase})
    for call in says.calls:
        items.append(
            {"type": "function_call", "id": "fc_1", "call_id": call.id, "name": call.name, "arguments": call.text}
        )
    status = "incomplete" if says.finish else "completed"
    whole = {"id": "resp_1", "object": "response", "status": status, "error": None, "output": items}
    whole["incomplete_details"] = says.finish and {"reason": says.finish}
    whole["usage"] = {"input_tokens": 11, "input_tokens_details": CACHED, "output_tokens": 7, "total_tokens": 18}
    events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}]
    events += [{"type": "response.output_text.delta", "delta": piece} for piece in _pieces(says.text)]
    events += [{"type": "response.output_item.done", "item": item} for item in items]
    return whole, [*events, {"type": f"response.{status}", "response": whole}]


def _anthropic(says, body):
    parts = []  # each block whole, as it starts in a stream, and its deltas
    if says.thinking is not None:
        signed = signature(body, body["messages"], says.thinking)
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(says.thinking)]
        deltas.append({"type": "signature_delta", "signature": signed})
        block = {"type": "thinking", "thinking": says.thinking, "signature": signed}
        parts.append((block, block | {"thinking": "", "signature": ""}, deltas))
    if says.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(says.text)]
        parts.append(({"type": "text", "text": says.text}, {"type": "text", "text": ""}, deltas))
    for call in says.calls:
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _pieces(call.text)]
        parts.append((block, block | {"input": {}}, deltas))
    stop = {"stop_reason": says.finish or ("tool_use" if says.calls else "end_turn"), "stop_sequence": None}
    usage = {"input_tokens": 5, "cache_read_input_tokens": 6, "output_tokens": 7}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, (_, start, deltas) in enumerate(parts):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "ping"}, {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return head | stop | {"content": [block for block, _, _ in parts], "usage": usage}, events


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        raw = self.server.provider.respond(self.path, headers, body)
        content = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
        self.send_response(raw.status)
        for name, value in {"content-type": "application/json", "content-length": len(content), **raw.headers}.items():
            self.send_header(name, str(value))
        try:
            self.end_headers()
            for event in re.findall(rb"(?s).*?\n\n|.+", content):
                self.server.provider.pace()
                self.wfile.write(event)
        except ConnectionError:  # the client gave up first
            self.close_connection = True

    def log_message(self, *_):
        pass
