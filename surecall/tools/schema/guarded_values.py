"""Finding the values that a guard applies to. Where that is in doubt, it applies."""

import dataclasses
import inspect
import re
import sys
import types
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Annotated, Any, NewType, NotRequired, Required, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from typing_extensions import ReadOnly, get_type_hints, is_typeddict

from surecall.guards.canonical import canonical
from surecall.guards.parameter_guards import AnyGuard, Grounded
from surecall.guards.refusal import Refusal
from surecall.protocol.errors import DeclarationError
from surecall.tools.schema.json_schema import Position, Schema, branches, member_branches
from surecall.tools.schema.masking import has_secrets

OPTIONAL = "?"
_SCALARS = frozenset({str, int, float, bool, type(None)})
_SECRETS = (SecretStr, SecretBytes, Secret)
_RULE_METHODS = ("permits", "allows", "check", "validate")

Found = Iterator[tuple[str, AnyGuard, Any]]
"""The path, the guard and the value, for each single value under a guard."""


class Hints:
    """The annotations that a value may have, and the guards on it. Each is read once, for all values and calls."""

    def __init__(self, annotations: Sequence[Any], inherited: Sequence[AnyGuard] = ()) -> None:
        self._annotations = annotations  # kept, since their ids are the key to this object
        self._kinds = kinds = [part for annotation in annotations for part in _unwrap(annotation)]
        self._guards = list(inherited)
        self._guards.extend(part for part in kinds if isinstance(part, AnyGuard) and part not in self._guards)
        self._records = [_fields(kind) for kind in kinds if is_typeddict(get_origin(kind) or kind)]
        self._pairs = [get_args(kind) for kind in kinds if _is_a(kind, Mapping) and get_args(kind)]
        self._lists = [
            kind for kind in kinds if _is_a(kind, Collection) and not _is_a(kind, Mapping) and get_args(kind)
        ]
        self._fixed_items = max((len(get_args(kind)) for kind in self._lists), default=0)
        self._classes: dict[type, dict[str, Any]] = {}
        self._below: dict[tuple[int, ...], Hints] = {}

    def find(self, value: Any, path: str) -> Found:
        """However deep in lists, models, unions and aliases the guard or the value is."""
        if type(value) in _SCALARS or isinstance(value, Enum) or (members := self._members(value)) is None:
            for guard in self._guards if value is not None else ():
                yield path, guard, value.value if isinstance(value, Enum) else value
            return
        for name, hints, item in members:
            if hints._guards or type(item) not in _SCALARS:
                found = hints.find(item, f"{path}.{name}" if name else path)
                yield from _as_secrets(found) if isinstance(value, _SECRETS) else found

    def _members(self, value: Any) -> Iterable[tuple[str, "Hints", Any]] | None:
        """The name, the hints and the value of each thing inside a value. None for a single value."""
        if isinstance(value, _SECRETS):
            inner = [argument for kind in self._kinds if get_origin(kind) is Secret for argument in get_args(kind)]
            return [("", self._inner(inner), value.get_secret_value())]
        if isinstance(value, BaseModel) or dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            hints = self._fields_of(type(value))
            fields = [(name, self._inner([hint]), getattr(value, name, None)) for name, hint in hints.items()]
            return [*fields, ("", self._inner([]), getattr(value, "__pydantic_extra__", None))]
        if isinstance(value, Mapping):
            return self._entries(value)
        return self._items(value) if isinstance(value, Collection) and not isinstance(value, str | bytes) else None

    def _entries(self, value: Mapping[Any, Any]) -> Iterator[tuple[str, "Hints", Any]]:
        for key, item in value.items():
            named = [record[key] for record in self._records if key in record]
            yield key if named else "", self._inner([*named, *(pair[-1] for pair in self._pairs)]), item
            if not named:  # the model wrote this key too
                yield "", self._inner([pair[0] for pair in self._pairs]), key

    def _items(self, value: Collection[Any]) -> Iterator[tuple[str, "Hints", Any]]:
        for index, item in enumerate(value):
            if index <= self._fixed_items:
                hints = self._inner([_item(kind, index) for kind in self._lists])
            yield "", hints, item

    def _fields_of(self, record: type) -> dict[str, Any]:
        if record not in self._classes:
            self._classes[record] = _fields(next((kind for kind in self._kinds if get_origin(kind) is record), record))
        return self._classes[record]

    def _inner(self, annotations: list[Any]) -> "Hints":
        ids = tuple(map(id, annotations))
        if ids not in self._below:
            self._below[ids] = Hints(annotations, self._guards)
        return self._below[ids]


