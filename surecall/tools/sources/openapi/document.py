"""Reading an OpenAPI document, and following the references within it. Nothing is ever fetched."""

import itertools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from surecall._utils.files import read_text
from surecall.protocol.errors import DeclarationError, SurecallError
from surecall.tools.schema.json_schema import UnusableSchema, look_up

Json = dict[str, Any]

_MOST_VALUES = 5_000_000  # YAML's aliases can make billions of a few lines
_LONGEST_CHAIN = 50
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
        document = _parse(read_text(source)) if isinstance(source, Path) else _as_json(source)
    except SurecallError as error:
        raise DeclarationError(str(error)) from None
    except json.JSONDecodeError as error:
        raise DeclarationError(f"{where}, line {error.lineno}: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DeclarationError(f"{where}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise DeclarationError(f"{where}: {error}") from None
    except RecursionError:
        raise DeclarationError(f"{where} is nested too deeply, or holds itself") from None
    if isinstance(document, dict) and "swagger" in document:
        raise DeclarationError(f"{where} is Swagger 2.0: convert it to OpenAPI 3.0 or 3.1")
    if not isinstance(document, dict) or not re.match(r"3\.[01]\b", str(document.get("openapi"))):
        raise DeclarationError(f'{where} is not OpenAPI 3.0 or 3.1: it needs a line such as "openapi: 3.1.0"')
    if not isinstance(document.get("paths"), dict):
        raise DeclarationError(f"{where} has no paths")
    return document


def _parse(text: str) -> Any:
    return json.loads(text) if text.lstrip().startswith("{") else _as_json(yaml.load(text, _Loader))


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
            return part
        part = look_up(document, part["$ref"])
    raise UnusableSchema("a $ref leads only to itself")
