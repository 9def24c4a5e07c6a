"""The gateway over HTTP, with the official Python client."""

import asyncio
import base64
import re

import httpx2
import pytest

from surecall import Agent, tool
from surecall.gateway.server import Caller
from surecall.protocol.packing import pack
from surecall.protocol.signals import SKIP_TIME_SIGNAL, SkipTime
from surecall.store import accounts
from surecall.testing.serving import _TestWorker
from tests.batches.bank import FINANCE, Bank, items
from tests.gateway.serving import call_id, connected, outcome, text
from tests.support import eventually, on_both_databases, unique, waiting


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_each_caller_has_the_tools_of_their_roles_with_true_hints(gateway, effects, mode):
    async with gateway() as served:
        async with connected(served.url, await served.token("amy", ["support"], "acme"), mode=mode) as client:
            listed = {each.name: each.annotations for each in (await client.list_tools()).tools}
            assert (await client.call_tool("whoami")).structured_content == {"user": "amy", "tenant": "acme"}
        async with connected(served.url, await served.token(), mode=mode) as client:
            assert {each.name for each in (await client.list_tools()).tools} == listed.keys() - {"tag"}
            assert outcome(await client.call_tool("tag", {"order_id": "ORD7"})) != "waiting"
            assert "tag" not in text(await client.call_tool("tags")).replace("tags", "")
    hints = {name: (each.read_only_hint, each.destructive_hint, each.idempotent_hint) for name, each in listed.items()}
    reads = dict.fromkeys(["whoami", "find_order", "read_result"], (True, False, True))
    assert hints == {**reads, "tag": (False, True, True), "refund": (False, True, False)}
    assert effects() == []


@on_both_databases
async def test_a_waiting_call_is_joined_from_a_new_connection_and_runs_once(gateway, effects):
    async with gateway() as served:
        first = await served.call("refund", order_id="ORD7", amount=80)
        assert outcome(first) == "waiting"
        assert f"http://127.0.0.1:8800/calls/{call_id(first)}" in text(first)
        assert call_id(await served.call("refund", amount=80, order_id="ORD7")) == call_id(first)
        others = await served.call("refund", await served.token("li", tenant="acme"), order_id="ORD7", amount=80)
        assert call_id(others) != call_id(first)

        await served.decide(first, arguments={"order_id": "ORD7", "amount": 50})
        served.gateway.wait = 30
        paid = await served.call("refund", order_id="ORD7", amount=80)
        assert (outcome(paid), call_id(paid)) == ("ok", call_id(first))
        assert "An approver changed the arguments" in text(paid)
        again = await served.call("refund", order_id="ORD7", amount=80)
        assert (outcome(again), again.meta["surecall/repeat_of"]) == ("ok", call_id(first))
        assert "An approver changed the arguments" in text(again)
    assert effects() == ["refunded ORD7 50"]


@pytest.mark.parametrize("ending", ["rejected", "failed"])
async def test_everyone_who_waits_for_a_call_learns_how_it_ended(gateway, effects, ending):
    async with gateway(wait=30) as served:
        token, session = await served.token(), await served.gateway.session(Caller("li"))
        waits, wait_for_end = [], session._wait_for_end
        session._wait_for_end = lambda id: waits.append(id) or wait_for_end(id)
        calls = asyncio.gather(*(served.call("refund", token, order_id="ORD7") for _ in range(3)))
        item = await waiting(session)
        await eventually(lambda: len(waits) == 3)
        if ending == "rejected":
            await session.decide(item.call_id, "reject", by="wang", roles=["finance"])
        else:
            await session.cancel()
        assert [(outcome(each), call_id(each)) for each in await calls] == [(ending, item.call_id)] * 3
    assert effects() == []


async def test_a_write_is_a_repeat_until_ten_minutes_after_its_delivery(gateway, effects, temporal, monkeypatch):
    monkeypatch.setattr("tests.conftest.Worker", _TestWorker)
    async with gateway() as served:
        session = await served.gateway.session(Caller("li"))

        async def refund_after(minutes):
            await temporal.get_workflow_handle(session.id).signal(
                SKIP_TIME_SIGNAL, pack(SkipTime(duration=minutes * 60))
            )
            return outcome(await served.call("refund", order_id="ORD7"))

        await served.decide(await served.call("refund", order_id="ORD7"))
        await eventually(effects)
        assert [await refund_after(minutes) for minutes in (60, 9, 2)] == ["ok", "ok", "waiting"]
    assert effects() == ["refunded ORD7 10"]


