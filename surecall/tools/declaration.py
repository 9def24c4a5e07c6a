"""Declaring a tool."""

import dataclasses
import functools
import inspect
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import contextmanager
from types import GenericAlias, MethodType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Concatenate,
    Generic,
    NoReturn,
    ParamSpec,
    Self,
    TypeVar,
    Union,
    Unpack,
    cast,
    get_args,
    get_origin,
    overload,
)

from pydantic import PydanticUserError, TypeAdapter

from surecall._utils.text import dumps
from surecall.guards.canonical import canonical
from surecall.guards.parameter_guards import AnyGuard, Grounded
from surecall.models.types import ToolSchema
from surecall.protocol.context import ToolContext
from surecall.protocol.deferred import Deferred
from surecall.protocol.errors import DeclarationError, SurecallError
from surecall.protocol.payloads import Effect
from surecall.routing.types import ToolCard
from surecall.tools.docstrings import split_docstring
from surecall.tools.options import Hook, ToolOptions, ToolPolicy
from surecall.tools.parameter_paths import named_parameters, require_parameters_exist
from surecall.tools.schema.masking import has_secrets
from surecall.tools.schema.parameters import (
    ItemsParameters,
    Parameters,
    SchemaParameters,
    SignatureParameters,
    context_parameter,
    type_hints,
)

