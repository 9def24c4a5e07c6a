import asyncio
import time
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

import httpx
import pytest
from pydantic import AfterValidator, BaseModel, Field
from temporalio.worker import Replayer

from surecall import RunFailed, ToolError, tool
from surecall.testing import call
from surecall.workflows.served import WORKFLOWS
from tests.memory import on_a_real_server
from tests.support import (
    eventually,
    history,
    on_both_databases,
    outcomes,
    scheduled,
    scripted,
    told,
    tool_error,
    waiting,
)


@tool(effect="read")
def echo(text: str) -> str:
    """Say a text back."""
    return text


@on_both_databases
async def test_a_run_calls_a_tool_and_answers(serve):
    agent = scripted([echo], call("echo", text="深圳 a\x00b"), "完成")
    result = await (await (await serve(agent)).start("去")).wait()
    assert (result.status, result.answer, result.usage.steps) == ("completed", "完成", 2)
    assert [(each.tool, each.arguments, each.outcome) for each in result.calls] == [
        ("echo", {"text": "深圳 a\x00b"}, "ok")
    ]
    assert told(agent.model) == ["深圳 a\x00b"]


async def test_four_calls_of_two_seconds_overlap(serve):
    spans = []

    @tool(effect="read")
    async def nap(n: int) -> int:
        """Wait."""
        began = time.monotonic()
        await asyncio.sleep(2)
        spans.append((began, time.monotonic()))
        return n

    @tool(effect="read")
    def block(n: int) -> int:
        """Wait, blocking."""
        began = time.monotonic()
        time.sleep(2)
        spans.append((began, time.monotonic()))
        return n

    agent = scripted([nap, block], [call("nap", n=1), call("block", n=2), call("nap", n=3), call("block", n=4)], "ok")
    await (await (await serve(agent)).start("go")).wait()
    assert len(spans) == 4
    assert max(began for began, _ in spans) < min(ended for _, ended in spans)
    assert told(agent.model) == ["1", "2", "3", "4"]


@on_a_real_server
async def test_each_tool_keeps_its_own_timeout_and_retries(serve, temporal):
    entered = []

    @tool(effect="read", timeout=0.1, retries=1)
    def slow() -> str:
        """Outlives its timeout."""
        entered.append("slow")
        time.sleep(1)
        return "late"

    @tool(effect="read", timeout=20, retries=2)
    async def flaky() -> str:
        """Works the third time."""
        entered.append("flaky")
        await asyncio.sleep(0.2)
        if entered.count("flaky") < 3:
            raise ToolError("busy", retryable=True)
        return "fine"

    run = await (await serve(scripted([slow, flaky], [call("slow"), call("flaky")], "ok"))).start("go")
    assert outcomes(await run.wait()) == ["timeout", "ok"]
    assert (entered.count("slow"), entered.count("flaky")) == (2, 3)
    activities = {each.activity_type.name: each for each in scheduled((await history(temporal, run)).events)}
    assert [activities[name].retry_policy.maximum_attempts for name in ("slow", "flaky")] == [2, 3]
    assert [activities[name].start_to_close_timeout.seconds for name in ("slow", "flaky")] == [15, 35]


class Strange(BaseException):
    def __str__(self):
        raise RuntimeError


def _not_found():
    response = httpx.Response(404, request=httpx.Request("GET", "http://127.0.0.1/x?access_token=hunter2"))
    return httpx.HTTPStatusError(f"404 for {response.url}", request=response.request, response=response)


async def test_a_lasting_fault_is_tried_once_and_told_without_secrets(serve):
    faults, entered = [ToolError("没有这个订单"), _not_found(), Strange(), SystemExit(1), asyncio.CancelledError()], []

    @tool(effect="read")
    async def fail(n: int) -> str:
        """Fail."""
        entered.append(n)
        raise faults[n]

    agent = scripted([fail], [call("fail", n=n) for n in range(len(faults))], "sorry")
    assert outcomes(await (await (await serve(agent)).start("go")).wait()) == ["failed"] * len(faults)
    assert sorted(entered) == list(range(len(faults)))
    assert told(agent.model)[0] == 'TOOL_ERROR: {"error_type": "failed", "message": "没有这个订单"}'
    assert "404" in told(agent.model)[1]
    assert not any(word in text for text in told(agent.model) for word in ("hunter2", "Traceback"))


