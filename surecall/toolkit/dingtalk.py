"""DingTalk's custom robot."""

import base64
import hashlib
import hmac
import json
import time
import uuid

import httpx2
from pydantic import Field, SecretStr, field_validator

from surecall.protocol.errors import OutcomeUnknown, ToolError
from surecall.toolkit.section import Section
from surecall.toolkit.web import exchange, quoted, require_url

MAX_BODY_BYTES = 20_000
BUSY = -1
THROTTLED = (410100, 130101)
PENALTY_SECONDS = 600  # how long DingTalk blocks a robot that sent more than 20 messages in a minute


class DingTalk(Section):
    """A group's robot."""

    webhook: SecretStr
    secret: SecretStr | None = None  # for a robot that wants its messages signed
    timeout: float = Field(default=15, gt=0)

    @field_validator("webhook")
    @classmethod
    def _is_url(cls, webhook: SecretStr) -> SecretStr:
        require_url(webhook.get_secret_value())
        return webhook

    async def send(self, text: str, *, key: str = "") -> None:
        """Post plain text. DingTalk shows messages with the same `key` once.

        Raises `ValueError` for a text that cannot be sent, `ToolError` if nothing was posted, or `OutcomeUnknown`.
        """
        webhook, signature = self.webhook.get_secret_value(), self._signature()
        status, reply = await exchange("DingTalk", webhook, signature, timeout=self.timeout, post=body(text, key))
        if status == 429:
            raise ToolError(f"DingTalk is busy (HTTP {status}).", retryable=True)
        if 300 <= status < 500:
            raise ToolError(f"DingTalk refused the request (HTTP {status}). The webhook's URL may be wrong.")
        code = reply.get("errcode")
        if status != 200 or type(code) is not int:
            raise OutcomeUnknown(f"DingTalk's reply (HTTP {status}) does not say whether the message was posted.")
        if code in THROTTLED:
            raise ToolError("DingTalk has blocked the robot for sending too fast.", retry_after=PENALTY_SECONDS)
        if code != 0:
            said = quoted(reply.get("errmsg"), httpx2.URL(webhook).params.get("access_token"), signature.get("sign"))
            raise ToolError(f"DingTalk refused the message (errcode {code}): {said}", retryable=code == BUSY)

    def _signature(self) -> dict[str, str]:
        if self.secret is None:
            return {}
        secret, timestamp = self.secret.get_secret_value(), str(time.time_ns() // 1_000_000)
        digest = hmac.digest(secret.encode(), f"{timestamp}\n{secret}".encode(), "sha256")
        return {"timestamp": timestamp, "sign": base64.b64encode(digest).decode()}


def body(text: str, key: str = "") -> bytes:
    """Unescaped UTF-8, since escapes would double the size of Chinese."""
    if not text.strip():
        raise ValueError("The message is empty.")
    message_id = hashlib.sha256(key.encode()).hexdigest()[:32] if key else uuid.uuid4().hex
    message = {"msgtype": "text", "text": {"content": text}, "msgUuid": message_id}
    encoded = json.dumps(message, ensure_ascii=False).encode(errors="replace")
    if len(encoded) > MAX_BODY_BYTES:
        raise ValueError(
            f"The message takes {len(encoded):,} bytes and DingTalk allows {MAX_BODY_BYTES:,}. Shorten it."
        )
    return encoded
