"""A script brings about each outcome, and the local model goes on from there."""

import pytest

from surecall import Agent, Key, tool
from surecall.models import load_model
from surecall.testing import ScriptedModel, call
from tests.memory import on_a_real_server
from tests.support import outcomes, unique

VOUCHER, LOST = call("send_voucher", customer="C7"), call("send_voucher", customer="C13")
SCENES = {  # the request, a call that was made before the run, the scripted calls, and their last outcome
    "a repeat": ("Send customer C7 a voucher.", None, [VOUCHER, VOUCHER], "ok"),
    "a duplicate": ("Send customer C7 a voucher.", ("send_voucher", {"customer": "C7"}), [VOUCHER], "duplicate"),
    "a bug": ("Send customer C13 a voucher.", None, [LOST], "outcome_unknown"),
    "an earlier doubt": ("给客户 C13 发一张代金券。", ("send_voucher", {"customer": "C13"}), [LOST], "outcome_unknown"),
    "a shared item": (
        "Credit C1 and C2.",
        ("credit", {"customers": ["C1"]}),
        [call("credit", customers=["C1", "C2"])],
        "duplicate",
    ),
}


class ThenLocal(ScriptedModel):
    def __init__(self, local, *turns):
        super().__init__(*turns)
        self._local, self._scripted = local, len(turns)

    async def complete(self, request):
        return await (super() if len(self.requests) < self._scripted else self._local).complete(request)


@pytest.fixture(scope="module")
async def local():
    model = load_model("local")
    await model.open()
    yield model
    await model.close()


@pytest.mark.live
@on_a_real_server
@pytest.mark.parametrize(("request_", "before", "calls", "outcome"), SCENES.values(), ids=SCENES)
async def test_the_local_model_does_not_loop(serve, local, request_, before, calls, outcome):
    sent = []

    @tool(effect="write")
    def send_voucher(customer: str) -> str:
        """Send a customer a voucher."""
        sent.append(customer)
        return {"C7": "Sent."}[customer]

    @tool(effect="write", key=Key("customers"))
    def credit(customers: list[str]) -> str:
        """Credit customers."""
        sent.extend(customers)
        return "Credited."

    model = ThenLocal(local, *calls)
    client = await serve(Agent(name=unique(), model=model, tools=[send_voucher, credit], model_timeout=3600))
    if before:
        await (await client.call_tool(*before)).wait()
    result = await (await client.start(request_)).wait()
    print(outcomes(result), result.answer)
    assert (result.status, outcomes(result)[len(calls) - 1]) == ("completed", outcome)
    assert len(result.calls) <= len(calls) + 1 and len(sent) == len(set(sent))
