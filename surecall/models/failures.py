"""Sorts a provider's failure by what can be done about it."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from surecall._utils.retry_after import retry_after
from surecall._utils.text import one_line
from surecall.models.types import Kind, ModelError

MESSAGE_LENGTH = 600
OUT_OF_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance)|credit[_ ]balance|billing_(error|hard_limit)|exceeded_current_quota"
    r"|spend[_ ](limit|cap)|spending cap|reached your .{0,30}API usage limits",  # Anthropic, OpenAI, Gemini
    re.I,
)
# Alibaba Cloud says insufficient_quota for too many tokens in a minute. Only its own words tell that from OpenAI's.
THROTTLED = re.compile(r"(?<!free )allocated quota exceeded|throttling\.|(aliyun|alibabacloud)\.com", re.I)
FREE_QUOTA_SPENT = re.compile(r"free (allocated quota|tier .{0,30}exhausted)|arrearage", re.I)
MALFORMED_CALL = re.compile(r"tool_use_failed|output_parse_failed|error parsing tool call")  # Groq, Ollama
RETRY_DELAY = re.compile(r'retryDelay\\?"\s*:\s*\\?"(\d{1,9}(?:\.\d+)?)s')  # in Gemini's RetryInfo
OVERFLOW = re.compile(
    "|".join(
        (
            r"context_length_exceeded|request too large",  # OpenAI
            r"maximum (context|model|prompt) length",  # vLLM, DeepSeek, OpenRouter, xAI
            r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
            r"exceeds?[_ ].{0,30}context[_ ](size|length|window|limit)",  # llama.cpp, Ollama, Anthropic
            r"input token count.{0,30}exceeds",  # Gemini
            r"reduce the length of the (messages|input)",  # Groq
            r"(longer|greater) than the .{0,10}context length",  # SGLang, LM Studio
            r"range of input length should be|input length.{0,30}exceed",  # Qwen
            r"exceeded model token limit|total message (size|token length).{0,30}exceed",  # Kimi
            r"prompt exceeds max length|too large for model with|context window exceeds limit",  # GLM, Mistral, MiniMax
        )
    ),
    re.I,
)
LOOKS_SECRET = re.compile(r"\b(sk-|AIza)[\w*.-]{6,}|(?<=Bearer )[\w.~+/=-]{12,}|(?<=://)[^/\s@]+(?=@)|(?<=key=)[^&\s]+")
# An error inside a 200 reply or a stream has a type where it would have had a status.
STATUS_OF_TYPE = {"invalid_request_error": 400, "authentication_error": 401, "permission_error": 403}
STATUS_OF_TYPE |= {"not_found_error": 404, "model_not_found": 404, "invalid_api_key": 401, "request_too_large": 413}
# Or it has a code, such as these of OpenAI's, Azure's and Alibaba Cloud's, for which no other try can help.
BLOCKED = re.compile(r"policy|content_?filter|safety|moderation|data_?inspection|prohibited|invalid_prompt", re.I)
BAD_REQUEST = re.compile(r"(\b|_)image(\b|_)|invalid_(?!response)|unsupported_|data_residency", re.I)
ADVICE = {
    401: "Check the API key.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name and the base URL.",
}


class ProviderError(Exception):
    """The provider answered with an error, whatever the HTTP status said."""

    def __init__(self, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> None:
        self.text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
        self.headers = headers or {}
        error = _error_object(self.text)
        code = str(error.get("code"))
        self.status = status or (int(code) if re.fullmatch(r"[45]\d\d", code) else None)
        self.status = self.status or STATUS_OF_TYPE.get(str(error.get("type"))) or STATUS_OF_TYPE.get(code)
        labels = [label for label in (error.get("type"), error.get("code")) if label and isinstance(label, str)]
        self.is_blocked = any(map(BLOCKED.search, labels))
        if self.status is None and (self.is_blocked or any(map(BAD_REQUEST.search, labels))):
            self.status = 400
        message = str(error.get("message") or self.text or "no reason given")
        super().__init__(f"{message} ({', '.join(dict.fromkeys(labels))})" if labels else message)

    @classmethod
    def within(cls, error: Exception) -> "ProviderError | None":
        """Reads the HTTP error of any client library that keeps the response, as nearly all do."""
        if isinstance(error, cls):
            return error
        response: Any = getattr(error, "response", None)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
        if not isinstance(status, int):
            return None
        try:
            return cls(response.text, status if status >= 300 else None, response.headers)
        except (AttributeError, RuntimeError):  # no response, or a streamed one that was not read
            return cls(getattr(error, "body", None) or str(error), status if status >= 300 else None)

    @property
    def is_malformed_call(self) -> bool:
        """The provider could not read what the model wrote, which is no fault of the request."""
        return bool(MALFORMED_CALL.search(self.text))

    def classify(self, quota_is_a_rate: bool = False) -> tuple[Kind, str]:
        """The kind of failure, and advice for an operator."""
        is_spent = self.status == 402 or FREE_QUOTA_SPENT.search(self.text)
        if not is_spent and self.status in (429, None) and THROTTLED.search(self.text):
            return "transient", ""
        if is_spent or (OUT_OF_CREDIT.search(self.text) and not (quota_is_a_rate and self.status == 429)):
            return "permanent", "The account is out of credit or quota."
        if self.status == 413 or OVERFLOW.search(self.text):
            return "overflow", ""
        if self.status is None or self.status in (408, 409, 425, 429, 499) or self.status >= 500:
            return "transient", ""
        if self.is_blocked and "image" not in self.text:  # without the image, it may be answered
            return "permanent", "The provider refused the request on grounds of safety or policy."
        return "permanent", ADVICE.get(self.status, "")

    def as_error(self, model: str, secrets: Iterable[str], *, quota_is_a_rate: bool = False) -> ModelError:
        kind, advice = self.classify(quota_is_a_rate)
        message = f"{model} answered {self.status or 'with an error'}: {printable(str(self), secrets)} {advice}"
        if (wait := retry_after(self.headers)) is None and (delay := RETRY_DELAY.search(self.text)):
            wait = float(delay[1])
        return ModelError(message.strip(), kind, wait if kind == "transient" else None)


def _error_object(text: str) -> Mapping[str, Any]:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    body = body[0] if isinstance(body, list) and body else body  # Gemini wraps its errors in a list
    error = body.get("error") or body if isinstance(body, dict) else body
    return error if isinstance(error, dict) else {"message": error}


def printable(text: str, secrets: Iterable[str]) -> str:
    """One short line, free of keys and of control characters."""
    for secret in secrets:
        if len(secret) >= 8:  # shorter ones are placeholders such as "none", which plain words contain
            text = text.replace(secret, "***")
    text = LOOKS_SECRET.sub("***", text[: MESSAGE_LENGTH * 4])
    return one_line(text)[:MESSAGE_LENGTH]
