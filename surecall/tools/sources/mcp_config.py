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
from surecall.protocol.errors import DeclarationError, SurecallError
from surecall.protocol.payloads import explain

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+|/)(?::-([^}]*))?\}|\$\{(?:input|config|command|workspaceFolder):[^}]*\}")
_STRING = r"""("(?:[^"\\\n]|\\.)*+"?)"""
_COMMENT = re.compile(rf"{_STRING}|//.*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")


def _squash(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).lower()


def _transport(spelling: Any) -> Any:
    return _squash(spelling).removeprefix("streamable") if isinstance(spelling, str) else spelling


_Text = Annotated[str, BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value)]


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
    disabled: bool = False
    enabled: bool = True
    include: list[str] | None = Field(default=None, validation_alias="includetools")
    exclude: list[str] = Field(default=[], validation_alias=AliasChoices("excludetools", "disabledtools"))

    @model_validator(mode="before")
    @classmethod
    def _in_any_spelling(cls, entry: Any) -> Any:
        if not isinstance(entry, Mapping):
            raise ValueError('must be an object with "command" or "url"')
        return {_squash(key): value for key, value in entry.items() if value is not None}

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if self.is_on and bool(self.command) == bool(self.url):
            raise ValueError('give either "command" or "url"')
        if self.is_on and self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f'type {self.type} needs "{"command" if self.url else "url"}"')
        return self

    @property
    def is_on(self) -> bool:
        return self.enabled and not self.disabled

    def offers(self, tool: str) -> bool:
        return tool not in self.exclude and (self.include is None or tool in self.include)

    def expanded(self, folder: Path) -> "Server":
        """With its variables filled in. Only a worker does this, so only a worker needs the secrets."""
        expand = functools.partial(_expand, _editor_variables(folder))
        url = expand(self.url).strip()
        if self.url and not url.lower().startswith(("http://", "https://")):
            raise SurecallError('its "url" must start with http:// or https://')
        from_file = self.env_file and read_text(folder / os.path.expanduser(expand(self.env_file)))
        env = {
            name: value or "" for name, value in dotenv_values(stream=io.StringIO(from_file), interpolate=False).items()
        }
        return self.model_copy(
            update={
                "command": os.path.expanduser(expand(self.command).strip()),
                "args": [expand(argument) for argument in self.args],
                "env": env | {name: expand(value) for name, value in self.env.items()},
                "cwd": self.cwd and str(folder / os.path.expanduser(expand(self.cwd))),
                "url": url,
                "headers": {name: expand(value).strip() for name, value in self.headers.items()},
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


def _expand(editor: Mapping[str, str], text: str) -> str:
    def value(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name is None:
            raise SurecallError(f"a worker has nobody to ask for {found[0]}: write ${{VARIABLE}} and set that")
        if name not in os.environ and name not in editor and default is None:
            raise SurecallError(f"it uses {found[0]}: set {name} in the environment")
        return os.environ.get(name) or editor.get(name) or default or ""

    return _VARIABLE.sub(value, text)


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
        return json.loads(_blank(_TRAILING_COMMA, _blank(_COMMENT, read_text(path))), object_pairs_hook=_unique)
    except SurecallError as error:
        raise DeclarationError(str(error)) from None
    except json.JSONDecodeError as error:
        raise DeclarationError(f"{path}, line {error.lineno}: {error.msg}") from None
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
