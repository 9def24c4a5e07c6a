"""The operations of a document, each with what its arguments are and where they go."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from surecall.tools.schema.json_schema import Position, UnusableSchema
from surecall.tools.sources.openapi.document import Json, resolved, typed
from surecall.tools.sources.openapi.files import BYTES, how_to_give, is_encoded, is_text
from surecall.tools.sources.openapi.schemas import Schemas
from surecall.tools.sources.openapi.shortening import prose

BODY = "body"
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

_MANY_SEGMENTS = re.compile(r"\+(.+)|(.+?)(?:\+|=.*[*/].*)")  # {+name}, and {name+} and {name=a/*} of AWS and Google
_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace", "query")
_STYLES = {  # the first is the default
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form", "cookie"),
}
_NEVER_ARGUMENTS = ("accept", "authorization", "content-type", "content-length", "cookie", "host", "transfer-encoding")
_DESCRIPTION_CHARS = 900

IsSupplied = Callable[[str, str], bool]
"""Whether the developer gives the parameter with this place and name, so that the model does not."""


@dataclass(frozen=True)
class Parameter:
    name: str
    place: str
    style: str
    explode: bool
    is_json: bool = False
    may_be_empty: bool = True
    keeps_slashes: bool = False


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    description: str
    schema: Json
    parameters: dict[str, Parameter]  # by the argument's name
    media_type: str  # of the body
    encoding: Json  # of a form's fields
    files: dict[str, list[str]]  # the media types of each that a multipart form has, or under "" of the whole body
    answers_with: list[str]  # the media types of its successes
    servers: Any

    @property
    def reads(self) -> bool:
        return self.method in ("GET", "HEAD", "QUERY")


@dataclass(frozen=True)
class Listed:
    """An operation that has not been read yet, and may turn out to be of no use."""

    method: str
    path: str
    written: Json  # with what it inherits from its path


def is_json(media_type: str) -> bool:
    return re.match(r"[^;]*[/+]json\s*(;|\Z)", media_type, re.IGNORECASE) is not None


def list_operations(document: Json, on_unusable: Callable[[str, Exception], None]) -> dict[str, Listed]:
    """By their ids. One with no id of its own is known by its method and its path, as in `get_/orders/{id}`."""
    found = []
    for path, item in document["paths"].items():
        try:
            found += list(_of_path(path, resolved(document, item))) if not path.startswith("x-") else []
        except (UnusableSchema, TypeError) as error:
            on_unusable(path, error)
    ids = [str(each.written.get("operationId") or "") for each in found]
    counts = Counter(ids)
    return {
        id if id and counts[id] == 1 else f"{each.method.lower()}_{each.path}": each
        for id, each in zip(ids, found, strict=True)
    }


def _of_path(path: str, item: Json) -> Iterator[Listed]:
    methods = {method: item.get(method) for method in _METHODS} | dict(item.get("additionalOperations") or {})
    for method, written in methods.items():
        if isinstance(written, dict) and method.isascii() and method.isalpha():
            parameters = [*(item.get("parameters") or ()), *(written.get("parameters") or ())]
            yield Listed(
                method.upper(), path, {"servers": item.get("servers"), **typed(written), "parameters": parameters}
            )


def declares_header(document: Json, listed: Listed, name: str) -> bool:
    for parameter in listed.written["parameters"]:
        with suppress(UnusableSchema):  # which leaves the operation out
            each = resolved(document, parameter)
            if (each.get("in"), str(each.get("name")).lower()) == ("header", name.lower()):
                return True
    return False


def read_operation(document: Json, schemas: Schemas, listed: Listed, is_supplied: IsSupplied) -> Operation:
    written, path = listed.written, listed.path.partition("#")[0]
    if not path.startswith("/"):
        raise UnusableSchema("its path does not begin with /")
    body = resolved(document, written.get("requestBody") or {}) if listed.method not in ("GET", "HEAD") else {}
    media_type, content = _content_of(document, body)
    properties: Json = {}
    parameters: dict[str, Parameter] = {}
    required = []
    for each in _declared(document, written, path, is_supplied):
        is_taken = each["name"] in properties or (each["name"] == BODY and media_type)
        name = f"{each['name']}_{each['in']}" if is_taken else each["name"]
        parameters[name], properties[name] = _parameter(each)
        required += [name] if each["in"] == "path" or each.get("required") is True else []
    if media_type:
        properties[BODY] = _described(content.get("schema", {}), body)
        required += [BODY] if body.get("required") is True else []
    words = dict.fromkeys(prose(str(written.get(key) or ""), _DESCRIPTION_CHARS) for key in ("summary", "description"))
    lines = [*filter(None, words)] or [f"{listed.method} {path}"]
    schema, encoding = schemas.arguments(properties, required), content.get("encoding") or {}
    files = _files(schema, media_type, encoding)
    lines += filter(None, (how_to_give(f"{BODY}.{name}".rstrip("."), kinds) for name, kinds in files.items()))
    responses = [each for status, each in (written.get("responses") or {}).items() if status.startswith("2")]
    return Operation(
        listed.method,
        PLACEHOLDER.sub(lambda found: f"{{{_named(found[1])}}}", path),
        "\n".join([*lines, "Deprecated."] if written.get("deprecated") else lines),
        schema,
        parameters,
        media_type,
        encoding,
        files,
        [kind for each in responses for kind in _media_types(document, each)],
        written["servers"] or document.get("servers"),
    )


def _declared(document: Json, written: Json, path: str, is_supplied: IsSupplied) -> Iterator[Json]:
    """Those that the model gives. An optional header, such as one that names an account to act for, is not its own."""
    declared = {(each["in"], each["name"]): each for each in (resolved(document, p) for p in written["parameters"])}
    for placeholder in dict.fromkeys(PLACEHOLDER.findall(path)):
        name = _named(placeholder)
        each = declared.get(("path", name)) or declared.get(("path", placeholder)) or {"schema": {"type": "string"}}
        yield {**each, "in": "path", "name": name, **({"allowReserved": True} if name != placeholder else {})}
    for (place, name), each in declared.items():
        if place == "querystring":  # one object, whose fields are the query
            if FORM not in each["content"]:
                raise UnusableSchema("its query string is not a form")
            yield {**each, "in": "query", "content": None, "schema": each["content"][FORM].get("schema", {})}
            continue
        is_needed = each.get("required") is True and name.lower() not in _NEVER_ARGUMENTS
        if place != "path" and (place == "query" or is_needed) and not is_supplied(place, name):
            yield each


def _named(placeholder: str) -> str:
    return (found[1] or found[2]) if (found := _MANY_SEGMENTS.fullmatch(placeholder)) else placeholder


def _parameter(written: Json) -> tuple[Parameter, Any]:
    place = written["in"]
    style = written.get("style", _STYLES[place][0])
    if style not in _STYLES[place]:
        raise UnusableSchema(f"the {place} parameter {written['name']} cannot have the style {style}")
    media_type, holder = next(iter(written["content"].items())) if written.get("content") else ("", written)
    explode, may_be_empty = written.get("explode", style == "form"), written.get("allowEmptyValue", place != "query")
    style, keeps_slashes = "form" if style == "cookie" else style, written.get("allowReserved") is True
    parameter = Parameter(written["name"], place, style, explode, is_json(media_type), may_be_empty, keeps_slashes)
    return parameter, _described(holder.get("schema", {}), written)


def _described(schema: Any, holder: Json) -> Any:
    is_described = holder.get("description") and isinstance(schema, dict)
    return {**schema, "description": holder["description"]} if is_described else schema


def _content_of(document: Json, body: Json) -> tuple[str, Json]:
    """The media type to send, which is empty if the body could hold nothing. For a file, all that it may have."""
    if not (content := body.get("content")):
        return "", {}
    kinds = {kind.partition(";")[0].strip().lower(): resolved(document, held or {}) for kind, held in content.items()}
    chosen = next(filter(kinds.__contains__, ["application/json", *filter(is_json, kinds), FORM, MULTIPART]), None)
    if chosen is None:
        return _other_content(document, kinds)
    schema = kinds[chosen].get("schema", {})
    if not body.get("required") and schema.get("properties") == {} and schema.get("additionalProperties") is False:
        return "", {}
    return chosen, kinds[chosen]


def _other_content(document: Json, kinds: dict[str, Json]) -> tuple[str, Json]:
    """A structure is not turned into XML or YAML, but a text that is written in them can be sent as it is."""
    shapes = {kind: resolved(document, held.get("schema") or {}) for kind, held in kinds.items()}
    for kind in filter(kinds.__contains__, ("*/*", "application/*")):
        return BYTES if shapes[kind].get("format") == "binary" else "application/json", kinds[kind]
    for kind, shape in shapes.items():
        if kind.startswith("text/") or (is_text(kind) and shape.get("type") == "string"):
            return kind.replace("text/*", "text/plain"), kinds[kind]
    strings = (kind for kind, shape in shapes.items() if shape.get("type", "string") == "string")
    if not (files := [kind for kind in strings if not (is_text(kind) or kind.startswith("multipart/"))]):
        raise UnusableSchema(f"its body is {' or '.join(kinds)}, and not JSON, a form, text or a file")
    return ",".join(files), {"schema": {**shapes[files[0]], "type": "string"}}


def _files(schema: Json, media_type: str, encoding: Json) -> dict[str, list[str]]:
    if not media_type or media_type == FORM or is_text(media_type):
        return {}
    body = Position(schema).member(BODY)
    if media_type != MULTIPART:
        return {} if any(map(is_encoded, body.options)) else {"": media_type.split(",")}
    files = {}
    for name in (name for option in body.options for name in option.get("properties", ())):
        place = body.member(name)
        options = [*place.options, *place.member(0).options]
        written = [encoding.get(name, {}).get("contentType"), *(each.get("contentMediaType") for each in options)]
        kinds = [kind.strip() for kind in next(filter(None, written), "").split(",") if kind.strip()]
        is_field = all(is_json(kind) or kind.startswith("text/plain") for kind in kinds)
        is_file = any(each.get("format") == "binary" or "contentMediaType" in each for each in options)
        if (is_file or not is_field) and not any(map(is_encoded, options)):
            files[name] = kinds
    return files


def _media_types(document: Json, response: Any) -> list[str]:
    try:
        return [kind.partition(";")[0].strip().lower() for kind in resolved(document, response).get("content") or ()]
    except UnusableSchema:  # a request can be made all the same
        return []
