"""Tool calling for a model that has none: the tools are in the prompt, and a grammar allows one call or an answer."""

import json
import re
from collections.abc import Sequence
from typing import Any

from surecall._utils.text import dumps
from surecall.models.adapter import filled
from surecall.models.grammar import Schema, in_words, reduced
from surecall.models.types import (
    AssistantMessage,
    Message,
    ModelRequest,
    ToolCall,
    ToolMessage,
    ToolSchema,
    UserMessage,
)

RULES = (
    "You carry out requests with tools, one call at a time. Never invent facts. Do only what was asked, then answer. "
    "If the user has not said what a tool needs, ask. If no tool fits the request, answer without one."
)
# The model does not stop by itself. Told this after its first result, though, it stops with half of the work undone.
TIME_TO_STOP = "\nDo not repeat what is done. If nothing else was asked for, answer now."
# A small model follows examples far better than rules. These are about tools that no agent has.
EXAMPLES = (
    ("user", "今年借出几本书？再通知馆长"),
    ("assistant", '{"name": "count_loans", "arguments": {}}'),
    ("user", "Result: year = 2019, loans = 905, unit = books"),
    ("assistant", '{"name": "send_text", "arguments": {"text": "今年借出 905 本书"}}'),
    ("user", f"Result: It was sent.{TIME_TO_STOP}"),
    ("assistant", '{"name": "answer", "text": "今年借出 905 本书，已通知。"}'),
    ("user", "Renew the loan."),
    ("assistant", '{"name": "answer", "text": "Which loan should I renew?"}'),
    ("user", "帮我叫一辆出租车"),
    ("assistant", '{"name": "answer", "text": "抱歉，我没有叫车的工具。"}'),
    ("user", "How many visitors came on 2019-05-04?"),
    ("assistant", '{"name": "count_visitors", "arguments": {"from": "2019-05-04", "to": "2019-05-04"}}'),
    ("user", "Result: from = 2019-05-04, to = 2019-05-04, visitors = 212"),
    ("assistant", '{"name": "answer", "text": "212 visitors came."}'),
)
ANSWER_SO_FAR = re.compile(r'\s*\{\s*"name"\s*:\s*"answer"\s*,\s*"text"\s*:\s*"((?:[^"\\]|\\["\\n])*)')
CALL = re.compile(r'\s*\{\s*"name"\s*:\s*"([^"]*)"\s*,\s*"arguments"\s*:\s*(.*?)\s*\}?\s*', re.DOTALL)


def chat_messages(request: ModelRequest) -> list[dict[str, str]]:
    """Nothing here depends on the step, so each prompt starts with the last one and Ollama's cache holds."""
    usable = _usable(request)
    tools = ["Tools:", *map(_describe, usable)] if usable else []
    opening = [("system", RULES), *EXAMPLES] if tools else []
    opening.append(("system", "\n\n".join([request.system, *tools])))
    chat = [{"role": role, "content": content} for role, content in opening]
    succeeded = 0
    for message in request.messages:
        if isinstance(message, UserMessage):
            succeeded = 0
            chat.append({"role": "user", "content": filled(message.text)})
        elif isinstance(message, ToolMessage):
            succeeded += not message.is_error
            hint = TIME_TO_STOP if succeeded > 1 else ""
            chat.append({"role": "user", "content": f"Result: {_without_json(message.text)}{hint}"})
        else:
            calls = [f'{{"name": "{call.name}", "arguments": {call.arguments}}}' for call in message.calls]
            said = "\n".join(calls) or json.dumps({"name": "answer", "text": message.text}, ensure_ascii=False)
            chat.append({"role": "assistant", "content": said})
    return chat


def _usable(request: ModelRequest) -> Sequence[ToolSchema]:
    """Offered `search_tools`, a small model searches again and again for a tool that it already has."""
    return [tool for tool in request.tools if tool.name != "search_tools"] or request.tools


def _without_json(result: str) -> str:
    """Shown a JSON object, a small model pastes it whole into the message that it sends next."""
    try:
        fields = json.loads(result)
    except ValueError:
        return result
    if not fields or not isinstance(fields, dict):
        return result
    return ", ".join(f"{name} = {value if isinstance(value, str) else dumps(value)}" for name, value in fields.items())


def _describe(tool: ToolSchema) -> str:
    schema = reduced(tool.parameters)
    lines = [f"{tool.name}: {tool.description}"]
    for name, value in schema.get("properties", {}).items():
        optional = "" if name in schema.get("required", ()) else ", optional"
        lines.append(f"- {name} ({in_words(value)}{optional}) {value.get('description', '')}".rstrip())
    return "\n".join(lines)


def reply_schema(request: ModelRequest) -> Schema:
    tools = [tool for tool in _usable(request) if request.forced_tool in (None, tool.name)]
    calls = [
        {
            "type": "object",
            "properties": {"name": {"const": tool.name}, "arguments": reduced(tool.parameters)},
            "required": ["name", "arguments"],
        }
        for tool in tools
    ]
    if calls and request.tool_choice == "required":
        return {"anyOf": calls}
    if request.tool_choice == "none" or _has_repeated_a_call(request.messages):
        return _answer_schema(request)
    return {"anyOf": [*calls, _answer_schema(request)]}


def _answer_schema(request: ModelRequest) -> Schema:
    """An answer begins like a call, so the model chooses among names.

    Given a shape of its own, an answer is chosen at once and filled with invented facts.
    """
    asked = next((each.text for each in reversed(request.messages) if isinstance(each, UserMessage)), "")
    # The examples and the tools' descriptions draw the model into Chinese, but it goes on in the language that it began
    # in. No answer begins with a brace, or the model would copy a result's JSON.
    first = "[A-Za-z0-9]" if request.tools and asked.isascii() else r'[^{"\\]'
    text = {"type": "string", "pattern": rf'^{first}([^"\\]|[\\]["\\n])*$'}
    return {"type": "object", "properties": {"name": {"const": "answer"}, "text": text}, "required": ["name", "text"]}


def _has_repeated_a_call(messages: Sequence[Message]) -> bool:
    """A small model that repeats a call within one turn will go on repeating it."""
    calls: list[tuple[str, Any]] = []
    for message in reversed(messages):
        if isinstance(message, UserMessage):
            break
        if isinstance(message, AssistantMessage):
            calls += [(call.name, json.dumps(json.loads(call.arguments), sort_keys=True)) for call in message.calls]
    return len(set(calls)) < len(calls)


def answer_so_far(output: str) -> str:
    """The text of the answer in the model's output, which may be unfinished."""
    found = ANSWER_SO_FAR.match(output)
    return str(json.loads(f'"{found[1]}"', strict=False)) if found else ""


def read_output(output: str, call_id: str) -> AssistantMessage:
    if found := CALL.fullmatch(output):
        return AssistantMessage("", (ToolCall(call_id, found[1], found[2]),))
    return AssistantMessage(answer_so_far(output))
