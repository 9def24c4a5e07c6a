"""A tool's parameters, from a function's signature or from a JSON Schema."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import Field, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError, SchemaValidator, core_schema
from typing_extensions import TypedDict

from surecall.guards.canonical import json_name
from surecall.guards.parameter_guards import AnyGuard, Grounded
from surecall.guards.refusal import Refusal
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import DeclarationError
from surecall.protocol.limits import MAX_PROPOSED_ITEMS
from surecall.protocol.reasons import invalid_fields
from surecall.tools.schema.annotations import Meanings, Unit
from surecall.tools.schema.guarded_values import Hints, NamedGuards, declared_guards
from surecall.tools.schema.json_schema import (
    Position,
    UnusableSchema,
    branches,
    inline,
    tidy,
    walk,
    with_plain_references,
)
from surecall.tools.schema.patterns import bounded_validator, time_limit
from surecall.tools.schema.validation import SchemaChecker

_EXPLAINED_ERRORS = 10_000
_PLAIN_TYPES = (str, int, float, bool, type(None), date, Decimal)


class Parameters(ABC):
    schema: dict[str, Any]
    declared_guards: list[tuple[str, AnyGuard]]  # each with its path
    runs_user_code = True  # when it validates or guards
    validators: Sequence[Callable[..., Any]] = ()  # the user's own, in its types

    @functools.cached_property
    def position(self) -> Position:
        """The top of the schema. It keeps what it has read, for the next call."""
        return Position(self.schema)

    @abstractmethod
    def validate(self, arguments: dict[str, Any], ctx: ToolContext) -> dict[str, Any]:
        """From JSON to the values that the function is given."""

    @abstractmethod
    def guarded(self, name: str, value: Any) -> Iterator[tuple[str, AnyGuard, Any]]:
        """The path, the guard and the value, for each guarded value in one argument."""

    def send_defaults(self, names: Iterable[str]) -> None:  # noqa: B027 - pydantic fills in every default
        """Have `validate` give these parameters their defaults, so that leaving one out makes no other operation."""


def type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function, include_extras=True)
    except NameError as error:
        raise DeclarationError(f"{error}: define or import that type at the top of the module") from None


def context_parameter(hints: Mapping[str, Any]) -> str | None:
    return next((name for name, hint in hints.items() if _is_context(hint)), None)


def _is_context(hint: Any) -> bool:
    if get_origin(hint) in (Annotated, Union, UnionType):
        return any(map(_is_context, get_args(hint)))
    return (get_origin(hint) or hint) is ToolContext


class SchemaWriter(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> dict[str, Any]:
        """Says which numbers must keep all their digits."""
        return {**super().decimal_schema(schema), "format": "decimal"}


class SignatureParameters(Parameters):
    def __init__(self, function: Callable[..., Any], hints: Mapping[str, Any], notes: Mapping[str, str]) -> None:
        self.context = context_parameter(hints)
        self._annotations = {
            name: _annotation(parameter, hints, notes.get(name))
            for name, parameter in inspect.signature(function).parameters.items()
            if name != self.context
        }
        self.declared_guards = [
            found
            for name in self._annotations
            for found in declared_guards(hints[name], name, inspect.signature(function).parameters[name].default)
        ]
        # The parameter for each key that the model sends. They differ where there is an alias, such as `from`.
        self.names = {
            json_name(name, FieldInfo.from_annotation(hint)): name for name, hint in self._annotations.items()
        }
        self._hints = {key: Hints([self._annotations[name]]) for key, name in self.names.items()}
        try:
            # A TypedDict, since a model would reserve names such as `schema` and `copy`.
            adapter: TypeAdapter[Any] = TypeAdapter(TypedDict("Arguments", self._annotations))  # type: ignore[operator]
            self.schema = {
                **tidy(adapter.json_schema(schema_generator=SchemaWriter)),
                "additionalProperties": False,
            }
        except SchemaError as error:
            raise DeclarationError(
                f"pydantic cannot check a parameter as it is written: {str(error).splitlines()[-1].strip()}"
            ) from None
        except PydanticUserError as error:
            cause = str(error).split(". ")[0]
            raise DeclarationError(
                f"a parameter cannot be sent as JSON ({cause}): use plain types, enums or pydantic models"
            ) from None
        self._validator, self.validators = bounded_validator(adapter), list(validators_in(adapter.core_schema))
        is_plain = all(map(_is_plain, self._annotations.values()))
        self.runs_user_code = not is_plain or self._validator is not adapter.validator

    def validate(self, arguments: dict[str, Any], ctx: ToolContext) -> dict[str, Any]:
        values = run_validator(self._validator, arguments, ctx)
        return {key: values[name] for key, name in self.names.items()}

    def guarded(self, name: str, value: Any) -> Iterator[tuple[str, AnyGuard, Any]]:
        return self._hints[name].find(value, name)


def validators_in(node: Any) -> Iterator[Callable[..., Any]]:
    """The functions in one of pydantic's core schemas, other than its own."""
    if isinstance(node, dict):
        if callable(function := node.get("function")):
            module = getattr(getattr(function, "func", function), "__module__", None) or "builtins"
            yield from () if module.startswith(("pydantic", "surecall.tools", "builtins")) else [function]
        node = [part for key, part in node.items() if key not in ("serialization", "metadata") or "type" not in node]
    for part in node if isinstance(node, list | tuple) else ():
        yield from validators_in(part)


