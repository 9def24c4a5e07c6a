"""A form made from a tool's schema. A field that comes back as it was shown keeps its exact value and type."""

import copy
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, cast

from surecall.console.visible import as_json, has_unseen
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import MASK
from surecall.protocol.reasons import Reason
from surecall.tools.schema.json_schema import Schema, UnusableSchema, branches, member_branches
from surecall.tools.schema.validation import SchemaChecker

CHECK_FIELDS = "Some fields need another look."
NOT_A_NUMBER = "Write a plain number, such as 1200.5."
NOT_JSON = "This is not valid JSON."
TOO_PRECISE = "A number here has more digits than can be passed on exactly."
KEY_TWICE = "An object here has the same key twice."
HIDES_A_SECRET = "This holds a masked secret. Leave it as it is, or type all of it."
RETYPE_SECRET = "The new value was not kept. Type it again."

Widget = Literal["choice", "secret", "number", "line", "text", "json"]

_ABSENT: Any = object()
_DEEPEST = 3  # an object further in is edited as JSON
_LINE_CHARS = 80
_WHOLE_MASK = re.compile(re.escape(MASK) + "(~[a-z]{6})?")


@dataclass
class Field:
    name: str
    path: tuple[str, ...]
    value: Any
    options: list[Schema]  # the alternatives that its schema allows
    required: bool
    typed: str | None = None
    problem: str | Reason = ""

    @property
    def description(self) -> str:
        return next((str(option["description"]) for option in self.options if "description" in option), "")

    @property
    def choices(self) -> dict[str, Any]:
        """Every value that it can take, by its JSON; nothing if there is no such list."""
        values = []
        for option in self.options:
            if "enum" in option or "const" in option:
                values += option.get("enum", [option.get("const")])
            elif option.get("type") in ("boolean", "null"):
                values += [True, False] if option["type"] == "boolean" else [None]
            else:
                return {}
        return {json.dumps(value): value for value in [*values, self.value] if value is not _ABSENT}

    @property
    def widget(self) -> Widget:
        value = self.value
        if (isinstance(value, str) and _WHOLE_MASK.fullmatch(value)) or any(
            option.get("format") == "password" for option in self.options
        ):
            return "secret"
        if self.choices:
            return "choice"
        if value is None or value is _ABSENT:
            return "line" if "string" in self._types else "number" if self._types & {"integer", "number"} else "json"
        if isinstance(value, str) and not has_unseen(value) and value.count("\r\n") in (0, value.count("\n")):
            return "text" if "\n" in value or len(value) > _LINE_CHARS else "line"
        return "number" if type(value) in (int, float) else "json"

    @property
    def initial(self) -> str:
        if self.widget == "choice":
            return "" if self.value is _ABSENT else json.dumps(self.value)
        if self.value is None or self.value is _ABSENT:
            return ""
        return as_json(self.value) if self.widget in ("number", "json") else _unix(self.value)

    @property
    def shown(self) -> str:
        return self.initial if self.typed is None or self.widget == "secret" else self.typed

    @property
    def holds_masks(self) -> bool:
        return self.widget == "json" and MASK in self.initial

    @property
    def _types(self) -> set[str]:
        named = (option.get("type", ()) for option in self.options)
        return {name for each in named for name in ([each] if isinstance(each, str) else each)}

    def parse(self, text: str) -> Any:
        if self.widget in ("secret", "line", "text"):
            if MASK in text and MASK in self.initial:
                raise ValueError(HIDES_A_SECRET)
            if not text and "null" in self._types:
                return None
            return text.replace("\n", "\r\n") if isinstance(self.value, str) and "\r\n" in self.value else text
        if not text.strip():
            return None if "null" in self._types and self.widget != "choice" else _ABSENT
        if self.widget == "number":
            text = unicodedata.normalize("NFKC", text).strip()
            if not re.fullmatch(r"-?\d{1,100}(\.\d+)?([eE][+-]?\d{1,2})?", text):
                raise ValueError(NOT_A_NUMBER)
            if text.lstrip("-").isdecimal():
                return int(text)
            return text if "string" in self._types and not _is_exact(text) else _float(text)
        try:
            return json.loads(text, parse_float=_float, parse_constant=_float, object_pairs_hook=_object)
        except (json.JSONDecodeError, ArithmeticError, RecursionError):
            raise ValueError(NOT_JSON) from None


