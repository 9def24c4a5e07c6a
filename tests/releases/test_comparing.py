import dataclasses
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from surecall import Agent, Allow, Approval, ByAmount, Deny, Grounded, Key, Limit, Undo, tool
from surecall.releases.comparing import compare
from surecall.releases.describing import describe
from surecall.releases.sentences import Sentences

LEAD, FINANCE, TWO = Approval(["lead"]), Approval(["finance"]), Approval(["finance"], quorum=2)


def agent(kind=str, effect="write", agent=None, **options):
    def refund(order_id: kind, amount: int = 1, fee: int = 0) -> None:
        """Refund."""

    return Agent(name="shop", tools=[tool(effect=effect, **options)(refund)], **agent or {})


def always(approval):
    return {"effect": "dangerous", "approval": approval}


def by_amount(tiers, amount="amount"):
    return {"approval": ByAmount(amount, tiers)}


def limit(most=5, **options):
    return {"limits": [Limit("refunds", most, **options)]}


def guarded(*guards, kind=str):
    return {"kind": Annotated[(kind, *guards)]}


class Small(BaseModel):
    count: int = Field(le=5)


class Large(BaseModel):
    count: int = Field(le=6)


async def directions(old, new):
    return {each.direction for each in compare(await describe(agent(**old)), await describe(agent(**new)))}


@pytest.mark.parametrize(
    ("loose", "strict"),
    [
        ({}, {"roles": ["a"]}),
        ({"roles": ["a", "b"]}, {"roles": ["A"]}),
        ({}, {"effect": "dangerous"}),
        ({"effect": "dangerous"}, always(FINANCE)),
        (always(FINANCE), always(TWO)),
        (always(Approval(["finance", "lead"])), always(FINANCE)),
        (always(Approval(["finance"], escalate_after=60, escalate_to=["lead"])), always(FINANCE)),
        (always(FINANCE), always(Approval(["finance"], expires=60))),
        ({}, by_amount({500: FINANCE})),
        (by_amount({500: FINANCE}), by_amount({100: FINANCE})),
        (by_amount({500: FINANCE}), by_amount({100: LEAD, 500: FINANCE, 900: TWO})),
        (by_amount({500: FINANCE}), always(FINANCE)),
        ({}, {"approval": lambda: None}),
        ({}, {"validate": lambda: None}),
        ({}, {"preview": lambda: ""}),
        ({}, {"key": Key("order_id")}),
        ({"repeatable": True}, {}),
        ({"key": Key("order_id", within=60)}, {"key": Key("order_id")}),
        ({"key": Key("order_id", again=LEAD)}, {"key": Key("order_id")}),
        ({}, limit()),
        (limit(6), limit(5)),
        (limit(within=60), limit(within=120)),
        (limit(beyond=FINANCE), limit(beyond=TWO)),
        ({}, {"lock": "order_id"}),
        ({"idempotent": True}, {}),
        ({"undo": Undo(lambda: None, needs_approval=False)}, {"undo": Undo(lambda: None)}),
        ({}, {"trusted": ["id"]}),
        ({"trusted": ["id"]}, {"trusted": False}),
        ({}, guarded(Grounded())),
        (guarded(Grounded("user", "find")), guarded(Grounded("user"))),
        (guarded(Allow(["a", "b"])), guarded(Allow(["a"]))),
        (guarded(Deny(["a"])), guarded(Deny(["a", "b"]))),
        ({}, guarded(AfterValidator(lambda value: value))),
        ({"kind": int}, guarded(Field(le=5), kind=int)),
        ({"kind": Literal["a", "b"]}, {"kind": Literal["a"]}),
        ({"kind": str | None}, {}),
        ({"kind": list[Large]}, {"kind": list[Small]}),
        ({}, {"agent": {"policy": lambda ctx, call: None}}),
        ({}, {"agent": {"check_answer": lambda ctx, answer, calls: answer}}),
        ({}, {"agent": {"dry_run": True}}),
    ],
)
async def test_one_way_is_stricter_and_the_other_looser(loose, strict):
    assert (await directions(loose, strict), await directions(strict, loose)) == ({"stricter"}, {"looser"})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (always(LEAD), always(FINANCE)),
        (by_amount({5: LEAD}), by_amount({5: LEAD}, "fee")),
        (by_amount({5: LEAD}), {"approval": lambda amount: LEAD}),
        ({"approval": lambda amount: LEAD if amount > 5 else None}, {"approval": lambda amount: LEAD}),
        ({"key": Key("order_id")}, {"key": Key("order_id", "amount")}),
        ({}, {"key": Key("order_id", within=60)}),
        (limit(), limit(per="order_id")),
        (limit(sum="amount"), limit(sum=lambda amount: amount)),
        (limit(5), limit(lambda: 5)),
        (guarded(Allow(["a"])), guarded(Allow(lambda ctx: ["a"]))),
        ({"effect": "read"}, {}),
        ({"name": "other"}, {}),
    ],
)
async def test_what_cannot_be_ordered_may_be_looser_both_ways(one, other):
    assert "looser" in await directions(one, other) & await directions(other, one)


async def test_a_rename_and_an_order_are_only_different_or_no_change():
    renamed = {"name": "pay_back", "was": ["refund"]}
    assert await directions({}, renamed) == await directions(renamed, {}) == {"different"}
    assert await directions({"roles": ["a", "b"], **limit(5.0)}, {"roles": ["b", "a"], **limit(5)}) == set()


async def test_the_rules_of_a_child_agent_are_part_of_the_release():
    def parent(**options):
        return Agent(name="desk", tools=[agent(**options).as_tool("Refunds.")])

    old, new = await describe(parent(roles=["a"])), await describe(parent())
    assert old.release != new.release
    assert [(each.direction, each.agent, each.tool) for each in compare(old, new)] == [("looser", "shop", "refund")]


async def test_the_usual_rules_read_as_sentences_in_both_languages():
    rules = limit(5000, sum="amount", per="ctx.user", within=86400) | by_amount({100: LEAD, 1000: TWO})
    described = await describe(dataclasses.replace(agent(key=Key("order_id"), roles=["support"], **rules)))
    assert Sentences("en").tool(described.tools[0]) == [
        "It changes something.",
        "Only a user with the role support may use it.",
        "If amount is 100 or more, and under 1000, it needs approval by someone with the role lead.",
        "If amount is 1000 or more, it needs approval by 2 people with the role finance.",
        "Any other call needs no approval.",
        "It happens only once for each order_id.",
        "The limit refunds: the total of amount is at most 5000 for each user in 1 day.",
    ]
    assert "amount 达到 1000 时，需要 2 位 finance 角色的人批准。" in Sentences("zh").tool(described.tools[0])
