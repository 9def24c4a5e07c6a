import pytest

from surecall import notify
from surecall.demo.receivers import Robot
from surecall.tools.ops import DingTalk, Mail
from tests.standins.smtp import MailServer
from tests.standins.webhook import SECRET, receiver


def waiting(tenant):
    call = {"call_id": "c1", "kind": "approval", "tool": "refund", "digest": "d", "approvers": ["finance"]}
    return notify.Waiting.model_construct(**call, agent="shop", user="li", tenant=tenant, expires_at=None)


@pytest.mark.parametrize(
    ("tenant", "expected"), [("", ["ours", "staff", "all"]), ("acme", ["acme", "all"]), ("Acme", ["all"])]
)
async def test_mail_tells_of_one_tenant_unless_all_are_asked_for(tmp_path, tenant, expected):
    post_office = MailServer()
    async with post_office.listening(tmp_path) as settings:
        server = Mail(**settings)
        await notify.mail(server, {"finance": ["ours@shop.example"]})(waiting(tenant))
        await notify.mail(server, {"finance": ["acme@shop.example"]}, tenant="acme")(waiting(tenant))
        await notify.mail(server, ["staff@shop.example"])(waiting(tenant))
        await notify.mail(server, ["all@shop.example"], all_tenants=True)(waiting(tenant))
    assert post_office.recipients == [[f"{name}@shop.example"] for name in expected]


async def test_a_tenant_s_group_hears_only_of_its_calls_and_is_told_the_tenant():
    posted = []
    robot = Robot(posted)
    with robot.listening() as webhook:
        post = notify.dingtalk(DingTalk(webhook=webhook, secret=robot.secret), tenant="acme")
        for tenant in ("", "other", "acme"):
            await post(waiting(tenant))
    assert len(posted) == 1
    assert "Tenant: acme" in posted[0].text


async def test_with_no_tenant_a_group_and_a_webhook_hear_only_of_the_default_one():
    robot = Robot(posted := [])
    with robot.listening() as group, receiver() as (url, received):
        for post in notify.dingtalk(DingTalk(webhook=group, secret=robot.secret)), notify.webhook(url, SECRET):
            await post(waiting("acme"))
            await post(waiting(""))
    assert (["acme" in each.text for each in posted], [each["data"]["tenant"] for _, each in received]) == (
        [False],
        [""],
    )
