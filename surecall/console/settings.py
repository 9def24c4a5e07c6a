"""The console's settings."""

import re
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import Field, HttpUrl, IPvAnyNetwork, ValidationError, field_validator, model_validator
from pydantic_settings import NoDecode

from surecall._utils.settings import Settings, Variables
from surecall.console import groups
from surecall.protocol.errors import SurecallError
from surecall.toolkit.web import LOOPBACK

T = TypeVar("T", bound=Variables)

_NEEDED = "this setting is needed too"
_PROVIDER = ("oidc_issuer", "oidc_client_id", "oidc_client_secret")


class ConsoleSettings(Settings):
    console_trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode] = []  # those that sign people in
    console_agents: Annotated[list[str], NoDecode] = []  # those that people may talk to
    console_user_header: str = "X-Forwarded-User"  # where a trusted proxy puts the name
    console_roles_header: str | None = None  # unless it is named, a proxy might pass on a visitor's own
    console_tenant_header: str | None = None  # if it is named, a request without it is refused
    oidc_issuer: str | None = None  # switches single sign-on on
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = Field(default=None, repr=False)
    oidc_roles: Annotated[dict[str, list[groups.Grant]], NoDecode] = {}  # as in money-team=finance, sre=admin
    oidc_name_claim: str | None = None  # None takes preferred_username, or else email or sub
    oidc_groups_claim: str = "groups"

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        missing = [name for name in _PROVIDER if not getattr(self, name)]
        if 0 < len(missing) < len(_PROVIDER):
            raise SurecallError(f"SURECALL_{missing[0].upper()}: {_NEEDED}")
        return self

    @field_validator("oidc_roles", mode="before")
    @classmethod
    def _as_grants(cls, value: Any) -> Any:
        return groups.parse(value) if isinstance(value, str) else value

    @field_validator("oidc_issuer")
    @classmethod
    def _is_private(cls, value: str | None) -> str | None:
        if value and not value.startswith("https://") and urlsplit(value).hostname not in LOOPBACK:
            raise ValueError("give an address that starts with https://")
        return value and value.removesuffix("/.well-known/openid-configuration")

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
    return read(ConsoleSettings)


def read(kind: type[T]) -> T:
    try:
        return kind()
    except ValidationError as error:
        problem = error.errors()[0]
        name, cause = str(problem["loc"][0]).upper(), problem["msg"].removeprefix("Value error, ")
        raise SurecallError(f"SURECALL_{name}: {_NEEDED if problem['type'] == 'missing' else cause}") from None
