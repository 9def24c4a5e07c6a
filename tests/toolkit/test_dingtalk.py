import logging
import traceback

import pytest

from surecall import OutcomeUnknown, ToolContext, ToolError
from surecall.tools.ops import DingTalk
from tests.standins.dingtalk import DROP, errcode
from tests.toolkit.helpers import closed_port, tools


async def test_a_retry_with_the_same_key_is_shown_once(robot):
    send = tools(dingtalk=robot.settings).send_notification
    robot.faults = [DROP]
    with pytest.raises(OutcomeUnknown):
        await send(ToolContext(idempotency_key="one"), "dingtalk", "总额 12.30")
    await send(ToolContext(idempotency_key="one"), "dingtalk", "总额 12.30")
    await send(ToolContext(idempotency_key="two"), "dingtalk", "again")

    assert robot.texts == ["总额 12.30", "again"]
    assert send.policy.idempotent


async def test_the_signature_is_the_one_that_openssl_computes(robot, monkeypatch):
    # printf '1700000000000\nSECabc' | openssl dgst -sha256 -hmac SECabc -binary | base64
    monkeypatch.setattr("surecall.toolkit.dingtalk.time.time_ns", lambda: 1_700_000_000 * 10**9)
    with pytest.raises(ToolError, match="310000"):
        await DingTalk(webhook=robot.settings["webhook"], secret="SECabc").send("hello")

    assert robot.requests[0].query["sign"] == "jcUpW0QmtKduN03n4JqQ0PBosVjqnM8gU7fIIvsDmCM="


async def test_the_size_limit_counts_unescaped_bytes(robot):
    send = tools(dingtalk=robot.settings).send_notification
    await send(ToolContext(), "dingtalk", "单" * 6600)

    for channel, message, complaint in [
        ("dingtalk", "单" * 6700, "20,000"),
        ("dingtalk", " ", "empty"),
        ("email", "hi", "must be dingtalk"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            send.policy.validate(channel, message)
    assert robot.texts == ["单" * 6600]


@pytest.mark.parametrize(
    ("fault", "retryable", "retry_after"),
    [
        (errcode(-1), True, None),
        (errcode(410100), True, 600),
        (errcode(310000, "keywords not in content"), False, None),
        (errcode(987654), False, None),
        ((429, ""), True, None),
        ((302, ""), False, None),
        ((404, "<html>"), False, None),
    ],
)
async def test_refusals(robot, fault, retryable, retry_after):
    robot.faults = [fault]
    with pytest.raises(ToolError) as raised:
        await DingTalk(**robot.settings).send("hello")

    assert (raised.value.retryable, raised.value.retry_after, len(robot.requests)) == (retryable, retry_after, 1)


@pytest.mark.parametrize(
    "fault", [(200, ""), (200, "{}"), (200, "[0]"), (200, '{"errcode": false}'), (502, "<html>"), (503, "")]
)
async def test_a_reply_without_a_verdict_is_no_success(robot, fault):
    robot.faults = [fault]
    with pytest.raises(OutcomeUnknown):
        await DingTalk(**robot.settings).send("hello")


async def test_the_token_reaches_no_log_and_no_error(robot, caplog):
    caplog.set_level(logging.DEBUG)
    robot.faults = [errcode(300005, f"no token {robot.token}"), DROP]
    seen = [repr(DingTalk(**robot.settings))]
    with closed_port() as port:
        for webhook in (*[robot.settings["webhook"]] * 2, f"http://127.0.0.1:{port}/?access_token={robot.token}"):
            with pytest.raises((ToolError, OutcomeUnknown)) as raised:
                await DingTalk(webhook=webhook, secret=robot.secret).send("hello")
            seen += traceback.format_exception(raised.value)
    logging.getLogger("httpx2").info("another client's request")

    assert raised.value.retryable
    assert "another client's request" in caplog.text
    assert not [text for text in (*seen, caplog.text) if robot.token in text or robot.secret in text]
