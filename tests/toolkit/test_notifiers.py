import pytest

from surecall import notify
from surecall.demo.receivers import Robot
from surecall.tools.ops import DingTalk, Mail
from tests.standins.smtp import MailServer


def waiting(tenant):
    call = {"call_id": "c1", "kind": "approval", "tool": "refund", "digest": "d", "approvers": ["finance"]}
    return notify.Waiting.model_construct(**call, agent="shop", user="li", tenant=tenant, expires_at=None)


@pytest.mark.parametrize(
    ("tenant", "expected"), [("", ["ours", "staff"]), ("acme", ["acme", "staff"]), ("Acme", ["staff"])]
)
async def test_a_role_hears_only_of_its_own_tenant_s_calls(tmp_path, tenant, expected):
    post_office = MailServer()
    async with post_office.listening(tmp_path) as settings:
        server = Mail(**settings)
        await notify.mail(server, {"finance": ["ours@shop.example"]})(waiting(tenant))
        await notify.mail(server, {"finance": ["acme@shop.example"]}, tenant="acme")(waiting(tenant))
        await notify.mail(server, ["staff@shop.example"])(waiting(tenant))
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
