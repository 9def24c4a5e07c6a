"""People see and edit a call's input. Validators run on that, and masks name what they hide."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from surecall import Agent, Approval, tool
from surecall.guards.secrets import MASK
from tests.support import outcomes, unique, waiting


class Payee(BaseModel):
    name: str
    card: SecretStr


ANN, BEN = {"name": "Ann", "card": "4111-A"}, {"name": "Ben", "card": "4222-B"}


@pytest.fixture
def got():
    return []


@pytest.fixture
def propose(serve, got):
    @tool(effect="dangerous")
    def pay_out(payees: list[Payee], note: str = "") -> None:
        """Pay several people."""
        got.append([{"name": each.name, "card": each.card.get_secret_value()} for each in payees])

    @tool(effect="dangerous", approval=Approval(["finance"], quorum=2))
    def charge(amount: Annotated[int, AfterValidator(lambda units: units * 100)], note: str) -> None:
        """Charge, in cents."""
        got.append((amount, note))

    @tool(effect="dangerous")
    def book(at: datetime, fee: Decimal, note: str) -> None:
        """Book."""
        got.append((at.isoformat(), str(fee)))

    @tool(effect="dangerous")
    def withdraw(pin: SecretStr, amount: int, fee: Decimal, note: str) -> None:
        """Withdraw."""
        got.append((pin.get_secret_value(), amount, note))

    @tool(effect="dangerous")
    def order(item: str, id: Annotated[UUID, Field(default_factory=uuid4)]) -> None:
        """Order."""
        got.append(str(id))

    async def propose(name, **arguments):
        client = await serve(Agent(name=unique(), tools=[pay_out, charge, book, withdraw, order]))
        run = await client.call_tool(name, arguments)
        return run, await waiting(run)

    return propose


async def edit(run, item, by="ann", **changes):
    arguments = item.arguments | changes
    return await run.decide(item.call_id, "approve", by=by, roles=["finance"], digest=item.digest, arguments=arguments)


@pytest.mark.parametrize("kept", [[1], [1, 0], [1, 1]], ids=["deleted", "reordered", "copied"])
async def test_a_mask_goes_with_its_value_wherever_an_edit_moves_it(propose, got, kept):
    run, item = await propose("pay_out", payees=[ANN, BEN])
    await edit(run, item, payees=[item.arguments["payees"][place] for place in kept])
    await run.wait()
    assert got == [[[ANN, BEN][place] for place in kept]]


async def test_a_mask_that_names_no_value_or_would_show_it_refuses_the_edit(propose, got):
    run, item = await propose("pay_out", payees=[ANN, BEN])
    ben = item.arguments["payees"][1]
    for changes in (
        {"payees": [{"name": "Ben", "card": MASK}]},
        {"payees": [{"name": "Ben", "card": f"{MASK}~abcdef"}]},
        {"payees": [{"name": "Ben", "card": ben["card"] + "1"}]},
        {"payees": [{"name": ben["card"], "card": "1"}]},
        {"note": ben["card"]},
    ):
        assert "this mask names no value" in (await edit(run, item, **changes)).reason
    assert (await waiting(run), got) == (item, [])


async def test_a_converting_validator_runs_once_however_often_the_call_is_edited(propose, got):
    run, item = await propose("charge", amount=50, note="a")
    assert (item.arguments["amount"], item.runs_as["amount"]) == (50, 5000)
    await edit(run, item, note="b")
    await edit(run, await waiting(run), by="wu", note="c")
    await edit(run, await waiting(run))
    assert ((await run.wait()).writes[0].arguments, got) == ({"amount": 5000, "note": "c"}, [(5000, "c")])


async def test_an_offset_and_trailing_zeros_stay_as_they_were_proposed(propose, got):
    proposed = {"at": "2027-01-01T07:00:00+08:00", "fee": "1.50", "note": "a"}
    run, item = await propose("book", **proposed)
    assert (item.arguments, item.runs_as) == (proposed, None)
    await edit(run, item, note="b")
    await run.wait()
    assert got == [(proposed["at"], proposed["fee"])]


async def test_a_short_secret_hides_nothing_else_and_nothing_hints_at_it(propose, got):
    run, item = await propose("withdraw", pin="500", amount=15000, fee="500", note="15000 for order 25001")
    assert item.arguments == {"pin": MASK, "amount": 15000, "fee": "500", "note": "15000 for order 25001"}
    await edit(run, item, amount=500)
    assert ((await run.wait()).calls[0].arguments["amount"], got) == (500, [("500", 500, "15000 for order 25001")])


async def test_a_text_that_repeats_a_secret_keeps_it_through_an_edit(propose, got):
    run, item = await propose("withdraw", pin="hunter22", amount=1, fee="0", note="the pin is hunter22")
    assert "hunter22" not in repr(item)
    await edit(run, item, note=item.arguments["note"] + ", I think")
    await run.wait()
    assert got == [("hunter22", 1, "the pin is hunter22, I think")]


async def test_a_default_that_is_new_each_time_runs_as_it_was_shown(propose, got):
    run, item = await propose("order", item="tea")
    await run.decide(item.call_id, "approve", by="ann")
    assert (outcomes(await run.wait()), got) == (["ok"], [item.runs_as["id"]])


async def test_a_value_that_is_shown_cut_stays_whole_when_another_is_edited(propose, got):
    run, item = await propose("withdraw", pin="8642", amount=1, fee="0", note="长" * 20_000)
    assert len(item.arguments["note"]) < 20_000
    await edit(run, item, amount=2)
    await run.wait()
    assert got == [("8642", 2, "长" * 20_000)]
