import json
import subprocess
import sys

import httpx
import pytest
from sqlalchemy import text

from surecall import SurecallError
from surecall.console import running
from surecall.store import accounts, tables
from tests.console.shop import decide, inbox_of
from tests.support import on_both_databases, outcomes


@on_both_databases
@pytest.mark.slow
async def test_each_call_is_put_to_its_own_people(shop, visitor):
    await shop.open()
    run, refund = await shop.ask()
    _, own = await shop.ask("close_account")
    _, unowned = await shop.ask("close_account", user="")
    shipping, unknown = await shop.ask("ship")
    ann, li = await visitor("Ann", "finance"), await visitor("li", "FINANCE")
    admin, auditor, bob = await visitor("root", "admin"), await visitor("eve", "auditor"), await visitor("bob")
    expected = {ann: [own, unknown], li: [refund], admin: [unowned, unknown], auditor: [], bob: []}
    for person, calls in expected.items():
        assert await inbox_of(person) == [call.call_id for call in calls]

    refused = [(ann, refund), (admin, refund), (admin, own), (auditor, unowned), (li, own), (bob, refund)]
    assert [(await decide(*each)).status_code for each in refused] == [403, 403, 403, 403, 404, 404]
    for fields in ({"by": "wang"}, {"roles": ["finance"]}, {"digest": ""}):
        assert (await decide(li, refund, **fields)).status_code == 422
    for value in ("NaN", "[" * 100 + "]" * 100, "[" * 100_000):
        body = f'{{"verdict": "approve", "digest": "{refund.digest}", "arguments": {{"amount": {value}}}}}'
        as_json = {"Content-Type": "application/json"}
        assert (await li.post(f"/api/calls/{refund.call_id}/decision", content=body, headers=as_json)).is_client_error
    assert (await decide(li, refund, digest="stale")).status_code == 409
    assert (await decide(li, refund, "happened")).status_code == 409
    assert shop.done == []

    assert (await decide(li, refund, arguments={"order": "ORD2"})).json()["accepted"]
    assert (await decide(admin, unknown, "happened")).json()["accepted"]
    assert outcomes(await run.wait()) == outcomes(await shipping.wait()) == ["ok"]
    assert (shop.done[0]["order"], await inbox_of(li), (await decide(li, refund)).status_code) == ("ORD2", [], 409)
    for person, sees in ((ann, True), (li, True), (auditor, True), (bob, False)):
        assert (await person.get(f"/runs/{run.id}")).status_code == (200 if sees else 404)
        assert (refund.run_id in (await person.get("/runs")).text) is sees
    assert (await li.get("/tools")).status_code == 403
    assert "Median" in (await auditor.get("/tools")).text


async def test_a_session_ends_with_signing_out_and_with_its_token(console, store, token, visitor):
    secret, person, own = await token("li"), await visitor(), {"Origin": console.url}

    async def sign_in():
        answer = await person.post("/sign-in", data={"token": secret, "next": "//elsewhere.example"}, headers=own)
        assert (answer.headers["location"], "HttpOnly" in answer.headers["set-cookie"]) == ("/", True)
        assert (await person.get("/api/me")).json() == {"name": "li", "roles": []}
        return dict(person.cookies)

    cookies = await sign_in()
    stored = str(await store.read(lambda connection: connection.execute(tables.tokens.select()).all()))
    assert not any(each in stored for each in (secret, *cookies.values()))
    await person.post("/sign-out", headers=own)
    person.cookies = cookies
    assert (await person.get("/api/me")).status_code == 401
    person.cookies.clear()
    await sign_in()
    await store.write(accounts.revoke, "LI")
    assert (await person.get("/api/me")).status_code == 401
    _, expired = await store.write(accounts.issue, "li", -1)
    assert await store.read(accounts.holder, expired) is None


