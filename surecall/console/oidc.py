"""Asking an OpenID provider who someone is: at sign-in, and again every few minutes while the account is in use."""

import asyncio
import base64
import contextlib
import hmac
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth, OAuthError
from cryptography.fernet import Fernet, InvalidToken

from surecall._utils.text import digest
from surecall.console import groups
from surecall.console.settings import ConsoleSettings
from surecall.protocol.errors import SurecallError
from surecall.store import accounts, provided_accounts
from surecall.store.accounts import Person
from surecall.store.provided_accounts import Renewal
from surecall.store.tenants import TenantStore
from surecall.toolkit.web import LOOPBACK

_FAILURES = (AuthlibBaseError, httpx2.HTTPError, ValueError, KeyError)
PAUSE_SECONDS = 5
_SCOPES = ("profile", "email", "groups", "offline_access")
_AT_ONCE = 20

FAILED = "Single sign-on did not work just now. Try again. The console's log has the cause."
NO_NAME = "Your company's sign-in gave no name that can be used. Tell whoever runs Surecall."
NAME_TAKEN = "Your name has changed, or was someone else's. Whoever runs Surecall must remove the old account."

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        _log.warning("Single sign-on failed: %r", error)
        raise SurecallError(FAILED) from None


class Provider:
    def __init__(self, settings: ConsoleSettings) -> None:
        self._settings, issuer, secret = settings, str(settings.oidc_issuer), str(settings.oidc_client_secret)
        is_local = httpx2.URL(issuer).host in LOOPBACK
        self._client: Any = OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=secret,
            server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"code_challenge_method": "S256", "timeout": 10, "trust_env": not is_local},
        )
        self._cipher = Fernet(base64.urlsafe_b64encode(hmac.digest(secret.encode(), b"refresh tokens", "sha256")))

    async def check(self) -> str:
        """For `surecall doctor`."""
        try:
            return str((await self._client.load_server_metadata())["issuer"])
        except _FAILURES as error:
            raise SurecallError(f"SURECALL_OIDC_ISSUER does not answer as an OpenID provider: {error!r}") from None

    async def begin(self, callback: str) -> dict[str, str]:
        """Gives the provider's `url`, and the `state`, `nonce` and `code_verifier` that the browser must bring back."""
        with _explained():
            offered = (await self._client.load_server_metadata()).get("scopes_supported", _SCOPES)
            scope = " ".join(["openid", *(each for each in _SCOPES if each in offered)])  # some refuse an unknown one
            return dict(await self._client.create_authorization_url(callback, scope=scope))

    async def finish(
        self, store: TenantStore, callback: str, answer: Mapping[str, str], begun: Mapping[str, str]
    ) -> str:
        """Gives a browser session, or raises with a sentence for the person."""
        with _explained():
            if "error" in answer:
                raise OAuthError(answer["error"][:200], answer.get("error_description", "")[:500])
            token = await self._client.fetch_access_token(
                callback, code=answer["code"], code_verifier=begun["code_verifier"]
            )
            if (signed := await self._client.parse_id_token(token, begun["nonce"])) is None:
                raise ValueError("the provider sent no ID token")
            person = await self._person(token, signed)
        subject = f"{digest(signed['iss'])} {signed['sub']}"
        if not await store.write(provided_accounts.enter, person, subject, self._sealed(token)):
            raise SurecallError(NAME_TAKEN)
        return await store.write(accounts.new_session, accounts.account_id(person.name, person.tenant))

    async def keep_roles_current(self, store: TenantStore) -> None:
        while True:
            try:
                due = await store.write(provided_accounts.take_due, _AT_ONCE)
                await asyncio.gather(*(self._renew(store, each) for each in due))
            except Exception as error:  # the database is away. The roles lapse unless a later round gets through
                _log.warning("Roles cannot be renewed: %r", error)
                due = []
            await asyncio.sleep(0 if len(due) == _AT_ONCE else PAUSE_SECONDS)

    async def _renew(self, store: TenantStore, due: Renewal) -> None:
        try:
            earlier = self._cipher.decrypt(due.refresh_token).decode()
            token = await self._client.fetch_access_token(grant_type="refresh_token", refresh_token=earlier)
            await store.write(provided_accounts.keep_token, due.id, self._sealed(token) or due.refresh_token)
            subject = due.subject.partition(" ")[2]
            signed = await self._client.parse_id_token(token, None) or {"sub": subject}
            if signed["sub"] != subject:
                raise SurecallError(NAME_TAKEN)
            await store.write(provided_accounts.confirm, due.id, await self._person(token, signed))
        except (SurecallError, InvalidToken, *_FAILURES) as error:
            is_refused = isinstance(error, OAuthError) and error.error == "invalid_grant"
            if is_refused or isinstance(error, SurecallError | InvalidToken):
                await store.write(provided_accounts.end, due.id)
            else:
                _log.warning("The OpenID provider did not renew an account's roles: %r", error)

    def _sealed(self, token: Mapping[str, Any]) -> str:
        return self._cipher.encrypt(each.encode()).decode() if (each := token.get("refresh_token")) else ""

    async def _person(self, token: Mapping[str, Any], signed: Mapping[str, Any]) -> Person:
        """Some providers put the name and the groups in the ID token, and others only in the user's info."""
        settings, claims = self._settings, dict(signed)
        if "userinfo_endpoint" in await self._client.load_server_metadata():
            claims |= await self._client.userinfo(token={**token, "userinfo": signed})
        if claims.get("email_verified") in (False, "false"):
            claims.pop("email", None)
        wanted = [settings.oidc_name_claim] if settings.oidc_name_claim else ["preferred_username", "email", "sub"]
        name = next((claims[each] for each in wanted if claims.get(each)), "")
        named = claims.get(settings.oidc_groups_claim)
        member_of = [each for each in (named if isinstance(named, list) else [named]) if isinstance(each, str)]
        if (tenant := groups.tenant_of(settings.oidc_roles, member_of)) is None:
            raise SurecallError(groups.NO_TENANT)
        try:
            return groups.person(settings.oidc_roles, name, member_of, tenant)
        except SurecallError:
            raise SurecallError(NO_NAME) from None
