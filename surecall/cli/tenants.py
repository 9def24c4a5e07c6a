"""Which tenant a command is for. With no flag it is the default one, so nothing crosses tenants by accident."""

import shlex
from typing import Annotated

import typer
from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, select

from surecall.cli.output import note
from surecall.protocol import payloads
from surecall.protocol.errors import SurecallError
from surecall.store.tables import runs
from surecall.store.tenants import TenantStore


def checked(tenant: str | None) -> str | None:
    try:
        return tenant and TypeAdapter[str](payloads.Tenant).validate_python(tenant)
    except ValidationError:
        raise typer.BadParameter("a tenant's name has at most 256 characters, and no control character") from None


Tenant = Annotated[str, typer.Option(callback=checked, help="The tenant, spelt exactly. Left out, the default one.")]
AllTenants = Annotated[bool, typer.Option("--all-tenants", help="Cover every tenant.")]


def scope(tenant: str, all_tenants: bool) -> str | None:
    if tenant and all_tenants:
        raise SurecallError("give either --tenant or --all-tenants")
    return None if all_tenants else tenant


def flag(tenant: str) -> str:
    """The --tenant flag, for a command that is printed for the user to copy."""
    return f" --tenant {shlex.quote(tenant)}" if tenant else ""


def place(store: TenantStore) -> str:
    return f"{store.location}, for the tenant {store.tenant}" if store.tenant else store.location


def not_found(store: TenantStore, what: str, listing: str) -> SurecallError:
    """The error is the same whether the thing belongs to another tenant or does not exist."""
    return SurecallError(
        f"{what} in {place(store)}: see `surecall {listing}{flag(store.tenant or '')}`, "
        "and check --tenant and SURECALL_DATABASE_URL"
    )


async def mention_other_tenants(tenant: str | None) -> None:
    """Warns when a command covers only the default tenant of a store that has others."""
    if tenant == "":
        async with TenantStore.open(None) as store:
            if await store.read(_has_tenants):
                note("This covers the default tenant only. For the others, give --tenant or --all-tenants.")


def _has_tenants(connection: Connection) -> bool:
    return connection.execute(select(runs.c.id).where(runs.c.tenant > "").limit(1)).first() is not None
