"""Notifiers for `Agent(notify=[...])`. Only a card shows the arguments. The others send a link.

Each tells only of `tenant`, which is the default one unless named, or else of `all_tenants`.
"""

import contextlib
import functools
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

from surecall._utils.markup import code_block
from surecall._utils.settings import Settings
from surecall._utils.text import clip, digest, fold, one_line
from surecall.activities.notify import queue_cards
from surecall.protocol.errors import DeclarationError, OutcomeUnknown, ToolError
from surecall.protocol.payloads import RunEnded, Waiting
from surecall.store import recipients
from surecall.toolkit.dingtalk import DingTalk
from surecall.toolkit.mail import MAX_SUBJECT_CHARACTERS, Mail, require_address
from surecall.toolkit.webhook import Webhook

Language = Literal["en", "zh"]
Notifier = Callable[[Waiting], Awaitable[None]]

_WAITING_FIELDS = {
    *("call_id", "kind", "tool", "agent", "tenant", "user", "workflow_id", "run_id"),
    *("approvers", "confirmer", "quorum", "expires_at", "notice", "ending"),
}
_ENDED_FIELDS = {"status", "agent", "tenant", "user", "workflow_id", "run_id"}
_NO_MARKUP = str.maketrans("<>", "‹›")  # Slack and Feishu would take <!channel> or <at …> in a name for a mention
_WORDS = {
    "en": {
        "approval": "Surecall: {} needs approval",
        "unknown_outcome": "Surecall: did {} happen?",
        "agent": "Agent: {}",
        "tenant": "Tenant: {}",
        "user": "Asked by: {}",
        "approvers": "Decided by: {}",
        "expires": "Expires: {}",
        "reminder": "Reminder: {}",
        "escalation": "Escalated: {}",
        "approved": "Surecall: {} was approved",
        "rejected": "Surecall: {} was rejected",
        "happened": "Surecall: {} did happen",
        "not_happened": "Surecall: {} did not happen",
        "expired": "Surecall: {} has expired",
        "withdrawn": "Surecall: {} was withdrawn",
        "completed": "Surecall: a run has completed",
        "limit_reached": "Surecall: a run has reached a limit",
        "cancelled": "Surecall: a run was cancelled",
        "failed": "Surecall: a run has failed",
    },
    "zh": {
        "approval": "Surecall：{} 等待审批",
        "unknown_outcome": "Surecall：请核实 {} 是否生效",
        "agent": "智能体：{}",
        "tenant": "租户：{}",
        "user": "发起人：{}",
        "approvers": "审批角色：{}",
        "expires": "截止时间：{}",
        "reminder": "再次提醒：{}",
        "escalation": "已升级：{}",
        "approved": "Surecall：{} 已获批准",
        "rejected": "Surecall：{} 已被拒绝",
        "happened": "Surecall：{} 已确认生效",
        "not_happened": "Surecall：{} 已确认未生效",
        "expired": "Surecall：{} 已过期",
        "withdrawn": "Surecall：{} 已撤回",
        "completed": "Surecall：任务已完成",
        "limit_reached": "Surecall：任务达到上限",
        "cancelled": "Surecall：任务已取消",
        "failed": "Surecall：任务失败",
    },
}


def link(call: Waiting) -> str:
    """Returns the address of the call's page at `SURECALL_CONSOLE_URL`.

    The page needs a login, and opening it decides nothing.
    """
    return f"{Settings().console_address}/calls/{call.call_id}"


def with_ended(notifier: Callable[[Waiting], Any]) -> Callable[[Waiting], Any]:
    """Makes a notifier also get the notice `ended`, once a call that it was told of no longer waits for a decision."""
    asking = functools.partial(notifier)
    vars(asking)["wants_ended"] = True
    return asking


def slack(
    channel: str | Mapping[str, str], *, language: Language = "en", tenant: str | None = None, all_tenants: bool = False
) -> Notifier:
    """Has the console post each call as a card in a channel, or, given channels by role, in its approvers' own."""
    return _cards("slack", channel, language, _tenant_filter(tenant, all_tenants))


def dingtalk_card(
    group: str | Mapping[str, str], *, language: Language = "en", tenant: str | None = None, all_tenants: bool = False
) -> Notifier:
    """The same as `slack`, for a group's `openConversationId`."""
    return _cards("dingtalk", group, language, _tenant_filter(tenant, all_tenants))


def _cards(service: str, to: str | Mapping[str, str], language: Language, concerns: Callable[[str], bool]) -> Notifier:
    _require_language(language)
    given = list(to.values()) if isinstance(to, Mapping) else [to]
    if not given or not all(isinstance(each, str) and re.fullmatch(r"[^@\s]\S{0,199}", each.strip()) for each in given):
        raise DeclarationError(f'{to!r}: give the id of a channel or a group, or ids by role, as in {{"finance": "…"}}')

    async def notify(call: Waiting) -> None:
        asked = recipients.of_call(call, call.user)
        places = (
            [to] if isinstance(to, str) else [each for role, each in to.items() if recipients.of_roles([role]) & asked]
        )
        if concerns(call.tenant) and not call.ending:
            await queue_cards(call, service, {each.strip() for each in places}, language)

    vars(notify)["service"] = service  # for `surecall doctor`
    return notify