def run_validator(validator: SchemaValidator, arguments: dict[str, Any], ctx: ToolContext, **options: Any) -> Any:
    with time_limit():
        try:
            # The JSON types are already checked; strict mode would refuse a date for being a string.
            return validator.validate_python(arguments, strict=False, context=ctx, **options)
        except ValidationError as error:
            count = error.error_count()  # listing them all would stop every thread for seconds
            summary = f"{count:,} values are not valid. Send less at a time to be told where."
            raise Refusal(
                "invalid_arguments", invalid_fields(error) if count <= _EXPLAINED_ERRORS else summary
            ) from None


def _is_plain(part: Any) -> bool:
    """Whether pydantic checks an annotation all by itself."""
    if isinstance(part, FieldInfo):
        return part.default_factory is None and not any(hasattr(rule, "func") for rule in part.metadata)
    if get_origin(part) in (Annotated, Union, UnionType, list):
        return all(map(_is_plain, get_args(part)))
    return get_origin(part) is Literal or isinstance(part, Grounded | Unit | Meanings) or part in _PLAIN_TYPES


def _annotation(parameter: inspect.Parameter, hints: Mapping[str, Any], note: str | None) -> Any:
    name, default = parameter.name, parameter.default
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise DeclarationError(f"the model passes arguments by name: replace `{parameter}` with named parameters")
    if name not in hints:
        example = "ToolContext" if name == "ctx" else "str"
        raise DeclarationError(f"parameter `{name}` has no type: annotate it, as in `{name}: {example}`")
    base, *metadata = get_args(hints[name]) if get_origin(hints[name]) is Annotated else (hints[name],)
    note = next((item for item in metadata if isinstance(item, str)), note)
    extras = [Field(description=note)] if note else []
    extras += [item for item in metadata if not isinstance(item, str)]
    if default is not parameter.empty:
        extras.append(default if isinstance(default, FieldInfo) else Field(default=default))
    return Annotated[(base, *extras)] if extras else base


class ItemsParameters(Parameters):
    """A list of another tool's arguments. Each item is validated and guarded later, as a call of that tool."""

    runs_user_code = False

    def __init__(self, item: Parameters) -> None:
        inner = {key: value for key, value in item.schema.items() if key != "$defs"}
        items = {"type": "array", "items": inner, "minItems": 1, "maxItems": MAX_PROPOSED_ITEMS}
        self.schema = {"type": "object", "properties": {"items": items}, "required": ["items"]}
        self.schema |= {"additionalProperties": False} | {key: item.schema[key] for key in item.schema.keys() - inner}
        self.declared_guards = []

    def validate(self, arguments: dict[str, Any], ctx: ToolContext) -> dict[str, Any]:
        if not 0 < len(arguments.get("items", ())) <= MAX_PROPOSED_ITEMS:
            raise Refusal("invalid_arguments", f"items: give from 1 to {MAX_PROPOSED_ITEMS:,} of them.")
        return arguments

    def guarded(self, name: str, value: Any) -> Iterator[tuple[str, AnyGuard, Any]]:
        return iter(())


class SchemaParameters(Parameters):
    def __init__(self, schema: Mapping[str, Any], guards: Mapping[str, Sequence[AnyGuard]]) -> None:
        if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
            raise UnusableSchema('the parameters\' schema must have "type": "object"')
        try:
            self._checker = SchemaChecker(schema)
            self.schema = {"type": "object", "properties": {}, **self._readable(schema)}
            for node in walk(self.schema):
                branches(node, self.schema)  # fails now rather than in a call
        except RecursionError:
            raise UnusableSchema("the schema is nested too deeply") from None
        self._guards = NamedGuards(guards, self.schema)
        self.declared_guards = list(self._guards.declared)
        self._defaults: dict[str, Any] = {}
        # Leaving an argument out must not be a way round a guard.
        needed = [steps[0] for steps in self._guards.needed if steps[0] in self.schema["properties"]]
        self.send_defaults(
            [*needed, *(path for path, guard in self.declared_guards if not isinstance(guard, Grounded))]
        )
        self.as_written = schema
        if lacking := [name for name in needed if name not in self._defaults]:
            required = {"required": list(dict.fromkeys([*self.schema.get("required", ()), *lacking]))}
            self.schema, self.as_written = self.schema | required, {**schema, **required}

    @staticmethod
    def _readable(schema: Mapping[str, Any]) -> dict[str, Any]:
        return inline(with_plain_references(schema))

    def validate(self, arguments: dict[str, Any], ctx: ToolContext) -> dict[str, Any]:
        self._checker.require_valid(arguments)
        values = {**self._defaults, **arguments}
        self._guards.require_needed(values)
        return values

    def send_defaults(self, names: Iterable[str]) -> None:
        for name in names:
            if isinstance(part := self.schema["properties"].get(name), dict) and part.get("default") is not None:
                self._defaults[name] = part["default"]

    def guarded(self, name: str, value: Any) -> Iterator[tuple[str, AnyGuard, Any]]:
        return self._guards.values(name, value)
