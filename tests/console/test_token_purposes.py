"""A token that an agent holds cannot decide a call or sign in."""

from surecall.gateway.server import Gateway
from surecall.store import accounts, pending
from surecall.store.tenants import TenantStore
from surecall.testing import call
from tests.console.shop import decide
from tests.gateway.serving import call_id, over_http
from tests.support import eventually, on_both_databases, outcomes, waiting


@on_both_databases
async def test_a_token_that_was_used_at_the_gateway_cannot_approve_its_own_call(
    shop, console, store, token, visitor, open_agent
):
    secret, agent, browser = await token("li", "admin"), await visitor(), await visitor()
    agent.headers["Authorization"], own = f"Bearer {secret}", {"Origin": console.url}
    await browser.post("/sign-in", data={"token": secret}, headers=own)
    (session,) = browser.cookies.values()
    client = (await shop.open(name=open_agent)).client
    async with over_http(Gateway(client, TenantStore(store, None), open_agent, 0)) as served:
        with_session = await agent.post(served.url, headers={"Authorization": f"Bearer {session}"})
        asked = call_id(await served.call("close_account", secret))
    listed = await eventually(lambda: store.read(pending.get, asked))

    refused = await decide(agent, listed)
    assert (refused.status_code, refused.json()["state"]) == (403, "refused")
    assert "surecall accounts token" in refused.json()["detail"]
    assert (with_session.status_code, (await decide(browser, listed)).status_code) == (401, 401)
    again = await browser.post("/sign-in", data={"token": secret}, headers=own)
    assert (again.status_code, "set-cookie" in again.headers, "belongs to an agent" in again.text) == (401, False, True)
    assert (await decide(await visitor("li"), listed)).json()["follows"] == "approved"


async def test_an_agent_s_token_runs_agents_and_does_nothing_that_is_for_people(
    shop, console, store, visitor, open_agent
):
    await shop.open(call("close_account"), "Closed.", name=open_agent)
    person, agent = await visitor("ann", "admin", all_tenants=True), await visitor()
    _, secret = await store.write(accounts.issue, "ann", purpose="agent")
    agent.headers["Authorization"] = f"Bearer {secret}"
    assert (await agent.get("/api/me")).json()["purpose"] == "agent"
    started = await agent.post("/api/runs", json={"agent": open_agent, "message": "Close my account"})
    run = shop.client.run(started.json()["id"])
    listed = await shop.listed(run)

    for verdict, fields in (("approve", {}), ("reject", {}), ("approve", {"arguments": {}}), ("happened", {})):
        assert (await decide(agent, listed, verdict, **fields)).status_code == 403
    choice = {"verdict": "approve", "digest": listed.digest}
    several = await agent.post("/api/decisions", json=[{**choice, "call_id": listed.call_id}])
    assert [each["state"] for each in several.json()] == ["refused"]
    for path in (f"/calls/{listed.call_id}", "/controls/unpause", f"/runs/{run.id}/undo", "/api/codec/decode"):
        assert (await agent.post(path, data={**choice, "agent": open_agent})).status_code == 403
    assert (await agent.post(f"/api/runs/{run.id}/calls/{listed.call_id}/decision", json=choice)).status_code == 403
    as_cookie = {"Cookie": f"surecall_session_{agent.base_url.port}={secret}"}
    assert (await decide(await visitor(), listed, headers=as_cookie)).status_code == 403

    assert (await waiting(run)).votes == []
    await decide(person, listed)
    assert outcomes(await run.wait()) == ["ok"]
