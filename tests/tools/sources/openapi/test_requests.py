import base64
import json
from urllib.parse import unquote

import pytest

from benchmarks.openapi import HOST, judge_of, objection, recording
from surecall import OpenAPI
from surecall.guards.refusal import Refusal
from tests.tools.sources.openapi.documents import FORM, SHOP, TEXT, document, operation, parameter, posting

LIST, RECORD = ["a", "b"], {"R": 1, "G": 2}
SCHEMAS = {
    str: TEXT,
    list: {"type": "array", "items": TEXT},
    dict: {"type": "object", "properties": {"R": {"type": "integer"}, "G": {"type": "integer"}}},
    bool: {"type": "boolean"},
    float: {"type": "number"},
}


@pytest.mark.parametrize(
    ("place", "style", "explode", "value", "sent"),
    [
        ("path", "simple", False, LIST, "/a,b"),
        ("path", "simple", False, RECORD, "/R,1,G,2"),
        ("path", "simple", True, RECORD, "/R=1,G=2"),
        ("path", "label", False, "a", "/.a"),
        ("path", "label", False, LIST, "/.a,b"),
        ("path", "label", True, RECORD, "/.R=1.G=2"),
        ("path", "matrix", False, LIST, "/;c=a,b"),
        ("path", "matrix", True, LIST, "/;c=a;c=b"),
        ("path", "matrix", True, RECORD, "/;R=1;G=2"),
        ("query", "form", True, "a&b=c #好", "?c=a%26b%3Dc%20%23%E5%A5%BD"),
        ("query", "form", True, False, "?c=false"),
        ("query", "form", True, 1e-7, "?c=0.0000001"),
        ("query", "form", True, LIST, "?c=a&c=b"),
        ("query", "form", False, LIST, "?c=a,b"),
        ("query", "form", True, RECORD, "?R=1&G=2"),
        ("query", "form", False, RECORD, "?c=R,1,G,2"),
        ("query", "spaceDelimited", False, LIST, "?c=a%20b"),
        ("query", "pipeDelimited", False, LIST, "?c=a%7Cb"),
        ("query", "deepObject", True, RECORD, "?c%5BR%5D=1&c%5BG%5D=2"),
        ("header", "simple", False, LIST, ""),
    ],
)
async def test_each_style_is_sent_as_specified_and_another_validator_agrees(use, place, style, explode, value, sent):
    declared = parameter("c", place, SCHEMAS[type(value)], style=style, explode=explode)
    written, requests = document({"/x/{c}" if place == "path" else "/x": {"get": operation("op", declared)}}), []
    async with recording(OpenAPI("api", written, base_url=HOST), requests) as (tool,):
        await use(tool, c=value)
    assert str(requests[0].url) == f"{HOST}/x{sent}"
    if style not in ("label", "matrix"):  # openapi-core finds these only under a template such as `{.c}`
        assert objection(judge_of(written), requests[0]) == ""


async def test_a_value_stays_in_its_segment_of_the_path(api, tools_of, use):
    order = (await tools_of(SHOP, f"{api.url}/v1/"))["order"]
    for value in ["a/b", "a?b=1#c", "//other.test", "@other.test", "%2e%2e", "a\r\nX: y", "{id}", "好"]:
        await use(order, id=value)
        start, _, segment = api.seen[-1].target.rpartition("/")
        assert (start, unquote(segment), "?" in segment) == ("/v1/orders", value, False)
    for value in ["", ".", "..", "../admin", "a/../b", "..\\b", "..;"]:
        with pytest.raises(Refusal, match="id: must not be"):
            await use(order, id=value)


async def test_the_model_gives_only_the_headers_that_nobody_else_does(api, tools_of, use):
    headers = [parameter(name, "header") for name in ("If-Match", "X-Shop", "Authorization", "Host")]
    others = [parameter("Account", "header", required=False), parameter("theme", "cookie"), parameter("key", "query")]
    written = document({"/x": {"get": operation("op", *headers, *others)}})
    tool = (await tools_of(written, f"{api.url}?key=k", headers={"x-shop": "east"}))["op"]
    assert list(tool.schema.parameters["properties"]) == ["If-Match", "theme"]
    await use(tool, **{"If-Match": 'W/"1"', "theme": "a; admin=1"})
    (seen,) = api.seen
    assert (seen.target, seen.headers["if-match"], seen.headers["x-shop"]) == ("/x?key=k", 'W/"1"', "east")
    assert list(seen.cookies) == ["theme"]
    with pytest.raises(Refusal, match="one line"):
        await use(tool, **{"If-Match": "1\r\nX-Admin: 1", "theme": "a"})


@pytest.mark.parametrize(
    ("style", "value"),
    [
        ("form", ""),
        ("form", {"limit": "9"}),
        ("form", {"key": "x"}),
        ("deepObject", {"a][b": "1"}),
        ("pipeDelimited", ["a|b"]),
    ],
)
async def test_a_value_cannot_pass_for_another_in_a_query(tools_of, use, style, value):
    declared = [parameter("filter", "query", {}, style=style), parameter("limit", "query")]
    tool = (await tools_of(document({"/x": {"get": operation("op", *declared)}}), "http://api.test?key=k"))["op"]
    with pytest.raises(Refusal, match="filter: "):
        await use(tool, filter=value)


