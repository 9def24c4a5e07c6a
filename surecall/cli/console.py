"""`surecall console`, and `surecall accounts` for the people who sign in to it."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

import typer
from sqlalchemy import Connection

from surecall.cli.connection import connect, explained
from surecall.cli.options import split_roles
from surecall.cli.output import AsJson, note, say, say_json, say_table
from surecall.cli.tenants import AllTenants, Tenant, scope
from surecall.protocol.errors import SurecallError
from surecall.store import accounts
from surecall.store.accounts import Person, Purpose
from surecall.store.tenants import TenantStore

T = TypeVar("T")

Name = Annotated[str, typer.Argument(help="As services give it in a run's `user`.")]
Roles = Annotated[list[str] | None, typer.Option("--role", help="May be repeated, or hold several with commas.")]
Days = Annotated[int | None, typer.Option(min=1, max=36500, help="Let the token expire after this many days.")]
For = Annotated[Purpose, typer.Option("--for", help="An agent's token cannot decide a call, or sign in.")]

account_commands = typer.Typer(
    help="Manage who can sign in to the console.", no_args_is_help=True, rich_markup_mode=None
)


async def console(
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8800,
    host: Annotated[str, typer.Option(help="To listen on. Other names need SURECALL_CONSOLE_URL.")] = "127.0.0.1",
) -> None:
    """Serve the web console, until stopped. People use single sign-on, or a token from `surecall accounts add`."""
    from surecall.console import running

    async with running(await connect(), port=port, host=host) as served:
        say(f"The console is at {served.url}")
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()


@account_commands.command()
def add(
    name: Name,
    roles: Roles = None,
    days: Days = None,
    purpose: For = "person",
    tenant: Tenant = "",
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="For the operator's own staff.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make an account, and print its first token."""
    person = _person(name, roles, scope(tenant, all_tenants))

    def make(connection: Connection) -> tuple[str, str]:
        accounts.add(connection, person)
        return accounts.issue(connection, person.name, days and days * 86400, purpose)

    _show_token(person.name, *_in_store(tenant, make), as_json)


@account_commands.command()
def token(name: Name, days: Days = None, purpose: For = "person", tenant: Tenant = "", as_json: AsJson = False) -> None:
    """Print a further token for an account."""
    issued = _in_store(tenant, lambda connection: accounts.issue(connection, name, days and days * 86400, purpose))
    _show_token(name, *issued, as_json)


@account_commands.command("list")
def list_accounts(tenant: Tenant = "", all_tenants: AllTenants = False, as_json: AsJson = False) -> None:
    """List the accounts, their roles, their tokens' ids and who they are in chat services."""

    def with_links(connection: Connection) -> list[tuple[Person, list[accounts.Token], dict[str, str]]]:
        found = accounts.everyone(connection)
        return [(person, tokens, accounts.members(connection, person.name, person.tenant)) for person, tokens in found]

    listed = [
        {
            **person.model_dump(exclude={"purpose"}),
            "links": links,
            "tokens": [
                {"id": each.id, "for": each.purpose, "created": _day(each.created_at), "expires": _day(each.expires_at)}
                for each in tokens
            ],
        }
        for person, tokens, links in _in_store(scope(tenant, all_tenants), with_links)
    ]
    if as_json:
        say_json(listed)
    elif listed:
        rows = (
            (
                each["name"],
                ", ".join(each["roles"]),
                token.get("id", ""),
                token.get("for", ""),
                token.get("expires") or "",
                " ".join(f"{service}:{member}" for service, member in each["links"].items()),
                _tenant_cell(each),
            )
            for each in listed
            for token in each["tokens"] or [{}]
        )
        say_table(("NAME", "ROLES", "TOKEN", "FOR", "EXPIRES", "LINKS", "TENANT"), *rows)
    else:
        say("There are no accounts. Make one with `surecall accounts add NAME --role ROLE`.")


@account_commands.command("roles")
def set_roles(name: Name, roles: Roles = None, tenant: Tenant = "") -> None:
    """Replace an account's roles."""
    person = _person(name, roles, tenant)
    _in_store(tenant, lambda connection: accounts.set_roles(connection, person))
    say(f"The roles of {person.name} are now: {', '.join(person.roles) or 'none'}.")


@account_commands.command()
def link(
    name: Name,
    slack: Annotated[str | None, typer.Option(help='Their member id, such as U012AB3CD, or "" for none.')] = None,
    dingtalk: Annotated[str | None, typer.Option(help='Their user id in your company, or "" for none.')] = None,
    tenant: Tenant = "",
) -> None:
    """Say who an account is in a chat service, so that their clicks on a card count."""
    given = {service: it.strip() for service, it in {"slack": slack, "dingtalk": dingtalk}.items() if it is not None}
    if not given:
        raise SurecallError("give --slack ID or --dingtalk ID")
    if not re.fullmatch(r"([UW][A-Z0-9]{1,30})?", given.get("slack", "")):
        raise SurecallError('--slack takes a member id, such as U012AB3CD: in their profile, choose "Copy member ID"')
    if not re.fullmatch(r"[!-~]{0,64}", given.get("dingtalk", "")):
        raise SurecallError("--dingtalk takes a user id, as the contacts in DingTalk's admin console show it")

    def save(connection: Connection) -> None:
        for service, member in given.items():
            accounts.link(connection, name, service, member)

    _in_store(tenant, save)
    for service, member in given.items():
        say(f"In {service}, {name} is {member or 'now nobody'}.")


@account_commands.command()
def revoke(
    name: Name,
    token_id: Annotated[str | None, typer.Argument(help="Leave it out for all.")] = None,
    tenant: Tenant = "",
) -> None:
    """Revoke an account's tokens, and sign out the browsers that used them."""
    _in_store(tenant, lambda connection: accounts.revoke(connection, name, token_id))
    say(f"Revoked the token {token_id} of {name}." if token_id else f"Revoked every token of {name}.")


@account_commands.command()
def remove(name: Name, tenant: Tenant = "") -> None:
    """Delete an account and its tokens. Its decisions stay in the audit."""
    _in_store(tenant, lambda connection: accounts.remove(connection, name))
    say(f"Removed {name}.")


def _person(name: str, roles: list[str] | None, tenant: str | None) -> Person:
    return accounts.person(name, split_roles(roles), tenant or "", all_tenants=tenant is None)


def _tenant_cell(account: dict[str, Any]) -> str:
    return "(all tenants)" if account["all_tenants"] else account["tenant"]


def _in_store(tenant: str | None, work: Callable[[Connection], T]) -> T:
    async def run() -> T:
        async with TenantStore.open(tenant) as store:
            return await store.write(work)

    with explained():
        return asyncio.run(run())


def _show_token(name: str, token_id: str, secret: str, as_json: bool) -> None:
    if as_json:
        say_json({"name": name, "token_id": token_id, "token": secret})
    else:
        note(f"Token {token_id} for {name}. It is stored hashed, so it cannot be shown again:")
        say(secret)


def _day(seconds: float) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).date().isoformat() if seconds else None
