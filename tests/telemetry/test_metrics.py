import re
from pathlib import Path

import httpx
import psutil
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from surecall import Deferred, Key, Limit, ToolError, tool
from surecall.local.process import usable_port
from surecall.models import AssistantMessage, Reply
from surecall.store import behind
from surecall.testing import call
from tests.support import eventually, on_both_databases, scripted, waiting


@pytest.fixture
def port(configure):
    port = usable_port()
    configure(SURECALL_METRICS_PORT=port)
    return port


async def scrape(port):
    """Each sample by its name and its labels' values, without the agent's."""
    async with httpx.AsyncClient(trust_env=False) as http:
        text = (await http.get(f"http://127.0.0.1:{port}/metrics")).text
    return {
        (sample.name.removeprefix("surecall_"), *(v for k, v in sorted(sample.labels.items()) if k != "agent")): (
            sample.value
        )
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_calls_errors_latency_tokens_and_what_waits(port, serve):
    tries = []

    @tool(effect="read")
    def flaky() -> str:
        """Work on the second try."""
        tries.append(1)
        if len(tries) == 1:
            raise ToolError("busy", retry_after=0.01)
        return "fine"

    @tool(effect="dangerous")
    def refund() -> str:
        """Refund."""
        return "paid"

    answer = Reply(AssistantMessage("done"), input_tokens=11, output_tokens=3)
    agent = scripted([flaky, refund], [call("flaky"), call("made_up"), call("also_made_up")], call("refund"), answer)
    run = await (await serve(agent)).start("go")
    item = await waiting(run)
    during = await scrape(port)
    assert during["waiting_decisions",] == 1 and during["oldest_waiting_seconds",] > 0
    await run.decide(item.call_id, "reject", by="li")
    await run.wait()
    after = await scrape(port)
    assert {key: value for key, value in after.items() if key[0].endswith(("_total", "_count", "_decisions"))} == {
        ("process_cpu_seconds_total",): after["process_cpu_seconds_total",],
        ("runs_total", "completed"): 1,
        ("tool_calls_total", "ok", "flaky"): 1,
        ("tool_calls_total", "unknown_tool", "(unknown)"): 2,
        ("tool_calls_total", "rejected", "refund"): 1,
        ("tool_attempts_total", "rate_limited", "flaky"): 1,
        ("tool_attempts_total", "ok", "flaky"): 1,
        ("tool_duration_seconds_count", "flaky"): 2,
        ("model_requests_total", "scripted", "ok"): 3,
        ("model_duration_seconds_count", "scripted"): 3,
        ("model_tokens_total", "scripted", "input"): 11,
        ("model_tokens_total", "scripted", "output"): 3,
        ("decisions_total", "refund", "reject"): 1,
        ("waiting_decisions",): 0,
    }


def test_metrics_listen_on_loopback(port):
    listening = [each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN]
    assert [address.ip for address in listening if address.port == port] == ["127.0.0.1"]


async def test_edits_refused_decisions_repeats_and_notices(port, serve):
    @tool(effect="dangerous")
    def refund(amount: int) -> str:
        """Refund."""
        return "paid"

    told = []
    agent = scripted([refund], call("refund", amount=9), call("refund", amount=5), "done", notify=[told.append])
    run = await (await serve(agent)).start("go")
    item = await waiting(run)
    await eventually(lambda: told)
    await run.decide(item.call_id, "happened", by="li")
    await run.decide(item.call_id, "approve", by="li", arguments={"amount": 5})
    await run.wait()
    counted = await scrape(port)
    expected = [("edits_total", "refund"), ("refused_decisions_total",), ("repeats_total", "refund")]
    assert [counted[key] for key in [*expected, ("notifications_total", "ok")]] == [1, 1, 1, 1]


async def test_the_outcomes_of_business_rules_and_the_models_cost(port, serve):
    @tool(effect="write", key=Key("order"), limits=[Limit("refunds", most=1)])
    def refund(order: str, note: str = "") -> str:
        """Refund."""
        return "paid"

    calls = [call("refund", order="A"), call("refund", order="A", note="again"), call("refund", order="B")]
    answer = Reply(AssistantMessage("done"), input_tokens=11, cached_tokens=8, cost=0.25)
    await (await (await serve(scripted([refund], *calls, answer))).start("go")).wait()
    counted = await scrape(port)
    assert [counted["tool_calls_total", each, "refund"] for each in ("ok", "duplicate", "over_limit")] == [1, 1, 1]
    assert [counted[f"model_{each}_total", "scripted"] for each in ("cached_tokens", "cost_dollars")] == [8, 0.25]


@on_both_databases
async def test_a_deferred_call_is_no_waiting_decision_and_a_resume_is_counted(port, serve):
    @tool(effect="write")
    def wire() -> str | Deferred:
        """Send money."""
        return Deferred("W1")

    client = await serve(scripted([wire], call("wire"), "done", max_steps=1))
    run = await client.start("go")
    await waiting(run)

    async def once_listed():
        return counted if (counted := await scrape(port))["waiting_calls", "external"] else None

    during = await eventually(once_listed)
    assert (during["waiting_calls", "external"], during["waiting_decisions",]) == (1, 0)
    await client.complete("W1", "sent")
    await run.wait()
    await (await client.resume(run.id)).wait()
    after = await scrape(port)
    assert (after["completions_total", "ok", "wire"], after["resumes_total",]) == (1, 1)


@on_both_databases
async def test_writes_in_doubt_and_a_store_that_is_behind(port, serve, store):
    @tool(effect="write")
    def pay() -> str:
        """Pay."""
        raise KeyError("id")

    client = await serve(scripted([pay]))
    names = [("writes_in_doubt",), ("oldest_write_in_doubt_seconds",), ("store_behind",)]
    assert list(map((await scrape(port)).get, names)) == [0, 0, 0]
    await (await client.call_tool("pay")).wait()
    await store.write(behind.stop_writes, ["another"], "a run")
    store.skip_time(3600)
    assert list(map((await scrape(port)).get, names)) == [1, pytest.approx(3630, abs=30), 1]
    alerts = yaml.safe_load((Path(__file__).parents[2] / "deploy/alerts.yml").read_text(encoding="utf-8"))
    watched = [re.search(r"surecall_(\w+)", rule["expr"]).groups() for rule in alerts["groups"][0]["rules"]]
    assert watched == names
