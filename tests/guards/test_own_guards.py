"""A guard of the user's own that permits a value on a condition."""

from typing import Annotated

import pytest
from pydantic import BaseModel

from surecall import Agent, Approval, Guard, Limit, Undo, tool
from surecall.testing import approve, call
from tests.operations.shop import ended
from tests.support import on_both_databases, outcomes, scripted, unique, waiting

FINANCE, LEGAL = {"by": "wu", "roles": ["finance"]}, {"by": "sun", "roles": ["legal"]}


class Payee(Guard):
    def permits(self, value, ctx):
        return {
            "Self": True,
            "Acme": Limit("suppliers", most=2),
            "Globex": Limit("suppliers", most=2),
            "Umbrella": Limit("risky", most=100, sum="amount", beyond=Approval(["legal"])),
            "Initech": Approval(["finance"]),
            "Hooli": Approval(["legal"]),
        }.get(value)


class Line(BaseModel):
    to: Annotated[str, Payee()]


class Invoices:
    def __init__(self):
        self.paid = []

        @tool(effect="write", repeatable=True, undo=Undo(lambda: self.paid.pop()))
        def pay(to: Annotated[str, Payee()], amount: int = 1) -> None:
            """Pay an invoice."""
            self.paid.append(to)

        @tool(effect="write", repeatable=True)
        def pay_all(to: Annotated[list[str], Payee()]) -> None:
            """Pay several invoices."""
            self.paid += to

        @tool(effect="write", repeatable=True)
        def pay_lines(lines: list[Line]) -> None:
            """Pay the lines of an invoice."""
            self.paid += [line.to for line in lines]

        @tool(effect="read")
        def look_up(to: Annotated[str, Payee()]) -> None:
            """Look a payee up."""

        self.tools = [pay, pay_all, pay_lines, look_up]

    async def served(self, serve):
        self.client = await serve(Agent(name=unique(), tools=self.tools))
        return self

    def start(self, to, name="", **more):
        return self.client.call_tool(
            name or ("pay_all" if isinstance(to, list) else "pay"), {"to": to, **more}, user="li"
        )

    async def outcome(self, to, name="", **more):
        return (await ended(await self.start(to, name, **more))).outcome


@pytest.fixture
async def invoices(serve):
    return await Invoices().served(serve)


@on_both_databases
async def test_a_limit_counts_for_each_value_across_tools_and_lists(invoices):
    calls = ["Acme", ["Acme", "Globex", "Self"], ["Globex", "Acme"], "Globex", "Globex", ["Self", "Nobody"]]
    assert [await invoices.outcome(to) for to in calls] == ["ok", "ok", "over_limit", "ok", "over_limit", "permission"]


async def test_a_limit_has_one_total_for_a_value_wherever_the_value_stands(invoices):
    lines = {"lines": [{"to": "Acme"}, {"to": "Globex"}]}
    found = [(await ended(await invoices.client.call_tool("pay_lines", lines))).outcome for _ in range(2)]
    assert [*found, await invoices.outcome("Acme")] == ["ok", "ok", "over_limit"]


async def test_a_limit_may_add_up_another_parameter_and_let_people_go_beyond_it(invoices):
    assert await invoices.outcome("Umbrella", amount=100) == "ok"
    item = await approve(run := await invoices.start("Umbrella", amount=1))
    assert (item.approvers, outcomes(await run.wait())) == (["legal"], ["ok"])


async def test_an_undo_gives_the_share_back_and_takes_none(invoices):
    await invoices.outcome("Acme")
    await (run := await invoices.start("Acme")).wait()
    assert outcomes(await (await invoices.client.undo(run.id)).wait()) == ["ok"]
    assert [await invoices.outcome("Acme") for _ in range(2)] == ["ok", "over_limit"]


async def test_a_list_needs_every_approval_that_any_item_needs(invoices):
    item = await waiting(run := await invoices.start(["Initech", "Self", "Hooli", "Initech"]))
    assert [each.approvers for each in item.requirements] == [["finance"], ["legal"]]
    replies = [await run.decide(item.call_id, "approve", **who) for who in (FINANCE, LEGAL)]
    assert ([each.follows for each in replies], outcomes(await run.wait())) == (["more_votes", "approved"], ["ok"])


async def test_an_edit_meets_the_conditions_of_its_new_value(invoices):
    async def edit(to):
        item = await waiting(run)
        return await run.decide(item.call_id, "approve", arguments={"to": to}, digest=item.digest, **FINANCE)

    await invoices.outcome(["Acme"]), await invoices.outcome("Acme")
    run = await invoices.start("Initech")
    assert [(await edit(to)).state for to in ("Nobody", "Acme")] == ["refused"] * 2
    assert ((await edit("Hooli")).follows, (await waiting(run)).approvers) == ("other_approvers", ["legal"])
    await approve(run, arguments={"to": "Globex"})
    await run.wait()
    assert [await invoices.outcome("Globex") for _ in range(2)] == ["ok", "over_limit"]
    assert invoices.paid == ["Acme", "Acme", "Globex", "Globex"]


async def test_the_conditions_hold_in_a_session(invoices):
    session = await invoices.client.session(user="li")
    assert [(await session.call("pay", {"to": "Acme"})).outcome for _ in range(3)] == ["ok", "ok", "over_limit"]
    assert (await session.call("pay", {"to": "Initech"}, id="c1", wait=0)).pending.approvers == ["finance"]
    await approve(session)
    assert (await session.call("pay", {"to": "Initech"}, id="c1")).outcome == "ok"


async def test_the_calls_of_one_reply_in_a_child_agent_cannot_pass_the_limit_together(serve):
    invoices = Invoices()
    clerk = scripted(invoices.tools, [call("pay", to="Acme", amount=amount) for amount in (1, 2, 3)], "Paid.")
    client = await serve(scripted([clerk.as_tool("Pays.", name="clerk")], call("clerk", request="Pay"), "Paid."))
    result = await (await client.start("Pay")).wait()
    assert (invoices.paid, [each.outcome for each in result.failed_writes]) == (["Acme"] * 2, ["over_limit"])


async def test_a_read_may_need_approval_but_counts_towards_no_limit(invoices):
    await approve(run := await invoices.start("Initech", "look_up"))
    assert (outcomes(await run.wait()), await invoices.outcome("Acme", "look_up")) == (["ok"], "failed")


async def test_a_limit_that_names_a_missing_parameter_refuses_the_call(invoices):
    assert (await invoices.outcome(["Umbrella"]) != "ok", invoices.paid) == (True, [])
