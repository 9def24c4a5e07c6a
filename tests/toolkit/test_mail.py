import pytest

from surecall import OutcomeUnknown, ToolContext, ToolError
from surecall.tools.ops import Mail
from tests.standins.smtp import DROP, PASSWORD, MailServer
from tests.toolkit.helpers import closed_port, tools

CTX, TO = ToolContext(idempotency_key="one"), "lisi@shop.example"


@pytest.mark.parametrize("security", ["starttls", "tls"])
async def test_markdown_goes_as_text_and_safe_html(tmp_path, security):
    body = "**总额** <script>x</script> [a](javascript:x) ![b](https://images.example/b.png)\n.\n..done"
    server = MailServer()
    async with server.listening(tmp_path, security) as settings:
        await tools(mail=settings).send_email(CTX, "LiSi@Shop.Example", "周" * 100, body)

    (message,) = server.messages
    html = message.get_body(("html",)).get_content()
    assert (server.recipients, message["Subject"]) == ([["LiSi@Shop.Example"]], "周" * 100)
    assert message.get_body(("plain",)).get_content().splitlines() == body.splitlines()
    assert "<strong>总额</strong> &lt;script&gt;" in html
    assert "<img" not in html
    assert 'href="javascript' not in html


async def test_a_line_with_one_dot_does_not_end_the_mail(smtp):
    await Mail(**smtp.settings).send([TO], "Dots", "one\n.\ntwo")

    assert smtp.messages[0].get_body(("plain",)).get_content().splitlines() == ["one", ".", "two"]


async def test_bad_mail_is_refused_unsent(smtp):
    send_email = tools(mail=smtp.settings).send_email
    recipients = ["张三", "a@other.example", "a@shop.example.other.example", "a@notshop.example", f"{TO}\n"]
    recipients += [f"a@other.example,{TO}", f"a@other.example <{TO}>", "a%other.example@shop.example"]
    subjects = ["", "x" * 101, "Hi\n", "Hi\r\nBcc: a@other.example", "Hi\u2028there", "=?utf-8?q?Hi=0ABcc:_a?="]
    for to, subject, body in [
        *((to, "Hi", "x") for to in recipients),
        *((TO, s, "x") for s in subjects),
        (TO, "Hi", " "),
    ]:
        with pytest.raises((ValueError, PermissionError)):
            await send_email(CTX, to, subject, body)

    assert smtp.messages == []


@pytest.mark.parametrize(
    ("step", "fault", "retryable"),
    [
        (TO, "450 later", True),
        (TO, "550 no such user", False),
        (TO, DROP, True),
        ("DATA", "451 later", True),
        ("DATA", "554 spam", False),
    ],
)
async def test_faults_that_send_nothing_to_anyone(smtp, step, fault, retryable):
    smtp.faults[step] = fault
    with pytest.raises(ToolError) as raised:
        await Mail(**smtp.settings).send(["admin@shop.example", TO], "Hi", "x")

    assert (raised.value.retryable, smtp.messages) == (retryable, [])


@pytest.mark.parametrize("fault", [DROP, "what?", "354 again"])
async def test_no_verdict_after_the_final_dot_is_an_unknown_outcome(smtp, fault):
    smtp.faults["DATA"] = fault
    with pytest.raises(OutcomeUnknown):
        await Mail(**smtp.settings).send([TO], "Hi", "x")

    assert len(smtp.messages) == 1


async def test_a_drop_at_quit_is_still_a_success(smtp):
    smtp.faults["QUIT"] = DROP
    send = tools(mail=smtp.settings).send_notification

    assert "was sent" in await send(CTX, "email", "Disk full\non host a")
    assert (smtp.recipients, smtp.messages[0]["Subject"]) == ([smtp.settings["notify"]], "Disk full")
    assert not send.policy.idempotent


async def test_only_a_server_that_is_down_is_tried_again(smtp, tmp_path):
    (tmp_path / "plain").mkdir()
    async with MailServer().listening(tmp_path / "plain", "none") as without_tls:
        with closed_port() as port:
            cases = [
                ({"password": f"{PASSWORD}!"}, "535", False),
                ({"ca_file": without_tls["ca_file"]}, "certificate", False),
                ({"port": without_tls["port"]}, "STARTTLS", False),
                ({"port": port}, "cannot be used", True),
            ]
            for change, complaint, retryable in cases:
                with pytest.raises(ToolError, match=complaint) as raised:
                    await Mail(**smtp.settings | change).send([TO], "Hi", "x")
                assert raised.value.retryable == retryable, complaint
                assert PASSWORD not in str(raised.value)
