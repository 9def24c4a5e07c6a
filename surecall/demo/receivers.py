"""Loopback servers that take the place of DingTalk and of a mail server, and speak their protocols."""

import asyncio
import base64
import contextlib
import email
import email.policy
import hmac
import json
import secrets
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from surecall._utils.extras import needs_extra

if TYPE_CHECKING:
    from aiosmtpd.smtp import SMTP, Envelope, Session

HOST = "127.0.0.1"
MAX_BODY_BYTES = 20_000
MESSAGES_PER_MINUTE = 20


@dataclass(frozen=True)
class Received:
    """One message. `channel` is `dingtalk` or `email`; only mail has recipients and a subject."""

    channel: str
    text: str
    to: tuple[str, ...] = ()
    subject: str = ""


class Robot:
    """A DingTalk robot with signing switched on."""

    def __init__(self, received: list[Received]) -> None:
        self.token, self.secret = secrets.token_hex(32), f"SEC{secrets.token_hex(32)}"
        self.received = received
        self._posted_at: list[float] = []
        self._seen: set[str] = set()
        self._lock = threading.Lock()

    def answer(self, query: dict[str, str], content_type: str, body: bytes) -> tuple[int, str]:
        """The errcode and the errmsg."""
        if query.get("access_token") != self.token:
            return 300005, "token is not exist"
        if not self._is_signed(query.get("timestamp", ""), query.get("sign", "")):
            return 310000, "sign not match"
        if not content_type.startswith("application/json"):
            return 43004, "invalid Content-Type"
        if len(body) > MAX_BODY_BYTES:
            return 460101, "message too long"
        try:
            message = json.loads(body)
            text = message[message["msgtype"]][{"text": "content", "markdown": "text"}[message["msgtype"]]]
        except (ValueError, LookupError, TypeError):
            return 40035, "invalid message"
        with self._lock:
            return self._post(str(text), str(message.get("msgUuid") or secrets.token_hex()))

    def _is_signed(self, timestamp: str, sign: str) -> bool:
        expected = base64.b64encode(hmac.digest(self.secret.encode(), f"{timestamp}\n{self.secret}".encode(), "sha256"))
        fresh = timestamp.isdecimal() and abs(int(timestamp) / 1000 - time.time()) < 3600
        return fresh and hmac.compare_digest(expected, sign.encode())

    def _post(self, text: str, message_id: str) -> tuple[int, str]:
        self._posted_at = [moment for moment in self._posted_at if moment > time.monotonic() - 60]
        if len(self._posted_at) >= MESSAGES_PER_MINUTE:
            return 410100, "send too fast"
        self._posted_at.append(time.monotonic())
        if message_id not in self._seen:
            self._seen.add(message_id)
            self.received.append(Received("dingtalk", text))
        return 0, "ok"

    def handle(self, request: "Request") -> None:
        code, said = self.answer(request.query, request.headers.get("Content-Type", ""), request.body)
        request.reply(200, json.dumps({"errcode": code, "errmsg": said}))  # failures too are HTTP 200

    @contextlib.contextmanager
    def listening(self) -> Iterator[str]:
        """Yields the webhook."""
        with http_server(self.handle) as url:
            yield f"{url}/robot/send?access_token={self.token}"


class Request(BaseHTTPRequestHandler):
    """One HTTP request, read and handed to a function."""

    timeout = 10

    def __init__(self, respond: Callable[["Request"], None], *connection: Any) -> None:
        self._respond = respond
        super().__init__(*connection)

    def do_POST(self) -> None:
        self.query = dict(parse_qsl(urlsplit(self.path).query))
        self.body = self.rfile.read(min(int(self.headers.get("Content-Length", 0)), 10 * MAX_BODY_BYTES))
        self._respond(self)

    do_GET = do_POST

    def reply(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        """The URL holds the token."""


@contextlib.contextmanager
def http_server(respond: Callable[[Request], None]) -> Iterator[str]:
    with ThreadingHTTPServer((HOST, 0), lambda *connection: Request(respond, *connection)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


class Mailbox:
    """Takes every mail, and passes none on."""

    def __init__(self, received: list[Received]) -> None:
        self.received = received

    async def handle_DATA(self, server: "SMTP", session: "Session", envelope: "Envelope") -> str:
        message = email.message_from_bytes(envelope.original_content or b"", policy=email.policy.default)
        part = message.get_body(("plain",))
        text = "\n".join(part.get_content().splitlines()) if part else ""
        self.received.append(Received("email", text, tuple(envelope.rcpt_tos), str(message["Subject"])))
        return "250 OK"

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[int]:
        """Yields the port."""
        with needs_extra("demo", "The demo"):
            from aiosmtpd.smtp import SMTP

        server = await asyncio.get_running_loop().create_server(lambda: SMTP(self, hostname="localhost"), HOST, 0)
        with contextlib.closing(server):
            yield server.sockets[0].getsockname()[1]
