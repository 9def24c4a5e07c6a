import json

import pytest

from benchmarks.routing import DATA
from surecall import Approval, DeclarationError, Key, OpenAPI, SurecallError, ToolContext
from surecall._utils.text import dumps
from surecall.guards.refusal import Refusal
from surecall.tools.schema.decoding import decode_arguments
from tests.tools.sources.openapi.documents import FORM, SHOP, TEXT, document, operation, parameter, posting, ref


def accepts(tool, **arguments):
    try:
        tool.parameters.validate(decode_arguments(json.dumps(arguments), tool.parameters.position), ToolContext())
    except Refusal:
        return False
    return True


YAML = """\
openapi: 3.1.0
servers: [{url: "https://{region}.shop.test/v1", variables: {region: {default: eu}}}]
paths:
  /orders/{id}:
    get:
      summary: Get an order
      parameters:
        - &choice {name: when, in: query, schema: {type: string, enum: [no, on, 2026-03-14, 12:30, 007]}}
        - {<<: *choice, name: until}
      responses: {200: {description: Done}}
"""


async def test_yaml_is_read_as_version_1_2_however_it_was_saved(tools_of, tmp_path):
    (tmp_path / "shop.YML").write_bytes(("\ufeff\n" + YAML).replace("\n", "\r\n").encode())
    (tool,) = (await tools_of(tmp_path / "shop.YML", base_url=None)).values()
    assert tool.name.startswith("api__get__orders_id")
    assert tool.schema.parameters["properties"]["until"]["enum"] == ["no", "on", "2026-03-14", "12:30", "007"]
    assert tool.schema.parameters["required"] == ["id"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not OpenAPI 3.0 or 3.1"),
        ('{"openapi": "3.0.0",\n"paths": {,}}', "line 2"),
        ("openapi: 3.0.0\npaths: [a\nb: }", "line 3"),
        ("openapi: 3.0.0\npaths:\n\t/a: {}", "line 3: .*a tab"),
        ("swagger: '2.0'", "Swagger 2.0"),
        ("openapi: 3.0.0", "no paths"),
        ("openapi: 3.0.0\npaths:\n  /a: {get: {}}\n  /b: {}\n  /a: {put: {}}", "line 5: /a is given twice"),
        ('{"openapi": "3.0.0", "paths": {"/a": {"get": {}},\n"/a": {}}}', "line 2: /a is given twice"),
        ('{"openapi": "3.0.0",\n// the paths\n"paths": {}}', "line 2: JSON has no comments"),
        ('// ours\n{"openapi": "3.0.0"}', "line 1: JSON has no comments"),
        ("openapi: 3.0.0\ninfo: {title: a\u00a0:b}\npaths:\u00a0{}", "line 3: there is a no-break space"),
        ("openapi: 3.0.0\npaths:\n\u00a0\u00a0/a: {}", "line 3: there is a no-break space"),
        ("```yaml\nopenapi: 3.0.0\n```", "code fence"),
        ("openapi: 3.0.0\npaths: &a {b: *a}", "holds itself"),
        ("openapi: !!python/name:os.getcwd ''", "line 1"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, text, cause):
    (tmp_path / "api.yaml").write_text(text)
    with pytest.raises(DeclarationError, match=f"OpenAPI api: .*api.yaml.*{cause}"):
        OpenAPI("api", tmp_path / "api.yaml")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"options": {"refunds": {}}}, "nearest are: refund"),
        ({"options": {"*": {"name": "x"}}}, "for one tool"),
        ({"options": {"refund": {"efect": "write"}}}, "nearest are: effect"),
        ({"options": {"refund": {"key": Key("order")}}}, "key names `order`"),
        ({"options": {"*": {"guards": {"order": []}}}}, "none of those tools"),
        ({"include": ["invoice*"]}, "include names"),
        ({"headers": "Bearer x"}, "give a dict"),
        ({"headers": {"Authorization": "${NO_SUCH_TOKEN}"}}, "set NO_SUCH_TOKEN"),
        ({"headers": {"Authorization": "s3cret\nX: y"}}, "Authorization must be one line of ASCII text$"),
        ({"base_url": "shop.test"}, "must start with http"),
        ({"base_url": None}, "give base_url"),
    ],
)
async def test_a_mistake_in_the_declaration_is_named(tools_of, options, cause):
    with pytest.raises(SurecallError, match=cause):
        await tools_of(SHOP, **options)


