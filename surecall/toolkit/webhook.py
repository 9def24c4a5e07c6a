"""Posting JSON that is signed as the Standard Webhooks specification says."""

import base64
import binascii
import hmac
import json
import time
from typing import Any

from surecall.protocol.errors import DeclarationError, ToolError
from surecall.toolkit.web import exchange, require_url

_PREFIX = "whsec_"
_SHORTEST_KEY = 24  # bytes
_SECONDS = 15


class Webhook:
    def __init__(self, url: str, secret: str) -> None:
        try:
            self._url = require_url(url.strip())
        except ValueError as error:
            raise DeclarationError(f"the webhook's URL cannot be used: {error}") from None
        try:
            self._key = base64.b64decode(secret.strip().removeprefix(_PREFIX), validate=True)
        except (binascii.Error, ValueError):
            self._key = b""
        if len(self._key) < _SHORTEST_KEY:
            raise DeclarationError(
                f"the webhook's secret must be at least {_SHORTEST_KEY} bytes in Base64: "
                f'make one with `echo "{_PREFIX}$(openssl rand -base64 32)"`'
            )

    def headers(self, id: str, timestamp: int, body: bytes) -> dict[str, str]:
        signature = base64.b64encode(hmac.digest(self._key, f"{id}.{timestamp}.".encode() + body, "sha256")).decode()
        return {"webhook-id": id, "webhook-timestamp": str(timestamp), "webhook-signature": f"v1,{signature}"}

    async def send(self, id: str, event: dict[str, Any]) -> None:
        """`id` is the same for each attempt, so that the receiver can drop a repeat."""
        body = json.dumps(event).encode()
        headers = self.headers(id, int(time.time()), body)
        status, _ = await exchange("The webhook", self._url, {}, timeout=_SECONDS, post=body, headers=headers)
        if not 200 <= status < 300:
            raise ToolError(f"The webhook answered HTTP {status}.", retryable=status in (408, 429) or status >= 500)
