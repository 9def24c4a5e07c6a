import ast
import re
from pathlib import Path

import httpx
import pytest
from fastapi import APIRouter
from sqlalchemy import select

import surecall
from surecall.console import running, server
from surecall.console.access import SignedIn
from surecall.store import audit, indexing, pending, tables
from surecall.store.tenants import TenantStore
from surecall.testing import approve, call
from surecall.web import sse
from tests.console.shop import decide, inbox_of
from tests.support import on_both_databases, outcomes, unique

ROLES = ("finance", "admin", "auditor", "callback")
NEED_NO_LOGIN = {"/healthz", "/docs", "/sign-in", "/sign-out", "/language/{language}"}
NEED_NO_LOGIN |= {"/sign-in/provider", "/sign-in/callback", "/sign-in/kept"}
ABOUT_THE_VISITOR = {"/api/me", "/decided", "/controls", "/chat", "/api/agents"}
SEVERAL = {"/decisions", "/api/decisions"}


class Acme:
    """A run of the tenant acme, with a stored result and a waiting call, beside a batch and a write."""

    async def start(self, shop, store, agent):
        await shop.open(call("orders"), call("refund", order="ORD1", memo="acme-memo"), "Done.", name=agent)
        whose = {"user": "ann", "tenant": "acme", "attachments": [{"media_type": "text/plain", "data": b"acme-words"}]}
        self.run = await shop.client.start("Refund ORD1, acme-words", id=unique(), **whose)
        self.call = await shop.listed(self.run)
        results = select(tables.messages.c.id).where(tables.messages.c.tool == "orders")
        handle = await store.read(lambda connection: connection.execute(results).scalar_one())
        self.ids = {"call_id": self.call.call_id, "run_id": self.call.run_id, "name": self.run.id, "handle": handle}
        records = await store.read(audit.records, self.call.run_id)
        self.ids |= {
            "seq": str(next(each.seq for each in records if "acme-memo" in str(each.data))),
            "field": "arguments",
            "message_id": next(each.data["message_id"] for each in records if each.kind == "message"),
            "place": "0",
        }
        batch = await shop.client.call_many(
            "refund", [{"order": "ORD2", "memo": "acme-memo"}], user="ann", tenant="acme"
        )
        self.ids |= {"run": self.run.id, "agent": "closed", "id": (await shop.listed(batch)).batch.id}
        paid, _ = await shop.ask(tenant="acme", order="ORD3", amount=765.25, memo="acme-memo")
        await approve(paid)
        await paid.wait()
        self.words = ("765.25", "acme-memo", "acme-words", "ORD499", self.call.digest, "Calls: 1", "been passed on")
        return self

    def bodies(self):
        """For the routes that take something other than one decision."""
        call_id, digest = self.call.call_id, self.call.digest
        return {
            "/controls/{switch}": {"agent": self.call.agent, "tenant": "acme"},
            "/api/completions": {"reference": "r", "result": 1, "tenant": "acme"},
            "/api/erasures": {"user": "ann", "tenant": "acme"},
            "/chat": {"agent": "closed", "id": "chat-1", "message": "Hi"},
            "/api/runs": {"agent": "closed", "id": self.run.id, "message": "Hi"},
            "/api/runs/{run}/say": {"message": "Hi"},
            "/api/agents/{agent}/ag-ui": {
                "threadId": "t",
                "runId": "r",
                "messages": [{"id": "m", "role": "user", "content": "Hi"}],
            },
            "/decisions": {"verdict": "approve", "call": f"{call_id}.{digest}"},
            "/api/decisions": [{"verdict": "approve", "call_id": call_id, "digest": digest}],
        }

    async def walk(self, person, methods=("GET", "POST")):
        """Asks every route about the run, and gives the paths that told of it or did not refuse a change."""
        found = set()
        for route in (route for router in server.ROUTERS for route in router.routes):
            path = re.sub(
                r"{(\w+)[^}]*}",
                lambda name: {
                    **self.ids,
                    "language": "en",
                    "direction": "decode",
                    "action": "cancel",
                    "switch": "pause",
                }[name[1]],
                route.path,
            )
            path += f"?agent={self.call.agent}&tool=refund&since=0&until=9e9" if path == "/tools/calls" else ""
            body = self.bodies().get(route.path, {"verdict": "approve", "digest": self.call.digest})
            for method in route.methods - ({"GET", "POST"} - set(methods)):
                sent = {} if method == "GET" else {"json" if path.startswith("/api/") else "data": body}
                answer = await person.request(method, path, **sent)
                assert answer.status_code < 500, route.path
                is_taken = sent and route.path not in NEED_NO_LOGIN and answer.status_code not in (403, 404)
                if route.path in SEVERAL:  # these answer for each call
                    is_taken = "not yours to see" not in answer.text
                if is_taken or any(word in answer.text for word in self.words):
                    found.add(route.path)
        return found


def everything(connection):
    lasting = [table for table in tables.metadata.sorted_tables if table.name != "surecall_workers"]  # has heartbeats
    return {table.name: sorted(map(repr, connection.execute(table.select()))) for table in lasting}