async def test_only_a_get_is_a_read_and_shared_options_go_where_they_fit(tools_of):
    shared = {"approval": Approval(approvers=["finance"]), "lock": "id"}
    tools = await tools_of(SHOP, idempotency_header="Key", options={"*": shared, "refund": {"name": "api__pay"}})
    facts = {name: (t.policy.effect, t.policy.lock, t.policy.idempotent, t.policy.trusted) for name, t in tools.items()}
    assert facts == {"order": ("read", None, False, False), "pay": ("dangerous", "id", True, False)}
    assert list(await tools_of(SHOP, include=["ref*"])) == ["refund"]


async def test_an_operation_that_cannot_be_used_is_left_out_with_a_warning(tools_of, caplog):
    unusable = {
        "remote": operation("remote", body={"$ref": "other.yaml#/Order"}),
        "missing": operation("missing", body={"properties": {"a": ref("Missing")}}),
        "xml": operation("xml", body={}, media_type="application/xml"),
        "pattern": operation("pattern", body={"pattern": "("}),
        "style": operation("style", parameter("a", "query", style="matrix")),
        "nameless": operation("nameless", {"in": "query"}),
        "listed": operation("listed", body={"properties": ["a"]}),
    }
    paths = {f"/{id}": {"post": each} for id, each in {**unusable, "fine": operation("fine")}.items()}
    assert list(await tools_of(document(paths | {"@elsewhere.test": {"get": operation("host")}, "/x": 7}))) == ["fine"]
    assert all(f"'{id}' is left out" in caplog.text for id in (*unusable, "host", "/x"))
    with pytest.raises(DeclarationError, match="'xml', which cannot be used"):
        await tools_of(document(paths), options={"xml": {"effect": "write"}})


async def test_read_only_fields_are_neither_shown_nor_needed_nor_taken(tools_of):
    schemas = {
        "Id": {"type": "string", "readOnly": True},
        "Base": {"properties": {"id": ref("Id"), "at": {"allOf": [TEXT, {"readOnly": True}]}, "note": TEXT}},
    }
    tool = (await tools_of(posting({"allOf": [ref("Base"), {"required": ["id", "at", "note"]}]}, schemas=schemas)))[
        "op"
    ]
    assert tool.schema.parameters["properties"]["body"] == {"properties": {"note": TEXT}, "required": ["note"]}
    assert accepts(tool, body={"note": "a"})
    assert not accepts(tool, body={"note": "a", "id": "1"})


@pytest.mark.parametrize(
    ("version", "schema", "good", "bad"),
    [
        ("3.0.3", {"type": "string", "enum": ["a"], "nullable": True}, [None, "a"], ["b"]),
        ("3.0.3", {"allOf": [ref("Count")], "nullable": True}, [None, 1], [0]),
        ("3.0.3", {**ref("Count"), "nullable": True}, [None, 1], ["a"]),
        ("3.0.3", ref("Count"), [1], [0, None]),
        ("3.1.0", {"type": ["integer", "null"], "exclusiveMinimum": 0}, [None, 1], [0]),
        ("3.1.0", {**ref("Count"), "maximum": 2}, [2], [0, 3]),
        ("3.0.3", ref("Tree"), [{"below": [{"below": [{"n": 1}]}]}], [{"below": [{"below": [{"n": 0}]}]}]),
        ("3.0.3", ref("Sum"), [{"of": {"of": 1}}, {"of": {"rest": None}}], [{"of": {"rest": {"of": 0}}}]),
        ("3.0.3", ref("Pet"), [{"kind": "cat", "lives": 9}, {"kind": "Dog"}], [{"lives": 9}, {"kind": "Cat"}]),
        ("3.0.3", ref("Cat"), [{"kind": "cat", "lives": 9}], [{"kind": "cat", "lives": 0}]),
        ("3.0.3", ref("Shape"), [{"is": "Ring", "r": 1}, {"is": "Shape"}, {"is": "box"}], [{"is": "Ring", "r": 0}]),
    ],
)
async def test_schemas_mean_what_openapi_says(tools_of, version, schema, good, bad):
    subtypes = {"oneOf": [ref("Cat"), ref("Dog")], "discriminator": {"propertyName": "kind", "mapping": {"cat": "Cat"}}}
    more = {"allOf": [ref("Sum"), {"required": ["of"]}], "nullable": True}
    schemas = {
        "Count": {"type": "integer", "minimum": 0, "exclusiveMinimum": True},
        "Tree": {"type": "object", "properties": {"n": ref("Count"), "below": {"type": "array", "items": ref("Tree")}}},
        "Pet": {"type": "object", "properties": {"kind": TEXT}, "required": ["kind"], **subtypes},
        "Cat": {"allOf": [ref("Pet"), {"properties": {"lives": ref("Count")}}]},
        "Dog": {"allOf": [ref("Pet")]},
        "Sum": {"type": "object", "properties": {"of": {"oneOf": [ref("Count"), ref("Sum")]}, "rest": more}},
        "Shape": {"type": "object", "properties": {"is": TEXT}, "discriminator": {"propertyName": "is"}},
        "Ring": {"allOf": [ref("Shape"), {"properties": {"r": ref("Count")}}]},
        "Box": {"allOf": [ref("Shape"), {"properties": {"is": {"enum": ["box"]}}, "required": ["is"]}]},
    }
    tool = (await tools_of(posting({"type": "object", "properties": {"a": schema}}, version, schemas)))["op"]
    assert [accepts(tool, body={"a": value}) for value in good + bad] == [True] * len(good) + [False] * len(bad)
    assert "$ref" not in dumps(tool.schema.parameters)


