"""The console's accounts and their tokens. Only a token's hash is stored."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError, field_validator
from sqlalchemy import ColumnElement, Connection, select

from surecall._utils.text import encodable, fold
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import Name, Roles, Tenant, explain
from surecall.store.database import insert_new
from surecall.store.tables import accounts, tokens
from surecall.store.tenants import tenant_of

TOKEN_PREFIX = "surecall_"
SESSION_SECONDS = 7 * 86400


class Person(BaseModel):
    name: Name
    roles: Roles
    tenant: Tenant = ""
    all_tenants: bool = False  # for the operator's staff, whose accounts are in the default tenant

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
    if not insert_new(connection, accounts, {"id": _id(new.name, new.tenant), **new.model_dump()}):
        raise SurecallError(f"there is already an account {new.name}: see `surecall accounts list`")


def find(connection: Connection, name: str) -> Person | None:
    """Finds an account in the transaction's tenant. All functions here that take a name look only in that tenant."""
    return _get(connection, _id(name, tenant_of(connection)))


def everyone(connection: Connection) -> list[tuple[Person, list[Token]]]:
    columns = (tokens.c[name] for name in Token.__annotations__)
    issued = connection.execute(select(*columns).where(~tokens.c.is_session).order_by(tokens.c.created_at)).all()
    return [
        (_person(row), [Token(*token) for token in issued if token.account == row.id])
        for row in connection.execute(select(accounts).order_by(accounts.c.tenant, accounts.c.id))
    ]


def set_roles(connection: Connection, changed: Person) -> None:
    account = _existing(connection, changed.name)
    connection.execute(accounts.update().where(accounts.c.id == account).values(roles=changed.roles))


def remove(connection: Connection, name: str) -> None:
    account = _existing(connection, name)
    connection.execute(tokens.delete().where(tokens.c.account == account))
    connection.execute(accounts.delete().where(accounts.c.id == account))


def issue(connection: Connection, name: str, seconds: float | None = None) -> tuple[str, str]:
    """A new token's id and its secret."""
    token_id, expires_at = secrets.token_hex(6), time.time() + seconds if seconds else 0
    return token_id, _insert(connection, token_id, _existing(connection, name), expires_at, is_session=False)


def revoke(connection: Connection, name: str, token_id: str | None = None) -> None:
    """One token or all of an account's, with the sessions that they opened."""
    which = [tokens.c.account == _existing(connection, name)]
    which += [] if token_id is None else [tokens.c.id == token_id]
    if not connection.execute(tokens.delete().where(*which)).rowcount and token_id is not None:
        raise SurecallError(f"{name} has no token with that id: see `surecall accounts list`")


def holder(connection: Connection, secret: str) -> Person | None:
    """Returns the person to whom a token or a browser session belongs."""
    account = connection.execute(select(tokens.c.account).where(_valid(secret))).scalar()
    return _get(connection, account) if account else None


def open_session(connection: Connection, secret: str) -> str | None:
    """Exchanges a token for a browser session, so that signing out can end the session and leave the token valid."""
    now = time.time()
    token = connection.execute(select(tokens).where(_valid(secret), ~tokens.c.is_session).with_for_update()).first()
    if token is None:
        return None
    mine = (tokens.c.account == token.account, tokens.c.is_session)
    connection.execute(tokens.delete().where(*mine, tokens.c.expires_at < now))
    expires_at = min(now + SESSION_SECONDS, token.expires_at or float("inf"))
    return _insert(connection, token.id, token.account, expires_at, is_session=True)


def close_session(connection: Connection, secret: str) -> None:
    connection.execute(tokens.delete().where(tokens.c.hash == hashed(secret), tokens.c.is_session))


def _valid(secret: str) -> ColumnElement[bool]:
    return (tokens.c.hash == hashed(secret)) & ((tokens.c.expires_at == 0) | (tokens.c.expires_at > time.time()))


def _insert(connection: Connection, token_id: str, account: str, expires_at: float, *, is_session: bool) -> str:
    secret = new_secret()
    row = {"id": token_id, "account": account, "is_session": is_session, "expires_at": expires_at}
    insert_new(connection, tokens, {**row, "hash": hashed(secret), "created_at": time.time()})
    return secret


def _existing(connection: Connection, name: str) -> str:
    if find(connection, name) is None:
        raise SurecallError(f"there is no account {name}: see `surecall accounts list`")
    return _id(name, tenant_of(connection))


def _id(name: str, tenant: str) -> str:
    """Builds the id by which tokens name their account. Neither part can contain a line break."""
    return f"{tenant}\n{fold(name)}" if tenant else fold(name)


def _get(connection: Connection, account: str) -> Person | None:
    row = connection.execute(select(accounts).where(accounts.c.id == account)).first()
    return _person(row) if row else None


def _person(row: object) -> Person:
    return Person.model_validate(row, from_attributes=True)
