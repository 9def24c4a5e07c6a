"""Where providers and their models depart from the plain protocol."""

import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Quirks:
    refused_choices: tuple[str, ...] = ()  # values of `tool_choice` that must not be sent
    call_id: str = r".+"  # what the id of a call must match
    needs_reasoning: bool = False  # every assistant message must carry `reasoning_content`
    needs_signature: bool = False  # the first call of every assistant message must carry a thought signature
    binds_thinking: bool = False  # thinking is valid only after the very prompt, tools and messages that led to it
    context_tokens: int = 128_000


# Every row whose pattern matches the start of `provider:name` applies, in order.
TABLE: tuple[tuple[str, dict[str, Any]], ...] = (
    # OpenAI's own 400: "string too long. Expected a string with maximum length 40".
    (r"openai:(ft:)?(gpt-\d|o\d|chatgpt)", {"call_id": r".{1,40}"}),
    # api-docs.deepseek.com/guides/thinking_mode; deepseek-ai/DeepSeek-V3, report 1376. Thinking is on by default.
    (r"deepseek:|openai:deepseek-", {"needs_reasoning": True, "refused_choices": ("required",)}),
    # ai.google.dev/gemini-api/docs/thought-signatures
    (r"openai:(models/)?gemini-(?![12]\.)", {"needs_signature": True}),
    # docs.ollama.com/api/openai-compatibility and /context-length: no `tool_choice`, and a small context by default.
    (r"ollama:", {"refused_choices": ("required", "none"), "context_tokens": 4096}),
    # platform.claude.com/docs/en/api/messages
    (r"anthropic:", {"call_id": r"[a-zA-Z0-9_-]+", "context_tokens": 200_000}),
    # platform.claude.com/docs/en/build-with-claude/preserved-thinking
    (r"anthropic:claude-((fable|mythos)-5-[1-9]|\w+-5-[5-9])\b", {"binds_thinking": True}),
    # platform.claude.com/docs, "What's new in Opus 5.5"
    (r"anthropic:claude-((fable|mythos)-5-[1-9]|(opus|sonnet)-5-[5-9])\b", {"refused_choices": ("required",)}),
)


def quirks_of(model: str) -> Quirks:
    rows = (row for pattern, row in TABLE if re.match(pattern, model, re.IGNORECASE))
    return Quirks(**{quirk: value for row in rows for quirk, value in row.items()})
