"""The console's accounts and their tokens. Only a token's hash is stored."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ValidationError, field_validator
from sqlalchemy import ColumnElement, Connection, Select, select

from surecall._utils.text import encodable, fold
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import Name, Roles, Tenant, explain
from surecall.store.database import insert_new
from surecall.store.tables import accounts, links, tokens
from surecall.store.tenants import tenant_of

TOKEN_PREFIX = "surecall_"
SESSION_SECONDS = 7 * 86400

Purpose = Literal["person", "agent"]


class Person(BaseModel):
    name: Name
    roles: Roles
    tenant: Tenant = ""
    all_tenants: bool = False  # for the operator's staff, whose accounts are in the default tenant
    purpose: Purpose = "person"  # of the token that was shown. An agent acts in the person's name, but decides nothing

    @field_validator("name", "roles")
    @classmethod
    def _is_readable(cls, value: str | list[str]) -> str | list[str]:
        if not "".join(value).isprintable():
            raise ValueError("it has a control or invisible character")
        return value

    def is_user(self, name: str, tenant: str) -> bool:
        """Someone of the same name in another tenant is another person, also for the operator's staff."""
        return fold(name) == fold(self.name) and tenant == self.tenant


@dataclass(frozen=True)
class Token:
    id: str
    account: str
    created_at: float
    expires_at: float
    purpose: Purpose


def person(name: str, roles: Sequence[str], tenant: str = "", all_tenants: bool = False) -> Person:
    if tenant and all_tenants:
        raise SurecallError("an account is for one tenant or for all tenants, not both")
    try:
        return Person(name=name, roles=list(roles), tenant=tenant, all_tenants=all_tenants)
    except ValidationError as error:
        raise SurecallError(f"this name, role or tenant cannot be used ({explain(error)})") from None


def new_secret() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def hashed(secret: str) -> str:
    """A secret is 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(encodable(secret).encode()).hexdigest()


def add(connection: Connection, new: Person) -> None:
    row = {"id": account_id(new.name, new.tenant), **new.model_dump(exclude={"purpose"})}
    if not insert_new(connection, accounts, row):
        raise SurecallError(f"there is already an account {new.name}: see `surecall accounts list`")


def find(connection: Connection, name: str) -> Person | None:
    """Finds an account in the transaction's tenant. All functions here that take a name look only in that tenant."""
    row = connection.execute(select(accounts).where(accounts.c.id == account_id(name, tenant_of(connection)))).first()
    return _person(row) if row else None


def everyone(connection: Connection) -> list[tuple[Person, list[Token]]]:
    columns = (tokens.c[name] for name in Token.__annotations__)
    issued = connection.execute(select(*columns).where(~tokens.c.is_session).order_by(tokens.c.created_at)).all()
    return [
        (_person(row), [Token(*token) for token in issued if token.account == row.id])
        for row in connection.execute(select(accounts).order_by(accounts.c.tenant, accounts.c.id))
    ]


def set_roles(connection: Connection, changed: Person) -> None:
    own = (accounts.c.id == _existing(connection, changed.name), accounts.c.subject == "")
    if not connection.execute(accounts.update().where(*own).values(roles=changed.roles)).rowcount:
        raise SurecallError(f"{changed.name} uses single sign-on: change their groups, or SURECALL_OIDC_ROLES")


def remove(connection: Connection, name: str) -> None:
    account = _existing(connection, name)
    connection.execute(tokens.delete().where(tokens.c.account == account))
    connection.execute(links.delete().where(links.c.account == account))
    connection.execute(accounts.delete().where(accounts.c.id == account))


def link(connection: Connection, name: str, service: str, member: str) -> None:
    """An empty `member` removes the link. In a tenant, a member has one account, or they could vote twice."""
    account = _existing(connection, name)
    connection.execute(links.delete().where(links.c.account == account, links.c.service == service))
    if other := connection.execute(_linked(service, member).where(accounts.c.tenant == tenant_of(connection))).first():
        raise SurecallError(f'{member} is linked to {other.name}: first give that account --{service} ""')
    if member:
        connection.execute(links.insert(), {"account": account, "service": service, "member": member})


def members(connection: Connection, name: str, tenant: str) -> dict[str, str]:
    """An account's id in each service."""
    query = select(links.c.service, links.c.member).where(links.c.account == account_id(name, tenant))
    return dict(connection.execute(query).all())


