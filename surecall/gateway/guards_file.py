"""The guards that need no code, for the servers of an `mcpServers` file."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from surecall._utils.durations import parse_duration
from surecall._utils.text import digest, fold
from surecall._utils.typos import read_data_text
from surecall.agent import Agent
from surecall.guards.parameter_guards import Allow, AnyGuard, Deny, Grounded
from surecall.guards.rate_limit import RateLimit
from surecall.protocol.errors import DeclarationError
from surecall.protocol.payloads import Effect
from surecall.tools.options import Approval, Key, Limit
from surecall.tools.sources.mcp_config import read_servers
from surecall.tools.sources.mcp_servers import MCPServers

_MOST_NODES = 100_000  # aliases can make a small file stand for a huge one


def _rate(text: str) -> str:
    try:
        RateLimit(text)
    except DeclarationError as error:
        raise ValueError(str(error)) from None
    return text


def _as_list(value: Any) -> Any:
    """An empty list, or several values that are read as one, would leave a guard that guards nothing."""
    if not value:
        raise ValueError("give at least one value, or remove this setting")
    if isinstance(value, str) and re.search("[,，]", value):
        raise ValueError(f'put several values in brackets, as [{value}], and one with a comma as ["{value}"]')
    return [value] if isinstance(value, str) else value


_Several = Annotated[list[str], BeforeValidator(_as_list)]
_Time = Annotated[timedelta, BeforeValidator(lambda value: parse_duration(str(value)))]


def _booleans(values: Sequence[str]) -> list[bool]:
    """Every value is read as text, but `true` also stands for the boolean."""
    return [fold(value) == "true" for value in values if fold(value) in ("true", "false")]


def _trusted(value: Any) -> Any:
    """A word such as `true` or `no` is a boolean, as in the other settings. Any other names a field."""
    with contextlib.suppress(ValidationError):
        return TypeAdapter(bool).validate_python(value)
    return _as_list(value)


class _Section(BaseModel):
    """A misspelt guard must not be passed over."""

    model_config = ConfigDict(extra="forbid")


class _Limit(_Section):
    name: str
    most: Decimal
    sum: str | None = None
    per: _Several | None = None
    within: _Time | None = None
    beyond: _Several | None = None  # the roles that may let a call pass it

    def declared(self) -> Limit:
        beyond = None if self.beyond is None else Approval(self.beyond)
        return Limit(self.name, self.most, self.sum, self.per, self.within, beyond)


class _Entry(_Section):
    effect: Annotated[Effect, BeforeValidator(lambda value: fold(str(value)))] | None = None
    roles: _Several | None = None
    timeout: _Time | None = None
    idempotent: bool | None = None
    repeatable: bool | None = None
    lock: str | None = None
    approvers: _Several | None = None
    quorum: int = 1
    expires: _Time | None = None
    allow: dict[str, _Several] = {}
    deny: dict[str, _Several] = {}
    grounded: _Several = []
    trusted: Annotated[bool | list[str] | None, BeforeValidator(_trusted)] = None
    key: _Several | None = None
    key_within: _Time | None = None
    limits: list[_Limit] = []
    rate: Annotated[str, AfterValidator(_rate)] | None = None

    def options(self, name: str) -> Any:
        as_given = {"effect", "roles", "timeout", "idempotent", "repeatable", "lock", "trusted"}
        options = self.model_dump(include=as_given, exclude_none=True)
        guards: dict[str, list[AnyGuard]] = {path: [Grounded()] for path in self.grounded}
        for kind, lists in ((Allow, self.allow), (Deny, self.deny)):
            for path, values in lists.items():
                guards.setdefault(path, []).append(kind([*values, *_booleans(values)]))
        if self.model_fields_set & {"approvers", "quorum", "expires"}:
            options["approval"] = Approval(self.approvers or (), self.quorum, self.expires)
        if self.model_fields_set & {"key", "key_within"}:
            options["key"] = Key(*self.key or (), within=self.key_within)
        more = {"guards": guards, "limits": [each.declared() for each in self.limits], "api": self.rate and name}
        return options | {option: value for option, value in more.items() if value}


class _Document(_Section):
    trust_hints: _Several = []
    tools: dict[str, _Entry] = {}


class GuardsFile:
    """YAML or JSON. Every value is read as text first, so that `no` and `007` stay what they say."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lines = path, dict[tuple[str, ...], int]()
        self._document = _Document() if path is None else self._read(path)

    def agent(self, config: Path, name: str = "") -> Agent:
        """Gateways with one name share their calls, so other files must give another name."""
        name = name or f"gateway-{digest(*(str(path.resolve()) for path in (config, self._path) if path))[:8]}"
        for key, server in read_servers(config).items():
            words = [Path(word.removeprefix("--config=")).name for word in (server.command, *server.args)]
            if server.is_on and {"surecall", "mcp", config.name} <= set(words):
                raise DeclarationError(
                    f"{config}, server {key!r}: this gateway would start itself. "
                    "Move the servers to guard out of your client's settings, into a file of their own"
                )
        entries, options = self._document.tools, {}
        for key, entry in entries.items():
            with self.locating_mistakes(key):
                options[key] = entry.options(key)
        with self.locating_mistakes():
            source = MCPServers(config, options=options, trust_hints=self._document.trust_hints)
        rates = {key: entry.rate for key, entry in entries.items() if entry.rate}
        return Agent(name=name, tools=[source], rate_limits=rates)

    @contextlib.contextmanager
    def locating_mistakes(self, entry: str | None = None) -> Iterator[None]:
        """Some mistakes show only once the servers have listed their tools. The error's own words lead to the line."""
        try:
            yield
        except DeclarationError as error:
            words = set(re.findall(r"[\w./-]*\w", str(error).partition("; the nearest")[0]))
            named = (key for key in self._document.tools if {key, key.replace("/", "__")} & words)
            servers = (key for key in self._document.tools if any(word.startswith(f"{key}__") for word in words))
            found = entry or max(named, key=len, default=None) or next(servers, None)
            top = ("tools", found) if found else ("trust_hints",) if "trust_hints" in words else None
            if top is None:
                raise
            inner = (path for path in self._lines if path[: len(top)] == top and path[-1] in words)
            raise self._mistake(max(inner, key=len, default=top), str(error)) from None

    def _read(self, path: Path) -> _Document:
        try:
            root = yaml.compose(read_data_text(path).expandtabs(4), yaml.BaseLoader)
            if root is None:
                raise DeclarationError(f"{path} is empty: write the guards in it, or leave out --guards")
            return _Document.model_validate(self._plain(root, ()))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            cause = ", ".join(filter(None, (error.context, error.problem)))
            raise DeclarationError(f"{path}, line {line}: {cause}") from None
        except (yaml.YAMLError, RecursionError):
            raise DeclarationError(f"{path} cannot be read as YAML or JSON") from None
        except ValidationError as error:
            problem = error.errors()[0]
        place, cause = tuple(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            known = (_Document if len(place) == 1 else _Entry if len(place) == 3 else _Limit).model_fields
            cause = f"there is no such setting. Those here are {', '.join(known)}"
        elif problem["type"] == "model_type":
            cause = "give settings as NAME: VALUE, each on a line of its own"
        raise self._mistake(place, f"{place[-1]}: {cause}" if place else cause)

    def _plain(self, node: yaml.Node, path: tuple[str, ...]) -> Any:
        self._lines.setdefault(path, node.start_mark.line + 1)
        if len(self._lines) > _MOST_NODES:
            raise self._mistake(path, "the file is too large")
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*path, str(place))) for place, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            self._lines.setdefault((*path, node.value), node.start_mark.line + 1)
            return node.value
        found = {}
        for key, value in node.value:
            name = str(key.value).strip()
            self._lines[*path, name] = key.start_mark.line + 1
            if name in found:
                raise self._mistake((*path, name), f"{name} is given twice: remove one")
            found[name] = self._plain(value, (*path, name))
        return found

    def _mistake(self, path: Sequence[str], cause: str) -> DeclarationError:
        nearest = (self._lines.get(tuple(path[:length])) for length in range(len(path), -1, -1))
        return DeclarationError(f"{self._path}, line {next(filter(None, nearest), 1)}: {cause}")
