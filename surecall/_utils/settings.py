"""Settings from `SURECALL_*` environment variables. Temporal's own are read by `temporalio.envconfig`."""

from pathlib import Path
from typing import Any

from platformdirs import user_cache_path, user_data_path
from pydantic import Field, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from surecall.protocol.errors import SurecallError


class Variables(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SURECALL_")

    @model_validator(mode="before")
    @classmethod
    def _without_spaces_around(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A shell that loads a file with CRLF leaves a carriage return in each value. An empty one is not set."""
        stripped = {name: value.strip() if isinstance(value, str) else value for name, value in values.items()}
        return {name: value for name, value in stripped.items() if value != ""}


class Settings(Variables):
    model: str | None = None  # of an agent that names none
    database_url: str | None = Field(default=None, repr=False)  # `sqlite:///FILE` or `postgresql://…`
    # Holds the default store and the dev server's data.
    home: Path = Field(default_factory=lambda: user_data_path("surecall"))
    temporal_ui_url: str | None = None  # Temporal's web UI, for links
    console_url: str | None = None  # the console's public address, for links. It has no path
    dev_port: int = 7233  # of the local dev server, when TEMPORAL_ADDRESS is not set

    @field_validator("dev_port", mode="before")
    @classmethod
    def _is_a_port(cls, value: object) -> int:
        text = str(value).strip()
        if not (text.isdecimal() and len(text) <= 5 and 0 < int(text) < 65536):
            raise SurecallError(f"SURECALL_DEV_PORT={text} is not a port: give a number from 1 to 65535")
        return int(text)

    @property
    def console_address(self) -> str:
        """Where links lead."""
        return (self.console_url or "http://127.0.0.1:8800").rstrip("/")

    @property
    def store_url(self) -> str:
        return self.database_url or f"sqlite:///{self.home.expanduser().resolve() / 'surecall.db'}"


def cache_folder() -> Path:
    """Where downloads and the router's index go."""
    return user_cache_path("surecall")
