"""Accounts whose roles come from an OpenID provider. The roles lapse unless the provider confirms them again."""

import time
from typing import NamedTuple

from sqlalchemy import Connection, select

from surecall.store.accounts import Person, account_id
from surecall.store.database import insert_new
from surecall.store.tables import accounts, links, tokens

ROLE_SECONDS = 15 * 60
_RENEW_SECONDS = 5 * 60  # which leaves ten minutes for an outage of the provider
_RETRY_SECONDS = 60


class Renewal(NamedTuple):
    id: str
    subject: str
    refresh_token: str


def enter(connection: Connection, person: Person, subject: str, refresh_token: str) -> bool:
    """Returns False if the name is another subject's, or the subject has another name: either could vote twice."""
    id = account_id(person.name, person.tenant)
    related = select(accounts).where((accounts.c.subject == subject) | (accounts.c.id == id)).with_for_update()
    rows = connection.execute(related).all()
    if any(row.subject not in ("", subject) or account_id(row.name, person.tenant) != id for row in rows):
        return False
    for row in rows:
        if row.id != id:  # the person has moved to another tenant
            end(connection, row.id)
    columns = person.model_dump(exclude={"purpose"}) | {"subject": subject, "refresh_token": refresh_token}
    if all(row.id != id for row in rows):
        return insert_new(connection, accounts, {"id": id, **columns, **_confirmed()})
    connection.execute(accounts.update().where(accounts.c.id == id), columns | _confirmed())
    return True


def take_due(connection: Connection, most: int) -> list[Renewal]:
    """Those that are in use. Each goes to one console, since a provider may take a refresh token only once."""
    now = time.time()
    is_valid = (tokens.c.expires_at == 0) | (tokens.c.expires_at > now)
    is_in_use = accounts.c.id.in_(select(tokens.c.account).where(is_valid)) | accounts.c.id.in_(select(links.c.account))
    is_due = (accounts.c.refresh_token != "", accounts.c.renew_at <= now)
    due = select(accounts.c.id).where(*is_due, is_in_use).order_by(accounts.c.renew_at).limit(most)
    taken = accounts.update().where(accounts.c.id.in_(due), *is_due).values(renew_at=now + _RETRY_SECONDS)
    return [Renewal(*row) for row in connection.execute(taken.returning(*accounts.c[Renewal._fields]))]


def keep_token(connection: Connection, id: str, refresh_token: str) -> None:
    connection.execute(accounts.update().where(accounts.c.id == id), {"refresh_token": refresh_token})


def confirm(connection: Connection, id: str, person: Person) -> None:
    if account_id(person.name, person.tenant) != id:
        end(connection, id)
    else:
        columns = person.model_dump(include={"roles", "all_tenants"}) | _confirmed()
        connection.execute(accounts.update().where(accounts.c.id == id), columns)


def end(connection: Connection, id: str) -> None:
    """Until the person signs in again, nothing counts in the account's name."""
    connection.execute(accounts.update().where(accounts.c.id == id), {"roles_until": 0, "refresh_token": ""})
    connection.execute(tokens.delete().where(tokens.c.account == id, tokens.c.is_session))


def _confirmed() -> dict[str, float]:
    return {"roles_until": time.time() + ROLE_SECONDS, "renew_at": time.time() + _RENEW_SECONDS}
