"""Judging a model's reply as a whole, before any of its calls is looked at."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, ValidationError

from surecall._utils.text import dumps, encodable, size
from surecall.guards.refusal import Refusal
from surecall.models.types import AssistantMessage, ModelRequest, Reply, ToolCall
from surecall.protocol.calls import Call
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import INLINE_ANSWER_BYTES, MAX_ARGUMENT_BYTES, MAX_CALLS_IN_REPLY
from surecall.protocol.payloads import explain
from surecall.protocol.reasons import reason
from surecall.tools.arguments import json_object
from surecall.tools.schema.decoding import decode_arguments
from surecall.tools.schema.json_schema import Position

FINAL_ANSWER = "final_answer"
_CALL_MARKUP = re.compile(
    r"<(?:\w{1,20}:)?tool_calls?>|<function[=_]|<invoke name=|<[|｜](?:tool[_▁]call|DSML|python_tag)|\[TOOL_CALLS\]"
)
_CALL_FOLLOWS = re.compile(r"\s*(?:[\[{<]|[\w.-]+\s*[({<\n])")  # tells a real call from a sentence about the tag
_CALL_AS_JSON = re.compile(r'(?:```\w*\s*)?\[?\s*\{\s*"name"\s*:\s*"([\w-]+)"\s*,\s*"(?:arguments|parameters)"')
_ONLY_THOUGHTS = re.compile(r"\s*(<think>(?:(?!</think>).)*(</think>)?\s*)?", re.DOTALL)


class UnusableReply(Exception):
    """Its message is told to the model when it is asked again."""


@dataclass(frozen=True)
class Answer:
    text: str
    output: Any = None
    closing_line: str = ""
    made_good: Sequence[str] = ()  # the failed calls that a later write made good


def judge(reply: Reply, request: ModelRequest, output: type[BaseModel] | None) -> Answer | None:
    """Returns the reply's answer, or None if it has calls to check. Raises `UnusableReply` if it cannot be used."""
    text, calls = encodable(reply.message.text), reply.message.calls
    if reply.refused:
        raise UnusableReply("refused the request: its provider reports a refusal on grounds of safety or policy.")
    if reply.malformed:
        raise UnusableReply("its tool call was malformed. Call one of the tools as its schema says, or answer")
    if len(calls) > MAX_CALLS_IN_REPLY:
        raise UnusableReply(f"it had {len(calls)} calls, and the limit is {MAX_CALLS_IN_REPLY}. None of them ran")
    if request.forced_tool and {call.name for call in calls} != {request.forced_tool}:
        raise UnusableReply(f"you must call {request.forced_tool} now, and nothing else")
    if output and len(calls) == 1 and calls[0].name == FINAL_ANSWER and not reply.cut_off:
        return typed_answer(calls[0].arguments, output)
    if calls:
        return None
    if request.tool_choice == "required":
        raise UnusableReply("you must call a tool now")
    if reply.cut_off:
        raise UnusableReply("it was cut off. Be shorter")
    if _ONLY_THOUGHTS.fullmatch(text):
        raise UnusableReply("it was empty. Call a tool, or answer")
    if _writes_a_call(text, [tool.name for tool in request.tools if tool.name != FINAL_ANSWER]):
        raise UnusableReply("it had a tool call written as text, which does not run. Make a real call, or answer")
    return typed_answer(text, output) if output else Answer(text)


def _writes_a_call(text: str, tools: list[str]) -> bool:
    """Whether a text holds a tool call. An answer may mention or quote such markup, so there it must name a tool."""
    said = text.rpartition("</think>")[2].lstrip()
    if _CALL_MARKUP.match(said) or ((bare := _CALL_AS_JSON.match(said)) and bare[1] in tools):
        return True
    for found in itertools.islice(_CALL_MARKUP.finditer(text), 100):
        after, line_start = text[found.end() : found.end() + 200], text.rfind("\n", 0, found.start()) + 1
        is_code = text.count("```", 0, found.start()) % 2 or text.count("`", line_start, found.start()) % 2
        opens_a_call = not found[0].endswith((">", "]")) or _CALL_FOLLOWS.match(after)
        if opens_a_call and (not is_code or not set(re.findall(r"[\w-]+", after)[:4]).isdisjoint(tools)):
            return True
    return False


def typed_answer(text: str, output: type[BaseModel]) -> Answer:
    try:
        answer = output.model_validate(decode_arguments(text, Position(output.model_json_schema())))
        data = answer.model_dump(mode="json", by_alias=True)
    except (Refusal, ValidationError) as error:
        problem = explain(error) if isinstance(error, ValidationError) else error.message
        raise UnusableReply(f"the answer must be one call of {FINAL_ANSWER}, fitting its schema: {problem}") from None
    except Exception as error:  # asking the model again cannot mend a validator
        raise SurecallError(
            f"the output model {output.__name__} raised {type(error).__name__}: mend its validator"
        ) from None
    if size(data) > INLINE_ANSWER_BYTES // 2:
        raise UnusableReply(f"the answer must be under {INLINE_ANSWER_BYTES // 2} bytes")
    return Answer(dumps(data), data)


def blanket_refusal(reply: Reply, tools_allowed: bool) -> Refusal | None:
    """Returns the reason to refuse every call of a reply, if there is one."""
    if reply.cut_off:
        return Refusal("invalid_arguments", reason("reply_cut_off"))
    if sum(len(encodable(call.arguments).encode()) for call in reply.message.calls) > MAX_ARGUMENT_BYTES:
        return Refusal("invalid_arguments", "The arguments of one reply are limited to 1 MB in all, so no call ran.")
    if not tools_allowed:
        return Refusal("permission", reason("no_tool_allowed"))
    return None


def sendable(message: AssistantMessage, calls: list[Call], keep_arguments: bool) -> AssistantMessage:
    """Cleans a reply for the next request, since a provider may refuse parts of what it sent itself."""
    sent: dict[str, ToolCall] = {}
    for raw, call in zip(message.calls, calls, strict=True):
        usable_id = raw.id.strip() and raw.id not in sent and raw.id.isprintable()
        arguments = encodable(raw.arguments) if keep_arguments and json_object(raw.arguments) is not None else "{}"
        if arguments == "{}" and keep_arguments and not call.settled and not call.stored:
            arguments = dumps(call.arguments)  # it was encoded twice
        name = re.sub(r"[^A-Za-z0-9_-]", "_", raw.name[:64]) or "unnamed"
        fixed = replace(raw, id=raw.id if usable_id else call.id, name=name, arguments=arguments)
        sent[fixed.id] = fixed
    return replace(message, text=encodable(message.text), calls=tuple(sent.values()))
