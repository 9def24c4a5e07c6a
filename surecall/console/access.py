"""Who is asking, and what they may see and decide."""

import hmac
import ipaddress
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import Connection

from surecall._utils.text import fold
from surecall.console import groups
from surecall.console.site import Site, ThisSite
from surecall.core import voting
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import Waiting
from surecall.store import accounts, pauses, readers, recipients, runs
from surecall.store.accounts import Person
from surecall.store.pauses import Pause
from surecall.store.runs import StoredRun
from surecall.store.tenants import TenantStore

AGENTS_TOKEN = "This token belongs to an agent. A person needs one of their own, from: surecall accounts token"

_BEARER = HTTPBearer(auto_error=False, description="A token from `surecall accounts`.")


@dataclass(frozen=True)
class Actor:
    """A person who is known, by a login or by a linked chat account."""

    site: Site
    person: Person

    @property
    def store(self) -> TenantStore:
        """Holds nothing of the tenants that the person may not see."""
        everything = self.site.all_tenants
        return everything if self.person.all_tenants else everything.within(self.person.tenant)

    def require(self, role: str) -> None:
        if not has_role(self.person, role):
            raise HTTPException(403, f"This needs the role {role}.")

    async def pauses(self) -> list[Pause]:
        """Those that stop this person's tenant. Of the operator's own, a tenant sees neither author nor reason."""
        found = await self.site.all_tenants.read(pauses.current)
        if self.person.all_tenants:
            return found
        own = [each for each in found if each.tenant == self.person.tenant]
        return own + [
            Pause(each.agent, each.tool, operator=pauses.BEHIND if each.operator == pauses.BEHIND else "", at=each.at)
            for each in found
            if each.tenant is None
        ]


@dataclass(frozen=True)
class Visit(Actor):
    """One request of a person who is signed in."""

    request: Request


async def signed_in(
    request: Request, site: ThisSite, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> Visit:
    person = await _named_by_proxy(request, site)
    request.state.by_proxy = person is not None
    if person is None and (secret := bearer.credentials if bearer else request.cookies.get(site.cookie)):
        person = guest_with(site, secret) or await site.all_tenants.read(accounts.holder, secret)
    if person is None:
        raise HTTPException(401, "Sign in, or send a valid token.", {"WWW-Authenticate": "Bearer"})
    if not request.url.path.startswith("/api/"):
        require_person(person)
    request.state.person = person
    return Visit(site, person, request)


SignedIn = Annotated[Visit, Depends(signed_in)]


def require_person(person: Person) -> None:
    if person.purpose != "person":
        raise HTTPException(403, AGENTS_TOKEN)


def guest_with(site: Site, key: str) -> Person | None:
    guest = site.guest
    return guest.person if guest and hmac.compare_digest(accounts.hashed(key), accounts.hashed(guest.key)) else None


async def _named_by_proxy(request: Request, site: Site) -> Person | None:
    """The person whom a trusted proxy names."""
    settings = site.settings
    peer = request.client and ipaddress.ip_address(request.client.host)
    if not peer or not any(peer in network for network in settings.console_trusted_proxies):
        return None
    if not (name := _header(request, settings.console_user_header).strip()):
        return None
    tenant_header = settings.console_tenant_header
    if tenant_header and tenant_header not in request.headers:
        raise HTTPException(400, f"The proxy must send the header {tenant_header}, empty for the default tenant.")
    tenant, roles_header = _header(request, tenant_header) if tenant_header else "", settings.console_roles_header
    account = await site.all_tenants.within(tenant).read(accounts.find, name)
    roles, all_tenants = (account.roles, account.all_tenants) if account else ([], False)
    try:
        if roles_header:
            member_of = [group.strip() for group in _header(request, roles_header).split(",")]
            if not tenant_header and (found := groups.tenant_of(settings.oidc_roles, member_of)) != "":
                if found is None:
                    raise HTTPException(403, groups.NO_TENANT)
                return groups.person(settings.oidc_roles, name, member_of, found)
            roles = groups.roles_of(settings.oidc_roles, member_of, tenant)
        return accounts.person(name, roles, tenant, all_tenants)
    except SurecallError as error:
        raise HTTPException(400, f"The proxy's headers are refused: {error}.") from None


def _header(request: Request, name: str) -> str:
    first, *others = request.headers.getlist(name) or [""]
    if others:  # one of them may be the visitor's own
        raise HTTPException(400, f"The proxy must replace the header {name}, not add to it.")
    return first.encode("latin-1").decode(errors="surrogateescape")


def has_role(person: Person, role: str) -> bool:
    return role in map(fold, person.roles)


def may_decide(person: Person, call: Waiting) -> bool:
    if person.purpose != "person":
        return False
    asked = recipients.of_call(call, call.user)
    if recipients.of_user(person.name) in asked and person.tenant == call.tenant:
        return True
    if call.confirmer and fold(call.confirmer) == fold(person.name):  # the run would take a namesake for its user
        return False
    is_asked = not asked.isdisjoint(recipients.of_roles(person.roles))
    return is_asked and not voting.unentitled_to(call, person.name, person.roles, call.user)


def may_object(person: Person, call: Waiting) -> bool:
    """Someone whose part of several approvals is complete can still reject or edit the call."""
    is_namesake = fold(person.name) == fold(call.user) and person.tenant != call.tenant
    return may_decide(person, call) or (
        not is_namesake and voting.may_object(call, person.name, person.roles, call.user)
    )


def readable_run(connection: Connection, person: Person, name: str) -> StoredRun | None:
    run = runs.find(connection, name)
    return run if run and readers.may_read(connection, person, run) else None
