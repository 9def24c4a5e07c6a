"""What a run costs, and how the workflow learns why a model failed."""

import pytest
from temporalio.converter import DataConverter

from surecall import Agent, DeclarationError, RunFailed, tool
from surecall.models import AssistantMessage, ModelError, Reply, ToolCall, load_model
from surecall.protocol.payloads import Usage
from surecall.testing import ScriptedModel
from tests.memory import on_a_real_server
from tests.support import eventually, history, scripted, unique


@tool(effect="read")
def look(page: int) -> str:
    """Read a page."""
    return f"page {page}"


def spending(cost, name=None, arguments="{}"):
    calls = (ToolCall("a", name, arguments),) if name else ()
    return Reply(AssistantMessage("Done.", calls), input_tokens=100, output_tokens=5, cached_tokens=60, cost=cost)


def pages(*costs):
    return [spending(cost, "look", f'{{"page": {page}}}') for page, cost in enumerate(costs)]


async def test_a_child_gets_its_share_of_max_cost_and_what_it_spends_counts(serve):
    child = scripted([look], *pages(0.2, 0.2, 0.2))
    handing = spending(0.2, "helper", '{"request": "Read on."}')
    parent = scripted([child.as_tool("Helps.", name="helper"), look], handing, *pages(0.3, 0.1, 0.1), max_cost=1)
    result = await (await (await serve(parent)).start("Read.")).wait()
    assert (len(child.model.requests), len(parent.model.requests)) == (2, 3)
    assert (result.status, result.usage.cost, result.usage.cached_tokens) == ("limit_reached", 1.0, 300)
    assert "cost limit of $1." in result.answer


async def test_a_reply_with_no_price_stops_a_run_that_has_a_max_cost(serve):
    result = await (await (await serve(scripted([look], *pages(0.1, None, 0.1), max_cost=5))).start("Read.")).wait()
    assert (result.status, result.usage.steps, result.usage.cost) == ("limit_reached", 2, None)
    assert "price is not known" in result.answer


async def test_a_worker_refuses_a_max_cost_that_it_cannot_keep(serve):
    with pytest.raises(DeclarationError, match="price of ollama:tiny is not known"):
        await serve(Agent(name=unique(), model=load_model("ollama:tiny"), max_cost=1))


@pytest.mark.parametrize("most", [0, -1, float("nan"), "1", True])
def test_max_cost_is_a_positive_number(most):
    with pytest.raises(DeclarationError, match="max_cost"):
        Agent(name="a", max_cost=most)


def test_a_total_is_known_only_if_every_part_is():
    def total(*parts):
        usage = Usage()
        for part in parts:
            usage.add(part)
        return usage.cost

    priced, unpriced = Usage(input_tokens=1, cost=0.1), Usage(input_tokens=1)
    assert (total(), total(Usage(tool_calls=1), priced, priced, priced)) == (None, 0.3)
    assert total(priced, unpriced, priced) is total(unpriced, priced) is None


@on_a_real_server
async def test_a_failure_says_whether_it_is_an_outage(serve, temporal):
    busy, wrong = ModelError("busy", "transient", retry_after=700), ModelError("bad key", "permanent")
    run = await (await serve(scripted([], busy, fallbacks=[ScriptedModel(wrong)]))).start("Hello")

    async def failures():
        events = (await history(temporal, run)).events
        failed = [each.activity_task_failed_event_attributes.failure.application_failure_info for each in events]
        found = [await DataConverter.default.decode(each.details.payloads) for each in failed if each.type]
        return found if len(found) > 1 else None

    assert await eventually(failures) == [
        [{"outage": True, "retry_after": 700}],
        [{"outage": False, "retry_after": None}],
    ]


async def test_a_refusal_is_reported_as_one_and_is_not_asked_again(serve):
    refusal = Reply(AssistantMessage("", (ToolCall("a", "look", '{"page": 1}'),)), True, 9, refused=True, cost=0.5)
    agent = scripted([look], refusal, fallbacks=[ScriptedModel(refusal)])
    with pytest.raises(RunFailed, match=r"refused the request.*Then: .*refused the request") as caught:
        await (await (await serve(agent)).start("Hello")).wait()
    assert (caught.value.report.calls, caught.value.report.usage.cost) == ([], 1)