async def test_a_call_that_was_approved_during_the_wait_is_not_said_to_wait_for_approval(gateway):
    finish = asyncio.Event()

    @tool(effect="dangerous")
    async def ship() -> None:
        """Ship the order."""
        await finish.wait()

    async with gateway(Agent(name=unique(), tools=[ship]), wait=3) as served:
        session = await served.gateway.session(Caller("li"))

        async def approve_and_stay(call_id):
            await session.decide(call_id, "approve", by="li")
            await finish.wait()

        session._wait_for_end = approve_and_stay
        answer = await served.call("ship")
        finish.set()
    assert outcome(answer) == "waiting" and "has not run" not in text(answer)


async def test_a_value_with_no_source_goes_to_a_person(gateway, effects):
    async with gateway() as served:
        token = await served.token("amy", ["support"])
        assert outcome(await served.call("tag", token, order_id="ORD8")) == "waiting"
        await served.call("find_order", token, name="Li")
        assert outcome(await served.call("tag", token, order_id="ORD7")) == "ok"
    assert effects() == ["tagged ORD7"]


async def test_files_long_results_and_bad_input(gateway):
    picture, document = (base64.b64encode(start + bytes(50)).decode() for start in (b"\x89PNG\r\n\x1a\n", b"%PDF-"))

    @tool(effect="read")
    def scan() -> list[dict[str, str]]:
        """Scan a receipt."""
        return [
            {"type": "image", "mime_type": "image/png", "data": picture},
            {"type": "file", "mime_type": "application/pdf", "data": document},
        ]

    @tool(effect="read", max_chars=500)
    def log(lines: int) -> str:
        """Read the log."""
        return "\n".join(f"line {number}" for number in range(lines))

    async with gateway(Agent(name=unique(), tools=[scan, log])) as served:
        _, image, file = (await served.call("scan", await served.token(tenant="acme"))).content
        assert (image.data, file.resource.blob) == (picture, document)
        cut = text(await served.call("log", lines=1000))
        assert "line 500" not in cut
        more = await served.call("read_result", handle=re.search(r"r_\w+", cut)[0], offset=495)
        assert "line 500" in text(more)
        assert outcome(await served.call("log", lines="many")) == "invalid_arguments"
        huge = await served.call("log", lines="9" * 1_100_000)
        assert huge.is_error and "1 MB" in text(huge)


async def test_a_request_needs_a_token_a_known_host_and_no_foreign_origin(gateway):
    async with gateway(public_urls=["https://mcp.example.com/"]) as served, httpx2.AsyncClient() as http:
        token, port = await served.token(), httpx2.URL(served.url).port

        async def status(url=served.url, **headers):
            headers = {"accept": "application/json, text/event-stream", "authorization": f"bearer {token}", **headers}
            ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
            return (await http.post(url, json=ping, headers=headers)).status_code

        assert await status() == await status(host=f"localhost:{port}", origin=f"http://localhost:{port}") == 200
        assert await status(host="mcp.example.com", origin="https://mcp.example.com") == 200
        assert await status(host=f"other.example:{port}") == 421
        for origin in ("https://other.example", "null", f"http://127.0.0.1:{port + 1}"):
            assert await status(origin=origin) == 403
        for wrong in ("", "Bearer", f"Basic {token}", f"Bearer {token}x"):
            assert await status(authorization=wrong) == 401
        assert await status(served.url + "/other") == 404
        await served.gateway.store.within("").write(accounts.revoke, "li")
        assert await status() == 401


async def test_a_batch_waits_as_one_call_and_is_joined(gateway):
    bank = Bank(approval=FINANCE)
    async with gateway(Agent(name=unique(), tools=[bank.credit.as_batch()])) as served:
        first = await served.call("credit_many", items=items(1, 2))
        session = await served.gateway.session(Caller("li"))
        item = await waiting(session)
        assert (outcome(first), f"/calls/{item.call_id}" in text(first)) == ("waiting", True)
        await session.decide(item.call_id, "approve", by="wang", roles=["finance"])
        served.gateway.wait = 30
        assert '"counts":{"ok":2}' in text(await served.call("credit_many", items=items(1, 2)))
    assert bank.customers == ["c1", "c2"]
