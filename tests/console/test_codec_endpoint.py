import asyncio
import json

import pytest
import temporalio.client
from google.protobuf import json_format
from playwright.async_api import expect
from temporalio.api.common.v1 import Payload, Payloads

from surecall import Client, tool
from surecall.codec import AESGCMCodec
from surecall.console import running
from surecall.local.programs import find_program
from surecall.local.temporal import DevServer
from surecall.testing import call
from tests.codec.keys import NEW
from tests.support import history, scripted, unique, waiting

UI = "https://temporal.example.com"
DECODE = "/api/codec/decode"
PLAIN = Payload(metadata={"encoding": b"json/plain"}, data=b'"zqREQUEST"')


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setenv("SURECALL_CODEC", "surecall.codec:AESGCMCodec")
    monkeypatch.setenv("SURECALL_CODEC_KEYS", NEW)
    monkeypatch.setenv("SURECALL_TEMPORAL_UI_URL", "https://Temporal.example.com:443/ui/")


@pytest.fixture
async def admin(visitor):
    return await visitor("root", "admin", all_tenants=True)


def body(*payloads):
    return json_format.MessageToDict(Payloads(payloads=payloads))


async def test_what_it_encodes_it_decodes(admin):
    encoded = (await admin.post("/api/codec/encode", json=body(PLAIN))).json()
    (encrypted,) = json_format.ParseDict(encoded, Payloads()).payloads
    assert encrypted.metadata["encoding"] == b"binary/encrypted"
    assert (await admin.post(DECODE, json=body(encrypted, PLAIN))).json() == body(PLAIN, PLAIN)


@pytest.mark.parametrize("direction", ["decode", "encode"])
async def test_only_an_admin_of_all_tenants_is_answered(visitor, direction):
    visitors = {
        "nobody": await visitor(),
        "the default tenant's admin": await visitor("ann", "admin"),
        "a tenant's admin": await visitor("bo", "admin", tenant="acme"),
        "staff": await visitor("cy", "auditor", all_tenants=True),
    }
    sent = body(*await AESGCMCodec().encode([PLAIN]))
    for who, client in visitors.items():
        answer = await client.post(f"/api/codec/{direction}", json=sent)
        assert answer.status_code == (401 if who == "nobody" else 403), who


@pytest.mark.parametrize("content", [b"", b"[1]", b"null", b"\xff", b'{"payloads": 3}', b'{"payloads": [{"data": 1}]}'])
async def test_a_malformed_body_is_refused(admin, content):
    answer = await admin.post(DECODE, content=content)
    assert answer.status_code == 400
    assert "payloads" in answer.json()["detail"]


async def test_a_missing_key_is_named(admin):
    foreign = body(*await AESGCMCodec({"other": bytes(32)}).encode([PLAIN]))
    assert "'other' is missing" in (await admin.post(DECODE, json=foreign)).json()["detail"]


async def test_a_console_without_a_codec_says_so(temporal, database_url, admin, monkeypatch):
    monkeypatch.delenv("SURECALL_CODEC")
    monkeypatch.delenv("SURECALL_CODEC_KEYS")
    async with running(temporal, database_url=database_url) as console:
        answer = await admin.post(console.url + DECODE, json=body(PLAIN))
    assert answer.status_code == 503
    assert "SURECALL_CODEC" in answer.json()["detail"]


@pytest.mark.parametrize(
    ("origin", "path", "allowed"),
    [(UI, DECODE, True), (f"{UI}.example.org", DECODE, False), ("null", DECODE, False), (UI, "/sign-out", False)],
)
async def test_only_the_web_ui_may_call_from_a_browser_and_only_the_codec(admin, origin, path, allowed):
    headers = {"Origin": origin, "Sec-Fetch-Site": "same-site"}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "content-type,x-namespace"}
    preflight = await admin.options(path, headers=headers | asking)
    for answer in (preflight, await admin.post(path, json=body(PLAIN), headers=headers)):
        assert answer.status_code == (200 if allowed else 403)
        assert answer.headers.get("access-control-allow-origin") == (UI if allowed else None)


async def test_temporals_cli_reads_and_decides_an_encrypted_run(server, console, token, serve):
    @tool(effect="dangerous")
    def refund(order: str) -> str:
        """Refund an order."""
        return "refunded"

    run = await (await serve(scripted([refund], call("refund", order="A"), "Done."))).start("zqREQUEST")
    secret = await token("root", "admin", all_tenants=True)

    async def workflow(*arguments):
        codec = ["--codec-endpoint", f"{console.url}/api/codec", "--codec-auth", f"Bearer {secret}"]
        command = ["workflow", *arguments, "-w", run.id, "--address", server.address, *codec]
        process = await asyncio.create_subprocess_exec(await find_program("temporal"), *command, stdout=-1)
        return (await process.communicate())[0]

    decision = {"call_id": (await waiting(run)).call_id, "verdict": "approve", "by": "zqUSER"}
    await workflow("signal", "--name", "decide", "-i", json.dumps(decision))
    assert b'"answer":"Done."' in await workflow("result")
    assert b"zqUSER" in await workflow("show", "--detailed")
    stored = (await history(await temporalio.client.Client.connect(server.address), run)).events
    assert not any(b"zqUSER" in event.SerializeToString() for event in stored)


@pytest.mark.slow
async def test_temporals_web_ui_shows_an_encrypted_run_to_a_signed_in_admin(
    tmp_path, database_url, token, browser, monkeypatch
):
    async with DevServer(tmp_path / "temporal") as server:
        monkeypatch.setenv("SURECALL_TEMPORAL_UI_URL", server.ui_url)
        temporal = await temporalio.client.Client.connect(server.address)
        run = await Client(temporal, unique()).start("zqREQUEST")
        async with running(temporal, database_url=database_url) as console, await browser.new_context() as context:
            form = {"token": await token("root", "admin", all_tenants=True)}
            await context.request.post(f"{console.url}/sign-in", form=form, headers={"Origin": console.url})
            chosen = {"endpoint": f"{console.url}/api/codec", "includeCredentials": True}
            for name, value in (chosen | {"overrideRemoteCodecConfiguration": True}).items():
                await context.add_init_script(f"localStorage.setItem('{name}', '{json.dumps(value)}')")
            page = await context.new_page()
            await page.goto(f"{server.ui_url}/namespaces/default/workflows/{run.id}")
            await expect(page.get_by_text('"zqREQUEST"').first).to_be_visible()