@on_both_databases
@pytest.mark.slow
async def test_a_namesake_in_another_tenant_finds_nothing_and_changes_nothing(
    shop, store, visitor, open_agent, monkeypatch
):
    acme = await Acme().start(shop, store, open_agent)
    people = [("ann", ""), ("li", "globex"), ("ann", "Acme")]
    strangers = [await visitor(name, *ROLES, tenant=tenant) for name, tenant in people]
    member, starter = await visitor("li", *ROLES, tenant="acme"), await visitor("ann", tenant="acme")
    monkeypatch.setattr(sse, "LONGEST_SECONDS", 2)
    await indexing.catch_up(TenantStore(store, None), 60)
    before = await store.read(everything)
    for stranger in strangers:
        assert await acme.walk(stranger) == set()
    assert await store.read(everything) == before
    assert (await acme.run.status()).pending[0].votes == []

    # The walk proves something only for the routes that do tell a member of the run.
    readable = {route.path for router in server.ROUTERS for route in router.routes if "GET" in route.methods}
    told = await acme.walk(member, ["GET"]) | await acme.walk(starter, ["GET"])
    assert told == readable - NEED_NO_LOGIN - ABOUT_THE_VISITOR
    await decide(member, acme.call)
    assert outcomes(await acme.run.wait()) == ["ok", "ok"]
    assert await acme.walk(strangers[-1]) == set()


@pytest.mark.slow
async def test_the_walk_finds_a_route_that_has_no_scope(
    shop, store, token, temporal, database_url, monkeypatch, open_agent
):
    careless = APIRouter()

    @careless.get("/peek/{call_id}")
    async def peek(visit: SignedIn, call_id: str):
        return await visit.site.all_tenants.read(pending.get, call_id)

    monkeypatch.setattr(server, "ROUTERS", (*server.ROUTERS, careless))
    acme, headers = (
        await Acme().start(shop, store, open_agent),
        {"Authorization": f"Bearer {await token('li', *ROLES)}"},
    )
    async with (
        running(temporal, database_url=database_url) as console,
        httpx.AsyncClient(base_url=console.url, headers=headers, trust_env=False) as stranger,
    ):
        assert await acme.walk(stranger) == {"/peek/{call_id}"}


def test_the_console_reaches_the_store_only_through_a_tenants_view():
    for file in Path(surecall.__file__).with_name("console").glob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
        imported = {
            f"{node.module}.{each.name}" for node in nodes if type(node) is ast.ImportFrom for each in node.names
        }
        assert not [name for name in imported if name.startswith("surecall.store.database")], file.name
        if file.name not in ("access.py", "sign_in.py"):
            assert "site.all_tenants" not in file.read_text("utf-8"), file.name


@on_both_databases
@pytest.mark.slow
async def test_staff_see_every_tenant_but_are_nobodys_namesake(shop, visitor):
    await shop.open()
    (run, refund), (_, plain) = await shop.ask(tenant="acme"), await shop.ask()
    own_run, own = await shop.ask("close_account", user="li", tenant="acme")
    staff, member = await visitor("li", "finance", all_tenants=True), await visitor("li", "finance", tenant="acme")
    assert await inbox_of(staff) == [refund.call_id, plain.call_id]
    assert await inbox_of(member) == [refund.call_id, own.call_id]
    assert (await decide(staff, own)).status_code == 404
    assert (await staff.get(f"/runs/{own_run.id}")).status_code == 404
    assert own.run_id not in (await staff.get("/runs")).text
    for path in ("/", "/runs", f"/runs/{run.id}", f"/calls/{refund.call_id}", f"/calls/{refund.call_id}/edit"):
        assert "Tenant acme" in (await staff.get(path)).text
        assert "Tenant acme" not in (await member.get(path)).text
    assert (await decide(staff, refund)).json()["accepted"]
    assert outcomes(await run.wait()) == ["ok"]


async def test_the_run_itself_refuses_another_tenant_if_the_store_is_wrong(shop, store, visitor):
    _, refund = await (await shop.open()).ask(tenant="acme")
    await store.write(pending.put, refund.model_copy(update={"tenant": "globex"}))
    answer = await decide(await visitor("li", "finance", tenant="globex"), refund)
    assert answer.status_code == 409
    assert shop.done == []


@pytest.mark.parametrize("roles_header", ["", "X-Groups"])
async def test_a_trusted_proxy_names_the_tenant(temporal, database_url, token, monkeypatch, roles_header):
    await token("li", "finance", tenant="商店")
    await token("li", "admin", all_tenants=True)
    monkeypatch.setenv("SURECALL_CONSOLE_TRUSTED_PROXIES", "127.0.0.1")
    monkeypatch.setenv("SURECALL_CONSOLE_TENANT_HEADER", "X-Tenant")
    monkeypatch.setenv("SURECALL_CONSOLE_ROLES_HEADER", roles_header)
    monkeypatch.setenv("SURECALL_OIDC_ROLES", "a=a, a=admin@globex")
    async with running(temporal, database_url=database_url) as console, httpx.AsyncClient(trust_env=False) as client:

        def me(*tenants):
            headers = [
                ("X-Forwarded-User", "li"),
                ("X-Groups", "a"),
                *(("X-Tenant", each.encode()) for each in tenants),
            ]
            return client.get(f"{console.url}/api/me", headers=headers)

        for tenant, roles, where in (
            ("商店", ["finance"], {"tenant": "商店"}),
            ("商店\u3000", [], {"tenant": "商店\u3000"}),
            ("", ["admin"], {"all_tenants": True}),
        ):
            assert (await me(tenant)).json() == {"name": "li", "roles": ["a"] if roles_header else roles, **where}
        for tenants in ((), ("商店", ""), ("x" * 300,)):
            assert (await me(*tenants)).status_code == 400


@pytest.mark.parametrize(("tenant", "where"), [("acme", {"tenant": "acme"}), (None, {"all_tenants": True})])
async def test_a_sign_in_link_has_a_tenant(temporal, database_url, tenant, where):
    serving = running(temporal, database_url=database_url, sign_in=("dev", []), tenant=tenant)
    async with serving as console, httpx.AsyncClient(base_url=console.url, trust_env=False) as client:
        await client.get(console.sign_in_url)
        assert (await client.get("/api/me")).json() == {"name": "dev", "roles": [], **where}
