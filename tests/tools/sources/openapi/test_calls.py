import json

import pytest
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from surecall import Agent, Grounded, Key, Limit, OpenAPI, ToolError
from surecall.store import audit
from surecall.testing import approve, call
from surecall.tools.faults import classify
from tests.standins.asgi import served
from tests.support import outcomes, scripted, told, unique, waiting
from tests.tools.sources.openapi.documents import SHOP, TEXT, posting, ref

REFUND = {"id": "ORD7", "body": {"amount": 5}}


async def test_a_reply_says_whether_the_call_took_effect(api, tools_of, use):
    tools = await tools_of(SHOP, api.url)
    for answer, of_read, of_write, wait in [
        (JSONResponse({"error": "no"}, 402), "permanent", "permanent", None),
        (Response(status_code=429, headers={"Retry-After": "7"}), "transient", "transient", 7),
        (Response(status_code=503, headers={"Retry-After": "9"}), "transient", "in_doubt", 9),
        (HTMLResponse("<html>", 524), "transient", "in_doubt", None),
        (HTMLResponse("<html>Sign in", 200), "in_doubt", "in_doubt", None),
        (Response('{"id": "re', media_type="application/json"), "in_doubt", "in_doubt", None),
        (RedirectResponse(api.url.replace("127.0.0.1", "localhost"), 307), "permanent", "permanent", None),
        (RedirectResponse(api.url.replace("127.0.0.1", "localhost"), 302), "permanent", "in_doubt", None),
    ]:
        for name, arguments, kind in ("order", {"id": "ORD7"}, of_read), ("refund", REFUND, of_write):
            api.answers, api.seen = [answer], []
            with pytest.raises(Exception, match="API") as failed:
                await use(tools[name], **arguments)
            fault = classify(failed.value, writes=name == "refund")
            assert (fault.kind, fault.retry_after, len(api.seen)) == (kind, wait, 1), (name, answer.status_code)


async def test_a_write_that_reached_no_server_is_tried_again(tools_of, use):
    async with served(Response(), lifespan="off", interface="asgi3") as port:
        tools = await tools_of(SHOP, f"http://127.0.0.1:{port}?key=s3cret")
    with pytest.raises(ToolError) as failed:
        await use(tools["refund"], **REFUND)
    assert classify(failed.value, writes=True).kind == "transient"
    assert "s3cret" not in str(failed.value)


async def test_redirects_within_the_host_are_followed_a_few_times(api, tools_of, use):
    tools = await tools_of(SHOP, api.url, headers={"Authorization": "Bearer t0ken"})
    api.answers = [RedirectResponse("/v2", 308)]
    assert await use(tools["refund"], **REFUND) == {"ok": True}
    moved = api.seen[1]
    assert (moved.target, moved.content, moved.headers["authorization"]) == ("/v2", b'{"amount":5}', "Bearer t0ken")
    api.answers = [RedirectResponse("/loop", 302)] * 6
    with pytest.raises(ToolError, match="more than 5 times"):
        await use(tools["order"], id="ORD7")


async def test_results_are_plain_values_and_no_cookie_is_kept(api, tools_of, use):
    order = (await tools_of(SHOP, api.url))["order"]
    for answer, result in [
        (Response(status_code=204, headers={"Set-Cookie": "session=li"}), "Done, with no output."),
        (Response(status_code=201, headers={"Location": "/orders/8"}), {"status": 201, "location": "/orders/8"}),
        (Response("é".encode("latin-1"), media_type="text/csv; charset=latin-1"), "é"),
        (Response("[0.10000000000000000001]", media_type="application/json"), "[0.10000000000000000001]"),
        (
            Response(b"%PDF-1.7\n", media_type="application/pdf"),
            {"type": "file", "mime_type": "application/pdf", "data": "JVBERi0xLjcK"},
        ),
    ]:
        api.answers = [answer]
        assert await use(order, id="ORD7") == result
    assert not any(each.cookies for each in api.seen)


