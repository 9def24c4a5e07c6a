"""Stripe's refunds and PayPal's orders, with idempotency keys that behave as their documents say.

    async with serving(Stripe()) as stripe:
        source = OpenAPI("stripe", stripe.document, base_url=stripe.url, idempotency_header=stripe.header)

`effects` is the service's books, and `keys` has the key of each write that it was sent. `fates` says what becomes of
the next writes that are not repeats:

    "lost"          It takes effect, and a proxy answers 504.
    "slow"          A proxy answers 504, and it takes effect when `finish()` is called. Repeats get 409 until then.
    "500"           It has no effect and answers 500, which Stripe stores under the key.
    "500 after"     The same, but it has taken effect.
    a Response      That answers it, and it has no effect.

Add to `now` to let the keys expire.
"""

import base64
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tests.standins.asgi import served

HOUR = 3600


@dataclass
class _Kept:
    request: tuple[str, bytes]
    at: float
    reply: tuple[dict, int] | None = None  # None while it runs


class _Payments:
    def __init__(self, *fates):
        self.fates, self.effects, self.keys, self.now, self.conflicts = list(fates), [], [], 0.0, 0
        self._kept, self._running = {}, []

    def finish(self):
        while self._running:
            self._apply(self._running.pop())

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        await self._answer(request, await request.body())(scope, receive, send)

    def _answer(self, request, body):
        sent, key = (request.url.path, body), request.headers.get(self.header)
        self.keys.append(key)
        key = key if self.takes_key(request.url.path) else None
        if key and (kept := self._kept.get(key)) and self.now - kept.at < self.key_life:
            return self._repeat(kept, sent)
        fate = self.fates.pop(0) if self.fates else None
        if isinstance(fate, Response):
            return fate
        kept = self._kept[key] = _Kept(sent, self.now)
        if fate == "slow":
            self._running.append(kept)
        elif fate != "500":
            self._apply(kept)
        if fate in ("500", "500 after"):
            return self._break_down(key, kept)
        return Response(status_code=504) if fate else JSONResponse(*kept.reply)

    def _apply(self, kept):
        self.effects.append(kept.request)
        kept.reply = self.success(len(self.effects))

    def _repeat(self, kept, sent):
        if kept.reply is None:
            self.conflicts += 1
            return JSONResponse(self.in_progress, 409)
        return self.replay(kept, sent)


def _post(id, *parameters, media_type="application/json"):
    body = {"type": "object", "properties": {"charge": {"type": "string"}, "amount": {"type": "integer"}}}
    content = {media_type: {"schema": body}}
    return {"post": {"operationId": id, "parameters": list(parameters), "requestBody": {"content": content}}}


class Stripe(_Payments):
    """API v1. Its document declares the header nowhere, and every POST takes it."""

    header, key_life = "Idempotency-Key", 24 * HOUR
    document = {
        "openapi": "3.0.0",
        "servers": [{"url": "https://api.stripe.test/"}],
        "paths": {"/v1/refunds": _post("PostRefunds", media_type="application/x-www-form-urlencoded")},
    }
    in_progress = {"error": {"code": "idempotency_key_in_use", "type": "invalid_request_error"}}

    def takes_key(self, path):
        return True

    def success(self, number):
        return {"id": f"re_{number}", "object": "refund", "status": "succeeded"}, 200

    def replay(self, kept, sent):
        if sent != kept.request:
            return JSONResponse({"error": {"type": "idempotency_error", "message": "Other parameters."}}, 400)
        final = {"Stripe-Should-Retry": "false"} if kept.reply[1] == 500 else {}
        return JSONResponse(*kept.reply, {"Idempotent-Replayed": "true", **final})

    def _break_down(self, key, kept):
        kept.reply = {"error": {"type": "api_error", "message": "An unknown error occurred"}}, 500
        return JSONResponse(*kept.reply, {"Stripe-Should-Retry": "false"})


class PayPal(_Payments):
    """Orders v2. Only some operations take the header. Given a `secret`, it wants a token for the client `shop`."""

    header, key_life = "PayPal-Request-Id", 6 * HOUR
    document = {
        "openapi": "3.0.3",
        "servers": [{"url": "https://api-m.sandbox.paypal.test"}, {"url": "https://api-m.paypal.test"}],
        "paths": {
            "/v2/checkout/orders/{id}/capture": _post("orders.capture", {"$ref": "#/components/parameters/request_id"}),
            "/v2/checkout/orders/{id}/track": _post("orders.track.create"),
        },
        "components": {
            "parameters": {"request_id": {"name": header, "in": "header", "schema": {"type": "string"}}},
            "securitySchemes": {
                "Oauth2": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/v1/oauth2/token"}}}
            },
        },
    }
    in_progress = {"name": "RESOURCE_CONFLICT", "details": [{"issue": "PREVIOUS_REQUEST_IN_PROGRESS"}]}

    def __init__(self, *fates, secret=None, token_life=9 * HOUR):
        super().__init__(*fates)
        self.secret, self.token_life, self.tokens, self.issued = secret, token_life, set(), 0

    def takes_key(self, path):
        return re.search("/(orders|authorize|capture)$", path)

    def success(self, number):
        return {"id": f"PAY-{number}", "status": "COMPLETED"}, 201

    def replay(self, kept, sent):
        return JSONResponse(kept.reply[0])

    def _break_down(self, key, kept):
        if kept.reply is None:
            del self._kept[key]
        return JSONResponse({"name": "INTERNAL_SERVER_ERROR"}, 500)

    def _answer(self, request, body):
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if request.url.path == "/v1/oauth2/token":
            is_known = scheme == "Basic" and base64.b64decode(given).decode() == f"shop:{self.secret}"
            if not is_known or b"grant_type=client_credentials" not in body.split(b"&"):
                return JSONResponse({"error": "invalid_client"}, 401)
            self.issued += 1
            self.tokens.add(token := f"A21AA-token-{self.issued}")
            return JSONResponse({"access_token": token, "token_type": "Bearer", "expires_in": self.token_life})
        if self.secret and (scheme != "Bearer" or given not in self.tokens):
            return JSONResponse({"error": "invalid_token", "error_description": f"{given} is not valid"}, 401)
        return super()._answer(request, body)


@asynccontextmanager
async def serving(service):
    async with served(service, lifespan="off", interface="asgi3") as port:
        service.url = f"http://127.0.0.1:{port}"
        yield service
