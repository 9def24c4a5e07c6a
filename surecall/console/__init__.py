"""The web console, where people decide the calls that wait for them. Importing this loads no web framework."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from temporalio.client import Client

__all__ = ["Console", "running"]


@dataclass(frozen=True)
class Console:
    url: str
    sign_in_url: str = field(repr=False)


def running(
    temporal: "Client",
    *,
    port: int = 0,
    host: str = "127.0.0.1",
    database_url: str | None = None,
    sign_in: tuple[str, Sequence[str]] | None = None,
    tenant: str | None = "",
    agents: Sequence[str] = (),
) -> AbstractAsyncContextManager[Console]:
    """Serves in the caller's event loop, and leaves its signal handlers alone.

    With `sign_in`, a name and its roles, `sign_in_url` signs that person in until the console stops. No account is
    stored for them. They belong to `tenant`, and None lets them see all tenants. Without `sign_in`,
    `sign_in_url` is the page that asks for a token.

    People may talk to `agents`, and to those that `SURECALL_CONSOLE_AGENTS` names.
    """
    from surecall.console.server import serving
    from surecall.store.accounts import person

    guest = person(*sign_in, tenant or "", all_tenants=tenant is None) if sign_in else None
    return serving(temporal, host, port, database_url, guest, agents)
