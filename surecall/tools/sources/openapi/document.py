"""Reading an OpenAPI document, and following the references within it. Nothing is ever fetched."""

import itertools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from surecall._utils.typos import json_mistake, read_data_text
from surecall.protocol.errors import DeclarationError, SurecallError
from surecall.tools.schema.json_schema import UnusableSchema, look_up

Json = dict[str, Any]

_MOST_VALUES = 5_000_000  # YAML's aliases can make billions of a few lines
_LONGEST_CHAIN = 50
_PROSE = ("description", "summary", "title", "example")
_FLAGS = {
    *("required", "explode", "allowEmptyValue", "allowReserved", "deprecated", "nullable", "readOnly", "writeOnly"),
    *("uniqueItems", "additionalProperties", "exclusiveMinimum", "exclusiveMaximum"),
}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_BOUND = re.compile(r"(?:m|exclusiveM)(?:in|ax)imum|multipleOf|m(?:in|ax)(?:Length|Items|Properties|Contains)")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(?:\.[0-9]+)?")
# OpenAPI is YAML 1.2. By the 1.1 that PyYAML reads, `no` is false, `12:30` is 750 and `2026-03-14` is no text.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]*)",
    "float": r"[-+]?(?:[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    yaml_implicit_resolvers = {
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{form})\Z")) for tag, form in _SCALARS.items()]
    }


def read_document(source: Path | Mapping[str, Any]) -> Json:
    where = str(source) if isinstance(source, Path) else "the document"
    try:
        document = _parse(read_data_text(source)) if isinstance(source, Path) else _as_json(source)
    except SurecallError as error:
        raise DeclarationError(str(error)) from None
    except json.JSONDecodeError as error:
        raise DeclarationError(f"{where}, line {error.lineno}: {json_mistake(error)}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        tab = ", such as a tab: indent with spaces" if "cannot start any token" in str(error.problem) else ""
        raise DeclarationError(f"{where}{line}: {error.problem}{tab}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise DeclarationError(f"{where}: {error}") from None
    except RecursionError:
        raise DeclarationError(f"{where} is nested too deeply, or holds itself") from None
    if isinstance(document, dict) and "swagger" in document:
        raise DeclarationError(f"{where} is Swagger 2.0: convert it to OpenAPI 3")
    if not isinstance(document, dict) or not re.match(r"3\.[012]\b", str(document.get("openapi"))):
        raise DeclarationError(
            f'{where} is not OpenAPI 3.0 or 3.1, or the newer 3.2: it needs a line such as "openapi: 3.1.0"'
        )
    if not isinstance(document.get("paths"), dict):
        raise DeclarationError(f"{where} has no paths, and so no operations")
    return document


def _parse(text: str) -> Any:
    if not text.lstrip().startswith(("{", "//", "/*")):
        loader = _Loader(text)
        root = loader.get_single_node()
        _require_unique_keys(root)
        return root and _as_json(loader.construct_document(root))
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except KeyError as twice:
        _require_unique_keys(_Loader(text).get_single_node())  # which knows the line
        raise ValueError(f"{twice} is given twice: remove one") from None


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    found = dict(pairs)
    for key, value in pairs if len(found) < len(pairs) else ():
        if key not in _PROSE and found[key] != value:
            raise KeyError(key)
    return found


def _require_unique_keys(root: yaml.Node | None) -> None:
    """A parser would keep the last, and lose the first without a word."""
    waiting, seen = [root], set()
    while waiting:
        if not isinstance(node := waiting.pop(), yaml.CollectionNode) or id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
            continue
        held: dict[str, yaml.Node] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "<<"
            if held.setdefault(name, value).value != value.value and name not in (*_PROSE, "<<"):
                raise yaml.MarkedYAMLError(problem=f"{name} is given twice: join the two", problem_mark=key.start_mark)
            waiting.append(value)


def _as_json(document: Any) -> Any:
    """A copy in JSON's types. In YAML, the status 200 is a number."""
    values = itertools.count()

    def copy(value: Any) -> Any:
        if next(values) > _MOST_VALUES:
            raise ValueError(f"it holds more than {_MOST_VALUES:,} values")
        if isinstance(value, Mapping):
            return {key if isinstance(key, str) else json.dumps(copy(key)): copy(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [copy(item) for item in value]
        return value if isinstance(value, str | int | float | None) else str(value)

    return copy(document)


def resolved(document: Json, part: Any) -> Json:
    """A path, a parameter, a body or a response, wherever it is written."""
    for _ in range(_LONGEST_CHAIN):
        if not isinstance(part, dict):
            raise UnusableSchema(f"there is a {type(part).__name__} where an object belongs")
        if "$ref" not in part:
            return typed(part)
        part = look_up(document, part["$ref"])
    raise UnusableSchema("a $ref leads only to itself")


def typed(part: Json) -> Json:
    """With the flags and bounds that were written as text, such as `required: yes` and `maximum: "2500"`, read."""

    def read(key: str, text: str) -> Any:
        if key in _FLAGS and (word := text.strip().lower()) in _TRUTH:
            return _TRUTH[word]
        return json.loads(text) if _BOUND.fullmatch(key) and _NUMBER.fullmatch(text.strip()) else text

    return {key: read(key, value) if isinstance(value, str) else value for key, value in part.items()}