async def test_a_refund_is_approved_retried_under_one_key_and_made_once(api, serve, store, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "t0ken/of-the-shop")
    guarded = {"key": Key("id"), "limits": [Limit("refunds", 100, "body.amount")], "guards": {"id": [Grounded()]}}
    source = OpenAPI(
        "shop",
        SHOP,
        base_url=api.url,
        headers={"Authorization": "Bearer ${SHOP_TOKEN}"},
        idempotency_header="Idempotency-Key",
        options={"refund": {"name": "refund", **guarded}},
    )
    api.answers = [
        JSONResponse({"error": "t0ken/of-the-shop may not"}, 403),
        Response(status_code=500),
        Response(r'{"by": "t0ken\/of-the-shop"}', media_type="application/json"),
    ]
    later = [call("refund", id="ord7", body={"amount": 6}), call("refund", id="ORD8", body={"amount": 96})]
    agent = scripted([source], call("shop__order", id="ORD7"), call("refund", **REFUND), later, "Done.")
    run = await (await serve(agent)).start("Refund ORD7 and ORD8", user="li")
    assert ((await waiting(run)).arguments, len(api.seen)) == (REFUND, 1)
    await approve(run)
    assert outcomes(result := await run.wait()) == ["failed", "ok", "duplicate", "over_limit"]
    read, first, second = (each.headers.get("idempotency-key") for each in api.seen)
    assert (read, bool(first), first) == (None, True, second)
    assert api.seen[0].headers["authorization"] == "Bearer t0ken/of-the-shop"
    assert "t0ken" not in str([told(agent.model), await store.read(audit.records, result.run_id)])


async def test_an_edit_keeps_the_secret_that_it_could_not_see_and_is_previewed_and_limited(api, serve, store):
    schemas = {"Card": {"properties": {"pin": {"anyOf": [ref("Pin")]}}}, "Pin": {**TEXT, "format": "password"}}
    body = {"properties": {"card": ref("Card"), "amount": {"type": "integer"}}}
    guarded = {"preview": lambda body: f"Pay {body['amount']}.", "limits": [Limit("payments", 100, "body.amount")]}
    source = OpenAPI("shop", posting(body, schemas=schemas), base_url=api.url, options={"op": guarded})
    api.answers = [JSONResponse({"paid_with": "pin-of-li"})]
    proposals = [call("shop__op", body={"card": {"pin": "pin-of-li"}, "amount": each}) for each in (5, 11)]
    run = await (await serve(scripted([source], *proposals, "Done."))).start("Pay", user="li")
    pending = await waiting(run)
    assert (pending.preview, pending.arguments["body"]["card"]) == ("Pay 5.", {"pin": "********"})
    await run.decide(
        pending.call_id, "approve", by="li", arguments={"body": {**pending.arguments["body"], "amount": 90}}
    )
    assert outcomes(result := await run.wait()) == ["ok", "over_limit"]
    assert [json.loads(each.content) for each in api.seen] == [{"card": {"pin": "pin-of-li"}, "amount": 90}]
    assert "pin-of-li" not in str([result, await store.read(audit.records, result.run_id)])


async def test_each_tenant_has_its_own_headers_and_one_with_none_sends_nothing(api, serve):
    tokens = {"acme": "key-of-acme", "bolt": "key-of-bolt", "torn": "key\nof-torn"}
    options = {"refund": {"effect": "write"}}
    source = OpenAPI("shop", SHOP, base_url=api.url, headers=lambda ctx: {"Key": tokens[ctx.tenant]}, options=options)
    client, calls = await serve(Agent(name=unique(), tools=[source])), []
    for tenant in [*tokens, "other"]:
        calls += (await (await client.call_tool("shop__refund", REFUND, tenant=tenant)).wait()).calls
    assert [each.outcome for each in calls] == ["ok", "ok", "failed", "failed"]
    assert [each.headers["key"] for each in api.seen] == ["key-of-acme", "key-of-bolt"]
    assert "of-torn" not in calls[2].error


async def test_a_refusal_of_the_second_attempt_does_not_settle_the_first(api, serve):
    options = {"refund": {"effect": "write"}}
    source = OpenAPI("shop", SHOP, base_url=api.url, idempotency_header="Key", options=options)
    api.answers = [Response(status_code=504), JSONResponse({"error": "that key is in use"}, 409)]
    run = await (await serve(Agent(name=unique(), tools=[source]))).call_tool("shop__refund", REFUND, user="li")
    assert (await waiting(run)).kind == "unknown_outcome"
    await run.cancel()


async def test_a_key_in_the_address_is_sent_and_stays_out_of_results_and_logs(api, tools_of, use, caplog):
    caplog.set_level("INFO", "httpx2")
    api.answers = [JSONResponse({"next": "/orders?appkey=s3cret%2Fkey", "key": "s3cret/key"})]
    order = (await tools_of(SHOP, f"{api.url}?appkey=s3cret%2Fkey"))["order"]
    assert await use(order, id="7") == {"next": "/orders?appkey=********", "key": "********"}
    assert api.seen[0].query_params["appkey"] == "s3cret/key"
    assert "s3cret" not in caplog.text
