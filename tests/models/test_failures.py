import threading
import time
from email.utils import formatdate

import pytest

from surecall._utils.retry_after import retry_after
from surecall.models import ModelError, load_model
from surecall.models.failures import ProviderError
from tests.models.conversation import ask, failure_of
from tests.standins.providers import KEY, Provider, Raw, failure, stream


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
async def test_failures_are_sorted_and_never_retried(serve, dialect):
    cases = [
        (failure(429, "Slow down", headers={"retry-after": "7"}), "passing", 7, "Slow down"),
        (failure(429, "Spent", "insufficient_quota", "credit_balance_exhausted"), "final", None, "out of credit"),
        (failure(400, "Your credit balance is too low"), "final", None, "out of credit"),
        (failure(402, "Pay up"), "final", None, "out of credit"),
        (failure(401, "Bad key"), "final", None, "Check the API key"),
        (failure(403, "No"), "final", None, "may use this model"),
        (failure(404, "No such model"), "final", None, "model's name"),
        (failure(408, "Too slow"), "passing", None, "408"),
        (failure(413, "Too big"), "overflow", None, "Too big"),
        (failure(529, "Overloaded", "overloaded_error"), "passing", None, "Overloaded"),
        (Raw("<html>\x1b[2JBad gateway" + "!" * 99_999, 502), "passing", None, "Bad gateway"),
        (Raw("", 500), "passing", None, "no reason given"),
        (Raw([{"error": {"code": 429, "message": "You exceeded your current quota"}}], 429), "passing", None, "quota"),
        (Raw("<html>Sign in</html>"), "passing", None, "base URL"),
        (Raw(""), "passing", None, "not JSON"),
        (Raw("null"), "passing", None, "null"),
        (Raw("[" * 99_999), "passing", None, "no usable reply"),
        (Raw({"choices": []}), "passing", None, "has no"),
        (Raw({"choices": [3], "content": [3]}), "passing", None, "no usable reply"),
        (Raw({"error": "upstream is down"}), "passing", None, "upstream is down"),
        (Raw({"error": {"message": "No auth", "code": 401}}), "final", None, "No auth"),
        (Raw({"error": {"message": "Spent", "type": "insufficient_quota"}}), "final", None, "out of credit"),
    ]
    provider, model = await serve(*(case[0] for case in cases), dialect=dialect)
    for _, kind, wait, words in cases:
        error = await failure_of(model)
        assert (error.kind, error.retry_after) == (kind, wait), error
        assert words in str(error)
        assert str(error).startswith(model.name)
        assert str(error).isprintable() and len(str(error)) < 1000
    assert len(provider.requests) == len(cases)


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
async def test_failures_of_a_streamed_request(serve, dialect):
    midway = stream(failure(200, "Overloaded", "overloaded_error").body)
    _, model = await serve(midway, failure(429, "Wait", headers={"retry-after-ms": "250"}), dialect=dialect)
    first, second = [await failure_of(model, ask(streamed=True)) for _ in range(2)]
    assert (first.kind, "Overloaded" in str(first), second.retry_after) == ("passing", True, 0.25)


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "Too much.", "code": "context_length_exceeded"}},
        {"object": "error", "message": "This model's maximum context length is 4096 tokens."},
        {"error": {"message": "prompt is too long: 210000 tokens > 200000 maximum"}},
        {"error": {"message": "input length and `max_tokens` exceed context limit: 198000 + 16384 > 200000"}},
        {"error": {"message": "try increasing it", "type": "exceed_context_size_error"}},
        {"error": "the input length exceeds the context length"},
        [{"error": {"message": "The input token count (1200000) exceeds the maximum number of tokens allowed"}}],
        {"error": {"message": "Your input exceeds the context window of this model."}},
    ],
)
def test_every_wording_of_overflow(body):
    assert ProviderError(body, 400).classify()[0] == "overflow"


def test_retry_after_in_every_form():
    assert retry_after({"retry-after": "1.5"}) == 1.5
    assert retry_after({"retry-after": "9", "retry-after-ms": "20"}) == 0.02
    assert retry_after({"retry-after": formatdate(time.time() + 60, usegmt=True)}) == pytest.approx(60, abs=5)
    assert retry_after({"retry-after": formatdate(0, usegmt=True)}) == retry_after({"retry-after": "-3"}) == 0
    assert [retry_after({"retry-after": text}) for text in ("soon", "nan", "inf", "")] == [None] * 4


