import json
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import pytest
from playwright.async_api import expect
from pydantic import AfterValidator, BaseModel, SecretStr

from surecall import Approval, tool
from tests.console.shop import button, decide, inbox_of
from tests.support import scripted

PAYEES = [{"name": name, "card": f"card of {name}"} for name in ("Ann", "Ben", "Cai")]
PROPOSED = {"amount": 50, "payees": PAYEES, "at": "2027-01-01T07:00:00+08:00", "fee": "1.50", "note": "rent"}


class Payee(BaseModel):
    name: str
    card: SecretStr


def by_size(amount: int):
    return Approval(approvers=["finance" if amount < 100_000 else "director"])


@pytest.fixture
async def payment(shop, serve):
    @tool(effect="dangerous", approval=by_size)
    def pay(
        amount: Annotated[int, AfterValidator(lambda dollars: dollars * 100)],
        payees: list[Payee],
        at: datetime,
        fee: Decimal,
        note: str,
        currency: str = "USD",
    ) -> str:
        """Pay people."""
        cards = [{"name": each.name, "card": each.card.get_secret_value()} for each in payees]
        shop.done.append({"amount": amount, "payees": cards, "at": at.isoformat(), "fee": str(fee), "note": note})
        return "paid"

    shop.client = await serve(scripted([pay]))
    return await shop.ask("pay", **PROPOSED)


async def test_editing_a_note_converts_the_amount_once_and_keeps_the_rest(shop, payment, tab):
    page = await tab("li", "finance")
    rows = page.locator(".arguments > div")
    await expect(rows.filter(has_text="amount")).to_have_text("amount 50 The tool gets 5000", use_inner_text=True)
    await expect(rows.filter(has_text="currency")).to_contain_text("not given")
    for spelt in ("2027-01-01T07:00:00+08:00", "1.50"):
        await expect(page.locator("article")).to_contain_text(spelt)
    await page.get_by_role("link", name="Edit").click()
    await expect(page.get_by_label("amount")).to_have_value("50")
    await page.get_by_label("note").fill("January's rent")
    await button(page, "Save and approve").click()
    await payment[0].wait()
    assert shop.done == [{**PROPOSED, "amount": 5000, "note": "January's rent"}]


@pytest.mark.parametrize("kept", [[1, 2], [2, 0, 1], [1]])
async def test_deleting_or_reordering_payees_keeps_each_with_their_card(shop, payment, tab, kept):
    run, call = payment
    page = await tab("li", "finance", path=f"/calls/{call.call_id}/edit")
    assert "card of" not in await page.content()
    shown = json.loads(await page.get_by_label("payees").input_value())
    await page.get_by_label("payees").fill(json.dumps([shown[index] for index in kept]))
    await button(page, "Save and approve").click()
    await run.wait()
    assert shop.done[0]["payees"] == [PAYEES[index] for index in kept]


async def test_a_mask_that_names_no_secret_refuses_the_edit(shop, payment, tab):
    page = await tab("li", "finance", path=f"/calls/{payment[1].call_id}/edit")
    typed = '[{"name": "Ben", "card": "********"}]'
    await page.get_by_label("payees").fill(typed)
    await button(page, "Save and approve").click()
    await expect(page.get_by_role("alert")).to_contain_text("not counted")
    await expect(page.get_by_label("payees")).to_have_value(typed)
    assert shop.done == []


@pytest.mark.slow
async def test_an_edit_that_goes_to_other_approvers_says_so(shop, payment, tab, visitor):
    run, call = payment
    page = await tab("li", "finance", path=f"/calls/{call.call_id}/edit")
    late = await tab("wang", "finance", path=f"/calls/{call.call_id}/edit")
    await page.get_by_label("amount").fill("2000")
    await button(page, "Save and approve").click()
    await expect(page.locator("#decision-outcome")).to_contain_text("still waits for approval")
    await expect(page.get_by_text("This call is not yours to decide.")).to_be_visible()
    assert (await page.goto(f"/runs/{run.id}")).status == 200

    await late.get_by_label("note").fill("a long explanation")
    await button(late, "Save and approve").click()
    await expect(late.get_by_role("alert")).to_contain_text("not counted")
    await expect(late.get_by_label("note")).to_have_value("a long explanation")

    director = await visitor("zhao", "director")
    assert await inbox_of(director) == [call.call_id]
    await decide(director, await shop.listed(run))
    await run.wait()
    assert shop.done == [{**PROPOSED, "amount": 200_000}]
