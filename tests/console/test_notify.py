import pytest

from surecall import DeclarationError, notify
from surecall.demo.receivers import Robot
from surecall.tools.ops import DingTalk, Mail
from tests.console.shop import decide
from tests.standins.smtp import MailServer
from tests.support import eventually, outcomes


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


@pytest.mark.parametrize("to", [[], ["li"], {"finance": ["li@shop.example\nBcc: x"]}])
def test_a_wrong_address_is_refused_at_once(to):
    with pytest.raises(DeclarationError, match="list of addresses"):
        notify.mail(Mail(host="127.0.0.1", sender="bot@shop.example"), to)
