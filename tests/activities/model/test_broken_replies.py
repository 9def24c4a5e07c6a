"""Whole runs, through the real client libraries, against stand-ins that refuse what the providers refuse."""

import contextlib
import time

import pytest
from pydantic import BaseModel

from surecall import Agent, RunFailed, tool
from tests.standins.providers import Call, Provider, Says, failure
from tests.support import all_waiting, outcomes, tool_error, unique

PAID = []


@tool(effect="write")
def pay(to: str, amount: int) -> str:
    """Pay someone."""
    PAID.append((to, amount))
    return "paid"


@tool(effect="dangerous")
def refund(amount: int) -> str:
    """Refund."""
    PAID.append(amount)
    return "refunded"


@tool(effect="read")
def get_order() -> str:
    """Get the order."""
    return ""


@pytest.fixture
def provide(monkeypatch):
    PAID.clear()
    with contextlib.ExitStack() as stack:

        def start(*turns, **options):
            provider = stack.enter_context(Provider(*turns, **options))
            for name, value in provider.environment.items():
                monkeypatch.setenv(name, value)
            return provider

        yield start


@pytest.fixture
def start(serve):
    async def begin(provider, request=(), **options):
        agent = Agent(name=unique(), model=provider.model, tools=[pay, refund, get_order], **options)
        return await (await serve(agent)).start("go", **dict(request))

    return begin


def results(provider):
    return [message["content"] for message in provider.requests[-1]["messages"] if message["role"] == "tool"]


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "deepseek", "gemini", "ollama"])
async def test_what_a_provider_needs_back_survives_the_store(provide, start, dialect, monkeypatch):
    monkeypatch.setattr("surecall.activities.window._CACHED_RUNS", 0)  # each step reads the transcript afresh
    thinking = "想一想" if dialect in ("anthropic", "deepseek") else None
    steps = [Says("", [Call("pay", {"to": "深圳", "amount": n}), Call("get_order")], thinking) for n in (1, 2)]
    provider = provide(*steps, "done", dialect=dialect)
    result = await (await start(provider)).wait()
    assert (result.answer, outcomes(result), provider.refusals) == ("done", ["ok"] * 4, [])
    assert result.usage.input_tokens > 0


async def test_an_empty_id_and_empty_arguments_are_made_sendable(provide, start):
    provider = provide(Says(calls=[Call("get_order", "", id="")]), "done")
    assert outcomes(await (await start(provider)).wait()) == ["ok"]
    proposal, answer = provider.requests[-1]["messages"][-2:]
    (sent,) = proposal["tool_calls"]
    assert sent["id"] == answer["tool_call_id"] != ""
    assert (sent["function"]["arguments"], answer["content"]) == ("{}", "(no output)")


async def test_two_calls_with_one_id_are_two_approvals(provide, start):
    provider = provide(Says(calls=[Call("refund", {"amount": n}, id="dup") for n in (1, 2)]), "done")
    run = await start(provider)
    first, second = await all_waiting(run, 2)
    await run.decide(first.call_id, "approve", by="li")
    await run.decide(second.call_id, "reject", by="li")
    assert (outcomes(await run.wait()), PAID, provider.refusals) == (["ok", "rejected"], [1], [])


@pytest.mark.parametrize("stream", [False, True])
async def test_nothing_runs_on_cut_off_arguments(provide, start, stream):
    cut = Call("pay", '{"to":"acme","amount":12')
    whole = Call("pay", {"to": "acme", "amount": 1})
    provider = provide(
        Says(calls=[whole, cut], finish="length"),
        Says(calls=[cut]),
        Says(calls=[Call("get_order", "")], finish="length"),
        "done",
    )
    result = await (await start(provider, {"stream": stream})).wait()
    assert (outcomes(result), PAID, provider.refusals) == (["invalid_arguments"] * 4, [], [])


async def test_harmless_encodings_are_undone_and_no_value_is_guessed(provide, start):
    harmless = ['"{\\"to\\":\\"a\\",\\"amount\\":1}"', '{"to":"b","amount":"2"}', '{"to":"c","amount":3.0}']
    amounts = ["1.5", "true", "NaN", "1e999", '"1,000"', "null", "9" * 5000, "[" * 5000 + "]" * 5000, '1,"amount":9']
    broken = ['{"to":', "[]", '{"to":"\\ud800","amount":1}', *(f'{{"to":"x","amount":{each}}}' for each in amounts)]
    provider = provide(Says("a\x00\ud800", [Call("pay", each) for each in harmless + broken]), "done\x00\ud800")
    result = await (await start(provider)).wait()
    assert outcomes(result) == ["ok"] * 3 + ["invalid_arguments"] * len(broken)
    assert (sorted(PAID), provider.refusals) == ([("a", 1), ("b", 2), ("c", 3)], [])
    assert result.answer.startswith("done\x00\ufffd\n")


