"""Notifiers for `Agent(notify=[...])`. They send a link and none of the arguments, which are for approvers alone."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Literal

from surecall._utils.markup import code_block
from surecall._utils.settings import Settings
from surecall._utils.text import clip, fold, one_line
from surecall.guards.waits import WAIT_KINDS
from surecall.protocol.errors import DeclarationError, OutcomeUnknown, ToolError
from surecall.protocol.payloads import Waiting
from surecall.toolkit.dingtalk import DingTalk
from surecall.toolkit.mail import MAX_SUBJECT_CHARACTERS, Mail, require_address

__all__ = ["Waiting", "dingtalk", "link", "mail"]

Language = Literal["en", "zh"]
Notifier = Callable[[Waiting], Awaitable[None]]

_DEFAULT_CONSOLE = "http://127.0.0.1:8800"
_WORDS = {
    "en": {
        "agent": "Agent: {}",
        "tenant": "Tenant: {}",
        "user": "Asked by: {}",
        "approvers": "Decided by: {}",
        "expires": "Expires: {}",
    },
    "zh": {
        "agent": "智能体：{}",
        "tenant": "租户：{}",
        "user": "发起人：{}",
        "approvers": "审批角色：{}",
        "expires": "截止时间：{}",
    },
}


def link(call: Waiting) -> str:
    """To the call's page in the console at `SURECALL_CONSOLE_URL`. It needs a login, and decides nothing."""
    return f"{(Settings().console_url or _DEFAULT_CONSOLE).strip().rstrip('/')}/calls/{call.call_id}"


def dingtalk(robot: DingTalk, *, language: Language = "en", tenant: str | None = None) -> Notifier:
    """Posts each waiting call to the robot's group, or only the calls of `tenant`."""
    _require_language(language)

    async def notify(call: Waiting) -> None:
        if tenant in (None, call.tenant):
            with _again_if_in_doubt():
                await robot.send("\n".join([*_lines(call, language), link(call)]), key=call.digest)

    return notify


def mail(
    server: Mail,
    to: Sequence[str] | Mapping[str, Sequence[str]],
    *,
    language: Language = "en",
    tenant: str | None = None,
) -> Notifier:
    """Mails a list of addresses about every call, or, given addresses by role, the call's own approvers.

    With `tenant`, only about that tenant's calls. A role belongs to one tenant, which is the default one unless named.
    """
    if tenant is None and isinstance(to, Mapping):
        tenant = ""
    _require_language(language)
    everyone = [] if isinstance(to, Mapping) else _addresses(to)
    by_role = {fold(role): _addresses(each) for role, each in to.items()} if isinstance(to, Mapping) else {}

    async def notify(call: Waiting) -> None:
        recipients = everyone or sorted({each for role in call.approvers for each in by_role.get(fold(role), ())})
        if recipients and tenant in (None, call.tenant):
            subject, *facts = _lines(call, language)
            body = code_block("\n".join(facts)) + f"\n\n<{link(call)}>"
            with _again_if_in_doubt():
                await server.send(recipients, clip(subject, MAX_SUBJECT_CHARACTERS), body, key=call.digest)

    return notify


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
    words = {**_WORDS[language], "tool": WAIT_KINDS[call.kind].notice[language]}
    facts = {
        "tool": call.tool,
        "agent": call.agent,
        "tenant": call.tenant,
        "user": call.user,
        "approvers": " / ".join(call.approvers),
        "expires": f"{call.expires_at:%Y-%m-%d %H:%M} UTC" if call.expires_at else "",
    }
    return [one_line(words[name].format(clip(fact, 200))) for name, fact in facts.items() if fact]


@contextlib.contextmanager
def _again_if_in_doubt() -> Iterator[None]:
    """Being told twice is better than not at all."""
    try:
        yield
    except OutcomeUnknown as error:
        raise ToolError(str(error), retryable=True) from None
