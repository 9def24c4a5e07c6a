"""A refund whose result comes by webhook. Run it with `python -m examples.webhook_refund`.

It starts all that it needs on loopback: Temporal, a worker, a small payment service and the shop's webhook.
"""

import asyncio
import contextlib
import hmac
import json
import secrets
import socket
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Annotated

import httpx
import uvicorn
from fastapi import BackgroundTasks, FastAPI, Header, HTTPException, Request

from surecall import Agent, Client, Deferred, Key, RunResult, ToolContext, tool
from surecall.testing import serve

WEBHOOK_KEY = secrets.token_bytes(32)  # which the shop and the payment service share


def signed(body: bytes) -> str:
    return hmac.new(WEBHOOK_KEY, body, "sha256").hexdigest()


@tool(effect="write", key=Key("order_id"), idempotent=True)
async def refund(ctx: ToolContext[httpx.AsyncClient], order_id: str) -> str | Deferred:
    """Refund an order. Use when the user asks for their money back."""
    headers = {"Idempotency-Key": ctx.idempotency_key}
    response = await ctx.deps.post("/refunds", json={"order_id": order_id}, headers=headers)
    return Deferred(response.raise_for_status().json()["id"], timeout=timedelta(days=3))


def webhook(client: Client) -> FastAPI:
    """The shop's side. It keeps nothing: the event's id is the reference that the call waits for."""
    app = FastAPI()

    @app.post("/events")
    async def receive(request: Request, signature: Annotated[str, Header()]) -> None:
        if not hmac.compare_digest(signature.encode(), signed(await request.body()).encode()):
            raise HTTPException(401)
        event = await request.json()
        if event["status"] == "succeeded":
            await client.complete(event["id"], f"Refund {event['id']} has reached the card.")
        else:
            await client.complete(event["id"], error=event["reason"])

    return app


def payment_service(webhook_url: str) -> FastAPI:
    """It answers at once with an id, and then sends the outcome twice, as real ones may. ORD8's card is closed."""
    app, ids = FastAPI(), dict[str, str]()

    async def tell(event: dict[str, str]) -> None:
        body = json.dumps(event).encode()
        async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
            for _ in range(2):
                (await http.post(webhook_url, content=body, headers={"Signature": signed(body)})).raise_for_status()

    @app.post("/refunds", status_code=202)
    def create(order: dict[str, str], idempotency_key: Annotated[str, Header()], later: BackgroundTasks) -> object:
        id = ids.setdefault(idempotency_key, f"re_{len(ids) + 1}")
        outcome = {"status": "failed", "reason": "The card is closed."} if order["order_id"] == "ORD8" else {}
        later.add_task(tell, {"id": id, "status": "succeeded", **outcome})
        return {"id": id}

    return app


@contextlib.asynccontextmanager
async def serving(app: FastAPI, listener: socket.socket) -> AsyncIterator[None]:
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    served = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await served


async def main() -> list[RunResult]:
    bank, shop = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    bank_url, shop_url = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in (bank, shop))
    agent = Agent(
        name="refunds", tools=[refund], lifespan=lambda: httpx.AsyncClient(base_url=bank_url, trust_env=False)
    )
    async with (
        serve(agent) as client,
        serving(webhook(client), shop),
        serving(payment_service(f"{shop_url}/events"), bank),
    ):
        return [await (await client.call_tool("refund", {"order_id": id})).wait() for id in ("ORD7", "ORD7", "ORD8")]


if __name__ == "__main__":
    for result in asyncio.run(main()):
        (call,) = result.calls
        print(f"{call.arguments['order_id']}: {call.outcome}. {result.answer}")
