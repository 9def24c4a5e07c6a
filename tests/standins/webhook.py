"""A receiver that checks signatures as the Standard Webhooks specification says."""

import base64
import contextlib
import hashlib
import hmac
import json
import time
from http.server import BaseHTTPRequestHandler

from tests.standins.threaded import serving

SECRET = "whsec_" + base64.b64encode(key := b"the key that both of the sides have").decode()


@contextlib.contextmanager
def receiver(*statuses):
    """Gives its URL, and a list of each delivery's id and JSON. It answers with `statuses` in turn, and then 204."""
    received, answers = [], iter(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            id, sent, signature = (self.headers[f"webhook-{name}"] for name in ("id", "timestamp", "signature"))
            expected = hmac.new(key, b".".join([id.encode(), sent.encode(), body]), hashlib.sha256).digest()
            if is_signed := signature == f"v1,{base64.b64encode(expected).decode()}" and time.time() - int(sent) < 300:
                received.append((id, json.loads(body)))
            self.send_response(next(answers, 204) if is_signed else 401)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with serving(Handler) as server:
        yield f"{server.url}/hook?token=private-token", received
