"""Writes to services that behave as Stripe's and PayPal's documents say."""

import asyncio
import json

import httpx
import pytest
from sqlalchemy import select
from starlette.responses import JSONResponse, Response

from benchmarks.routing import DATA
from surecall import Agent, DeclarationError, OpenAPI, OutcomeUnknown, ToolContext, ToolError, tool
from surecall.store.tables import writes
from surecall.tools import faults
from surecall.tools.faults import classify
from surecall.tools.sources.openapi import sending
from tests.standins.payments import PayPal, Stripe, serving
from tests.support import eventually, outcomes, unique, waiting
from tests.tools.sources.openapi.documents import SHOP

REFUND = {"body": {"charge": "ch_1", "amount": 5}}
CAPTURE = {"id": "5O1", "body": {"amount": 5}}
WRITES = {Stripe: ("PostRefunds", REFUND), PayPal: ("orders.capture", CAPTURE)}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(sending, "_FIRST_PAUSE", 0.01)
    monkeypatch.setattr(faults, "_IN_PROGRESS_WAIT", 0.5)


@pytest.fixture
def start(serve):
    async def start_write(service, id=None, arguments=None, **options):
        id, arguments = (id, arguments) if id else WRITES[type(service)]
        options = {id: {"name": "pay", "effect": "write", **options}}
        source = OpenAPI(
            "api", service.document, base_url=service.url, idempotency_header=service.header, options=options
        )
        return await (await serve(Agent(name=unique(), tools=[source]))).call_tool("pay", arguments, user="li")

    return start_write


@pytest.mark.parametrize("kind", WRITES)
async def test_a_resend_waits_for_the_first_request_to_end(start, kind):
    async with serving(kind("slow")) as service:
        run = await start(service)
        await eventually(lambda: service.conflicts > 4)  # more than the tool's retries
        service.finish()
        assert (outcomes(await run.wait()), len(service.effects), len(set(service.keys))) == (["ok"], 1, 1)


async def test_a_request_that_is_in_progress_has_not_failed_whatever_a_person_says(start):
    async with serving(Stripe("slow")) as stripe:
        run = await start(stripe, timeout=0.5, retries=0)
        first = await waiting(run, "unknown_outcome")
        sent = len(stripe.keys)
        await run.decide(first.call_id, "not_happened", by="li")
        await eventually(lambda: len(stripe.keys) > sent)
        stripe.finish()
        assert (outcomes(await run.wait()), len(stripe.effects)) == (["ok"], 1)


@pytest.mark.parametrize("then", [Response(status_code=429), JSONResponse({"error": "no"}, 400)])
async def test_a_refusal_of_the_resend_says_nothing_of_the_request_in_progress(api, tools_of, use, then):
    api.answers = [JSONResponse(Stripe.in_progress, 409), then]
    refund = (await tools_of(SHOP, api.url, idempotency_header="Key"))["refund"]
    with pytest.raises(OutcomeUnknown):
        await use(refund, id="7", body={})


async def test_a_write_with_no_key_is_not_resent_while_another_is_in_progress(api, tools_of, use):
    api.answers = [JSONResponse(PayPal.in_progress, 409), JSONResponse({"error": "already refunded"}, 409)]
    refund = (await tools_of(SHOP, api.url))["refund"]
    for kind in "in_doubt", "permanent":
        with pytest.raises(Exception, match="409") as failed:
            await use(refund, id="7", body={})
        assert classify(failed.value, writes=True).kind == kind
    assert len(api.seen) == 2


async def test_a_stored_500_is_replayed_and_put_to_a_person(start):
    async with serving(Stripe("500 after")) as stripe:
        run = await start(stripe, retries=1)
        await waiting(run, "unknown_outcome")
        assert (len(stripe.effects), len(stripe.keys)) == (1, 2)
        await run.cancel()


async def test_a_stored_500_gets_a_new_key_once_a_person_has_ruled_it_out(start):
    async with serving(Stripe("500")) as stripe:
        run = await start(stripe, retries=1)
        await run.decide((await waiting(run, "unknown_outcome")).call_id, "not_happened", by="li")
        assert (outcomes(await run.wait()), len(stripe.effects), len(set(stripe.keys))) == (["ok"], 1, 2)


