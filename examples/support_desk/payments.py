"""A stand-in for the shops' payment service. It keeps its books in memory, and moves no money."""

import json
import uuid
from typing import Annotated

import httpx2
from fastapi import BackgroundTasks, FastAPI, Header

from .settings import Settings

ORDERS = {
    ("acme", "li"): [
        {"id": "ORD7", "item": "desk lamp", "paid": "80.00"},
        {"id": "ORD8", "item": "office chair", "paid": "450.00"},
    ],
    ("globex", "li"): [
        {"id": "ORD7", "item": "kettle", "paid": "30.00"},
        {"id": "ORD9", "item": "toaster", "paid": "45.00"},
    ],
}
CLOSED_CARDS = {("globex", "ORD9")}

app = FastAPI(title="Payments")
refunds: dict[str, dict[str, str]] = {}  # by idempotency key


@app.get("/orders")
async def list_orders(shop: str, customer: str) -> list[dict[str, str]]:
    return ORDERS.get((shop, customer), [])


@app.get("/refunds")
async def list_refunds() -> list[dict[str, str]]:
    return list(refunds.values())


@app.post("/refunds", status_code=202)
async def accept_refund(
    refund: dict[str, str], idempotency_key: Annotated[str, Header()], afterwards: BackgroundTasks
) -> dict[str, str]:
    if idempotency_key not in refunds:
        closed = (refund["shop"], refund["order_id"]) in CLOSED_CARDS
        outcome = {"status": "failed", "reason": "The card is closed."} if closed else {"status": "paid"}
        refunds[idempotency_key] = {**refund, **outcome, "id": f"re_{uuid.uuid4().hex[:12]}"}
        afterwards.add_task(send_event, refunds[idempotency_key])
    return {"id": refunds[idempotency_key]["id"]}


async def send_event(refund: dict[str, str]) -> None:
    """Sends it twice, as real services sometimes do."""
    settings, body = Settings(), json.dumps(refund).encode()
    async with httpx2.AsyncClient(trust_env=False, timeout=30) as http:
        for _ in range(2):
            await http.post(settings.webhook_url, content=body, headers={"Signature": settings.signature_of(body)})
