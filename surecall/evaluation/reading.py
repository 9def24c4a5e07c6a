"""Reading a cases file, and saying on which line it is wrong."""

import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from surecall._utils.files import numbered_lines
from surecall._utils.text import encodable
from surecall._utils.typos import json_mistake, read_data_text
from surecall.evaluation import public
from surecall.evaluation.cases import Case, Shared
from surecall.evaluation.matching import JSON_NUMBER, as_list
from surecall.evaluation.mistakes import Place, mistakes
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import MAX_NESTING, too_deep
from surecall.tools.declaration import AnyTool

M = TypeVar("M", bound=BaseModel)
MAX_YAML_VALUES = 1_000_000  # with every alias spelt out
_PLAIN_WORDS = {
    "missing": "is missing",
    "extra_forbidden": "is not a field here",
    "model_type": "must be a mapping",
    "string_type": "must be text",
    "string_pattern_mismatch": "is empty",
}


@dataclass(frozen=True)
class _Entry:
    value: Any
    where: Callable[[Place], str]

    def mistake(self, place: Place, problem: str) -> SurecallError:
        return SurecallError(f"{self.where(place)}: {problem}")

    def as_a(self, shape: type[M]) -> M:
        try:
            return shape.model_validate(self.value)
        except ValidationError as error:
            # A misspelt field is also a missing one, and the misspelling is the cause.
            first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            field = next((part for part in reversed(first["loc"]) if isinstance(part, str) and part != "turns"), "")
            said = _PLAIN_WORDS.get(first["type"])
            problem = f"{field or 'a case'} {said}" if said else first["msg"].removeprefix("Value error, ")
            raise self.mistake(first["loc"], problem if said or not field else f"{field}: {problem}") from None


def read_cases(path: Path, tools: Mapping[str, AnyTool]) -> list[Case]:
    text = read_data_text(path)
    cases: dict[str, Case] = {}
    for entry in _yaml_entries(path, text) if path.suffix.lower() in (".yaml", ".yml") else _json_entries(path, text):
        if is_public := public.is_case(entry.value):
            try:
                entry = _Entry(public.as_case(entry.value, tools), entry.where)
            except ValueError as error:
                raise entry.mistake((), str(error)) from None
        case = entry.as_a(Case)
        if case.id in cases:
            raise entry.mistake(("id",), f"a case with the id {case.id} came before")
        for place, problem in () if is_public else mistakes(case, tools):
            raise entry.mistake(place, problem)
        cases[case.id] = case
    if not cases:
        raise SurecallError(f"{path} has no cases.")
    return list(cases.values())


def _json_entries(path: Path, text: str) -> Iterator[_Entry]:
    """Each line is a case, or else the whole file is what a YAML file may be."""
    lines = list(numbered_lines(text))
    is_whole = len(lines) == 1 or text.lstrip().startswith("[") or (lines and lines[0][1].strip() == "{")
    for number, part in [(lines[0][0], text.lstrip())] if is_whole else lines:
        written = _json_value(part, path, number)

        def entry(place: Place, value: Any, number: int = number) -> _Entry:
            where = f"case {int(place[-1]) + 1}" if place else f"line {number}"
            return _Entry(value, lambda _: f"{path}, {where}")

        yield from _cases_in(written, entry) if is_whole else [entry((), written)]


def _json_value(text: str, path: Path, line: int) -> Any:
    try:
        value = json.loads(text, object_pairs_hook=_distinct, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        cause = json_mistake(error) if isinstance(error, json.JSONDecodeError) else error
        where = f"{path}, line {line + getattr(error, 'lineno', 1) - 1}"
        raise SurecallError(
            f"{where}: {cause}. Write one JSON object a line, or one array, or name the file .yaml."
        ) from None
    if too_deep(value):
        raise SurecallError(f"{path}, line {line}: it is nested more than {MAX_NESTING} levels deep")
    return json.loads(encodable(json.dumps(value, ensure_ascii=False)))


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"{name} is given twice")
        fields[name] = value
    return fields


class _Yaml:
    """Gives YAML the values of JSON. A date, `no`, `12:30` and `007` stay the text that was written."""

    def __init__(self, path: Path) -> None:
        self._path, self._values = path, 0

    def value(self, node: yaml.Node, depth: int = 0) -> Any:
        self._values += 1
        if depth > MAX_NESTING or self._values > MAX_YAML_VALUES:
            raise SurecallError(f"{self.where(node)}: the file is nested too deeply, or repeats its aliases too often")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(each, depth + 1) for each in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.ScalarNode) and not node.style:
            if JSON_NUMBER.fullmatch(node.value) and len(node.value) < 100:
                return json.loads(node.value)
            if re.fullmatch("true|false|null|~|", node.value, re.IGNORECASE):
                return {"true": True, "false": False}.get(node.value.lower())
        return encodable(node.value)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise SurecallError(f"{self.where(key)}: a key must be text. Put text that starts with {{ in quotes.")
            if key.value in fields:
                raise SurecallError(f"{self.where(key)}: {key.value} is given twice. Does a case lack its dash?")
            fields[key.value] = self.value(value, depth)
        for other in as_list(fields.pop("<<", [])):
            if not isinstance(other, dict):
                raise SurecallError(f"{self.where(node)}: << takes mappings")
            fields = other | fields
        return fields

    def where(self, node: yaml.Node, place: Place = ()) -> str:
        """Passes over the parts of `place` that a short form leaves unwritten."""
        mark = node.start_mark
        for part in place:
            if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
                mark = node.start_mark
            elif isinstance(node, yaml.MappingNode):
                found = ((key.start_mark, value) for key, value in node.value if key.value == part)
                mark, node = next(found, (mark, node))
        return f"{self._path}, line {mark.line + 1}"

    def entry(self, root: yaml.Node, place: Place, value: Any) -> _Entry:
        return _Entry(value, lambda inner: self.where(root, (*place, *inner)))


class _File(BaseModel, extra="forbid"):
    defaults: Shared = Shared()
    cases: list[Any]


def _yaml_entries(path: Path, text: str) -> Iterator[_Entry]:
    reader = _Yaml(path)
    for root in _documents(path, text):
        yield from _cases_in(reader.value(root), functools.partial(reader.entry, root))


def _cases_in(written: Any, entry: Callable[[Place, Any], _Entry]) -> Iterator[_Entry]:
    if isinstance(written, dict) and written.keys() & _File.model_fields.keys():
        for number, case in enumerate(entry((), written).as_a(_File).cases):
            yield entry(("cases", number), _with_defaults(case, written.get("defaults", {})))
    elif isinstance(written, list):
        yield from (entry((number,), case) for number, case in enumerate(written))
    elif written is not None:
        yield entry((), written)


def _documents(path: Path, text: str) -> Sequence[yaml.Node]:
    try:
        return list(yaml.compose_all(text, yaml.BaseLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        raise SurecallError(f"{path}, line {line}: not YAML: {error.problem}{context}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SurecallError(f"{path}, line {line}: not YAML: it holds a control character") from None
    except (RecursionError, ValueError) as error:
        raise SurecallError(f"{path} is not YAML that can be read: {error}") from None


def _with_defaults(case: Any, defaults: dict[str, Any]) -> Any:
    if not isinstance(case, dict):
        return case
    own = case.get("results", {})
    return defaults | case | {"results": defaults.get("results", {}) | own if isinstance(own, dict) else own}