def linked(connection: Connection, service: str, member: str, tenant: str) -> tuple[Person | None, bool]:
    """Who a member is for a tenant's calls, and whether they must first sign in again."""
    query = _linked(service, member).where((accounts.c.tenant == tenant) | accounts.c.all_tenants)
    row = connection.execute(query.order_by(accounts.c.all_tenants)).first()
    return (_person(row), False) if row and not _has_lapsed(row) else (None, row is not None)


def _linked(service: str, member: str) -> Select[Any]:
    query = select(accounts).join(links, links.c.account == accounts.c.id)
    return query.where(links.c.service == service, links.c.member == member)


def issue(
    connection: Connection, name: str, seconds: float | None = None, purpose: Purpose = "person"
) -> tuple[str, str]:
    """A new token's id and its secret."""
    token_id, expires_at = secrets.token_hex(6), time.time() + seconds if seconds else 0
    return token_id, _insert(connection, token_id, _existing(connection, name), expires_at, purpose=purpose)


def revoke(connection: Connection, name: str, token_id: str | None = None) -> None:
    """One token or all of an account's, with the sessions that they opened."""
    which = [tokens.c.account == _existing(connection, name)]
    which += [] if token_id is None else [tokens.c.id == token_id]
    if not connection.execute(tokens.delete().where(*which)).rowcount and token_id is not None:
        raise SurecallError(f"{name} has no token with that id: see `surecall accounts list`")


def holder(connection: Connection, secret: str) -> Person | None:
    """Returns the person to whom a token or a browser session belongs."""
    query = select(accounts, tokens.c.purpose).join(tokens, tokens.c.account == accounts.c.id).where(_valid(secret))
    row = connection.execute(query).first()
    return _person(row) if row and not _has_lapsed(row) else None


def give_to_agent(connection: Connection, secret: str) -> Person | None:
    """Makes a token an agent's for good, and signs out the browsers that used it. Returns its holder."""
    given = tokens.update().where(_valid(secret), ~tokens.c.is_session).values(purpose="agent")
    if (token_id := connection.execute(given.returning(tokens.c.id)).scalar()) is None:
        return None
    connection.execute(tokens.delete().where(tokens.c.id == token_id, tokens.c.is_session))
    return holder(connection, secret)


def open_session(connection: Connection, secret: str) -> str | None:
    """Exchanges a token for a browser session, so that signing out can end the session and leave the token valid."""
    which = (_valid(secret), ~tokens.c.is_session, tokens.c.purpose == "person")
    token = connection.execute(select(tokens).where(*which).with_for_update()).first()
    is_held = token and holder(connection, secret)
    return new_session(connection, token.account, token.id, token.expires_at) if token and is_held else None


def new_session(connection: Connection, account: str, token_id: str = "", at_most_until: float = 0) -> str:
    now = time.time()
    connection.execute(
        tokens.delete().where(tokens.c.account == account, tokens.c.is_session, tokens.c.expires_at < now)
    )
    expires_at = min(now + SESSION_SECONDS, at_most_until or float("inf"))
    return _insert(connection, token_id, account, expires_at, is_session=True)


def close_session(connection: Connection, secret: str) -> None:
    connection.execute(tokens.delete().where(tokens.c.hash == hashed(secret), tokens.c.is_session))


def _valid(secret: str) -> ColumnElement[bool]:
    return (tokens.c.hash == hashed(secret)) & ((tokens.c.expires_at == 0) | (tokens.c.expires_at > time.time()))


def _insert(connection: Connection, token_id: str, account: str, expires_at: float, **columns: Any) -> str:
    secret = new_secret()
    row = {"id": token_id, "account": account, "is_session": False, "expires_at": expires_at, **columns}
    insert_new(connection, tokens, {**row, "hash": hashed(secret), "created_at": time.time()})
    return secret


def _existing(connection: Connection, name: str) -> str:
    if find(connection, name) is None:
        raise SurecallError(f"there is no account {name}: see `surecall accounts list`")
    return account_id(name, tenant_of(connection))


def account_id(name: str, tenant: str) -> str:
    """Builds the id by which tokens name their account. Neither part can contain a line break."""
    return f"{tenant}\n{fold(name)}" if tenant else fold(name)


def _has_lapsed(row: Any) -> bool:
    """Whether its roles come from an OpenID provider that has not confirmed them lately."""
    return bool(row.subject and row.roles_until < time.time())


def _person(row: Any) -> Person:
    found = Person.model_validate(row, from_attributes=True)
    return found.model_copy(update={"roles": [], "all_tenants": False}) if _has_lapsed(row) else found