P = ParamSpec("P")
Q = ParamSpec("Q")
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

    as_listed: Mapping[str, Any] | None = None  # by its MCP server: its title, icons, output schema and the like
    server = ""  # the name of that server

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
        if name in (policy.was or ()):
            raise DeclarationError("`was` lists the names that it had before: remove its own")
        self._require_hooks_fit()
        require_parameters_exist(policy, parameters.schema)
        parameters.send_defaults(path for _, path in named_parameters(policy))
        parameters.send_defaults(inspect.signature(policy.preview).parameters if policy.preview else ())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    if TYPE_CHECKING:  # in a class, the attribute is a `ToolMethod`

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(self: "Tool[Concatenate[Any, Q], R]", instance: Any, owner: type | None = None) -> "Tool[Q, R]": ...
        def __get__(self, instance: Any, owner: type | None = None) -> Any: ...

    def __repr__(self) -> str:
        return f"<tool {self.name}: {self.policy.effect}>"

    def as_batch(self, *, name: str | None = None) -> "AnyTool":
        """The tool `NAME_many(items)`, with which a model makes many calls of this one under one approval."""
        with naming(self.name):
            return BatchTool(self, name or f"{self.name}_many")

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
        guards = [guard for _, guard in self.parameters.declared_guards if isinstance(guard, Grounded)]
        return ToolCard(
            self.name,
            self.description,
            self.parameters.schema,
            requests,
            routing.group,
            routing.needs,
            routing.pinned,
            is_read=self.policy.effect == "read",
            sources=[source.partition(".")[0] for guard in guards for source in guard.sources],
        )

    def _effect_in_words(self) -> str:
        if self.policy.effect == "write" and self.policy.approval:
            return "Writes. Some calls need a person's approval, which is asked for when you call it."
        return _EFFECT_IN_WORDS[self.policy.effect]

    def _require_hooks_fit(self) -> None:
        policy, known = self.policy, ["ctx", *self.parameters.schema["properties"]]
        hooks = {
            "validate": (policy.validate, known),
            "check": (policy.check, known),
            "approval": (policy.approval_hook, known),
            "undo": (policy.undo.function if policy.undo else None, [*known, "result"]),
            "preview": (policy.preview, known),
            **{f"limit {each.name}": (each.most, known) for each in policy.limits if callable(each.most)},
            **{f"limit {each.name}'s sum": (each.sum, known) for each in policy.limits if callable(each.sum)},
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


class ChildRunTool(Tool[..., Any]):
    """Runs as a child workflow. It needs no approval or ledger of its own: the child's calls pass every guard."""

    share = 1.0  # of what is left of the run's budget

    def __init__(self, name: str, description: str, parameters: Parameters, policy: ToolPolicy) -> None:
        super().__init__(_never_called, name, description, parameters, policy, _never_called)

    def as_batch(self, *, name: str | None = None) -> AnyTool:
        raise DeclarationError(f"{self.name} is an agent or a batch already: only a plain tool has as_batch()")


def _never_called(*_: Any) -> NoReturn:
    raise SurecallError("this tool runs as a child workflow: start a run with surecall.Client")


class BatchTool(ChildRunTool):
    def __init__(self, item: AnyTool, name: str) -> None:
        own = item.policy
        description = f"Make many {item.name} calls at once, one for each item. Use for more than a few.\n"
        was = [f"{each}_many" for each in own.was or () if f"{each}_many" != name] or None
        policy = ToolPolicy("read", roles=own.roles, trusted=own.trusted is True, routing=own.routing, was=was)
        super().__init__(name, description + item.description, ItemsParameters(item.parameters), policy)
        self.item = item

    @property
    def card(self) -> ToolCard:
        return dataclasses.replace(self.item.card, name=self.name, description=self.description)

    def _effect_in_words(self) -> str:
        return f"{self.item._effect_in_words()} Each item has an outcome of its own, and one approval covers all."


class ToolSource(ABC):
    """Tools that are known only once a worker has connected to something."""

    @property
    def absent(self) -> list[str]:
        """Those of its servers that have not started yet."""
        return []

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

    def declare(function: Any) -> Any:
        plain = function.__func__ if isinstance(function, staticmethod | classmethod) else function
        tool_name = name or getattr(plain, "__name__", repr(plain))
        with naming(tool_name):
            if not (inspect.isfunction(plain) or inspect.ismethod(plain)):
                raise DeclarationError("@tool goes once, on a `def` or an `async def`")
            if isinstance(function, staticmethod) or not _is_method(plain):
                return _reader(plain, tool_name, effect)(plain, options)
            method = ToolMethod(function, _reader(MethodType(plain, object()), tool_name, effect), options)
            method.__get__(object(), object)  # a bad option fails now
            return method

    return declare


_Builder = Callable[[Hook, ToolOptions], AnyTool]


def _reader(declared: Hook, name: str, effect: Effect) -> _Builder:
    """Reads a signature once. What it returns makes the tool, for a method once for each object."""
    hints, names = type_hints(declared), inspect.signature(declared).parameters
    returns = _result_adapter(_rows_as_list(_without_deferred(hints.pop("return", Any)), declared))
    description, notes = split_docstring(inspect.getdoc(declared) or "", {*names, "self"})
    parameters, context = SignatureParameters(declared, hints, notes), context_parameter(hints)

    def build(function: Hook, options: ToolOptions) -> AnyTool:
        def bind(ctx: ToolContext, values: dict[str, Any]) -> Callable[[], Any]:
            keywords = {parameters.names[key]: value for key, value in values.items()}
            return functools.partial(function, **keywords, **({context: ctx} if context else {}))

        return Tool(function, name, description, parameters, make_policy(effect, options), bind, returns)

    return build


def _is_method(function: Any) -> bool:
    """Whether it was written in a class, with `self` or `cls` first."""
    if not inspect.isfunction(function) or function.__qualname__.split(".")[-2:-1] in ([], ["<locals>"]):
        return False
    return next(iter(inspect.signature(function).parameters), None) in ("self", "cls")


class ToolMethod:
    """`@tool` on a method. Taken from an object, it is a tool bound to that object, as are hooks that are methods."""

    def __init__(self, method: Any, build: _Builder, options: ToolOptions) -> None:
        functools.update_wrapper(self, method, updated=())
        self._method, self._build, self._options = method, build, options

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None and not isinstance(self._method, classmethod):
            return self
        options: Any = {key: _bound(value, instance) for key, value in self._options.items()}
        return self._build(self._method.__get__(instance, owner), options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._method(*args, **kwargs)


def _bound(option: Any, instance: Any) -> Any:
    """An option with each method in it bound, as in `validate=check` and `undo=Undo(restore)`."""
    if isinstance(option, list | tuple):
        return type(option)(_bound(item, instance) for item in option)
    if dataclasses.is_dataclass(option) and not isinstance(option, type):
        hooks = {name: MethodType(held, instance) for name, held in vars(option).items() if _is_method(held)}
        return dataclasses.replace(option, **hooks) if hooks else option
    return MethodType(option, instance) if _is_method(option) else option


def make_policy(effect: Effect, options: ToolOptions) -> ToolPolicy:
    known = [field.name for field in dataclasses.fields(ToolPolicy)]
    if unknown := sorted(options.keys() - known):
        raise DeclarationError(f"there is no option {unknown[0]}; the options are: name, {', '.join(known)}")
    return ToolPolicy(effect, **options)


def _without_deferred(annotation: Any) -> Any:
    """The type of the result, whenever it comes."""
    if get_origin(annotation) is Annotated:
        inner, *metadata = get_args(annotation)
        return Annotated[(_without_deferred(inner), *metadata)]
    if get_origin(annotation) in (Union, UnionType) and Deferred in get_args(annotation):
        return functools.reduce(operator.or_, (each for each in get_args(annotation) if each is not Deferred))
    return Any if annotation is Deferred else annotation


def _rows_as_list(annotation: Any, function: Hook) -> Any:
    """The result of a tool that yields is the list of its rows."""
    kind = get_origin(annotation) or annotation
    if kind in (Iterator, Iterable, Generator, AsyncIterator, AsyncIterable, AsyncGenerator):
        return GenericAlias(list, get_args(annotation)[:1] or (Any,))
    if kind not in (Any, list) and (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        raise DeclarationError("it yields rows, so give their type as in `-> Iterator[Row]` or `-> AsyncIterator[Row]`")
    return annotation


def _result_adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation)
    except PydanticUserError:
        from surecall.tools.foreign_values import names_foreign_type  # numpy and SQLAlchemy are slow to import

        if names_foreign_type(annotation):
            return _ANYTHING
        raise DeclarationError(
            f"{annotation!r} cannot be sent as JSON: return plain types, dataclasses or pydantic models"
        ) from None


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except DeclarationError as error:
        raise type(error)(f"tool {name}: {error}") from None