async def test_parameters_of_one_name_are_kept_apart(api, tools_of, use):
    as_json = {"name": "body", "in": "query", "content": {"application/json": {"schema": {"type": "array"}}}}
    declared = operation("op", parameter("id", "query"), parameter("id", "path"), as_json, body={"type": "array"})
    tool = (await tools_of(document({"/x/{id}": {"put": declared}}), api.url))["op"]
    await use(tool, id="a", id_query="b", body_query=[1], body=[None, "好", 1.5])
    assert (api.seen[0].target, json.loads(api.seen[0].content)) == ("/x/a?id=b&body=%5B1%5D", [None, "好", 1.5])


async def test_a_form_nests_as_its_encoding_says(api, tools_of, use):
    written = posting({"type": "object"}, media_type=FORM, encoding={"items": {"style": "deepObject", "explode": True}})
    body = {"note": "a&b+c", "items": [{"price": {"id": "p"}, "on": True}], "tags": LIST, "data": {"a": 1}, "no": None}
    await use((await tools_of(written, api.url))["op"], body=body)
    assert api.seen[0].headers["content-type"] == FORM
    assert (await api.seen[0].form()).multi_items() == [
        *[("note", "a&b+c"), ("items[0][price][id]", "p"), ("items[0][on]", "true")],
        *[("tags", "a"), ("tags", "b"), ("data", '{"a":1}')],
    ]


async def test_a_multipart_form_carries_a_text_as_a_file(api, tools_of, use):
    schema = {"properties": {"file": {"type": "string", "format": "binary"}, "purpose": TEXT}}
    tool = (await tools_of(posting(schema, media_type="multipart/form-data"), api.url))["op"]
    await use(tool, body={"file": "a,b\r\n", "purpose": "好"})
    async with api.seen[0].form() as form:
        assert (await form["file"].read(), form["purpose"]) == (b"a,b\r\n", "好")


@pytest.mark.parametrize("media_type", ["text/csv", "application/xml", "application/octet-stream"])
async def test_a_body_that_is_one_text_is_sent_as_it_is(api, tools_of, use, media_type):
    await use((await tools_of(posting(TEXT, media_type=media_type), api.url))["op"], body='<a b="好"/>')
    assert (api.seen[0].headers["content-type"].split(";")[0], api.seen[0].content.decode()) == (
        media_type,
        '<a b="好"/>',
    )


@pytest.mark.parametrize("placeholder", ["+name", "name+", "name=teams/*/queues/*"])
async def test_a_value_of_several_segments_keeps_its_slashes_and_cannot_climb(api, tools_of, use, placeholder):
    written = document({f"/v1/{{{placeholder}}}:pause": {"get": operation("op", parameter("name", "path"))}})
    tool = (await tools_of(written, api.url))["op"]
    await use(tool, name="teams/red/queues/a b?c#%2e:d")
    assert api.seen[0].target == "/v1/teams/red/queues/a%20b%3Fc%23%252e%3Ad:pause"
    for value in "teams/../admin", "../a", "/a", "a//b", "a/", "a/../b":
        with pytest.raises(Refusal, match="name: must not"):
            await use(tool, name=value)


PNG, BINARY = b"\x89PNG\r\n\x1a\n" + bytes(range(256)), {"type": "string", "format": "binary"}
LETTERS = base64.b64encode(PNG).decode()


@pytest.mark.parametrize(
    ("schema", "stated", "value", "name", "kind", "content"),
    [
        (BINARY, "text/csv", "test", "file.csv", "text/csv", b"test"),
        (TEXT, "text/csv", "a,b", "file.csv", "text/csv", b"a,b"),
        (BINARY, "image/jpeg, image/png", LETTERS, "file.png", "image/png", PNG),
        (BINARY, "image/*", f"data:image/png;base64,{LETTERS}", "file.png", "image/png", PNG),
        (BINARY, None, base64.encodebytes(PNG).decode(), "file.png", "image/png", PNG),
        ({"contentMediaType": "application/zip"}, None, "AP8Q", "file.zip", "application/zip", b"\0\xff\x10"),
    ],
    ids=range(6),
)
async def test_a_file_in_a_form_has_its_bytes_type_and_name(
    api, tools_of, use, schema, stated, value, name, kind, content
):
    encoding = stated and {"file": {"contentType": stated}}
    written = posting({"properties": {"file": schema}}, media_type="multipart/form-data", encoding=encoding)
    tool = (await tools_of(written, api.url))["op"]
    await use(tool, body={"file": value})
    async with api.seen[0].form() as form:
        assert (form["file"].filename, form["file"].content_type, await form["file"].read()) == (name, kind, content)
    assert ("body.file" in tool.description and "Base64" in tool.description) == (stated != "text/csv")


@pytest.mark.parametrize(
    ("media_type", "schema", "kind", "content", "refused"),
    [
        ("application/octet-stream", BINARY, "application/octet-stream", PNG, "test"),
        ("*/*", BINARY, "application/octet-stream", PNG, LETTERS[:-3]),
        ("image/png", BINARY, "image/png", PNG, "a picture of a cat"),
        ("image/*", {}, "image/png", PNG, "好"),
        ("image/png", {"type": "string", "format": "byte"}, "image/png", LETTERS.encode(), None),
    ],
    ids=range(5),
)
async def test_a_binary_body_is_sent_as_its_bytes(api, tools_of, use, media_type, schema, kind, content, refused):
    tool = (await tools_of(posting(schema, media_type=media_type), api.url))["op"]
    await use(tool, body=LETTERS)
    assert (api.seen[0].headers["content-type"], api.seen[0].content) == (kind, content)
    with pytest.raises(Refusal, match="body: "):
        await use(tool, body=refused)