@pytest.mark.parametrize(
    ("kind", "life", "hours", "is_resent"),
    [
        (Stripe, True, 0.5, True),
        (Stripe, True, 25, False),
        (PayPal, True, 7, False),
        (Stripe, 86400, 23, True),
        (Stripe, 86400, 25, False),
    ],
)
async def test_a_write_is_not_resent_under_a_key_that_may_have_expired(worker, store, kind, life, hours, is_resent):
    async with serving(kind("lost")) as service:
        path = "/v1/refunds" if kind is Stripe else "/v2/checkout/orders/7/capture"

        @tool(effect="write", idempotent=life)
        async def pay(ctx: ToolContext) -> None:
            """Pay."""
            async with httpx.AsyncClient(trust_env=False) as http:
                reply = await http.post(service.url + path, headers={service.header: ctx.idempotency_key})
            if ctx.attempt == 1:
                service.now = hours * 3600
                await store.write(let_time_pass, service.now)
            reply.raise_for_status()

        async with worker(Agent(name=unique(), tools=[pay])) as client:
            run = await client.call_tool("pay")
            item = await run.next_pending()
            assert (item and item.kind, len(service.keys)) == ((None, 2) if is_resent else ("unknown_outcome", 1))
        assert len(service.effects) == 1


def let_time_pass(connection, seconds):
    """As if the one write had been sent that much earlier."""
    body = json.loads(connection.scalar(select(writes.c.body)))
    body["attempt"]["first_sent_at"] -= seconds
    connection.execute(writes.update().values(body=json.dumps(body)))


async def test_the_stand_in_forgets_a_key_as_the_service_does():
    async with serving(Stripe()) as stripe, httpx.AsyncClient(headers={stripe.header: "k"}, trust_env=False) as http:
        for hours, effects in (0, 1), (23, 1), (25, 2):
            stripe.now = hours * 3600
            await http.post(f"{stripe.url}/v1/refunds")
            assert len(stripe.effects) == effects


async def test_only_an_operation_that_declares_the_header_is_resent(start):
    async with serving(PayPal("lost", "lost")) as paypal:
        assert (outcomes(await (await start(paypal)).wait()), len(paypal.effects)) == (["ok"], 1)
        run = await start(paypal, "orders.track.create", CAPTURE)
        await waiting(run, "unknown_outcome")
        assert len(paypal.effects) == 2
        await run.cancel()


async def test_an_operation_that_is_not_included_still_shows_that_the_header_is_declared(tools_of):
    tools = await tools_of(PayPal.document, idempotency_header="paypal-request-id", include=["*track*"])
    assert [each.policy.idempotent for each in tools.values()] == [False]


@pytest.mark.skipif(not DATA.is_dir(), reason="PayPal's document is absent: set SURECALL_DATA")
async def test_three_of_the_seven_writes_of_paypal_s_orders_are_idempotent(tools_of):
    tools = await tools_of(DATA / "openapi/paypal_checkout_orders_v2.json", idempotency_header="PayPal-Request-Id")
    writes = [each.policy.idempotent for each in tools.values() if each.policy.effect != "read"]
    assert (sum(writes), len(writes)) == (3, 7)


async def test_a_403_with_retry_after_waits(start):
    async with serving(Stripe(Response(status_code=403, headers={"Retry-After": "0.2"}))) as stripe:
        assert (outcomes(await (await start(stripe)).wait()), len(stripe.effects)) == (["ok"], 1)


@pytest.mark.parametrize("fate", ["slow", Response(status_code=403, headers={"Retry-After": "0.2"})])
async def test_a_tool_of_one_s_own_waits_too(serve, fate):
    async with serving(Stripe(fate)) as stripe, httpx.AsyncClient(base_url=stripe.url, trust_env=False) as http:

        @tool(effect="write", idempotent=True)
        async def refund(ctx: ToolContext) -> dict:
            """Refund the charge."""
            reply = await http.post("/v1/refunds", headers={stripe.header: ctx.idempotency_key})
            if stripe.conflicts:
                stripe.finish()
            return reply.raise_for_status().json()

        run = await (await serve(Agent(name=unique(), tools=[refund]))).call_tool("refund", {})
        assert (outcomes(await run.wait()), len(stripe.effects)) == (["ok"], 1)


async def test_a_failure_inside_a_200_is_a_failure(api, tools_of, use):
    refund = (await tools_of(SHOP, api.url))["refund"]
    for body, kind in [
        ({"ok": False, "error": "channel_not_found"}, "permanent"),
        ({"errcode": 310000, "errmsg": "sign not match"}, "permanent"),
        ({"errcode": "40035"}, "permanent"),
        ({"success": False, "fee": 0.1}, "permanent"),
        ({"error": {"message": "declined"}}, "permanent"),
        ({"data": None, "errors": [{"message": "no such order"}]}, "permanent"),
        ({"ok": False, "error": "internal_error"}, "in_doubt"),
        ({"ok": False, "error": "fatal_error"}, "in_doubt"),
    ]:
        api.answers = [JSONResponse(body)]
        with pytest.raises(ToolError, match="reports a failure") as failed:
            await use(refund, id="7", body={})
        assert classify(failed.value, writes=True).kind == kind, body
    for body in {"errcode": 0}, {"errcode": "0"}, {"error": None}, {"id": 7, "errors": ["late"]}, [{"ok": False}]:
        api.answers = [JSONResponse(body)]
        assert await use(refund, id="7", body={}) == body


