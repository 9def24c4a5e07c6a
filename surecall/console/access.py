"""Who is asking, and what they may see and decide."""

import hmac
import ipaddress
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import Connection

from surecall._utils.text import fold
from surecall.console.site import Site, ThisSite
from surecall.guards.voting import unentitled
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import Waiting
from surecall.store import accounts, audiences, inbox, runs
from surecall.store.accounts import Person
from surecall.store.runs import StoredRun

AUDITOR = "auditor"
_BEARER = HTTPBearer(auto_error=False, description="A token from `surecall accounts`.")


async def _signed_in(
    request: Request, site: ThisSite, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> Person:
    person = await _named_by_proxy(request, site)
    request.state.by_proxy = person is not None
    if person is None and (secret := bearer.credentials if bearer else request.cookies.get(site.cookie)):
        person = guest_with(site, secret) or await site.store.read(accounts.holder, secret)
    if person is None:
        raise HTTPException(401, "Sign in, or send a valid token.", {"WWW-Authenticate": "Bearer"})
    request.state.person = person
    return person


SignedIn = Annotated[Person, Depends(_signed_in)]


def guest_with(site: Site, key: str) -> Person | None:
    guest = site.guest
    return guest.person if guest and hmac.compare_digest(accounts.hashed(key), accounts.hashed(guest.key)) else None


async def _named_by_proxy(request: Request, site: Site) -> Person | None:
    """The person whom a trusted proxy names."""
    settings = site.settings
    peer = request.client and ipaddress.ip_address(request.client.host)
    if not peer or not any(peer in network for network in settings.console_trusted_proxies):
        return None
    if not (name := _header(request, settings.console_user_header)):
        return None
    if settings.console_roles_header:
        roles = [role for role in _header(request, settings.console_roles_header).split(",") if role.strip()]
    else:
        account = await site.store.read(accounts.find, name)
        roles = account.roles if account else []
    try:
        return accounts.person(name, roles)
    except SurecallError as error:
        raise HTTPException(400, f"The proxy's headers are refused: {error}.") from None


def _header(request: Request, name: str) -> str:
    first, *others = request.headers.getlist(name) or [""]
    if others:  # one of them may be the visitor's own
        raise HTTPException(400, f"The proxy must replace the header {name}, not add to it.")
    return first.encode("latin-1").decode(errors="surrogateescape").strip()


def is_auditor(person: Person) -> bool:
    return any(fold(role) in (AUDITOR, audiences.ADMIN) for role in person.roles)


def may_decide(person: Person, call: Waiting) -> bool:
    is_asked = audiences.of_person(person.name, person.roles) & audiences.of_call(call, call.user)
    return bool(is_asked) and not unentitled(call.approvers, person.name, person.roles, call.user)


def readable_run(connection: Connection, person: Person, name: str) -> StoredRun | None:
    """A run and the agents that work for it are read as one."""
    run = runs.find(connection, name)
    if run is None or is_auditor(person) or fold(run.user) == fold(person.name):
        return run
    return run if inbox.was_asked(connection, person, run.root_id) else None
