import asyncio
import itertools
from dataclasses import replace

import pytest

from surecall import RunFailed, SurecallError, tool
from surecall.models import AssistantMessage, Reply
from surecall.testing import call
from tests.memory import on_a_real_server
from tests.support import history, outcomes, scripted, told, tool_error


@tool(effect="read")
def count(n: int) -> int:
    """Count."""
    return n


def steps(calls=1):
    numbers = itertools.count()
    return [
        Reply(AssistantMessage("", tuple(call("count", n=next(numbers)) for _ in range(calls))), False, 90, 10)
        for _ in range(9)
    ]


@pytest.mark.parametrize(
    ("budget", "expected", "words"),
    [
        ({"max_steps": 2}, ["ok"] * 4, "Stopped at the limit of 2 steps. Calls that succeeded: count ×4."),
        ({"max_tokens": 250}, ["ok"] * 6, "250 tokens"),
        ({"max_tool_calls": 3}, ["ok"] * 3 + ["failed"], "3 tool calls"),
    ],
)
async def test_a_budget_ends_the_run_and_says_what_was_done(serve, budget, expected, words):
    result = await (await (await serve(scripted([count], *steps(2), **budget))).start("go")).wait()
    assert (result.status, outcomes(result)) == ("limit_reached", expected)
    assert words in result.answer


async def test_a_run_that_has_used_just_its_calls_may_still_answer(serve):
    agent = scripted([count], call("count", n=1), "one", max_tool_calls=1, max_steps=2)
    assert (await (await (await serve(agent)).start("go")).wait()).status == "completed"


async def test_the_time_budget_stops_a_call_and_answers_in_the_users_language(serve):
    @tool(effect="read", timeout=600)
    async def forever() -> None:
        """Never ends."""
        await asyncio.Event().wait()

    result = await (await (await serve(scripted([forever], call("forever"), max_time=1))).start("开始")).wait()
    assert (result.status, result.answer[:12]) == ("limit_reached", "已达到 1 秒的时间上限")


@pytest.mark.parametrize("cycle", [[1], [1, 2]])
async def test_a_run_that_keeps_repeating_itself_is_warned_and_then_ended(serve, cycle):
    agent = scripted([count], *(call("count", n=n) for n in cycle * 9))
    result = await (await (await serve(agent)).start("go")).wait()
    assert (result.status, result.usage.steps) == ("limit_reached", len(cycle) + 4)
    assert "answer now" in told(agent.model)[-1]


async def test_polling_is_no_repetition_while_the_result_changes(serve):
    numbers = itertools.count()

    @tool(effect="read")
    def poll() -> int:
        """Ask how far it is."""
        return next(numbers)

    assert (await (await (await serve(scripted([poll], *[call("poll")] * 7, "ok"))).start("go")).wait()).answer == "ok"


@on_a_real_server
@pytest.mark.slow
async def test_five_megabytes_of_arguments_and_a_huge_answer_make_no_large_payload(serve, temporal):
    sizes = []

    @tool(effect="write")
    def save(n: int, text: str) -> None:
        """Save a text."""
        sizes.append(len(text))

    big = [call("save", n=n, text="字" * 300_000) for n in range(6)]
    many = [call("save", n=n, text="\x01" * 1300) for n in range(128)]
    too_big = [replace(each, id=str(n)) for n, each in enumerate(big[:2])]
    agent = scripted([save], *big, many, too_big, "长" * 1_000_000)
    run = await (await serve(agent)).start("x" * 1_000_000)
    result = await run.wait()
    assert (result.status, sizes) == ("completed", [300_000] * 6 + [1300] * 128)
    assert "1 MB" in tool_error(told(agent.model)[-1])["message"]
    cut, closing_line = result.answer.split("\n\n")
    whole = 1_000_000 + len(f"\n\n{closing_line}")
    assert cut.endswith(f"[cut from {whole} characters; the audit has the whole answer]") and "save" in closing_line
    assert max(event.ByteSize() for event in (await history(temporal, run)).events[1:]) < 512 * 1024


async def test_a_bad_request_is_refused_at_once(serve, temporal):
    agent = scripted([])
    client = await serve(agent)
    with pytest.raises(SurecallError, match="1 MB"):
        await client.start("x" * 1_100_000)
    for n, (args, cause) in enumerate(
        [
            ([], "one JSON object"),
            (["hello"], "a JSON object with message"),
            ([{"mesage": "hi"}], "message: Field required"),
            ([{"message": "hi", "readonly": True}], "readonly"),
            ([{"message": "x" * 1_100_000}], "1 MB"),
        ]
    ):
        await temporal.start_workflow("AgentRun", args=args, id=f"{agent.name}-{n}", task_queue=agent.name)
        with pytest.raises(RunFailed, match=cause):
            await client.run(f"{agent.name}-{n}").wait()