def _as_secrets(found: Found) -> Found:
    """So that a refusal does not quote them."""
    return ((path, guard, Secret(value)) for path, guard, value in found)


def _is_a(kind: Any, base: type) -> bool:
    origin = get_origin(kind) or kind
    return isinstance(origin, type) and issubclass(origin, base) and not is_typeddict(origin)


def _item(kind: Any, index: int) -> Any:
    parts = get_args(kind)
    return parts[index] if get_origin(kind) is tuple and ... not in parts and index < len(parts) else parts[0]


def _unwrap(annotation: Any) -> Iterator[Any]:
    """The guards on an annotation, and the plain types that it allows."""
    origin, inner = get_origin(annotation), get_args(annotation)
    alias = origin or annotation
    if origin is Annotated:
        yield from filter(_is_guard, inner[1:])
        inner = inner[:1]
    elif isinstance(annotation, NewType):
        inner = (annotation.__supertype__,)
    elif isinstance(annotation, TypeVar):
        inner = tuple(filter(None, (annotation.__bound__, *annotation.__constraints__)))
    elif type(alias).__name__ == "TypeAliasType":
        holder = types.SimpleNamespace(__annotations__={"value": alias.__value__})  # it may quote its own name
        names = {**vars(sys.modules[alias.__module__]), alias.__name__: alias}
        inner = (_fill(get_type_hints(holder, names, include_extras=True)["value"], annotation),)
    elif origin not in (Union, types.UnionType, Required, NotRequired, ReadOnly):
        yield annotation
        return
    for part in inner:
        yield from _unwrap(part)


def _is_guard(metadata: Any) -> bool:
    """Refuses what looks like a guard and would be ignored. Other libraries' metadata is let through."""
    if isinstance(metadata, AnyGuard):
        if inspect.iscoroutinefunction(getattr(metadata, "permits", None)):
            raise DeclarationError("a guard's `permits` is a plain `def`: for an `async def`, use validate=")
        return True
    if isinstance(metadata, type) and issubclass(metadata, AnyGuard):
        raise DeclarationError(f"write {metadata.__name__}(), with the brackets")
    is_rule = isinstance(metadata, re.Pattern) or any(callable(getattr(metadata, name, None)) for name in _RULE_METHODS)
    is_function = callable(metadata) and not isinstance(metadata, type) and get_origin(metadata) is None
    if (is_rule or is_function) and not hasattr(metadata, "__get_pydantic_core_schema__"):
        name = getattr(metadata, "__name__", type(metadata).__name__)
        raise DeclarationError(
            f"{name} would check nothing: derive a class from surecall.Guard, or use pydantic's AfterValidator or Field"
        )
    return False


def _fields(kind: Any) -> dict[str, Any]:
    """The annotations of a model, a dataclass, a TypedDict or a NamedTuple."""
    record = get_origin(kind) or kind
    if not isinstance(record, type):
        return {}
    if hasattr(record, "__pydantic_fields__"):
        hints = {name: field.rebuild_annotation() for name, field in record.__pydantic_fields__.items()}
    elif dataclasses.is_dataclass(record) or is_typeddict(record) or hasattr(record, "_fields"):
        hints = get_type_hints(record, localns={record.__name__: record}, include_extras=True)
    else:
        return {}
    return {name: _fill(hint, kind) for name, hint in hints.items()}


def _fill(hint: Any, generic: Any) -> Any:
    """Put the arguments of `Page[Address]` where a hint inside `Page` has type variables."""
    given = dict(zip(getattr(get_origin(generic), "__parameters__", ()), get_args(generic), strict=False))
    if isinstance(hint, TypeVar):
        return given.get(hint, hint)
    variables = getattr(hint, "__parameters__", ()) if given and get_origin(hint) else ()
    return hint[tuple(given.get(variable, variable) for variable in variables)] if variables else hint


