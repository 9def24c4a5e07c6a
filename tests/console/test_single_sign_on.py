"""Signing in with OpenID Connect, against a stand-in. `test_real_provider.py` has a browser and a real one."""

import sys
import time

import httpx
import pytest
from joserfc.jwk import ECKey

from surecall import SurecallError
from surecall.console import groups, oidc, running
from surecall.console.language import CHINESE
from surecall.console.settings import read_settings
from surecall.console.site import provider_of
from surecall.store import accounts, provided_accounts, tables
from tests.standins.asgi import served
from tests.standins.openid import SECRET, OpenID
from tests.support import eventually, on_both_databases

ROLES = "Finance Team=finance, ops=admin@*, acme-money=finance@acme, acme-all=@acme, all-staff=staff"


@pytest.fixture(autouse=True)
async def provider(monkeypatch):
    provider = OpenID()
    async with served(provider.app) as port:
        provider.url = f"http://127.0.0.1:{port}"
        settings = {"ISSUER": provider.url, "CLIENT_ID": "surecall", "CLIENT_SECRET": SECRET, "ROLES": ROLES}
        for name, value in settings.items():
            monkeypatch.setenv(f"SURECALL_OIDC_{name}", value)
        monkeypatch.setattr(oidc, "PAUSE_SECONDS", 0.05)
        yield provider


@pytest.fixture
def sign_in(provider, visitor):
    """Gives the browser, and the last answer that it got."""

    async def through_provider(subject, *groups, next="/api/me", **claims):
        provider.subject, browser = subject, await visitor()
        provider.people[subject] = {"preferred_username": subject, "groups": list(groups), **claims}
        return browser, await browser.get("/sign-in/provider", params={"next": next}, follow_redirects=True)

    return through_provider


def pass_minutes(connection, minutes):
    times = {name: tables.accounts.c[name] - 60 * minutes for name in ("roles_until", "renew_at")}
    connection.execute(tables.accounts.update().values(times))


async def me(browser):
    answer = await browser.get("/api/me")
    return answer.json() if answer.is_success else None


async def test_groups_give_roles_and_a_tenant_and_nothing_else_does(sign_in):
    for member_of, expected in (
        (["Finance Team", "admin", "OPS", "finance"], {"roles": ["finance"]}),
        (["ops"], {"roles": ["admin"], "all_tenants": True}),
        (["acme-all", "admin"], {"roles": [], "tenant": "acme"}),
        (["acme-all", "acme-money"], {"roles": ["finance"], "tenant": "acme"}),
    ):
        assert (await sign_in("李", *member_of))[1].json() == {"name": "李", **expected}
    for member_of in (["admin"], ["acme-all", "Finance Team"], ["ops", "acme-money"]):
        browser, answer = await sign_in("bob", *member_of)
        assert (answer.status_code, "exactly one tenant" in answer.text, await me(browser)) == (401, True, None)


async def test_a_name_belongs_to_one_person(sign_in, store):
    await sign_in("s1", "all-staff", preferred_username="Li")
    for subject, name in (("s2", "li"), ("s1", "li2")):
        assert "must remove the old account" in (await sign_in(subject, "ops", preferred_username=name))[1].text
    with pytest.raises(SurecallError, match="single sign-on"):
        await store.write(accounts.set_roles, accounts.person("li", ["admin"]))
    await store.write(accounts.remove, "li")
    assert (await sign_in("s1", "all-staff", preferred_username="li2"))[1].json()["name"] == "li2"
    for subject, is_verified, name in (("s3", True, "a@shop.example"), ("s4", False, "s4")):
        claims = {"preferred_username": None, "email": "a@shop.example", "email_verified": is_verified}
        assert (await sign_in(subject, "all-staff", **claims))[1].json()["name"] == name
    assert "no name that can be used" in (await sign_in("s5", "all-staff", preferred_username="l\u202ei"))[1].text


async def test_an_answer_that_does_not_fit_signs_nobody_in(sign_in, provider, visitor):
    for wrong in ({"aud": "other"}, {"iss": "http://127.0.0.1:1"}, {"nonce": "x"}, {"exp": 1}, {"sub": "bob"}, None):
        provider.wrong = wrong
        browser, answer = await sign_in("li", "ops")
        assert (answer.status_code, "did not work" in answer.text, await me(browser)) == (401, True, None), wrong
    provider.wrong, provider.signing_key = {}, ECKey.generate_key()
    assert await me((await sign_in("li", "ops"))[0]) is None

    provider.signing_key, first, second = provider.key, await visitor(), await visitor()
    to_provider = (await first.get("/sign-in/provider?next=//elsewhere.example")).headers["location"]
    callback = (await first.get(to_provider)).headers["location"]
    assert "another browser" in (await second.get(callback)).text
    assert (await first.get(callback)).headers["location"] == "/"
    assert (await first.get(callback)).status_code == 401
    provider.subject = "nobody"
    refused = await second.get("/sign-in/provider?next=/runs", follow_redirects=True)
    assert (refused.status_code, "next=%2Fruns" in refused.text) == (401, True)


