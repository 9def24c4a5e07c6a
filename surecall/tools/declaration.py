"""Declaring a tool."""

import dataclasses
import functools
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, cast

from pydantic import PydanticUserError, TypeAdapter

from surecall._utils.text import dumps, fold
from surecall.guards.canonical import canonical
from surecall.guards.parameter_guards import AnyGuard
from surecall.models.types import ToolSchema
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import DeclarationError
from surecall.protocol.payloads import Effect
from surecall.routing.types import ToolCard
from surecall.tools.options import Approval, Hook, ToolOptions, ToolPolicy
from surecall.tools.schema.masking import has_secrets
from surecall.tools.schema.parameters import (
    Parameters,
    SchemaParameters,
    SignatureParameters,
    context_parameter,
    split_docstring,
    type_hints,
)

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what every provider accepts
_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)
_EFFECT_IN_WORDS = {
    "read": "Read-only: it changes nothing.",
    "write": "Writes: it changes something.",
    "dangerous": "Writes, and needs a person's approval, which is asked for when you call it.",
}


class Tool(Generic[P, R]):
    """A function with all that the runtime must know of it. Calling it calls the plain function."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str,
        description: str,
        parameters: Parameters,
        policy: ToolPolicy,
        bind: Callable[[ToolContext, dict[str, Any]], Callable[[], Any]] | None = None,
        returns: TypeAdapter[Any] = _ANYTHING,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self.name = name
        self.description = description
        self.parameters = parameters
        self.policy = policy
        self.bind = bind or (lambda ctx, values: functools.partial(cast(Hook, function), ctx, values))
        self.returns = returns
        self.has_secrets = has_secrets(parameters.schema)
        if not TOOL_NAME.fullmatch(name):
            raise DeclarationError('providers take 1 to 64 ASCII letters, digits, _ and - as a name: give name="…"')
        if not description.strip():
            raise DeclarationError("add a docstring that says what it does and when to use it: the model reads it")
        self._require_hooks_fit()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name}: {self.policy.effect}>"

    @staticmethod
    def from_schema(
        function: Callable[[ToolContext, dict[str, Any]], Any],
        *,
        name: str,
        description: str,
        parameters: Mapping[str, Any],
        effect: Effect,
        guards: Mapping[str, Sequence[AnyGuard]] | None = None,
        **options: Unpack[ToolOptions],
    ) -> "AnyTool":
        """A tool whose parameters are a JSON Schema. `function` is given the context and the checked arguments."""
        with naming(name):
            checked = SchemaParameters(parameters, guards or {})
            return Tool(function, name, description, checked, make_policy(effect, options))

    @functools.cached_property
    def schema(self) -> ToolSchema:
        """What the model sees."""
        policy = self.policy
        lines = [self.description, self._effect_in_words()]
        if policy.errors:
            lines.append("May fail with: " + "; ".join(policy.errors))
        for example in policy.examples:
            if example.arguments is not None:
                lines.append(f"Example: {dumps(example.request)} -> {dumps(canonical(example.arguments))}")
        return ToolSchema(self.name, "\n".join(lines), self.parameters.schema)

    @property
    def card(self) -> ToolCard:
        """What the router sees."""
        routing, requests = self.policy.routing, [example.request for example in self.policy.examples]
        return ToolCard(
            self.name, self.description, self.parameters.schema, requests, routing.group, routing.needs, routing.pinned
        )

    def forbidden_to(self, roles: Sequence[str], read_only: bool) -> str | None:
        """Why a run may not use this tool."""
        if read_only and self.policy.effect != "read":
            return f"{self.name} writes, and this run is read-only."
        if self.policy.roles and not set(map(fold, self.policy.roles)) & set(map(fold, roles)):
            return f"{self.name} needs the role {' or '.join(self.policy.roles)}, which this user does not have."
        return None

    def _effect_in_words(self) -> str:
        if self.policy.effect == "write" and self.policy.approval:
            return "Writes. Some calls need a person's approval, which is asked for when you call it."
        return _EFFECT_IN_WORDS[self.policy.effect]

    def _require_hooks_fit(self) -> None:
        policy, known = self.policy, ["ctx", *self.parameters.schema["properties"]]
        hooks = {
            "validate": (policy.validate, known),
            "check": (policy.check, known),
            "approval": (None if isinstance(policy.approval, Approval) else policy.approval, known),
            "undo": (policy.undo.function if policy.undo else None, [*known, "result"]),
        }
        for option, (hook, names) in hooks.items():
            if hook is None:
                continue
            if not callable(hook):
                raise DeclarationError(
                    f"{option}={hook!r}: give {'Approval(…) or ' if option == 'approval' else ''}a function"
                )
            for name, parameter in inspect.signature(hook).parameters.items():
                if (
                    name not in names
                    and parameter.default is parameter.empty
                    and parameter.kind != parameter.VAR_KEYWORD
                ):
                    raise DeclarationError(f"its {option} function asks for `{name}`, but can have only {names}")


AnyTool = Tool[..., Any]


class ToolSource(ABC):
    """Tools that are known only once a worker has connected to something."""

    @abstractmethod
    async def open(self) -> Sequence[AnyTool]: ...

    @abstractmethod
    async def close(self) -> None: ...


def bind_hook(hook: Hook, ctx: ToolContext, values: Mapping[str, Any]) -> Callable[[], Any]:
    """Give a hook what it asks for. An argument that was left out and has no default is None."""
    offered, asked = {**values, "ctx": ctx}, inspect.signature(hook).parameters.values()
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in asked):
        return functools.partial(hook, **offered)
    names = [parameter.name for parameter in asked if parameter.name in offered or parameter.default is parameter.empty]
    return functools.partial(hook, **{name: offered.get(name) for name in names})


def tool(
    *bare: object, effect: Effect | None = None, name: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], Tool[P, R]]:
    """Declare a typed, documented `def` or `async def` as a tool. `effect` is required."""
    if bare or effect is None:
        raise DeclarationError(
            'say what the tool does to the world: @tool(effect="read"), "write", or "dangerous" (needs approval)'
        )

    def declare(function: Callable[P, R]) -> Tool[P, R]:
        tool_name = name or getattr(function, "__name__", repr(function))
        with naming(tool_name):
            if not (inspect.isfunction(function) or inspect.ismethod(function)):
                raise DeclarationError("@tool goes once, on a `def` or an `async def`")
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise DeclarationError("a generator has no one result: return a list")
            hints = type_hints(function)
            returns = _result_adapter(hints.pop("return", Any))
            description, notes = split_docstring(inspect.getdoc(function) or "")
            parameters, context = SignatureParameters(function, hints, notes), context_parameter(hints)

            def bind(ctx: ToolContext, values: dict[str, Any]) -> Callable[[], Any]:
                keywords = {parameters.names[key]: value for key, value in values.items()}
                return functools.partial(function, **keywords, **({context: ctx} if context else {}))

            return Tool(function, tool_name, description, parameters, make_policy(effect, options), bind, returns)

    return declare


def make_policy(effect: Effect, options: ToolOptions) -> ToolPolicy:
    known = [field.name for field in dataclasses.fields(ToolPolicy)]
    if unknown := sorted(options.keys() - known):
        raise DeclarationError(f"there is no option {unknown[0]}; the options are: name, {', '.join(known)}")
    return ToolPolicy(effect, **options)


def _result_adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation)
    except PydanticUserError:
        raise DeclarationError(
            f"{annotation!r} cannot be sent as JSON: return plain types, dataclasses or pydantic models"
        ) from None


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except DeclarationError as error:
        raise type(error)(f"tool {name}: {error}") from None