def declared_guards(annotation: Any, name: str, default: Any = None) -> list[tuple[str, AnyGuard]]:
    """Each guard in an annotation, with a path to it. Refuses those that would leave their value unguarded."""
    found: list[tuple[str, AnyGuard]] = []
    waiting = [(annotation, name, default)]
    seen: list[Any] = []
    while waiting:
        annotation, path, default = waiting.pop()
        if isinstance(default, AnyGuard):
            raise DeclarationError(f"parameter `{path}`: a guard goes in the type, as in Annotated[str, Grounded()]")
        try:
            parts = [part for part in _unwrap(annotation) if isinstance(part, AnyGuard) or part not in seen]
            fields = [(part, _fields(part)) for part in parts]
        except NameError as error:
            raise DeclarationError(f"{error}: define or import that type at the top of the module") from None
        except DeclarationError as error:
            raise DeclarationError(f"parameter `{path}`: {error}") from None
        seen += parts
        found += [(path, part) for part in parts if isinstance(part, AnyGuard)]
        for part, hints in fields:
            if (get_origin(part) or part) in (Iterable, Iterator, Generator):
                raise DeclarationError(f"parameter `{path}` would be checked only as the tool reads it: use a list")
            waiting += [(argument, path, None) for argument in get_args(part)]
            waiting += [(hint, f"{path}.{field}", _default(part, field)) for field, hint in hints.items()]
    return found


def _default(record: Any, name: str) -> Any:
    fields = getattr(record, "__pydantic_fields__", None)
    return fields[name].default if fields else getattr(record, name, None)


class NamedGuards:
    """Guards on the parameters of a JSON Schema, each under a name or a path such as `message.to`.

    A guard cannot check a default that only the other program knows, so its argument is needed, unless its path ends
    in `?`. `Grounded` asks only where a value came from.
    """

    def __init__(self, guards: Mapping[str, Sequence[AnyGuard]], schema: Schema) -> None:
        for path, listed in guards.items():
            if not isinstance(listed, Sequence) or not all(
                isinstance(each, AnyGuard) and _is_guard(each) for each in listed
            ):
                raise DeclarationError(f'give a list of guards, as in guards={{"{path}": [Grounded()]}}')
            if not has_path(schema, path):
                raise DeclarationError(f"guards name {path!r}, but the parameters are {list(schema['properties'])}")
        self._schema, self._top, self._guards = schema, Position(schema), dict[str, list[AnyGuard]]()
        self.declared = [(path.removesuffix(OPTIONAL), guard) for path, listed in guards.items() for guard in listed]
        for path, guard in self.declared:
            self._guards.setdefault(path, []).append(guard)
        checked = (path for path, listed in guards.items() if not all(isinstance(each, Grounded) for each in listed))
        self.needed = [_steps(schema, path) for path in checked if not path.endswith(OPTIONAL)]

    def require_needed(self, arguments: Mapping[str, Any]) -> None:
        for steps in self.needed:
            if _lacks(self._top, arguments, steps):
                raise Refusal("invalid_arguments", f"{'.'.join(steps)}: give a value, since a guard must check it")

    def values(self, name: str, value: Any) -> Found:
        if self._guards:
            found = self._find(self._top, {name: canonical(value)}, "", [])
            yield from _as_secrets(found) if has_secrets(self._schema["properties"].get(name, {})) else found

    def _find(self, position: Position, value: Any, path: str, inherited: list[AnyGuard]) -> Found:
        if isinstance(value, list):
            for item, inner in zip(value, position.items(), strict=False):
                yield from self._find(inner, item, path, inherited)
        elif isinstance(value, dict):
            for key, item in value.items():
                if not any(key in option.get("properties", ()) for option in position.options):
                    yield from ((path, guard, key) for guard in inherited)  # the model wrote this key too
                below = f"{path}.{key}" if path else key
                yield from self._find(position.member(key), item, below, [*inherited, *self._guards.get(below, ())])
        elif value is not None:
            for guard in inherited:
                yield path, guard, value


def _lacks(position: Position, value: Any, steps: Sequence[str]) -> bool:
    if value is None or (not steps and value in ([], {})):
        return True
    if isinstance(value, list):
        return any(_lacks(inner, item, steps) for item, inner in zip(value, position.items(), strict=False))
    if not steps or not isinstance(value, Mapping):
        return False
    if steps[0] in value:
        return _lacks(position.member(steps[0]), value[steps[0]], steps[1:])
    listed = [option.get("properties", {}).keys() for option in position.options]
    return any(steps[0] in names for names in [names for names in listed if value.keys() <= names] or listed)


def _steps(schema: Schema, path: str) -> list[str]:
    path = path.removesuffix(OPTIONAL)
    return [path] if path in schema.get("properties", ()) else path.split(".")


def has_path(schema: Schema, path: str) -> bool:
    options = branches(schema, schema)
    for step in _steps(schema, path):
        options = [
            option
            for option in (*options, *member_branches(options, 0, schema))
            if step in option.get("properties", ())
        ]
        if not options:
            return False
        options = member_branches(options, step, schema)
    return True
