"""send_notification and send_email."""

from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field

from surecall.guards.parameter_guards import Grounded
from surecall.protocol.context import ToolContext
from surecall.toolkit.dingtalk import DingTalk, body
from surecall.toolkit.mail import MAX_SUBJECT_CHARACTERS, Address, Mail, require_body, require_subject
from surecall.toolkit.section import requests
from surecall.tools.declaration import Tool, tool
from surecall.tools.options import Approval, Key, Routing
from surecall.tools.schema.annotations import Meanings

SPARE_SECONDS = 10  # lets the senders time out first, since only they know whether anything was sent
_RECENTLY = timedelta(days=1)


def notification_tool(robot: DingTalk | None, mail: Mail | None, needs_approval: bool) -> Tool[..., Any]:
    mail = mail if mail and mail.notify else None
    channels = {"dingtalk": "the team's DingTalk (钉钉) group"} if robot else {}
    channels |= {"email": "the team's mailbox"} if mail else {}

    def sendable(channel: str, message: str) -> None:
        if channel not in channels:
            raise ValueError(f"channel must be {' or '.join(channels)}.")
        (body if channel == "dingtalk" else require_body)(message)

    @tool(
        effect="dangerous" if needs_approval else "write",
        timeout=max(robot.timeout if robot else 0, 2 * mail.timeout if mail else 0) + SPARE_SECONDS,
        api="dingtalk" if robot else None,
        idempotent=mail is None,  # DingTalk drops a repeated msgUuid; SMTP has nothing like it
        key=Key("channel", "message", within=_RECENTLY, again=Approval()) if needs_approval else None,
        validate=sendable,
        trusted=False,
        examples=requests(
            "Post it on DingTalk",
            "Notify the administrator",
            "Tell the team, and let the group know",
            "Send an alert, or announce it to everyone",
            "发钉钉通知告诉管理员",
            "把结果发到群里，提醒大家",
            "通知一下团队，说一声",
        ),
    )
    async def send_notification(
        ctx: ToolContext,
        channel: Annotated[str, Field(json_schema_extra={"enum": [*channels]}), Meanings(channels)],
        message: Annotated[str, "The whole text, with the facts and figures that were found."],
    ) -> str:
        """Send a message to the team or the administrator. Use when the user asks to notify, post or tell them."""
        sendable(channel, message)
        if channel == "dingtalk" and robot:
            await robot.send(message, key=ctx.idempotency_key)
        elif mail:
            await mail.send(mail.notify, _subject_of(message), message, key=ctx.idempotency_key)
        return f"The notification was sent by {channel}."

    return send_notification


def _subject_of(message: str) -> str:
    try:
        return require_subject(message.strip().splitlines()[0][:MAX_SUBJECT_CHARACTERS])
    except ValueError:
        return "Notification"


def email_tool(mail: Mail, *, can_look_up: bool) -> Tool[..., Any]:
    def sendable(to: str, subject: str, body: str) -> None:
        if to.rpartition("@")[2].lower() not in mail.domains:
            raise PermissionError(f"Mail goes only to the company's addresses, at {' or '.join(mail.domains)}.")
        require_subject(subject)
        require_body(body)

    @tool(
        effect="dangerous",
        timeout=2 * mail.timeout + SPARE_SECONDS,
        key=Key("to", "subject", "body", within=_RECENTLY, again=Approval()),
        validate=sendable,
        trusted=False,
        routing=Routing(needs=["find_user"] if can_look_up else []),
        examples=requests(
            "Email the report to my colleague",
            "Write a mail to her about the meeting",
            "Send the result to name@example.com",
            "给同事发一封邮件",
            "用邮件把结果发给他",
            "把报表发送到他的邮箱，写上主题和正文",
        ),
    )
    async def send_email(
        ctx: ToolContext,
        to: Annotated[Address, "One email address, never a name.", Grounded()],
        subject: Annotated[str, "One short line.", Field(max_length=MAX_SUBJECT_CHARACTERS)],
        body: Annotated[str, "The whole text, in Markdown."],
    ) -> str:
        """Send an email to one person in the company. Use when the user says whom to mail."""
        sendable(to, subject, body)
        await mail.send([to], subject, body, key=ctx.idempotency_key)
        return f"The mail server accepted the mail to {to}."

    return send_email
