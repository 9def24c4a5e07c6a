"""From an operation's arguments to its request. No value can leave its place in it."""

import mimetypes
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NoReturn
from urllib.parse import quote, unquote

from surecall._utils.text import clip, dumps
from surecall.guards.refusal import Refusal
from surecall.tools.schema.json_schema import Position
from surecall.tools.sources.headers import is_sendable
from surecall.tools.sources.openapi.endpoints import BODY, FORM, MULTIPART, PLACEHOLDER, Operation, Parameter, is_json
from surecall.tools.sources.openapi.files import BYTES, read_file

_DELIMITERS = {"form": ",", "spaceDelimited": "%20", "pipeDelimited": "%7C"}
_Pair = tuple[str, str]  # both percent-encoded


@dataclass
class Request:
    path: str
    query: list[str] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    cookies: list[str] = field(default_factory=list)
    content: bytes | None = None
    parts: list[tuple[str, tuple[str | None, bytes, str | None]]] = field(default_factory=list)  # of a multipart form


def build_request(operation: Operation, arguments: Mapping[str, Any], supplied: Collection[str]) -> Request:
    """`supplied` names the developer's own query parameters. Raises `Refusal` for a value that cannot be sent."""
    path, _, fixed_query = operation.path.partition("?")
    request, segments = Request(path, [fixed_query] if fixed_query else []), {}
    taken = {*supplied, *(each.name for each in operation.parameters.values() if each.place == "query")}
    for argument, parameter in operation.parameters.items():
        value = arguments.get(argument)
        value = dumps(value) if parameter.is_json and argument in arguments else value
        if parameter.place == "path":
            segments[parameter.name] = _segment(parameter, value)
        elif value is None:
            continue
        elif value == "" and not parameter.may_be_empty:
            _refuse(argument, "must not be empty: give a value, or leave it out")
        elif parameter.place == "header":
            request.headers[parameter.name.lower()] = _header(parameter, value)
        else:
            pairs = map("=".join, _pairs(parameter, value, taken))
            (request.query if parameter.place == "query" else request.cookies).extend(pairs)
    request.path = "".join(
        segments[piece] if at % 2 else quote(piece, safe="/%:@!$&'()*+,;=")
        for at, piece in enumerate(PLACEHOLDER.split(path))
    )
    # Some servers decode %2F before they resolve the dots.
    if segments and {".", ".."} & set(re.split(r"[/\\;]", unquote(request.path))):
        _refuse(" or ".join(segments), "must not be . or .., or hold either between slashes")
    if BODY in arguments and BODY not in operation.parameters:
        _add_body(request, operation, arguments[BODY])
    return request


def _refuse(name: str, rule: str) -> NoReturn:
    raise Refusal("invalid_arguments", f"{clip(name, 200)}: {rule}")


def _text(value: Any) -> str:
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    return value if isinstance(value, str) else "" if value is None else dumps(value)


def _encoded(value: Any) -> str:
    return quote(_text(value), safe="")


def _items(value: Any, explode: bool) -> list[str]:
    if isinstance(value, dict):
        pairs = [(_encoded(key), _encoded(item)) for key, item in value.items()]
        return [f"{key}={item}" for key, item in pairs] if explode else [each for pair in pairs for each in pair]
    return list(map(_encoded, value if isinstance(value, list) else [value]))


def _segment(parameter: Parameter, value: Any) -> str:
    items, name = _items(value, parameter.explode), _encoded(parameter.name)
    if not any(items):
        _refuse(parameter.name, "must not be empty")
    if parameter.keeps_slashes and isinstance(value, str):
        if "" in value.split("/"):
            _refuse(parameter.name, "must not begin or end with a slash, or have two together")
        items = [quote(value, safe="/")]
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(items)
    if parameter.style == "matrix" and parameter.explode:
        return "".join(f";{item}" if isinstance(value, dict) else f";{name}={item}" for item in items)
    return (f";{name}=" if parameter.style == "matrix" else "") + ",".join(items)


def _header(parameter: Parameter, value: Any) -> str:
    text = unquote(",".join(_items(value, parameter.explode)))
    if not is_sendable(text) or text != text.strip():
        _refuse(parameter.name, "must be one line of ASCII text, with no space at either end")
    return text