def dingtalk(
    robot: DingTalk, *, language: Language = "en", tenant: str | None = None, all_tenants: bool = False
) -> Notifier:
    """Posts each waiting call to the robot's group."""
    _require_language(language)
    concerns = _tenant_filter(tenant, all_tenants)

    async def notify(call: Waiting) -> None:
        if concerns(call.tenant):
            with _again_if_in_doubt():
                await robot.send("\n".join([*_lines(call, language), link(call)]), key=_notice_id(call))

    return notify


def mail(
    server: Mail,
    to: Sequence[str] | Mapping[str, Sequence[str]],
    *,
    language: Language = "en",
    tenant: str | None = None,
    all_tenants: bool = False,
) -> Notifier:
    """Mails a list of addresses about every call, or, given addresses by role, the call's own approvers."""
    _require_language(language)
    concerns = _tenant_filter(tenant, all_tenants)
    everyone = [] if isinstance(to, Mapping) else _addresses(to)
    by_role = {fold(role): _addresses(each) for role, each in to.items()} if isinstance(to, Mapping) else {}

    async def notify(call: Waiting) -> None:
        addresses = everyone or sorted({each for role in call.approvers for each in by_role.get(fold(role), ())})
        if addresses and concerns(call.tenant):
            subject, *facts = _lines(call, language)
            body = code_block("\n".join(facts)) + f"\n\n<{link(call)}>"
            with _again_if_in_doubt():
                await server.send(addresses, clip(subject, MAX_SUBJECT_CHARACTERS), body, key=_notice_id(call))

    return notify


def webhook(
    url: str, secret: str, *, language: Language = "en", tenant: str | None = None, all_tenants: bool = False
) -> Callable[[Waiting | RunEnded], Awaitable[None]]:
    """Posts signed JSON about each waiting call, or, in `Agent(on_end=[...])`, about each run that ends."""
    _require_language(language)
    concerns = _tenant_filter(tenant, all_tenants)
    receiver = Webhook(url, secret)

    async def notify(subject: Waiting | RunEnded) -> None:
        if not concerns(subject.tenant):
            return
        id, lines, event = _of_call(subject, language) if isinstance(subject, Waiting) else _of_end(subject, language)
        text = "\n".join([*(line.translate(_NO_MARKUP) for line in lines), event["data"]["link"]])
        with _again_if_in_doubt():
            await receiver.send(f"msg_{id}", {**event, "text": text})

    return notify


def _of_call(call: Waiting, language: Language) -> tuple[str, list[str], dict[str, Any]]:
    data = call.model_dump(mode="json", include=_WAITING_FIELDS) | {"link": link(call)}
    return (
        _notice_id(call),
        _lines(call, language),
        {"type": "call.ended" if call.ending else "call.waiting", "data": data},
    )


def _of_end(run: RunEnded, language: Language) -> tuple[str, list[str], dict[str, Any]]:
    """Builds the notice of a run's end.

    Its id depends on the seal, because a run that is resumed ends a second time.
    """
    counts = {"writes": len(run.writes) + run.writes_omitted, "failed_writes": len(run.failed_writes)}
    data = run.model_dump(include=_ENDED_FIELDS) | counts | {"link": f"{Settings().console_address}/runs/{run.run_id}"}
    facts = _facts({"agent": run.agent, "tenant": run.tenant, "user": run.user}, _WORDS[language])
    id = digest(run.workflow_id, run.run_id, run.status, run.seal and run.seal.hash)
    return id, [_WORDS[language][run.status], *facts], {"type": "run.ended", "data": data}


def _notice_id(call: Waiting) -> str:
    """The same for each attempt at one notice. A reminder has its own, or the receiver would drop it as a repeat."""
    return digest(call.call_id, call.digest, call.ending or call.notice_number)


def _tenant_filter(tenant: str | None, all_tenants: bool) -> Callable[[str], bool]:
    if all_tenants and tenant is not None:
        raise DeclarationError("give either tenant or all_tenants")
    return lambda name: all_tenants or name == (tenant or "")


def _require_language(language: str) -> None:
    if language not in _WORDS:
        raise DeclarationError(f'language={language!r}: give "en" or "zh"')


def _addresses(given: Sequence[str]) -> list[str]:
    try:
        addresses = [require_address(each) for each in ([given] if isinstance(given, str) else given)]
    except ValueError:
        addresses = []
    if not addresses:
        raise DeclarationError(f'to={given!r}: give a list of addresses, such as ["finance@example.com"]')
    return addresses


def _lines(call: Waiting, language: Language) -> list[str]:
    heading = _WORDS[language].get(call.notice, "{}").format(_WORDS[language][call.ending or call.kind])
    facts = {
        "tool": call.tool,
        "agent": call.agent,
        "tenant": call.tenant,
        "user": call.user,
        "approvers": " / ".join(call.approvers),
        "expires": f"{call.expires_at:%Y-%m-%d %H:%M} UTC" if call.expires_at and not call.ending else "",
    }
    return _facts(facts, {**_WORDS[language], "tool": heading})


def _facts(facts: Mapping[str, str], words: Mapping[str, str]) -> list[str]:
    return [one_line(words[name].format(clip(fact, 200))) for name, fact in facts.items() if fact]


@contextlib.contextmanager
def _again_if_in_doubt() -> Iterator[None]:
    """Retries a notice that may have been sent, since telling people twice is better than not at all."""
    try:
        yield
    except OutcomeUnknown as error:
        raise ToolError(str(error), retryable=True) from None