async def test_an_unregistered_name_never_runs_and_the_nearest_are_named(provide, start):
    names = ["get order", "", "surecall.think", "pay.undo", "查\x00" * 500]
    provider = provide(Says(calls=[Call(name) for name in names]), "done")
    assert (outcomes(await (await start(provider)).wait()), provider.refusals) == (["unknown_tool"] * 5, [])
    assert "The nearest tools are: get_order" in tool_error(results(provider)[0])["message"]


async def test_a_model_may_correct_itself_a_bounded_number_of_times(provide, start):
    provider = provide(lambda body: Says(calls=[Call("pay", {"to": len(body["messages"])})]), repeat=True)
    result = await (await start(provider)).wait()
    assert (result.status, result.usage.steps) == ("limit_reached", 6)


@pytest.mark.parametrize(
    "useless",
    [
        Says(" \n"),
        Says("<think>hm</think>"),
        Says("The total is 1", finish="length"),
        Says('<think>hm</think>I will pay.\n<tool_call>{"name": "pay"}</tool_call>'),
        failure(400, "Failed to call a function.", "invalid_request_error", "tool_use_failed"),
        Says(calls=[Call("pay", {"to": "a", "amount": n}) for n in range(129)]),
    ],
)
async def test_a_reply_with_nothing_usable_is_asked_for_again(provide, start, useless):
    provider = provide(Says(calls=[Call("get_order")]), useless, "done")
    assert ((await (await start(provider)).wait()).answer, PAID, provider.refusals) == ("done", [], [])
    assert "could not be used" in provider.requests[-1]["messages"][-1]["content"]


async def test_asking_again_is_bounded(provide, start):
    provider = provide(Says(""), repeat=True)
    with pytest.raises(RunFailed, match="empty"):
        await (await start(provider)).wait()
    assert len(provider.requests) == 3


async def test_retry_after_is_honoured(provide, start):
    times = []

    def noting(turn):
        return lambda _: times.append(time.monotonic()) or turn

    provider = provide(noting(failure(429, "slow down", headers={"retry-after": "2"})), noting("done"))
    assert (await (await start(provider)).wait()).answer == "done"
    assert times[1] - times[0] >= 1.9


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (failure(401, "Incorrect API key"), 1),
        (failure(429, "You exceeded your quota", "insufficient_quota", "insufficient_quota"), 1),
        (failure(503, "overloaded", headers={"retry-after-ms": "10"}), 4),
    ],
)
async def test_a_failing_provider_gives_way_to_the_next_or_fails_clearly(provide, start, reply, requests):
    first = provide(reply, repeat=True)
    with pytest.raises(RunFailed, match=reply.body["error"]["message"]):
        await (await start(first, outage_timeout=0.001)).wait()
    assert len(first.requests) == requests
    first = provide(Says(calls=[Call("get_order")]), reply, repeat=True)
    second = provide("done", dialect="anthropic")
    assert ((await (await start(first, fallbacks=[second.model])).wait()).answer, second.refusals) == ("done", [])


@pytest.mark.parametrize("choice", ["required", "get_order"])
async def test_a_forced_choice_holds_for_one_step_even_where_the_provider_cannot_force(provide, start, choice):
    provider = provide("I would rather talk", Says(calls=[Call("get_order")]), "done", dialect="ollama")
    result = await (await start(provider, {"tool_choice": choice})).wait()
    assert (result.answer, outcomes(result)) == ("done", ["ok"])
    assert [len(body["tools"]) for body in provider.requests] == ([3, 3, 3] if choice == "required" else [1, 1, 3])


async def test_with_tool_choice_none_nothing_runs(provide, start):
    provider = provide(Says(calls=[Call("pay", {"to": "a", "amount": 1})]), "done")
    assert (outcomes(await (await start(provider, {"tool_choice": "none"})).wait()), PAID) == (["permission"], [])


async def test_a_tool_choice_that_names_no_tool_fails_at_once(provide, start):
    with pytest.raises(RunFailed, match="tool_choice is 'nope'"):
        await (await start(provide(), {"tool_choice": "nope"})).wait()


class Total(BaseModel):
    amount: int


@pytest.mark.parametrize("answer", [Says(calls=[Call("final_answer", {"amount": 5})]), Says('{"amount": 5}')])
async def test_the_answer_can_be_a_pydantic_model(provide, start, answer):
    provider = provide("five", Says(calls=[Call("final_answer", {"amount": "many"})]), answer)
    result = await (await start(provider, output=Total)).wait()
    assert (Total.model_validate(result.output), result.answer) == (Total(amount=5), '{"amount":5}')
