"""The operations of a document, each with what its arguments are and where they go."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from surecall.tools.schema.json_schema import UnusableSchema
from surecall.tools.sources.openapi.document import Json, resolved
from surecall.tools.sources.openapi.schemas import Schemas
from surecall.tools.sources.openapi.shortening import prose

BODY = "body"
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
_STYLES = {  # the first is the default
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
_NEVER_ARGUMENTS = ("accept", "authorization", "content-type", "content-length", "cookie", "host", "transfer-encoding")
_TEXTS = ("xml", "yaml", "ndjson", "/octet-stream")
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


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    description: str
    schema: Json
    parameters: dict[str, Parameter]  # by the argument's name
    media_type: str  # of the body
    encoding: Json  # of a form's fields
    answers_with: list[str]  # the media types of its successes
    servers: Any

    @property
    def reads(self) -> bool:
        return self.method in ("GET", "HEAD")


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
    for method in filter(lambda method: isinstance(item.get(method), dict), _METHODS):
        parameters = [*(item.get("parameters") or ()), *(item[method].get("parameters") or ())]
        yield Listed(method.upper(), path, {"servers": item.get("servers"), **item[method], "parameters": parameters})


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
    media_type, content = _content_of(body)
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
    responses = [each for status, each in (written.get("responses") or {}).items() if status.startswith("2")]
    return Operation(
        listed.method,
        path,
        "\n".join([*lines, "Deprecated."] if written.get("deprecated") else lines),
        schemas.arguments(properties, required),
        parameters,
        media_type,
        content.get("encoding") or {},
        [kind for each in responses for kind in _media_types(document, each)],
        written["servers"] or document.get("servers"),
    )


def _declared(document: Json, written: Json, path: str, is_supplied: IsSupplied) -> Iterator[Json]:
    """Those that the model gives. An optional header, such as one that names an account to act for, is not its own."""
    declared = {(each["in"], each["name"]): each for each in (resolved(document, p) for p in written["parameters"])}
    for name in dict.fromkeys(PLACEHOLDER.findall(path)):
        yield declared.get(("path", name), {"in": "path", "name": name, "schema": {"type": "string"}})
    for (place, name), each in declared.items():
        is_needed = each.get("required") is True and name.lower() not in _NEVER_ARGUMENTS
        if place != "path" and (place == "query" or is_needed) and not is_supplied(place, name):
            yield each


def _parameter(written: Json) -> tuple[Parameter, Any]:
    place = written["in"]
    style = written.get("style", _STYLES[place][0])
    if style not in _STYLES[place]:
        raise UnusableSchema(f"the {place} parameter {written['name']} cannot have the style {style}")
    media_type, holder = next(iter(written["content"].items())) if written.get("content") else ("", written)
    explode, may_be_empty = written.get("explode", style == "form"), written.get("allowEmptyValue", place != "query")
    parameter = Parameter(written["name"], place, style, explode, is_json(media_type), may_be_empty)
    return parameter, _described(holder.get("schema", {}), written)


def _described(schema: Any, holder: Json) -> Any:
    is_described = holder.get("description") and isinstance(schema, dict)
    return {**schema, "description": holder["description"]} if is_described else schema


def _content_of(body: Json) -> tuple[str, Json]:
    """The media type to send, which is empty if the body could hold nothing."""
    if not (content := body.get("content")):
        return "", {}
    kinds = {kind.partition(";")[0].strip().lower(): held or {} for kind, held in content.items()}
    texts = (kind for kind, held in kinds.items() if _is_text(kind, held.get("schema", {})))
    choices = ["application/json", *filter(is_json, kinds), FORM, MULTIPART, "*/*", "application/*", *texts]
    if (chosen := next((kind for kind in choices if kind in kinds), None)) is None:
        raise UnusableSchema(f"its body is {' or '.join(kinds)}, and not JSON, a form or text")
    schema = kinds[chosen].get("schema", {})
    if not body.get("required") and schema.get("properties") == {} and schema.get("additionalProperties") is False:
        return "", {}
    if "*" in chosen:
        return "text/plain" if chosen.startswith("text/") else "application/json", kinds[chosen]
    return chosen, kinds[chosen]


def _is_text(media_type: str, schema: Json) -> bool:
    """A structure is not turned into XML or YAML, but a text that is written in them can be sent as it is."""
    return media_type.startswith("text/") or (media_type.endswith(_TEXTS) and schema.get("type") == "string")


def _media_types(document: Json, response: Any) -> list[str]:
    try:
        return [kind.partition(";")[0].strip().lower() for kind in resolved(document, response).get("content") or ()]
    except UnusableSchema:  # a request can be made all the same
        return []