async def test_what_holds_for_every_request(console, token, visitor):
    nobody, form = await visitor(), {"token": await token("li")}
    statuses = {"/api/inbox": 401, "/": 303, "/runs": 303, "/healthz": 200, "/docs": 200, "/openapi.json": 200}
    for path, status in statuses.items():
        answer = await nobody.get(path, headers={"X-Forwarded-User": "li"})
        assert (answer.status_code, "://" in answer.text) == (status, False)
        assert "default-src 'none'" in answer.headers["content-security-policy"]
    for host, status in (("localhost:8800", 200), ("other.example", 400), ("localhost.other.example", 400)):
        assert (await nobody.get("/healthz", headers={"Host": host})).status_code == status
    for origin in ("http://other.example", "http://127.0.0.1:1", "null", ""):
        assert (await nobody.post("/sign-in", data=form, headers={"Origin": origin})).status_code == 403
    huge = await nobody.post("/sign-in", data={"token": "x" * 5_000_000}, headers={"Origin": console.url})
    assert huge.status_code == 413


@pytest.mark.parametrize(
    ("proxies", "roles_header", "roles"),
    [("10.0.0.0/8", "", None), ("10.1.2.3, 127.0.0.1", "", ["finance"]), ("127.0.0.0/8", "X-Groups", ["legal"])],
)
async def test_only_a_trusted_proxy_names_people(
    temporal, database_url, token, monkeypatch, proxies, roles_header, roles
):
    await token("李", "finance")
    monkeypatch.setenv("SURECALL_CONSOLE_URL", "https://Approve.example/")
    monkeypatch.setenv("SURECALL_CONSOLE_TRUSTED_PROXIES", proxies)
    monkeypatch.setenv("SURECALL_CONSOLE_ROLES_HEADER", roles_header)
    monkeypatch.setenv("SURECALL_OIDC_ROLES", "b=legal")
    headers = {"Host": "approve.example", "X-Forwarded-User": "李".encode(), "X-Groups": "admin, b"}
    async with running(temporal, database_url=database_url) as console, httpx.AsyncClient(trust_env=False) as client:
        answer = await client.get(f"{console.url}/api/me", headers={**headers, "X-Forwarded-For": "10.0.0.1"})
    assert (answer.status_code, answer.json().get("roles")) == (200 if roles else 401, roles)


async def test_a_sign_in_link_needs_no_account(temporal, database_url, store):
    serving = running(temporal, database_url=database_url, sign_in=("dev", ["admin"]))
    async with serving as console, httpx.AsyncClient(base_url=console.url, trust_env=False) as client:
        assert (await client.get(console.sign_in_url + "x")).status_code == 401
        await client.get(console.sign_in_url)
        assert (await client.get("/api/me")).json() == {"name": "dev", "roles": ["admin"]}
        with pytest.raises(SurecallError, match="cannot listen"):
            await running(temporal, port=httpx.URL(console.url).port).__aenter__()
    assert await store.read(accounts.everyone) == []


@pytest.mark.slow
async def test_an_account_from_the_command_line(visitor, database_url, monkeypatch):
    monkeypatch.setenv("SURECALL_DATABASE_URL", database_url)

    def command(*words):
        program = [sys.executable, "-c", "from surecall.cli import main; main()", "accounts", *words]
        return subprocess.run(program, capture_output=True, text=True, timeout=60)

    made, person = json.loads(command("add", "li", "--role", "finance, auditor", "--json").stdout), await visitor()
    person.headers["Authorization"] = f"Bearer {made['token']}"
    assert (await person.get("/api/me")).json()["roles"] == ["finance", "auditor"]
    assert command("revoke", "li", made["token_id"]).returncode == 0
    assert (await person.get("/api/me")).status_code == 401


async def test_a_database_that_fails_is_named(visitor, store):
    li = await visitor("li")
    await store.write(lambda connection: connection.exec_driver_sql("DROP TABLE surecall_pending"))
    for path in ("/calls/c_1", "/api/calls/c_1"):
        answer = await li.get(path)
        assert answer.status_code == 503 and "cannot use its database" in answer.text


async def test_the_console_never_migrates_a_store(temporal, database_url, store):
    await store.write(
        lambda connection: connection.execute(text(f"UPDATE {tables.VERSION_TABLE} SET version_num = '0001'"))
    )
    with pytest.raises(SurecallError, match="run `surecall migrate`"):
        await running(temporal, database_url=database_url).__aenter__()
