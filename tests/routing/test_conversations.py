"""The look-ups that lead up to a tool, and the list that stays from one turn to the next."""

from dataclasses import replace
from typing import Annotated

import pytest

from surecall import Grounded, tool
from surecall.routing import RouteQuery, Router, ToolCard


def card(name, description, *required, **more):
    parameters = {"properties": {each: {"type": "string"} for each in required}, "required": list(required)}
    return ToolCard(name, description, parameters, **more)


LIBRARY = [
    card("renew_loan", "Extend the time that a book may be kept.", "loanId"),
    card("getLoan", "Show a due date.", "id"),
    card("get_member", "Show a profile, with its loans.", "member_id"),
    card("find_member_id", "Identify somebody by surname.", "surname"),
    card("delete_loans", "Erase every loan."),
]


@pytest.fixture
def tools(cards):
    return [*cards, *LIBRARY]


async def test_the_look_ups_that_give_a_tool_its_ids_come_along_and_say_why(tools):
    routed = await (await Router().compile(tools)).route(RouteQuery("extend my book", limit=4))
    assert {offer.tool: offer.why for offer in routed.offers} == {
        "renew_loan": "#1 by keywords for the request",
        "getLoan": "reads what renew_loan is about",
        "get_member": "may find loanId for renew_loan",
        "find_member_id": "may find member_id for get_member",
    }


async def test_an_id_that_was_used_is_not_sought_again_and_a_look_up_must_be_allowed(offered, tools):
    assert "find_member_id" not in await offered("extend my book", tools=tools, limit=4, recent_tools=["get_member"])
    allowed = {each.name for each in tools} - {"get_member"}
    assert not {"get_member", "find_member_id"} & set(await offered("extend my book", tools=tools, allowed=allowed))


async def test_a_look_up_of_the_same_group_is_preferred(offered, cards):
    readers = [card(f"get_loan_{group}", "Show a due date.", "loan_id", group=group) for group in ("bank", "library")]
    tools = [*cards, *readers, replace(LIBRARY[0], group="library")]
    assert await offered("extend my book", tools=tools, limit=2) == ["renew_loan", "get_loan_library"]


async def test_a_source_of_a_grounded_value_comes_along(offered, cards):
    @tool(effect="write")
    def wave(at: Annotated[str, Grounded("user", "ledger_17.name")]) -> str:
        """Greet somebody."""

    assert await offered("greet her", tools=[*cards, wave.card], limit=2) == ["wave", "ledger_17"]


async def test_the_goal_at_the_start_of_a_conversation_is_remembered(offered):
    earlier = ["What will the weather be?", "Who are you?", "Li.", "Where?", "Oslo.", "When?"]
    assert await offered("Tomorrow.", earlier=earlier, limit=1) == ["get_weather"]


LAST = ["ledger_9", "get_weather", "refund_order"]


@pytest.mark.parametrize("text", ["yes please", "refund my order", "and the forecast?"])
@pytest.mark.parametrize("added", [[], ["ledger_2"]])
async def test_the_list_stays_as_it_is_while_it_serves(offered, text, added):
    assert await offered(text, offered=[*LAST, *added], limit=3) == [*LAST, *added]


async def test_a_turn_that_needs_another_tool_gets_it_and_the_others_keep_their_order(offered):
    text = "Refund my order. Send an email to a colleague. Get the weather forecast."
    assert await offered(text, offered=LAST, limit=3) == ["get_weather", "refund_order", "send_email"]


async def test_a_list_is_not_kept_if_it_is_too_long_or_no_longer_fits_the_declarations(offered, cards):
    assert len(await offered("yes", offered=[each.name for each in cards[:9]], limit=3)) == 3
    assert "ledger_9" not in await offered("yes", offered=LAST, limit=3, allowed={"get_weather", "refund_order"})
    for name, change in {"send_email": {"pinned": True}, "refund_order": {"needs": ["send_email"]}}.items():
        tools = [replace(each, **change) if each.name == name else each for each in cards]
        assert "send_email" in await offered("refund my order", tools=tools, offered=LAST, limit=3)


async def test_in_an_opening_request_of_several_parts_look_ups_take_only_one_of_the_usual_places(offered, tools):
    text, look_ups = "Extend my book. Refund a customer. Send an email.", {"getLoan", "get_member", "find_member_id"}
    fixed = set(await offered(text, tools=tools, limit=5))
    assert {"renew_loan", "refund_order", "refund_flight", "send_email"} <= fixed
    assert len(look_ups & fixed) == 1
    assert look_ups <= set(await offered(text, tools=tools, limit=5, ceiling=20))


JOINED = "Refund my order. Send an email to a colleague. Get the weather forecast."


async def test_a_request_gets_more_places_as_it_has_more_parts_up_to_the_ceiling(offered):
    assert len(await offered("Refund my order. I want a refund of that order.", limit=2, ceiling=20)) == 2
    assert len(await offered(JOINED, limit=2)) == 2
    assert len(await offered(JOINED, limit=2, ceiling=4)) == 4
    longer = await offered(JOINED, limit=2, ceiling=30)
    assert {"refund_order", "send_email", "get_weather"} <= set(longer)
    assert len(longer) < 10  # a tool with next to no chance gets no extra place


async def test_a_list_is_kept_though_this_turn_alone_would_get_more_places_or_fewer(offered, cards):
    long = [each.name for each in cards[-12:]]
    assert await offered("yes please", offered=long, limit=2, ceiling=20) == long
    short = ["send_email", "get_weather", "refund_order"]
    assert await offered(JOINED, offered=short, limit=2, ceiling=20) == short
