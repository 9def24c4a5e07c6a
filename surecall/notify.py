"""Ready notifiers, for `Agent(notify=[...])` and `Agent(on_end=[...])`."""

from surecall.protocol.payloads import Waiting
from surecall.toolkit.notifiers import dingtalk, dingtalk_card, link, mail, slack, webhook, with_ended

__all__ = ["Waiting", "dingtalk", "dingtalk_card", "link", "mail", "slack", "webhook", "with_ended"]