async def test_types_that_all_refer_to_each_other_through_unions_load(tools_of):
    names = [f"T{n}" for n in range(30)]
    fields = {name: {"anyOf": [TEXT, {"allOf": [ref(name), {"description": "A link."}]}]} for name in names}
    schemas = {name: {"type": "object", "properties": fields} for name in names}
    tool = (await tools_of(posting(ref("T0"), schemas=schemas)))["op"]
    assert [accepts(tool, body={"T3": {"T0": leaf}}) for leaf in ("a", 1)] == [True, False]


async def test_a_large_schema_is_shortened_for_the_model_and_checked_whole(tools_of):
    schemas = {f"L{n}": {"properties": dict.fromkeys("abcdefgh", ref(f"L{n + 1}"))} for n in range(12)}
    tool = (await tools_of(posting(ref("L0"), schemas=schemas | {"L12": {"type": "integer"}})))["op"]
    assert len(dumps(tool.schema.parameters)) < 8000
    assert list(tool.schema.parameters["properties"]["body"]["properties"]) == list("abcdefgh")
    for leaf, is_valid in (1, True), ("one", False):
        assert accepts(tool, body=json.loads('{"h":' * 12 + json.dumps(leaf) + "}" * 12)) is is_valid


@pytest.mark.skipif(not (DATA / "openapi").is_dir(), reason="the documents are absent: set SURECALL_DATA")
@pytest.mark.parametrize(("name", "count"), [("stripe", 395), ("paypal_checkout_orders_v2", 8)])
async def test_every_operation_of_a_real_document_loads(tools_of, name, count):
    tools = await tools_of(DATA / "openapi" / f"{name}.json")
    assert len(tools) == count
    assert max(len(dumps(tool.schema.parameters)) for tool in tools.values()) < 10_000


@pytest.mark.parametrize("paths", [{}, {"/a": {"GET": {}}}])
def test_a_document_with_no_operations_is_named(paths):
    with pytest.raises(DeclarationError, match="has no operations"):
        OpenAPI("api", document(paths))


async def test_flags_and_bounds_that_are_written_as_text_mean_the_same(tools_of, tmp_path):
    (tmp_path / "api.yaml").write_text("""\
openapi: 3.2.0
paths:
  /pay:
    post:
      operationId: pay
      description: |
        Note\u00a0: it pays.
        \u00a0Twice:\u00a0never.
      parameters: [{name: to, in: query, required: yes, schema: {type: string, maxLength: "3"}}]
      requestBody:
        required: "true"
        content:
          application/json:
            schema:
              properties:
                amount: {type: integer, maximum: "2500", exclusiveMaximum: "true", required: yes}
                id: {readOnly: yes}
                pin: {type: string, writeOnly: "True", nullable: on}
""")
    pay = (await tools_of(tmp_path / "api.yaml"))["pay"]
    assert accepts(pay, to="li", body={"amount": 2499, "pin": None}) and pay.has_secrets
    for body in {"amount": 2500}, {}, {"amount": 1, "id": 1}:
        assert not accepts(pay, to="li", body=body)
    assert not any(
        accepts(pay, **each) for each in ({"to": "li"}, {"body": {"amount": 1}}, {"to": "long", "body": {"amount": 1}})
    )


async def test_what_version_3_2_adds_is_sent(api, tools_of, use):
    whole = {"name": "q", "in": "querystring", "content": {FORM: {"schema": {"type": "object"}}}}
    item = {
        "query": operation("find", body={"type": "array"}),
        "additionalOperations": {"COPY": operation("copy", whole)},
    }
    tools = await tools_of(document({"/x": item}, "3.2.0"), api.url)
    await use(tools["find"], body=[1])
    await use(tools["copy"], q={"to": "a b"})
    assert [(each.method, each.target, each.content) for each in api.seen] == [
        ("QUERY", "/x", b"[1]"),
        ("COPY", "/x?to=a%20b", b""),
    ]
    assert [tools[name].policy.effect for name in ("find", "copy")] == ["read", "dangerous"]
