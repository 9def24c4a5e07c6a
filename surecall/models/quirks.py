"""Where providers and their models depart from the plain protocol."""

import re
from dataclasses import dataclass, replace
from typing import Any

NINE_CHARACTERS = r"[a-zA-Z0-9]{9}"


@dataclass(frozen=True)
class Quirks:
    refused_choices: tuple[str, ...] = ()  # values of `tool_choice` that must not be sent
    call_id: str = r".+"  # what the id of a call must match
    needs_responses: bool = False  # it calls tools only through the Responses API
    encrypts_reasoning: bool = True  # the Responses API may be asked for its reasoning
    foreign_reasoning: str | None = None  # the `reasoning_content` of an assistant message that has none of its own
    refuses_reasoning: bool = False  # it refuses the reasoning of another model behind the same address
    needs_signature: bool = False  # the first call of every assistant message must carry a thought signature
    binds_thinking: bool = False  # thinking is valid only after the very prompt, tools and messages that led to it
    alternates: bool = False  # a user's message may follow only the assistant's
    needs_content: bool = False  # `content` may not be null
    needs_stream: bool = False
    refuses_stream_options: bool = False
    refuses_cache_marks: bool = False
    output_limit_field: str = "max_tokens"
    simple_schemas: bool = False  # it takes only a small part of JSON Schema
    plain_parameter_names: bool = False  # they must be short, and in ASCII
    sees: bool = True
    context_tokens: int = 128_000  # where genai-prices does not know the model


Rows = tuple[tuple[str, dict[str, Any]], ...]

# Every row whose pattern matches the start of `provider:name` applies, in order.
TABLE: Rows = (
    # OpenAI's own 400s: "string too long. Expected a string with maximum length 40", and "Unsupported parameter".
    (
        r"azure:|openai:(ft:)?(gpt-\d|o\d|chatgpt)",
        {"call_id": r".{1,40}", "output_limit_field": "max_completion_tokens"},
    ),
    (r"(openai|azure):(ft:)?(gpt-[34]|chatgpt)", {"encrypts_reasoning": False}),
    # api-docs.deepseek.com/guides/thinking_mode; deepseek-ai/DeepSeek-V3, report 1376. Thinking is on by default.
    (r"deepseek:|openai:deepseek-", {"foreign_reasoning": "", "refused_choices": ("required",)}),
    (r"(deepseek|openai):deepseek-(chat|reasoner|v3|r1)|local", {"sees": False}),
    # ai.google.dev/gemini-api/docs/thought-signatures; zed-industries/zed, report 44875
    (r"(openai|gemini):(models/)?gemini-(?![12]\.)", {"needs_signature": True}),
    (r"gemini:|openai:(models/|google/)?gemini-", {"simple_schemas": True}),
    # earendil-works/pi, change 4178: an empty reasoning counts as none. MoonshotAI/walle has its rules for schemas.
    (r"openai:kimi-", {"foreign_reasoning": " ", "refused_choices": ("required",)}),
    (r"openai:(kimi|moonshot)-", {"simple_schemas": True}),
    # Mistral's own 400s: "must be a-z, A-Z, 0-9, with a length of 9", and "Unexpected role 'user' after role 'tool'".
    (r"mistral:|.*(mi[sx]|minis|magis|devs|codes|pix)tral", {"call_id": NINE_CHARACTERS, "alternates": True}),
    # platform.claude.com/docs/en/api/messages
    (
        r"anthropic:|.*claude-",
        {"call_id": r"[a-zA-Z0-9_-]+", "plain_parameter_names": True, "context_tokens": 200_000},
    ),
    # platform.claude.com/docs/en/build-with-claude/preserved-thinking
    (r"anthropic:claude-((fable|mythos)-5-[1-9]|\w+-5-[5-9])\b", {"binds_thinking": True}),
    # platform.claude.com/docs, "What's new in Opus 5.5"
    (r"anthropic:claude-((fable|mythos)-5-[1-9]|(opus|sonnet)-5-[5-9])\b", {"refused_choices": ("required",)}),
    # docs.ollama.com/api/openai-compatibility and /context-length: no `tool_choice`, and a small context by default.
    (r"ollama:", {"refused_choices": ("required", "none"), "context_tokens": 4096}),
)

# A name says little of a new model, an alias or a gateway. These words in a refusal show the quirk all the same.
REFUSALS: Rows = (
    (r"v1/responses|responses (api|endpoint)|not a chat model", {"needs_responses": True}),
    (r"encrypted content is not supported", {"encrypts_reasoning": False}),
    (r"prefix_mismatch_behavior", {"binds_thinking": True}),
    (r"with a length of 9", {"call_id": NINE_CHARACTERS}),
    (r"unexpected role .{0,3}user.{0,3} after|roles must alternate", {"alternates": True}),
    (r"reasoning_content.{0,60}(missing|passed back)|missing.{0,20}reasoning_content", {"foreign_reasoning": " "}),
    (
        r"(unknown|unrecognized|extra_forbidden|not permitted).{0,80}\b(reasoning(_content|_details)?|extra_content)\b"
        r"|\b(reasoning(_content|_details)?|extra_content)\b(?!\.).{0,60}(is unsupported|not permitted)",
        {"refuses_reasoning": True, "foreign_reasoning": None, "needs_signature": False},
    ),
    (r"missing a thought_signature", {"needs_signature": True}),
    (r"content.{0,80}(got|not be) null", {"needs_content": True}),
    (r"only supports? stream|false for non-streaming", {"needs_stream": True}),
    (r"stream_options", {"refuses_stream_options": True}),
    (r"cache_control", {"refuses_cache_marks": True}),
    (r"use .{0,3}max_completion_tokens", {"output_limit_field": "max_completion_tokens"}),
    (
        r"function_declarations|flavored json schema|invalid (function )?schema|json schema is invalid",
        {"simple_schemas": True},
    ),
    (r"property keys should match", {"plain_parameter_names": True}),
    (
        r"not a multimodal model|unknown variant .image_url|image_url is only supported|required for image input"
        r"|(not|that) support (image|vision|multimodal)( input|s?\W*$|s?[.\"])|image input is not supported",
        {"sees": False},
    ),
)


def quirks_of(model: str) -> Quirks:
    return _with(Quirks(), [row for pattern, row in TABLE if re.match(pattern, model, re.IGNORECASE)])


def after_refusal(quirks: Quirks, refusal: str) -> Quirks:
    return _with(quirks, [row for pattern, row in REFUSALS if re.search(pattern, refusal[:4000], re.IGNORECASE)])


def _with(quirks: Quirks, rows: list[dict[str, Any]]) -> Quirks:
    return replace(quirks, **{quirk: value for row in rows for quirk, value in row.items()})