async def test_no_key_in_a_message_or_its_causes(serve):
    _, model = await serve(failure(401, f"Bad key {KEY}, or sk-proj-abcdef123456, at https://me:hunter2@host/?key=k3y"))
    error = await failure_of(model)
    assert not any(secret in str(error) for secret in (KEY, "abcdef", "hunter2", "k3y"))
    assert error.__cause__ is None and error.__suppress_context__


async def test_a_silent_provider_meets_the_deadline(serve):
    release = threading.Event()
    _, model = await serve(lambda _: release.wait(10) and "late")
    error = await failure_of(model, ask(timeout=0.05))
    release.set()
    assert (error.kind, str(error)) == ("passing", "openai:gpt-4o did not answer within 0.05 s.")


async def test_a_server_that_is_down_is_named(monkeypatch):
    with Provider() as gone:
        monkeypatch.setenv("OLLAMA_HOST", gone.url)
    model = load_model("ollama:qwen3")
    error = await failure_of(model)
    await model.close()
    assert error.kind == "passing"
    assert f"{gone.url.removeprefix('http://')} is up, and OLLAMA_HOST" in str(error)


@pytest.mark.parametrize(
    ("given", "kind", "transient"),
    [
        ("transient", "passing", True),
        ("passing", "passing", True),
        ("permanent", "final", False),
        ("final", "final", False),
        ("overflow", "overflow", False),
    ],
)
def test_an_error_takes_both_spellings_of_its_kind(given, kind, transient):
    error = ModelError("no", given)
    assert error.kind == kind
    assert error.transient == transient


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_failure_inside_a_200_that_no_other_try_can_mend_is_final(serve, streamed):
    codes = [
        "bio_policy",
        "misalignment_policy_violation",
        "invalid_image_format",
        "image_too_large",
        "empty_image_file",
    ]
    codes += ["invalid_base64_image", "failed_to_download_image", "data_residency_mismatch", "content_filter"]
    bodies = [{"status": "failed", "output": [], "error": {"code": code, "message": "No."}} for code in codes]
    turns = [stream({"type": "response.failed", "response": each}) if streamed else Raw(each) for each in bodies]
    _, model = await serve(*turns, model="openai:gpt-6-sol")
    for code in codes:
        error = await failure_of(model, ask(streamed=streamed))
        assert (error.kind, code in str(error)) == ("final", True), error


@pytest.mark.parametrize(
    "error",
    [
        {
            "message": "You have reached your API usage limits.",
            "details": {"error_code": "enforced_spend_limit_reached"},
        },
        {"message": "This request would exceed your account's monthly spend limit. Please try again later."},
    ],
)
async def test_a_spending_cap_is_no_outage(serve, error):
    _, model = await serve(Raw({"error": {"type": "rate_limit_error", **error}}, 429), dialect="anthropic")
    failed = await failure_of(model)
    assert (failed.kind, error["message"] in str(failed)) == ("final", True)


async def test_a_refusal_is_no_answer(serve):
    part = {"type": "refusal", "refusal": "I cannot help."}
    whole = {"status": "completed", "output": [{"type": "message", "content": [part]}]}
    events = {"type": "response.refusal.delta", "delta": "I cannot"}, {"type": "response.completed", "response": whole}
    _, responses = await serve(Raw(whole), stream(*events), model="openai:gpt-6-sol")
    _, chat = await serve(
        Raw({"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]}),
        stream({"choices": [{"delta": {"refusal": "No."}}]}, {"choices": [{"finish_reason": "stop"}]}, "[DONE]"),
        Raw({"choices": [], "promptFeedback": {"blockReason": "SAFETY"}}),
    )
    for model, streamed in (responses, False), (responses, True), (chat, False), (chat, True), (chat, False):
        request = ask(streamed=streamed)
        assert ((await model.complete(request)).refused, request.on_text or []) == (True, [])


async def test_a_number_in_a_call_keeps_its_digits(serve):
    call = '{"type": "tool_use", "id": "c", "name": "pay", "input": {"amount": 1.234567890123456789}}'
    _, model = await serve(Raw(f'{{"content": [{call}], "stop_reason": "tool_use"}}'), dialect="anthropic")
    assert "1.234567890123456789" in (await model.complete(ask())).message.calls[0].arguments
