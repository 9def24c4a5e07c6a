"""Loads real OpenAPI documents, and has two other libraries judge the requests that generated arguments make.

python -m benchmarks.openapi
"""

import asyncio
import itertools
import json
import random
import re
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import httpx2
import openapi_core
import qs_codec
from openapi_core.testing import MockRequest
from werkzeug.datastructures import MultiDict

from benchmarks.report import machine, table
from benchmarks.routing import DATA
from surecall import OpenAPI, ToolContext
from surecall._utils.text import dumps
from surecall.guards.refusal import Refusal
from surecall.tools.declaration import AnyTool
from surecall.tools.schema.decoding import decode_arguments
from surecall.tools.schema.json_schema import Schema, branches

HOST = "http://api.test"
TRIES, KEPT = 40, 3  # for each operation
TEXTS = ("a b&c=d+é#?%", "ORD7", "USD", "US", "10.00", "12", "2026-03", "en-US", "A1B2C3D4E5F6G", "li@corp.test")
FORMATS = {"date-time": "2026-03-14T09:26:53Z", "date": "2026-03-14", "uri": "https://corp.test/a", "decimal": "1.5"}


def generated(schema: Any, root: Schema, chance: random.Random, depth: int = 0) -> Any:
    """Likely to be valid. The tool's own check says whether it is."""
    option = chance.choice(branches(schema, root))
    kind = option.get("type", "object" if "properties" in option else "string")
    match chance.choice(kind) if isinstance(kind, list) else kind:
        case _ if "enum" in option:
            return chance.choice(option["enum"])
        case "object":
            fields = {name: part for name, part in option.get("properties", {}).items() if part is not False}
            share = min(0.7, 3 / (len(fields) + 1)) if depth < 4 else 0
            names = [name for name in fields if name in option.get("required", ()) or chance.random() < share]
            return {name: generated(fields[name], root, chance, depth + 1) for name in names or list(fields)[:1]}
        case "array":
            return [generated(option.get("items"), root, chance, depth + 1) for _ in range(option.get("minItems") or 1)]
        case "integer" | "number":
            return option.get("minimum", 1) + 1
        case "boolean":
            return chance.random() < 0.5
    lengths = range(option.get("minLength", 0), option.get("maxLength", 100) + 1)
    fitting = (text for text in TEXTS if len(text) in lengths and re.search(option.get("pattern", ""), text))
    return FORMATS.get(option.get("format", "")) or next(fitting, "")


def valid_arguments(tool: AnyTool, chance: random.Random) -> Iterator[dict[str, Any]]:
    schema = tool.parameters.schema
    for _ in range(TRIES):
        with suppress(Refusal):
            arguments = decode_arguments(dumps(generated(schema, schema, chance)), tool.parameters.position)
            yield tool.parameters.validate(arguments, ToolContext())


@asynccontextmanager
async def recording(source: OpenAPI, sent: list[httpx2.Request]) -> AsyncIterator[list[AnyTool]]:
    """The source's tools, whose requests go to `sent` and nowhere else."""

    def answer(request: httpx2.Request) -> httpx2.Response:
        sent.append(request)
        return httpx2.Response(204)

    tools = list(await source.open())
    real, source._http = source._http, httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    try:
        yield tools
    finally:
        source._http = real
        await source.close()


def judge_of(document: dict[str, Any]) -> openapi_core.OpenAPI:
    return openapi_core.OpenAPI.from_dict(
        {**document, "servers": [{"url": HOST}]}, openapi_core.Config(spec_validator_cls=None)
    )


def _judgeable(part: dict[str, Any]) -> dict[str, Any]:
    """Without servers and logins, which the developer gives, and `deepObject` values, which openapi-core fails on."""
    part = {key: held for key, held in part.items() if not (key in ("security", "servers") and isinstance(held, list))}
    if isinstance(part.get("parameters"), list):
        part["parameters"] = [each for each in part["parameters"] if each.get("style") != "deepObject"]
    if "schema" in part and (nested := part.pop("encoding", None)):
        fields, required = part["schema"]["properties"], part["schema"].get("required", ())
        part["schema"]["properties"] = {name: fields[name] for name in fields if name not in nested}
        part["schema"]["required"] = [name for name in required if name not in nested]
    return part


def objection(judge: openapi_core.OpenAPI, request: httpx2.Request) -> str:
    asked = MockRequest(
        HOST,
        request.method,
        request.url.raw_path.decode().partition("?")[0],
        args=MultiDict(request.url.params.multi_items()),
        headers=dict(request.headers),
        data=request.content or None,
        content_type=request.headers.get("content-type", ""),
    )
    try:
        judge.validate_request(asked)
    except Exception as error:
        return f"{type(error).__name__}: {error.__cause__ or error}"
    return ""


def reads_back(request: httpx2.Request, arguments: dict[str, Any]) -> bool:
    """Whether qs, which reads `a[b][0]`, finds in the query and the form just what the arguments held."""
    options = qs_codec.DecodeOptions(depth=20)
    query = qs_codec.decode(request.url.query.decode(), options)
    is_form = "urlencoded" in request.headers.get("content-type", "")
    form = {"body": qs_codec.decode(request.content.decode(), options)} if is_form and request.content else {}
    in_path = unquote(request.url.raw_path.decode().partition("?")[0]).split("/")
    expected = _as_texts({name: value for name, value in arguments.items() if name != "body" or is_form}) or {}
    return {**query, **form} == {name: each for name, each in expected.items() if name in query or each not in in_path}


def _as_texts(value: Any) -> Any:
    """A form has no types, and no way to write what is empty."""
    if isinstance(value, dict):
        return {key: text for key, item in value.items() if (text := _as_texts(item)) is not None} or None
    if isinstance(value, list):
        return [text for item in value if (text := _as_texts(item)) is not None] or None
    return value if isinstance(value, str | None) else dumps(value)


async def measure(path: Path) -> list[str]:
    began, sent, made, chance = time.process_time(), list[httpx2.Request](), [], random.Random(7)
    async with recording(OpenAPI("api", path, base_url=HOST), sent) as tools:
        longest = max(len(dumps(tool.schema.parameters)) for tool in tools)
        seconds = time.process_time() - began
        for tool in tools:
            for arguments in itertools.islice(valid_arguments(tool, chance), KEPT):
                await tool.bind(ToolContext(), arguments)()
                made.append(arguments)
    judge, valid = judge_of(json.loads(path.read_text(encoding="utf-8"), object_hook=_judgeable)), 0
    for request, arguments in zip(sent, made, strict=True):
        if problem := objection(judge, request) or ("" if reads_back(request, arguments) else "qs reads it otherwise"):
            print(f"{request.method} {request.url} {arguments}: {problem}", file=sys.stderr)
        valid += not problem
    return [path.stem, str(len(tools)), f"{seconds:.1f} s", f"{longest:,}", f"{valid:,} of {len(sent):,}"]


if __name__ == "__main__":
    if not (documents := sorted((DATA / "openapi").glob("*.json"))):
        sys.exit(f"There are no OpenAPI documents in {DATA}: set SURECALL_DATA.")
    heads = ["Document", "Tools", "CPU to load", "Longest schema shown", "Valid requests"]
    print(table(heads, [asyncio.run(measure(path)) for path in documents]), machine(), sep="\n\n")
