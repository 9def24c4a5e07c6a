import asyncio
import re

import pytest

from surecall import Approval, DeclarationError, notify, tool
from surecall.demo.receivers import Robot
from surecall.store import audit
from surecall.tools.ops import DingTalk, Mail
from tests.console.shop import decide
from tests.standins import dingtalk, smtp
from tests.standins.smtp import MailServer
from tests.standins.webhook import SECRET, receiver
from tests.support import eventually, on_both_databases, outcomes


async def test_approvers_get_a_link_that_decides_nothing(shop, console, visitor, tmp_path, monkeypatch):
    def broken(call):
        raise RuntimeError("the pager is off")

    monkeypatch.setenv("SURECALL_CONSOLE_URL", f"{console.url}/")
    posted, links, post_office = [], [], MailServer()
    robot = Robot(posted)
    async with post_office.listening(tmp_path) as settings:
        with robot.listening() as webhook:
            notifiers = [
                broken,
                notify.dingtalk(DingTalk(webhook=webhook, secret=robot.secret), language="zh"),
                notify.mail(Mail(**settings), {"Finance": ["li@shop.example"], "legal": ["law@shop.example"]}),
                lambda call: links.append(notify.link(call)),
            ]
            run, call = await (await shop.open(notify=notifiers)).ask(user="[ann](http://other.example)\n```")
            await eventually(lambda: posted and links and post_office.messages)

    (link,), (message,) = links, post_office.messages
    html = message.get_body(("html",)).get_content()
    assert posted[0].text.startswith("Surecall：refund 等待审批") and posted[0].text.endswith(link)
    assert (post_office.recipients, message["Subject"]) == ([["li@shop.example"]], "Surecall: refund needs approval")
    assert html.count("<a ") == 1 and f'href="{link}"' in html and "ORD1" not in html + posted[0].text

    li = await visitor("li", "finance")
    assert ((await li.get(link)).status_code, (await run.status()).pending[0].votes, shop.done) == (200, [], [])
    await decide(li, call)
    assert outcomes(await run.wait()) == ["ok"]


async def test_the_links_in_a_mail_and_from_a_robot_lead_through_the_sign_in_to_a_decision(
    shop, console, visitor, token, tmp_path, monkeypatch
):
    monkeypatch.setenv("SURECALL_CONSOLE_URL", console.url)
    robot, post_office = Robot(posted := []), MailServer()
    async with post_office.listening(tmp_path) as settings:
        with robot.listening() as webhook:
            by_robot = notify.dingtalk(DingTalk(webhook=webhook, secret=robot.secret))
            await shop.open(quorum=2, notify=[by_robot, notify.mail(Mail(**settings), ["li@shop.example"])])
            run, _ = await shop.ask()
            await eventually(lambda: posted and post_office.messages)
    mailed = re.search(r'href="([^"]+)"', post_office.messages[0].get_body(("html",)).get_content())[1]
    for name, link in (("li", mailed), ("wang", posted[0].text.split()[-1])):
        browser = await visitor()
        browser.follow_redirects, browser.headers["Origin"] = True, console.url
        next = re.search(r'name="next" value="([^"]+)"', (await browser.get(link)).text)[1]
        page = await browser.post("/sign-in", data={"token": await token(name, "finance"), "next": next})
        assert (str(page.url), shop.done) == (link, [])
        digest = re.search(r'name="digest" value="(\w+)"', page.text)[1]
        await browser.post(link, data={"verdict": "approve", "digest": digest})
    assert outcomes(await run.wait()) == ["ok"]


@pytest.mark.slow
async def test_a_notice_that_may_have_been_sent_is_sent_again_under_the_same_id(shop, visitor, store, tmp_path):
    robot, post_office = dingtalk.FaultyRobot(), MailServer()
    robot.faults, post_office.faults = [dingtalk.DROP], {"DATA": smtp.DROP}

    def attempts(connection):
        found = [each.data for each in audit.records(connection, call.run_id) if each.kind == "notified"]
        return len(found) == 4 and sorted((each["notifier"], each["outcome"]) for each in found)

    async with post_office.listening(tmp_path) as settings:
        with robot.listening() as webhook:
            by_robot = notify.dingtalk(DingTalk(webhook=webhook, secret=robot.secret))
            await shop.open(notify=[by_robot, notify.mail(Mail(**settings), ["li@shop.example"])])
            run, call = await shop.ask()
            recorded = await eventually(lambda: store.read(attempts))
    assert recorded == [(0, "ok"), (0, "unavailable"), (1, "ok"), (1, "unavailable")]
    assert (len(robot.requests), len(robot.texts)) == (2, 1)
    assert (len(post_office.messages), len({each["Message-ID"] for each in post_office.messages})) == (2, 1)
    await decide(await visitor("li", "finance"), call)
    assert outcomes(await run.wait()) == ["ok"]


@on_both_databases
async def test_only_those_who_ask_hear_how_each_wait_ended(shop, visitor, temporal):
    @tool(effect="dangerous", approval=Approval(approvers=["finance"], expires=2))
    def hurry() -> str:
        """Expire soon."""

    @tool(effect="write")
    def book() -> str:
        """Book a table."""
        raise RuntimeError("a bug")

    async def asking(call):
        heard.append(call)

    def endings():
        return {call.call_id: (call.ending, call.votes) for call in heard if call.notice == "ended"}

    heard, plain, li = [], [], await visitor("li", "finance", "admin")
    with receiver() as (url, received):
        hook = notify.with_ended(notify.webhook(url, SECRET))
        await shop.open(more_tools=[hurry, book], notify=[plain.append, notify.with_ended(asking), hook])
        asked = await asyncio.gather(*(shop.ask(order=f"ORD{number}") for number in range(4)))
        await asyncio.gather(*(shop.client.call_tool(name, {}, user="ann") for name in ("hurry", "book")))
        await eventually(lambda: len({call.call_id for call in heard}) == 6 and len(received) >= 6)
        late, doubt = (next(call for call in heard if call.tool == name) for name in ("hurry", "book"))
        runs, (edited, rejected, cancelled, terminated) = zip(*asked, strict=True)
        await decide(li, edited, arguments={"order": "ORD0", "amount": 7})
        await decide(li, rejected, "reject")
        await decide(li, doubt, "happened")
        await runs[2].cancel()
        await temporal.get_workflow_handle(runs[3].id).terminate()
        await eventually(lambda: len(endings()) == sum(each["type"] == "call.ended" for _, each in received) == 6)
    assert endings() == {
        edited.call_id: ("approved", ["li"]),
        rejected.call_id: ("rejected", ["li"]),
        doubt.call_id: ("happened", ["li"]),
        late.call_id: ("expired", []),
        **dict.fromkeys((cancelled.call_id, terminated.call_id), ("withdrawn", [])),
    }
    assert [call.notice for call in heard if call.call_id == edited.call_id] == ["new", "ended"]
    assert [call.arguments["amount"] for call in heard if call.ending == "approved"] == [7]
    assert {call.notice for call in plain} == {"new"}
    assert len({id for id, _ in received}) == 12


@pytest.mark.parametrize("to", [[], ["li"], {"finance": ["li@shop.example\nBcc: x"]}])
def test_a_wrong_address_is_refused_at_once(to):
    with pytest.raises(DeclarationError, match="list of addresses"):
        notify.mail(Mail(host="127.0.0.1", sender="bot@shop.example"), to)