@on_both_databases
async def test_a_lost_group_is_a_lost_role_and_two_consoles_ask_once(sign_in, provider, store, temporal, database_url):
    li, _ = await sign_in("li", "Finance Team", "all-staff")
    stored = str(await store.read(lambda connection: connection.execute(tables.accounts.select()).all()))
    assert not any(secret in stored for secret in provider._grants)

    async def becomes(expected):
        async def look():
            return await me(li) == expected

        await store.write(pass_minutes, 5)
        await eventually(look)

    async with running(temporal, database_url=database_url):
        provider.people["li"]["groups"] = ["all-staff"]
        await becomes({"name": "li", "roles": ["staff"]})
        provider.people["li"]["groups"] = ["Finance Team"]
        await becomes({"name": "li", "roles": ["finance"]})
        del provider.people["li"]
        await becomes(None)
    assert provider.refreshes == 3


async def test_roles_outlast_a_short_outage_and_lapse_in_a_long_one(sign_in, provider, store, caplog):
    li, _ = await sign_in("li", "Finance Team")
    _, secret = await store.write(accounts.issue, "li")
    provider.is_down = True
    await store.write(pass_minutes, 14)
    await eventually(lambda: "did not renew" in caplog.text)
    assert (await me(li))["roles"] == ["finance"]
    await store.write(pass_minutes, 1)
    assert (await me(li), await store.read(accounts.holder, secret)) == (None, None)
    assert (await store.read(accounts.find, "li")).roles == []
    provider.is_down = False
    await store.write(pass_minutes, 1)
    assert (await eventually(lambda: me(li)))["roles"] == ["finance"]


async def test_moving_to_another_tenant_ends_the_sessions_in_the_first(sign_in):
    before, _ = await sign_in("li", "acme-money")
    after, _ = await sign_in("li", "all-staff")
    assert (await me(before), await me(after)) == (None, {"name": "li", "roles": ["staff"]})


async def test_an_account_that_nobody_uses_is_not_renewed(store):
    await store.write(provided_accounts.enter, accounts.person("li", []), "s1", "sealed")
    await store.write(pass_minutes, 5)
    assert await store.write(provided_accounts.take_due, 5) == []
    await store.write(accounts.new_session, "li", "", time.time() + 60)
    assert [len(await store.write(provided_accounts.take_due, 5)) for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    ("member_of", "expected"),
    [("admin, Finance Team", {"roles": ["finance"]}), ("acme-money", {"roles": ["finance"], "tenant": "acme"})],
)
async def test_a_proxy_s_groups_are_mapped_in_the_same_way(temporal, database_url, monkeypatch, member_of, expected):
    monkeypatch.setenv("SURECALL_CONSOLE_TRUSTED_PROXIES", "127.0.0.1")
    monkeypatch.setenv("SURECALL_CONSOLE_ROLES_HEADER", "X-Groups")
    async with running(temporal, database_url=database_url) as console, httpx.AsyncClient(trust_env=False) as client:
        client.headers["X-Forwarded-User"] = "li"
        answer = await client.get(f"{console.url}/api/me", headers={"X-Groups": member_of})
        assert answer.json() == {"name": "li", **expected}
        assert (await client.get(f"{console.url}/api/me", headers={"X-Groups": "admin"})).status_code == 403


@pytest.mark.parametrize(
    "setting",
    ["a=x,a=y@t", "\ufeff a = x ;\r\n\r\na=y @ t,", "a=x，a=y@t", '{"a": ["x", "y@t"]}', '{"a": "x", "a": "y@t"}'],
)
def test_the_roles_may_be_written_in_several_ways(setting):
    assert groups.parse(setting) == {"a": [("x", None), ("y", "t")]}


def test_with_no_tenants_someone_in_no_mapped_group_has_no_role():
    grants = groups.parse('{"cn=money,dc=shop": "finance"}')
    assert (groups.tenant_of(grants, ["admin"]), groups.roles_of(grants, ["admin"], "")) == ("", [])


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        *(("ROLES", each, "GROUP=ROLE") for each in ("finance", "a:b", "a=", "=b", "cn=a=b", "{", '{"a": 1}', "[]")),
        ("CLIENT_SECRET", "", "is needed"),
        ("ISSUER", "", "is needed"),
        ("ISSUER", "http://login.shop.example", "https://"),
        ("ISSUER", "login.shop.example", "https://"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, name, value, said):
    monkeypatch.setenv(f"SURECALL_OIDC_{name}", value)
    with pytest.raises(SurecallError, match=f"SURECALL_OIDC_{name}: .*{said}"):
        read_settings()


async def test_a_missing_library_and_a_wrong_issuer_are_named(monkeypatch, provider):
    assert await provider_of(read_settings()).check() == provider.url
    monkeypatch.setenv("SURECALL_OIDC_ISSUER", f"{provider.url}/other")
    with pytest.raises(SurecallError, match="SURECALL_OIDC_ISSUER does not answer"):
        await provider_of(read_settings()).check()
    monkeypatch.setitem(sys.modules, "surecall.console.oidc", None)
    with pytest.raises(SurecallError, match="`oidc` extra"):
        provider_of(read_settings())


def test_each_refusal_is_in_chinese():
    assert {oidc.FAILED, oidc.NO_NAME, oidc.NAME_TAKEN, groups.NO_TENANT} <= CHINESE.keys()
