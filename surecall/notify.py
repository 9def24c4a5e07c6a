"""Ready notifiers, for `Agent(notify=[...])` and `Agent(on_end=[...])`."""

from surecall.protocol.payloads import Waiting
from surecall.toolkit.notifiers import dingtalk, link, mail, webhook

__all__ = ["Waiting", "dingtalk", "link", "mail", "webhook"]
