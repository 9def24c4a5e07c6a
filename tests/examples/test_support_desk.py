"""The support desk example, with its worker, its web service and its payment service on loopback."""

import asyncio
import contextlib
import socket
from dataclasses import replace

import httpx2
import pytest
import uvicorn

from examples.support_desk import app, payments
from examples.support_desk.agent import agent
from surecall.testing import ScriptedModel, approve, call
from tests.support import eventually

ACME, GLOBEX = ({"Authorization": f"Bearer li-at-{shop}"} for shop in ("acme", "globex"))


@contextlib.asynccontextmanager
async def listening(application, listener):
    server = uvicorn.Server(uvicorn.Config(application, log_config=None, ws="none"))
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await eventually(lambda: server.started)
        yield
    finally:
        server.should_exit = True
        await serving


@pytest.fixture
async def desk(server, monkeypatch):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    desk_url, payments_url = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in listeners)
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    monkeypatch.setenv("SUPPORT_WEBHOOK_SECRET", "a secret for this test")
    monkeypatch.setenv("SUPPORT_WEBHOOK_URL", f"{desk_url}/payment-events")
    monkeypatch.setenv("SUPPORT_PAYMENTS_URL", payments_url)
    async with (
        listening(app.app, listeners[0]),
        listening(payments.app, listeners[1]),
        httpx2.AsyncClient(base_url=desk_url, trust_env=False, timeout=60) as http,
    ):
        yield http


async def ticket_with(desk, login, ticket, field):
    async def look():
        shown = (await desk.get(f"/tickets/{ticket}", headers=login)).raise_for_status().json()
        return shown if shown.get(field) else None

    return await eventually(look)


async def confirm(desk, login, ticket):
    (waiting,) = (await ticket_with(desk, login, ticket, "waiting"))["waiting"]
    body = {"call_id": waiting["call_id"], "digest": waiting["digest"], "verdict": "approve"}
    return (await desk.post(f"/tickets/{ticket}/confirmations", headers=login, json=body)).json()


@pytest.mark.slow
async def test_each_shops_orders_are_refunded_once_and_within_the_limit(desk, serve):
    def refund(order_id, amount):
        return call("refund", order_id=order_id, amount=amount), "Refunded."

    async def open_ticket(login, ticket, message):
        (await desk.put(f"/tickets/{ticket}", headers=login, json={"message": message})).raise_for_status()

    async def ending(login, ticket):
        shown = await ticket_with(desk, login, ticket, "answer")
        return [each["order_id"] for each in shown["refunded"]], shown["problems"]

    model = ScriptedModel(
        *(call("list_orders"), *refund("ORD7", 80)),
        *refund("ORD7", 70),
        *refund("ORD8", 450),
        *refund("ORD7", 30),
        *refund("ORD9", 45),
    )
    client = await serve(replace(agent, model=model))

    for _ in range(2):
        await open_ticket(ACME, "lamp", "My desk lamp is broken.")
    assert (await desk.get("/tickets/lamp", headers=GLOBEX)).status_code == 404
    assert (await confirm(desk, ACME, "lamp"))["follows"] == "approved"
    assert await ending(ACME, "lamp") == (["ORD7"], [])

    await open_ticket(ACME, "again", "Refund ORD7!")
    assert await ending(ACME, "again") == ([], ["duplicate"])

    await open_ticket(ACME, "chair", "Refund ORD8.")
    assert (await confirm(desk, ACME, "chair"))["follows"] == "more_votes"
    assert (await confirm(desk, ACME, "chair"))["state"] == "refused"
    assert (await approve(client.run("acme/li/chair", tenant="acme"))).approvers == ["finance"]
    assert await ending(ACME, "chair") == (["ORD8"], [])

    for order, expected in (("ORD7", (["ORD7"], [])), ("ORD9", ([], ["failed"]))):
        await open_ticket(GLOBEX, order, f"Refund {order}.")
        await confirm(desk, GLOBEX, order)
        assert await ending(GLOBEX, order) == expected

    paid = [(each["shop"], each["order_id"]) for each in payments.refunds.values() if each["status"] == "paid"]
    assert paid == [("acme", "ORD7"), ("acme", "ORD8"), ("globex", "ORD7")]
    model.assert_finished()


async def test_a_wrong_token_or_signature_is_refused(desk):
    assert (await desk.get("/tickets/lamp", headers={"Authorization": "Bearer guess"})).status_code == 401
    event = {"id": "re_1", "shop": "acme", "status": "paid", "amount": "80"}
    assert (await desk.post("/payment-events", json=event, headers={"Signature": "guess"})).status_code == 401
