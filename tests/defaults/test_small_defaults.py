"""Approvals expire, numbers are not rounded, and a list that is cut says so."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from surecall import Approval, tool
from surecall.activities.calls import report
from surecall.testing import call
from tests.support import answer_to, outcomes, scripted, unique, waiting

LONG = "1.234567890123456789"


@pytest.mark.parametrize(
    ("approval", "options", "days"),
    [
        (None, {}, 7),
        (None, {"approval_timeout": timedelta(days=30)}, 30),
        (Approval(approvers=["a"], expires=timedelta(days=90)), {}, 90),
        (Approval(approvers=["a"], escalate_after=timedelta(days=10), escalate_to=["b"]), {}, 17),
    ],
)
async def test_every_approval_expires(serve, temporal, approval, options, days):
    @tool(effect="dangerous", approval=approval)
    def close() -> None:
        """Close."""

    run = await (await serve(scripted([close], **options))).call_tool("close")
    began = (await temporal.get_workflow_handle(run.id).describe()).start_time
    assert ((await waiting(run)).expires_at - began).days == days


async def test_a_confirmation_that_nobody_gives_ends_its_call(serve):
    @tool(effect="dangerous")
    def close() -> None:
        """Close."""

    run = await (await serve(scripted([close], approval_timeout=0.1))).call_tool("close")
    assert outcomes(await run.wait()) == ["expired"]


def raw(**fields):
    """As a client in a language with exact decimals writes it."""
    data = json.dumps(fields).replace('"LONG"', LONG).encode()
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


@pytest.mark.parametrize("kind", [float, Decimal])
async def test_a_number_in_a_temporal_payload_is_exact_or_refused(serve, temporal, kind):
    got, is_exact = [], kind is Decimal

    @tool(effect="write", repeatable=True, approval=lambda amount: Approval() if amount == 1 else None)
    def pay(amount: kind) -> None:
        """Pay."""
        got.append(amount)

    agent, asked = scripted([pay]), {"tool": "pay", "arguments": {"amount": "LONG"}}
    client = await serve(agent)
    (direct,) = (await temporal.execute_workflow("ToolRun", raw(**asked), id=unique(), task_queue=agent.name))["calls"]
    reply = await temporal.get_workflow_handle((await client.session()).id).execute_update("call", raw(**asked))
    run = await client.call_tool("pay", {"amount": 1})
    edit = {"call_id": (await waiting(run)).call_id, "verdict": "approve", "by": "li", "id": "d"}
    await temporal.get_workflow_handle(run.id).signal("decide", raw(**edit, arguments=asked["arguments"]))
    decided = await answer_to(temporal, run, "d")
    if is_exact:
        await run.wait()
    assert got == [Decimal(LONG)] * 3 * is_exact
    assert all(("rounded" in text) != is_exact for text in (direct["error"], reply["error"], decided.reason))


async def test_a_cut_list_of_writes_says_how_many_it_lacks_and_where_they_are(serve, monkeypatch):
    @tool(effect="write")
    def note(number: int) -> None:
        """Note."""

    monkeypatch.setattr(report, "INLINE_WRITE_BYTES", 400)
    run = await (await serve(scripted([note], [call("note", number=n) for n in range(5)], "Done."))).start("Go")
    result = await run.wait()
    assert (len(result.writes), result.writes_omitted) == (2, 3)
    assert result.note == f"3 more writes are not listed here: see `surecall writes --run {result.run_id}`."