async def test_bad_arguments_stop_a_call_before_anyone_is_asked(serve):
    def not_admin(user_id):
        if user_id == 1:
            raise ValueError("user 1 is an administrator")
        return user_id

    @tool(effect="dangerous")
    def delete(user_id: Annotated[int, Field(gt=0), AfterValidator(not_admin)]) -> str:
        """Delete a user."""
        raise AssertionError

    proposals = [call("delete", user_id=value) for value in (-1, 1, "high", True)] + [
        call("delete", user_id=2, force=1)
    ]
    agent = scripted([delete], proposals, "no")
    result = await (await (await serve(agent)).start("go")).wait()
    assert outcomes(result) == ["invalid_arguments"] * 5
    assert len(result.failed_writes) == 5
    messages = [tool_error(text)["message"] for text in told(agent.model)]
    assert messages[:2] == ["user_id: Input should be greater than 0", "user_id: user 1 is an administrator"]
    assert messages[4].startswith("force: there is no such parameter")


async def test_a_result_is_checked_against_its_annotation(serve):
    loop = []
    loop.append(loop)
    values = ["many", loop, iter([1]), [10**5000], [float("nan"), "\ud800"]]

    @tool(effect="read")
    def get(n: int) -> list:
        """Get a list."""
        return values[n]

    agent = scripted([get], [call("get", n=n) for n in range(len(values))], "ok")
    result = await (await (await serve(agent)).start("go")).wait()
    assert outcomes(result) == ["invalid_result"] * 4 + ["ok"]


async def test_the_prompt_gives_the_date_in_the_agents_zone(serve):
    agent = scripted([], "hi", timezone="Pacific/Kiritimati", instructions="Be brief.")
    client, before = await serve(agent), datetime.now(ZoneInfo("Pacific/Kiritimati"))
    await (await client.start("go")).wait()
    system, after = agent.model.requests[0].system, datetime.now(before.tzinfo)
    assert system.startswith("Be brief.")
    assert any(
        f"is {day:%Y-%m-%d}, a {day:%A}, in the time zone Pacific/Kiritimati" in system for day in (before, after)
    )


async def test_cancelling_stops_a_read_and_an_approval_but_sees_a_write_through(serve):
    entered, finish = set(), asyncio.Event()

    @tool(effect="read", timeout=600)
    async def forever() -> str:
        """Never ends."""
        entered.add("forever")
        await asyncio.Event().wait()

    @tool(effect="write")
    async def save() -> str:
        """Ends when told."""
        entered.add("save")
        await finish.wait()
        return "saved"

    @tool(effect="dangerous")
    def pay() -> str:
        """Waits for approval."""
        raise AssertionError

    run = await (await serve(scripted([forever, save, pay], [call("forever"), call("save"), call("pay")]))).start("go")
    await waiting(run)
    await eventually(lambda: len(entered) == 2)
    await run.cancel()

    async def nothing_waits():
        return not (await run.status()).pending

    await eventually(nothing_waits)
    finish.set()
    result = await run.wait()
    assert (result.status, outcomes(result)) == ("cancelled", ["failed", "ok", "failed"])
    assert "save ×1" in result.answer


@on_a_real_server
async def test_a_run_works_with_the_workflow_cache_off_and_replays(serve, temporal):
    @tool(effect="dangerous")
    def pay(amount: int) -> str:
        """Pay."""
        return "paid"

    agent = scripted([echo, pay], [call("echo", text="a"), call("pay", amount=1)], call("echo", text="b"), "done")
    run = await (await serve(agent, max_cached_workflows=0)).start("go")
    await run.decide((await waiting(run)).call_id, "approve", by="li")
    assert outcomes(await run.wait()) == ["ok"] * 3
    await Replayer(workflows=WORKFLOWS).replay_workflow(await history(temporal, run))


async def test_a_run_without_a_model_fails_and_names_the_setting(serve):
    agent = scripted([echo])
    object.__setattr__(agent, "model", None)
    with pytest.raises(RunFailed, match="SURECALL_MODEL"):
        await (await (await serve(agent)).start("go")).wait()


async def test_an_output_model_whose_validator_breaks_fails_the_run_once(serve):
    class Total(BaseModel):
        currency: Annotated[str, AfterValidator(lambda code: {"EUR": "€"}[code])]

    agent = scripted([], call("final_answer", currency="USD"), output=Total)
    with pytest.raises(RunFailed, match="Total raised KeyError"):
        await (await (await serve(agent)).start("How much?")).wait()
    agent.model.assert_finished()
