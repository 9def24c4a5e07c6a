"""What every request can reach: the store, Temporal and the console's settings."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote, urlsplit

from fastapi import Depends, Request
from temporalio.client import Client

from surecall._utils.extras import needs_extra
from surecall.console.settings import ConsoleSettings
from surecall.store.accounts import Person
from surecall.store.tenants import TenantStore

if TYPE_CHECKING:
    from surecall.console.oidc import Provider


@dataclass(frozen=True)
class Guest:
    """Someone with no account, whom `key` signs in while this console runs."""

    person: Person
    key: str = field(repr=False)


@dataclass(frozen=True)
class Site:
    all_tenants: TenantStore  # for signing in; a page reads through its `Visit`
    temporal: Client
    settings: ConsoleSettings
    url: str  # where it listens
    guest: Guest | None = None
    provider: "Provider | None" = None

    @property
    def public_url(self) -> str:
        return self.settings.console_url or self.url

    @property
    def cookie(self) -> str:
        """Cookies ignore ports, and two consoles may share a host."""
        return f"surecall_session_{urlsplit(self.url).port}"

    def temporal_link(self, workflow_id: str) -> str | None:
        if not (ui := self.settings.temporal_ui_url):
            return None
        namespace, workflow = quote(self.temporal.namespace, safe=""), quote(workflow_id, safe="")
        return f"{ui.rstrip('/')}/namespaces/{namespace}/workflows/{workflow}"


def provider_of(settings: ConsoleSettings) -> "Provider | None":
    if not settings.oidc_issuer:
        return None
    with needs_extra("oidc", "Single sign-on"):
        from surecall.console.oidc import Provider
    return Provider(settings)


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


ThisSite = Annotated[Site, Depends(_site)]
