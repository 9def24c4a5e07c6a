"""The `mcpServers` file, as the clients that share it write it."""

import functools
import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from dotenv import dotenv_values
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from surecall._utils.files import read_text
from surecall._utils.typos import json_mistake, read_data_text
from surecall.protocol.errors import DeclarationError, SurecallError
from surecall.protocol.payloads import explain
from surecall.tools.sources import variables
from surecall.tools.sources.headers import HeadersFunction, checked, require_headers

_STRING = r"""("(?:[^"\\\n]|\\.)*+"?)"""
_COMMENT = re.compile(rf"{_STRING}|//.*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")


def _squash(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).lower()


def _transport(spelling: Any) -> Any:
    return _squash(spelling).removeprefix("streamable") if isinstance(spelling, str) else spelling


_Text = Annotated[str, BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value)]


class OAuth(BaseModel):
    """The client credentials grant."""

    issuer: str
    client_id: _Text = Field(validation_alias="clientid")
    client_secret: _Text = Field(validation_alias="clientsecret", min_length=1, repr=False)
    scopes: Annotated[list[str], BeforeValidator(lambda value: value.split() if isinstance(value, str) else value)] = (
        Field(default=[], validation_alias=AliasChoices("scopes", "scope"))
    )


def _own_oauth(entry: Any) -> Any:
    """Other clients keep the settings of a login in a browser under this key, and name no issuer."""
    keys = {_squash(key): value for key, value in entry.items()} if isinstance(entry, Mapping) else {}
    return keys if "issuer" in keys and keys.keys() & {"clientid", "clientsecret"} else None


class Server(BaseModel):
    """One entry. Keys that belong to other clients, such as `autoApprove`, are ignored."""

    type: Annotated[Literal["stdio", "http", "sse"] | None, BeforeValidator(_transport)] = Field(
        default=None, validation_alias=AliasChoices("type", "transport", "transporttype")
    )
    command: str = ""
    args: list[_Text] = Field(default=[], repr=False)
    env: dict[str, _Text] = Field(default={}, repr=False)
    env_file: str = Field(default="", validation_alias="envfile")
    cwd: str = ""
    url: str = Field(default="", validation_alias=AliasChoices("url", "serverurl", "httpurl"), repr=False)
    headers: dict[str, _Text] = Field(default={}, repr=False)
    headers_function: HeadersFunction | None = Field(default=None, repr=False)  # given as `headers`
    oauth: Annotated[OAuth | None, BeforeValidator(_own_oauth)] = None
    disabled: bool = False
    enabled: bool = True
    include: list[str] | None = Field(default=None, validation_alias="includetools")
    exclude: list[str] = Field(default=[], validation_alias=AliasChoices("excludetools", "disabledtools"))

    @model_validator(mode="before")
    @classmethod
    def _in_any_spelling(cls, entry: Any) -> Any:
        if not isinstance(entry, Mapping):
            raise ValueError('must be an object with "command" or "url"')
        keys = {_squash(key): value for key, value in entry.items() if value is not None}
        if callable(keys.get("headers")):
            keys["headers_function"] = keys.pop("headers")
            require_headers(keys["headers_function"])
        return keys

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if self.is_on and bool(self.command) == bool(self.url):
            raise ValueError('give either "command" or "url"')
        if self.is_on and self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f'type {self.type} needs "{"command" if self.url else "url"}"')
        if self.command and (self.headers_function or self.oauth):
            raise ValueError('a function for "headers", and "oauth", are for a server with a "url"')
        return self

    @property
    def is_on(self) -> bool:
        return self.enabled and not self.disabled

    def offers(self, tool: str) -> bool:
        return tool not in self.exclude and (self.include is None or tool in self.include)

    def expanded(self, folder: Path) -> "Server":
        """With its variables filled in. Only a worker does this, so only a worker needs the secrets."""
        expand = functools.partial(variables.expand, others=_editor_variables(folder))
        url = expand(self.url).strip()
        if self.url and not url.lower().startswith(("http://", "https://")):
            raise SurecallError('its "url" must start with http:// or https://')
        from_file = self.env_file and read_text(folder / os.path.expanduser(expand(self.env_file)))
        env = {
            name: value or "" for name, value in dotenv_values(stream=io.StringIO(from_file), interpolate=False).items()
        }
        credentials = {name: expand(value).strip() for name, value in self.oauth or () if isinstance(value, str)}
        return self.model_copy(
            update={
                "command": os.path.expanduser(expand(self.command).strip()),
                "args": [expand(argument) for argument in self.args],
                "env": env | {name: expand(value) for name, value in self.env.items()},
                "cwd": self.cwd and str(folder / os.path.expanduser(expand(self.cwd))),
                "url": url,
                "headers": checked({name: expand(value) for name, value in self.headers.items()}),
                "oauth": self.oauth and self.oauth.model_copy(update=credentials),
            }
        )


def _editor_variables(folder: Path) -> dict[str, str]:
    workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
    return {
        **dict.fromkeys(["workspaceFolder", "workspaceRoot"], str(workspace)),
        **dict.fromkeys(["pathSeparator", "/"], os.sep),
        "workspaceFolderBasename": workspace.name,
        "userHome": os.path.expanduser("~"),
    }


def read_servers(config: Path | Mapping[str, Any]) -> dict[str, Server]:
    where, document = (str(config), _read(config)) if isinstance(config, Path) else ("the MCP configuration", config)
    entries = _entries(document)
    if not isinstance(entries, Mapping):
        raise DeclarationError(f'{where} must look like {{"mcpServers": {{"name": {{"command": "…"}}}}}}')
    servers = {}
    for name, entry in entries.items():
        try:
            servers[name] = Server.model_validate(entry)
        except ValidationError as error:
            raise DeclarationError(f"{where}, server {name!r}: {explain(error).removeprefix('the value: ')}") from None
    return servers


def _entries(document: Any) -> Any:
    match document:
        case {"mcp": {"servers": entries}} | {"mcp.servers": entries}:  # in VS Code's settings
            return entries
        case Mapping():
            return next((document[key] for key in document if _squash(key) in ("mcpservers", "servers")), document)
    return document


def _read(path: Path) -> Any:
    try:
        return json.loads(_blank(_TRAILING_COMMA, _blank(_COMMENT, read_data_text(path))), object_pairs_hook=_unique)
    except SurecallError as error:
        raise DeclarationError(str(error)) from None
    except json.JSONDecodeError as error:
        raise DeclarationError(f"{path}, line {error.lineno}: {json_mistake(error)}") from None
    except (ValueError, RecursionError) as error:
        raise DeclarationError(f"{path}: {error}") from None


def _blank(pattern: re.Pattern[str], text: str) -> str:
    """Outside strings. Line breaks stay, so that an error names the right line."""
    return pattern.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key!r} is given twice: remove one")
    return found