def _pairs(parameter: Parameter, value: Any, taken: Collection[str]) -> list[_Pair]:
    """In a query, a form or a cookie. `taken` holds the names that have a meaning of their own there."""
    name = _encoded(parameter.name)
    if parameter.style == "deepObject":
        return [(_encoded(key), _encoded(item)) for key, item in _flattened(parameter.name, value)]
    if not isinstance(value, dict | list):
        return [(name, _encoded(value))]
    if not parameter.explode:
        items, delimiter = _items(value, explode=False), _DELIMITERS[parameter.style]
        if any(delimiter in item for item in items):
            _refuse(parameter.name, f"an item must not hold {unquote(delimiter)!r}, which sets the items apart")
        return [(name, delimiter.join(items))] if items else []
    if isinstance(value, list):
        return [(name, _encoded(item)) for item in value]
    if parameter.place == "cookie":
        _refuse(parameter.name, "an object would add other cookies")
    if others := [key for key in value if key != parameter.name and key.partition("[")[0] in taken]:
        _refuse(parameter.name, f"must not hold {clip(others[0], 60)!r}, which is a parameter of its own")
    members = ((key, item if isinstance(item, list) else [item]) for key, item in value.items() if item is not None)
    return [(_encoded(key), _encoded(each)) for key, items in members for each in items]


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """`a[b][0]`. The specification has only one level, and this is how APIs that nest go on."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key == "" or {"[", "]"} & set(str(key)):
                _refuse(name, "a key must not be empty, or hold a square bracket")
            yield from _flattened(f"{name}[{key}]", item)
    elif value is not None:
        yield name, value


def _add_body(request: Request, operation: Operation, body: Any) -> None:
    media_type = operation.media_type.partition(",")[0]
    if media_type in (FORM, MULTIPART) and not isinstance(body, dict):
        _refuse(BODY, "must be an object, since it is sent as a form")
    if media_type == MULTIPART:
        request.parts = list(_parts(operation, body))
        return
    if "" in operation.files:
        request.content, request.headers["content-type"] = _file(BODY, body, operation.files[""])
        return
    if media_type == FORM:
        text = "&".join(map("=".join, _form(operation, body)))
    else:
        text = dumps(body) if is_json(media_type) else _text(body)
    request.content = text.encode()
    request.headers["content-type"] = f"{media_type}; charset=utf-8" if media_type.startswith("text/") else media_type


def _form(operation: Operation, body: dict[str, Any]) -> Iterator[_Pair]:
    fields = {
        name for option in Position(operation.schema).member(BODY).options for name in option.get("properties", ())
    }
    for name, value in body.items():
        if name not in fields and name.partition("[")[0] in fields:
            _refuse(f"{BODY}.{name}", "write it as a field of an object")
        rule = operation.encoding.get(name, {})
        is_styled = bool(rule.keys() & {"style", "explode"})
        if not is_styled and (isinstance(value, dict) or is_json(rule.get("contentType", ""))):
            value = dumps(value)
        style = rule["style"] if rule.get("style") in ("deepObject", *_DELIMITERS) else "form"
        if value is not None:
            yield from _pairs(Parameter(name, BODY, style, rule.get("explode", style == "form")), value, fields)


def _parts(operation: Operation, body: dict[str, Any]) -> Iterator[tuple[str, tuple[str | None, bytes, str | None]]]:
    for name, value in body.items():
        rule = operation.encoding.get(name, {})
        items = [(name, item) for item in (value if isinstance(value, list) else [value]) if item is not None]
        for key, item in _flattened(name, value) if rule.get("style") == "deepObject" else items:
            if name in operation.files:
                content, kind = _file(f"{BODY}.{name}", item, operation.files[name])
                ending = "" if kind == BYTES else mimetypes.guess_extension(kind.partition(";")[0]) or ""
                yield key, (name + ending, content, kind)
            else:
                stated = rule.get("contentType", "").partition(",")[0]
                usual = "application/json" if isinstance(item, dict | list) else None
                yield key, (None, _text(item).encode(), stated if stated and "*" not in stated else usual)


def _file(name: str, value: Any, media_types: list[str]) -> tuple[bytes, str]:
    try:
        return read_file(_text(value), media_types)
    except ValueError as error:
        _refuse(name, str(error))
