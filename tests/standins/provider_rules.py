"""The requests that model providers refuse, going by their documentation."""

import hashlib
import json
import re

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
CHAT_FIELDS = {"role", "content", "tool_calls", "tool_call_id", "name"}
OWN_FIELDS = {"deepseek": {"reasoning_content"}, "compatible": {"reasoning"}, "ollama": {"reasoning"}}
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


def check_chat(body, dialect, reasoning):
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    _check_tools(body, names)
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
    require(all(tool["input_schema"].get("type") == "object" for tool in body.get("tools", ())), "input_schema.type")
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
        for block in blocks[len(results) :]:
            require(block["type"] in ("text", "tool_use", "thinking", "redacted_thinking"), f"Unexpected {block}")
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