class EditForm:
    def __init__(self, arguments: dict[str, Any], schema: Schema) -> None:
        self._arguments, self._schema, self._edited = arguments, schema, arguments
        members = self._members((), arguments, branches(schema, schema))
        self.fields = [Field(f"field-{number}", *member) for number, member in enumerate(members)]

    def read(self, posted: Mapping[str, str]) -> dict[str, Any] | None:
        """All the arguments after the edit, or None if a field has a `problem`."""
        arguments, is_sound = copy.deepcopy(self._arguments), True
        for field in self.fields:
            field.typed = _unix(posted.get(field.name, field.initial))
            if field.typed == field.initial:
                continue
            try:
                _put(arguments, field.path, field.parse(field.typed))
            except ValueError as error:
                field.problem, is_sound = str(error), False
            if field.widget == "secret":  # should the form come back, it will not carry this
                field.problem = field.problem or RETYPE_SECRET
        self._edited = arguments
        return arguments if is_sound else None

    def find_other_problems(self) -> None:
        """The run's checks stop at the first that fails, and a form with a slip in it never reaches them."""
        changed = [each for each in self.fields if each.typed != each.initial and not each.problem]
        try:
            SchemaChecker(self._schema).require_valid(self._edited)
        except Refusal as refusal:
            _place(refusal.cause, [each for each in changed if not each.holds_masks])
        except UnusableSchema:
            pass

    def place(self, refusal: str | Reason) -> str | Reason:
        """Puts each part of a run's refusal at the field that it names. Gives what is left to say above the form."""
        is_about_the_edit = isinstance(refusal, Reason) and refusal.code == "edit_refused"
        is_all_placed = isinstance(refusal, Reason) and _place(refusal, self.fields)
        return CHECK_FIELDS if is_all_placed and is_about_the_edit else refusal

    def _members(
        self, path: tuple[str, ...], held: dict[str, Any], options: list[Schema]
    ) -> Iterator[tuple[tuple[str, ...], Any, list[Schema], bool]]:
        declared = [key for option in options for key in option.get("properties", ())]
        for key in dict.fromkeys([*declared, *held]):
            value, inner = held.get(key, _ABSENT), member_branches(options, key, self._schema)
            is_record = len(inner) == 1 and inner[0].get("properties")
            if is_record and isinstance(value, dict) and len(path) < _DEEPEST:
                yield from self._members((*path, key), value, inner)
            else:
                yield (*path, key), value, inner, all(key in option.get("required", ()) for option in options)


def _place(refusal: Reason, fields: list[Field]) -> bool:
    """Returns whether the refusal is about fields, and each of them is among these."""
    problems = [each for each in refusal.parts() if each.code == "field"]
    is_all_placed = bool(problems)
    for problem in problems:
        where, rule = str(problem.values["field"]), cast(str | Reason, problem.values["why"])
        if field := next((each for each in fields if f"{where}.".startswith(".".join(each.path) + ".")), None):
            field.problem = rule if where == ".".join(field.path) else problem
        else:
            is_all_placed = False
    return is_all_placed


def _is_exact(number: str) -> bool:
    return Decimal(number).is_finite() and Decimal(number) == Decimal(repr(float(number)))


def _float(number: str) -> float:
    if not _is_exact(number):
        raise ValueError(TOO_PRECISE if Decimal(number).is_finite() else NOT_JSON)
    return float(number)


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(members)) < len(members):
        raise ValueError(KEY_TWICE)
    return found


def _unix(text: str) -> str:
    """A browser sends every line break as CRLF, whatever it was given."""
    return text.replace("\r\n", "\n")


def _put(arguments: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        arguments = arguments[key]
    if value is _ABSENT:
        arguments.pop(path[-1], None)
    else:
        arguments[path[-1]] = value
