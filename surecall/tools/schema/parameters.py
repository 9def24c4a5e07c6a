"""A tool's parameters, from a function's signature or from a JSON Schema."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import Field, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError, core_schema
from typing_extensions import TypedDict

from surecall._utils.text import clip, dumps
from surecall.guards.canonical import json_name
from surecall.guards.parameter_guards import AnyGuard, Grounded
from surecall.guards.refusal import Refusal
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import DeclarationError
from surecall.protocol.payloads import explain
from surecall.tools.schema.annotations import Meanings, Unit
from surecall.tools.schema.guarded_values import NamedGuards, guarded_values, require_guards_apply
from surecall.tools.schema.json_schema import UnusableSchema, branches, inline, tidy, walk

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_PLAIN_TYPES = (str, int, float, bool, type(None), date, Decimal)
_ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters|参数)[:：]\s*\n((?:[ \t]+.*\n?|\n)+)", re.MULTILINE)
_ARGS_ENTRY = re.compile(r"^(\w+)\s*(?:\([^)]*\))?[:：]\s*(.*(?:\n[ \t]+.*)*)", re.MULTILINE)


class Parameters(ABC):
    schema: dict[str, Any]
    runs_user_code = True  # when it validates or guards

    @abstractmethod
    def validate(self, arguments: dict[str, Any], ctx: ToolContext) -> dict[str, Any]:
        """From JSON to the values that the function is given."""

    @abstractmethod
    def guarded(self, name: str, value: Any) -> Iterator[tuple[str, AnyGuard, Any]]:
        """The path, the guard and the value, for each guarded value in one argument."""


def type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function, include_extras=True)
    except NameError as error:
        raise DeclarationError(f"{error}: define or import that type at the top of the module") from None


def context_parameter(hints: Mapping[str, Any]) -> str | None:
    return next((name for name, hint in hints.items() if ToolContext in (hint, *get_args(hint))), None)


def split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The description, and what an `Args:` section says of each parameter."""
    section = _ARGS_SECTION.search(docstring)
    if section is None:
        return docstring.strip(), {}
    entries = _ARGS_ENTRY.findall(inspect.cleandoc("\n" + section[1]))
    return docstring.replace(section[0], "").strip(), {name: " ".join(text.split()) for name, text in entries}


class SchemaWriter(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> dict[str, Any]:
        """Says which numbers must keep all their digits."""
        return {**super().decimal_schema(schema), "format": "decimal"}


class SignatureParameters(Parameters):
    def __init__(self, function: Callable[..., Any], hints: Mapping[str, Any], notes: Mapping[str, str]) -> None:
        context = context_parameter(hints)
        self._annotations = {
            name: _annotation(parameter, hints, notes.get(name))
            for name, parameter in inspect.signature(function).parameters.items()
            if name != context
        }
        self.runs_user_code = not all(map(_is_plain, self._annotations.values()))
        # The parameter for each key that the model sends. They differ where there is an alias, such as `from`.
        self.names = {
            json_name(name, FieldInfo.from_annotation(hint)): name for name, hint in self._annotations.items()
        }
        try:
            # A TypedDict, since a model would reserve names such as `schema` and `copy`.
            self._adapter: TypeAdapter[Any] = TypeAdapter(TypedDict("Arguments", self._annotations))  # type: ignore[operator]
            self.schema = {
                **tidy(self._adapter.json_schema(schema_generator=SchemaWriter)),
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

    def validate(self, arguments: dict[str, Any], ctx: ToolContext) -> dict[str, Any]:
        try:
            # The JSON types are already checked; strict mode would refuse a date for being a string.
            values = self._adapter.validate_python(arguments, strict=False, context=ctx)
        except ValidationError as error:
            raise Refusal("invalid_arguments", explain(error)) from None
        return {key: values[name] for key, name in self.names.items()}

    def guarded(self, name: str, value: Any) -> Iterator[tuple[str, AnyGuard, Any]]:
        return guarded_values(self._annotations[self.names[name]], value, name)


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
    require_guards_apply(hints[name], name, default)
    note = next((item for item in metadata if isinstance(item, str)), note)
    extras = [Field(description=note)] if note else []
    extras += [item for item in metadata if not isinstance(item, str)]
    if default is not parameter.empty:
        extras.append(default if isinstance(default, FieldInfo) else Field(default=default))
    return Annotated[(base, *extras)] if extras else base


class SchemaParameters(Parameters):
    def __init__(self, schema: Mapping[str, Any], guards: Mapping[str, Sequence[AnyGuard]]) -> None:
        if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
            raise UnusableSchema('the parameters\' schema must have "type": "object"')
        try:
            self.schema = {"type": "object", "properties": {}, **inline(schema)}
            self._validator = _validator(schema, self.schema)
            for node in walk(self.schema):
                branches(node, self.schema)  # fails now rather than in a call
        except RecursionError:
            raise UnusableSchema("the schema is nested too deeply") from None
        self._guards = NamedGuards(guards, self.schema)

    def validate(self, arguments: dict[str, Any], ctx: ToolContext) -> dict[str, Any]:
        from jsonschema.exceptions import best_match

        if error := best_match(self._validator.iter_errors(arguments)):
            path = ".".join(map(str, error.absolute_path)) or "arguments"
            # jsonschema's own message repeats the value, which may be secret.
            rule = f"must satisfy {error.validator}: {dumps(error.validator_value)}"
            raise Refusal("invalid_arguments", f"{path}: {error.message if error.validator == 'required' else rule}")
        return {**self._guards.defaults, **arguments}

    def guarded(self, name: str, value: Any) -> Iterator[tuple[str, AnyGuard, Any]]:
        return self._guards.values(name, value)


def _validator(written: Mapping[str, Any], inlined: Mapping[str, Any]) -> "Validator":
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    checker = validators.validator_for({"$schema": str(written.get("$schema"))}, default=Draft202012Validator)
    try:
        checker.check_schema(dict(inlined))
    except exceptions.SchemaError as error:
        raise UnusableSchema(f"the schema is not valid at {error.json_path}: {clip(error.message, 200)}") from None
    # With a registry of its own, jsonschema fetches no reference.
    return checker(dict(written), format_checker=checker.FORMAT_CHECKER, registry=Registry())
