"""What every request can reach: the store, Temporal and the console's settings."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

from fastapi import Depends, Request
from pydantic import HttpUrl, IPvAnyNetwork, ValidationError, field_validator
from pydantic_settings import NoDecode
from temporalio.client import Client

from surecall._utils.settings import Settings
from surecall.protocol.errors import SurecallError
from surecall.store.accounts import Person
from surecall.store.tenants import TenantStore


class ConsoleSettings(Settings):
    console_trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode] = []
    console_agents: Annotated[list[str], NoDecode] = []  # those that people may talk to
    console_user_header: str = "X-Forwarded-User"
    console_roles_header: str | None = None  # unless it is named, a proxy might pass on a visitor's own
    console_tenant_header: str | None = None

    @field_validator("console_trusted_proxies", "console_agents", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return re.findall(r"[^,;\s]+", value) if isinstance(value, str) else value

    @field_validator("console_url")
    @classmethod
    def _as_origin(cls, value: str | None) -> str | None:
        """As a browser spells it."""
        if value is None:
            return None
        url = HttpUrl(value)
        if url.path != "/" or url.query or url.fragment or url.username:
            raise ValueError("give the console a host of its own, with no path, such as https://approve.example.com")
        return str(url).removesuffix("/")


def read_settings() -> ConsoleSettings:
    try:
        return ConsoleSettings()
    except ValidationError as error:
        problem = error.errors()[0]
        name, cause = str(problem["loc"][0]).upper(), problem["msg"].removeprefix("Value error, ")
        raise SurecallError(f"SURECALL_{name}: {cause}") from None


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

    @property
    def cookie(self) -> str:
        """Cookies ignore ports, and two consoles may share a host."""
        return f"surecall_session_{urlsplit(self.url).port}"

    def temporal_link(self, workflow_id: str) -> str | None:
        if not (ui := self.settings.temporal_ui_url):
            return None
        namespace, workflow = quote(self.temporal.namespace, safe=""), quote(workflow_id, safe="")
        return f"{ui.rstrip('/')}/namespaces/{namespace}/workflows/{workflow}"


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


ThisSite = Annotated[Site, Depends(_site)]
