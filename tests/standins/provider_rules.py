"""The requests that model providers refuse, going by their documentation."""

import base64
import hashlib
import json
import re

from tests.standins.schema_rules import schema_fault

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
CHAT_FIELDS = {"role", "content", "tool_calls", "tool_call_id", "name"}
OWN_FIELDS = {name: {"reasoning_content"} for name in ("deepseek", "kimi", "qwen")}
OWN_FIELDS |= {"compatible": {"reasoning"}, "ollama": {"reasoning"}}
NEEDS_RESPONSES = re.compile(r"gpt-(5\.[6-9]|[6-9])")
ANTHROPIC_BLOCKS = ("text", "image", "document", "tool_use", "thinking", "redacted_thinking")
BOUND_MODELS = ("claude-opus-5-5", "claude-fable-5-1", "claude-next")


class Refused(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def require(condition, message):
    if not condition:
        raise Refused(message)


def _check_tools(body, names):
    require(body.get("messages"), "messages must not be empty")
    require(body.get("tools") != [] and len(names) <= 128, "tools must hold 1 to 128 items")
    require(all(map(TOOL_NAME.fullmatch, names)) and len(set(names)) == len(names), "invalid or repeated tool name")
    require(names or "tool_choice" not in body, "tool_choice is only allowed when tools are specified")


def check_schema(name, schema, dialect):
    require(not (fault := schema_fault(schema, dialect)), f"{fault} (in {name})")


def _check_file(url):
    """A provider reads the bytes. Of all images, the stand-ins know PNG."""
    if not url.startswith("https://"):
        kind, _, data = url.partition(";base64,")
        start = {"data:image/png": b"\x89PNG", "data:application/pdf": b"%PDF"}.get(kind)
        require(start and base64.b64decode(data, validate=True).startswith(start), "Could not process the file")


def _check_parts(message, dialect):
    for part in message["content"] if isinstance(message.get("content"), list) else ():
        if part["type"] != "text":
            require(dialect != "deepseek", f"unknown variant `{part['type']}`, expected `text`")
            require(message["role"] == "user", "Image URLs are only allowed for messages with role 'user'")
            _check_file(part["file"]["file_data"] if part["type"] == "file" else part["image_url"]["url"])


def _check_model(body, dialect):
    if dialect in ("openai", "azure") and NEEDS_RESPONSES.match(body["model"]):
        require(
            "tools" not in body or body.get("reasoning_effort") == "none",
            f"Function tools with reasoning_effort are not supported for {body['model']} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        )
        require("max_tokens" not in body, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    roles = " ".join(message["role"] for message in body["messages"])
    require(dialect != "mistral" or "tool user" not in roles, "Unexpected role 'user' after role 'tool'")
    require(dialect != "mistral" or "user user" not in roles, "Conversation roles must alternate")
    for message in body["messages"]:
        _check_parts(message, dialect)
        require(
            dialect != "kimi" or "tool_calls" not in message or message.get("reasoning_content"),
            "thinking is enabled but reasoning_content is missing in assistant tool call message",
        )


def check_responses(body):
    tools, items = body.get("tools", ()), body["input"]
    _check_tools({**body, "messages": items}, [tool["name"] for tool in tools])
    for tool in tools:
        check_schema(tool["name"], tool["parameters"], "openai")
    require(not body.keys() & {"messages", "max_tokens", "reasoning_effort", "stream_options"}, "Unknown parameter")
    asks_for_reasoning = "reasoning.encrypted_content" in body.get("include", ())
    require(
        not (asks_for_reasoning and "gpt-4" in body["model"]), "Encrypted content is not supported with this model."
    )
    unanswered = set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if body.get("store") is False and "id" in item and not item.get("encrypted_content"):
            raise Refused(f"Item with id '{item['id']}' not found. Items are not persisted when `store` is false.", 404)
        if kind == "reasoning":
            is_ours = item["encrypted_content"].startswith(f"{body['model']}:")
            require(is_ours, f"The encrypted content for item {item['id']} could not be verified.")
            led_to = following.get("type") in ("function_call", "reasoning") or following.get("role") == "assistant"
            require("summary" in item and led_to, "Reasoning was provided without its required following item.")
        elif kind == "function_call":
            require(0 < len(item["call_id"]) <= 64 and TOOL_NAME.fullmatch(item["name"]), "Invalid function call")
            unanswered.add(item["call_id"])
        elif kind == "function_call_output":
            require(item["call_id"] in unanswered, "No tool call found for function call output")
            unanswered.remove(item["call_id"])
        content = item.get("content", item.get("output", ""))
        for part in () if isinstance(content, str) else content:
            require(part["type"] in ("input_text", "input_image", "input_file"), f"Invalid value: {part['type']}")
            if part["type"] != "input_text":
                _check_file(part.get("image_url") or part.get("file_url") or part["file_data"])
    require(not unanswered, f"No tool output found for function calls {unanswered}")


def check_chat(body, dialect, reasoning):
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    _check_tools(body, names)
    _check_model(body, dialect)
    for tool in body.get("tools", ()):
        check_schema(tool["function"]["name"], tool["function"]["parameters"], dialect)
    choice = body.get("tool_choice", "auto")
    require(isinstance(choice, str) or choice["function"]["name"] in names, "tool_choice names no tool")
    require(dialect != "deepseek" or choice in ("auto", "none"), "Thinking mode does not support this tool_choice")
    require(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
    unanswered, used = [], set()
    for message in body["messages"]:
        unknown = set(message) - CHAT_FIELDS - OWN_FIELDS.get(dialect, set())
        require(not unknown, f"Unknown fields in a message: {unknown}")
        require(message.get("content") or message.get("tool_calls"), "A message must have content or tool_calls")
        if message["role"] == "tool":
            require(message["tool_call_id"] in unanswered, "A tool message must answer a preceding tool call")
            unanswered.remove(message["tool_call_id"])
            continue
        require(not unanswered, f"These tool calls have no response: {unanswered}")
        require(message.get("tool_calls") != [], "tool_calls must not be empty")
        for place, call in enumerate(message.get("tool_calls", ())):
            _check_call(call, place, dialect)
            require(call["id"] not in (used if dialect == "deepseek" else unanswered), "Duplicate tool_call_id")
            used.add(call["id"])
            unanswered.append(call["id"])
        if dialect == "deepseek" and names and message["role"] == "assistant":
            expected = reasoning.get(unanswered[0]) if unanswered else None
            sent = message.get("reasoning_content")
            require(sent is not None and expected in (None, sent), "The reasoning_content must be passed back")
    require(not unanswered, f"These tool calls have no response: {unanswered}")


def _check_call(call, place, dialect):
    name = call["function"]["name"]
    require(call["id"] and (dialect != "openai" or len(call["id"]) <= 40), "A call's id must have 1 to 40 characters")
    require(
        dialect != "mistral" or re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]),
        f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.",
    )
    require(TOOL_NAME.fullmatch(name), "Invalid function name")
    try:
        require(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be a JSON object")
    except (TypeError, ValueError):
        raise Refused("arguments must be a string of JSON") from None
    if dialect != "gemini":
        require("extra_content" not in call, "Unknown field extra_content")
    elif place == 0:
        signed = call.get("extra_content", {}).get("google", {}).get("thought_signature")
        require(signed in (f"signed:{name}", "skip_thought_signature_validator"), "Missing a thought_signature")


def unmarked(value):
    """Cache marks may move without changing what is cached, or what thinking is bound to."""
    if isinstance(value, dict):
        return {key: unmarked(item) for key, item in value.items() if key != "cache_control"}
    return list(map(unmarked, value)) if isinstance(value, list) else value


def signature(body, earlier_messages, thinking):
    """Covers the thinking, and after the dot all that came before it."""
    parts = (thinking, unmarked([body.get("system"), body.get("tools"), earlier_messages]))
    return ".".join(hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16] for part in parts)


def check_anthropic(body, headers):
    _check_tools(body, [tool["name"] for tool in body.get("tools", ())])
    for tool in body.get("tools", ()):
        check_schema(tool["name"], tool["input_schema"], "anthropic")
    require(json.dumps(body).count('"cache_control"') <= 4, "A maximum of 4 blocks with cache_control may be provided.")
    require("max_tokens" in body and "anthropic-version" in headers, "max_tokens and anthropic-version are required")
    bound = body["model"] in BOUND_MODELS
    forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    require(not (bound and forced), 'tool_choice: type "tool" and "any" are not supported for this model.')
    binding = body.get("thinking", {}).get("block_binding")
    has_beta = "thinking-binding-controls-2026-08-01" in headers.get("anthropic-beta", "")
    require(not binding or (bound and has_beta), "thinking.block_binding: Extra inputs are not permitted")
    checks_prefix = bound and binding != {"prefix_mismatch_behavior": "drop_block"}
    messages = body["messages"]
    require(messages[0]["role"] == messages[-1]["role"] == "user", "A conversation starts and ends with the user")
    unanswered, used = [], set()
    for index, message in enumerate(messages):
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        require(blocks, "All messages must have non-empty content")
        results = [block.get("tool_use_id") for block in blocks[: len(unanswered)]]
        require(set(results) == set(unanswered), "tool_use ids were found without tool_result blocks immediately after")
        unanswered = []
        inner = [each for block in blocks if isinstance(block.get("content"), list) for each in block["content"]]
        for source in [block["source"] for block in (*blocks, *inner) if "source" in block]:
            _check_file(source.get("url") or f"data:{source['media_type']};base64,{source['data']}")
        for block in blocks[len(results) :]:
            require(block["type"] in ANTHROPIC_BLOCKS, f"Unexpected {block}")
            require(block["type"] != "text" or block["text"].strip(), "Text blocks must contain non-whitespace text")
            if block["type"] == "tool_use":
                require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id: String should match pattern")
                require(block["id"] not in used, "tool_use ids must be unique")
                require(TOOL_NAME.fullmatch(block["name"]) and isinstance(block["input"], dict), "Invalid tool_use")
                used.add(block["id"])
                unanswered.append(block["id"])
            elif block["type"] == "thinking":
                expected = signature(body, messages[:index], block["thinking"])
                require(block["signature"][:16] == expected[:16], "Invalid `signature` in `thinking` block")
                require(
                    not checks_prefix or block["signature"] == expected,
                    "The block is bound to a different conversation. Remove the block, or set "
                    '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".',
                )