async def test_a_hook_names_other_failures(api, tools_of, use):
    refund = (await tools_of(SHOP, api.url, is_failure=lambda body: body["code"] and body["code"] != "fine"))["refund"]
    for body, raised in [
        ({"code": "E42"}, ToolError),
        ({"code": None, "ok": False}, ToolError),
        ({"no code": 1}, OutcomeUnknown),
        ({"code": []}, OutcomeUnknown),
    ]:
        api.answers = [JSONResponse(body)]
        with pytest.raises(raised):
            await use(refund, id="7", body={})
    api.answers = [JSONResponse({"code": "fine", "ok": False})]
    assert (await use(refund, id="7", body={}))["code"] == "fine"


@pytest.mark.parametrize("headers", [{"Authorization": "Bearer ${TOKEN}"}, {"X-Shop": "s3cret"}, lambda ctx: {}])
def test_credentials_need_a_base_url(headers):
    with pytest.raises(DeclarationError, match=r"give base_url.*sandbox\.paypal\.test, https://api-m\.paypal\.test"):
        OpenAPI("paypal", PayPal.document, headers=headers)


OAUTH = {"client_id": "shop", "client_secret": "${PAYPAL_SECRET:-s3cret}"}


async def test_tokens_are_fetched_once_and_renewed_when_they_are_refused(tools_of, use):
    async with serving(PayPal(secret="s3cret")) as paypal:
        (capture,) = (await tools_of(paypal.document, paypal.url, oauth=OAUTH, include=["*capture"])).values()
        await asyncio.gather(*(use(capture, **CAPTURE) for _ in range(3)))
        paypal.tokens.clear()
        await asyncio.gather(*(use(capture, **CAPTURE) for _ in range(3)))
        assert (paypal.issued, len(paypal.effects)) == (2, 6)
        paypal.fates = [JSONResponse({"by": "A21AA-token-2"})]
        assert await use(capture, **CAPTURE) == {"by": "********"}
        paypal.secret, paypal.tokens = "changed", set()
        with pytest.raises(ToolError, match=r"Nothing was sent.*401") as failed:
            await use(capture, **CAPTURE)
        assert classify(failed.value, writes=True).kind == "permanent"


async def test_a_token_that_has_run_out_is_not_sent(tools_of, use):
    async with serving(PayPal(secret="s3cret", token_life=1e-9)) as paypal:
        (capture,) = (await tools_of(paypal.document, paypal.url, oauth=OAUTH, include=["*capture"])).values()
        for issued in 1, 2:
            await use(capture, **CAPTURE)
            assert paypal.issued == issued


async def test_a_document_cannot_send_the_secret_elsewhere(tools_of):
    flows = {"flows": {"clientCredentials": {"tokenUrl": "https://sandbox.test/token"}}}
    written = SHOP | {"components": {"securitySchemes": {"o": flows}}}
    for document, options, words in [
        (written, {"oauth": OAUTH}, "sandbox.test/token: if so"),
        (SHOP, {"oauth": OAUTH}, "no flow"),
        (written, {"oauth": OAUTH, "base_url": None}, "give base_url"),
        (written, {"oauth": {**OAUTH, "scope": "a"}}, "nearest are: scopes"),
    ]:
        with pytest.raises(DeclarationError, match=words):
            await tools_of(document, **options)
    assert await tools_of(written, oauth={**OAUTH, "token_url": "https://id.test/token"})


async def test_a_202_with_an_address_is_accepted_and_not_done(api, serve):
    api.answers = [Response(status_code=202, headers={"location": "/jobs/7"})]
    client = await serve(
        Agent(
            name=unique(),
            tools=[OpenAPI("api", SHOP, base_url=api.url, options={"refund": {"name": "refund", "effect": "write"}})],
        )
    )
    result = await (await client.call_tool("refund", {"id": "7", "body": {}})).wait()
    assert (outcomes(result), result.failed_writes, "/jobs/7" in result.output) == (["accepted"], [], True)
