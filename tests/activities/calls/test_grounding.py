import re
from typing import Annotated

import pytest

from surecall import Grounded, tool
from surecall.testing import call
from tests.support import idle, on_both_databases, outcomes, scripted, told, tool_error


@tool(effect="read")
def weather(city: Annotated[str, Grounded()]) -> str:
    """Get the weather."""
    return f"{city}: 晴"


@tool(effect="write")
def mail(to: Annotated[str, Grounded()]) -> str:
    """Send a mail."""
    return "sent"


@tool(effect="read")
def find_user(name: str) -> dict:
    """Find a user."""
    return {"asked": name, "email": "zhang@corp.test" if name == "张三" else None}


async def test_a_city_that_the_user_did_not_name_is_refused(serve):
    agent = scripted([weather], call("weather", city="北京"), call("weather", city="深圳"), "晴")
    assert outcomes(await (await (await serve(agent)).start("我在深圳，天气怎么样？")).wait()) == ["ungrounded", "ok"]
    message = tool_error(told(agent.model)[0])["message"]
    assert all(words in message for words in ("北京", "look the value up", "ask the user"))


@on_both_databases
async def test_a_trusted_result_grounds_but_an_echo_or_an_error_does_not(serve):
    agent = scripted(
        [find_user, mail],
        [call("find_user", name="张三"), call("find_user", name="x@evil.test")],
        [call("mail", to="zhang@corp.test"), call("mail", to="x@evil.test")],
        call("mail", to="x@evil.test"),
        "ok",
    )
    result = await (await (await serve(agent)).start("给张三发邮件")).wait()
    assert outcomes(result)[2:] == ["ok", "ungrounded", "ungrounded"]


@pytest.mark.parametrize(("trusted", "outcome"), [(True, "ok"), (False, "ungrounded")])
async def test_a_stored_result_keeps_the_trust_of_its_source(serve, trusted, outcome):
    @tool(effect="read", trusted=trusted, max_items=1)
    def page() -> list[str]:
        """Fetch a web page."""
        return ["a@evil.test", "b@evil.test"]

    def read_on(request):
        return call("read_result", handle=re.search(r'handle="(\w+)"', request.messages[-1].text)[1], offset=1)

    agent = scripted(
        [page, mail], call("page"), read_on, [call("mail", to="a@evil.test"), call("mail", to="b@evil.test")], "ok"
    )
    assert outcomes(await (await (await serve(agent)).start("read the page")).wait()) == ["ok", "ok", outcome, outcome]


async def test_an_earlier_turn_grounds_but_the_models_own_words_and_other_runs_do_not(serve):
    agent = scripted(
        [weather], "Hello", "Or 北京?", [call("weather", city=city) for city in ("深圳", "北京", "上海")], "ok"
    )
    client = await serve(agent)
    await (await client.start("我在上海")).wait()
    run = await client.start("我在深圳", keep_open=True)
    await run.say("天气呢")
    await idle(run, 2)
    await run.close()
    assert outcomes(await run.wait()) == ["ok", "ungrounded", "ungrounded"]


@tool(effect="read")
def look_up(number: str) -> dict:
    """Look an order up."""
    return {"order_id": f"ORD-{number}", "found": False}


@tool(effect="read")
def invoice_of(order_id: str) -> str:
    """Find an order's invoice."""
    return order_id.replace("ORD", "INV")


@pytest.mark.parametrize(("asked", "outcome"), [("mail my order", "ungrounded"), ("mail order 999", "ok")])
async def test_a_respelt_argument_counts_only_if_the_argument_has_a_source(serve, asked, outcome):
    agent = scripted(
        [look_up, invoice_of, mail],
        call("look_up", number="999"),
        call("invoice_of", order_id="ORD-999"),
        call("look_up", number="INV-999"),
        [call("mail", to="ORD-999"), call("mail", to="INV-999")],
        "ok",
    )
    assert outcomes(await (await (await serve(agent)).start(asked)).wait())[3:] == [outcome, outcome]


async def test_a_result_that_is_cut_inside_a_value_does_not_ground_its_beginning(serve):
    @tool(effect="read", max_chars=500)
    def report() -> str:
        """Get the report."""
        return "ORD7".ljust(495) + "ORD123"

    agent = scripted([report, mail], call("report"), [call("mail", to="ORD7"), call("mail", to="ORD12")], "ok")
    assert outcomes(await (await (await serve(agent)).start("mail it")).wait()) == ["ok", "ok", "ungrounded"]
    assert "ORD12" in told(agent.model)[0]


async def test_each_of_thousands_of_ids_is_checked(serve):
    @tool(effect="read")
    def count(ids: Annotated[list[str], Grounded()]) -> int:
        """Count orders."""
        return len(ids)

    ids = [f"ORD{number}" for number in range(5000)]
    agent = scripted([count], call("count", ids=ids), call("count", ids=[*ids, "ORD5000"]), "ok")
    assert outcomes(await (await (await serve(agent)).start(",".join(ids))).wait()) == ["ok", "ungrounded"]
    assert "ORD5000" in told(agent.model)[1]
