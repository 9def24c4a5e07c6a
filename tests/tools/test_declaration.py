import json
from collections.abc import Iterable
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, ValidationError, model_validator

from surecall import Approval, DeclarationError, Example, Grounded, Meanings, Tool, ToolContext, Undo, Unit, tool
from surecall.guards.refusal import Refusal
from surecall.tools.declaration import bind_hook
from surecall.tools.schema.decoding import decode_arguments
from surecall.tools.schema.json_schema import UnusableSchema
from surecall.tools.schema.masking import Masks, secrets_in

CTX = ToolContext(user="li")


def check(declared, **arguments):
    return declared.parameters.validate(decode_arguments(json.dumps(arguments), declared.parameters.position), CTX)


def from_schema(schema, **options):
    return Tool.from_schema(
        lambda ctx, values: values, name="t", description="d", parameters=schema, effect="read", **options
    )


class Speed(Enum):
    SLOW = "s"
    FAST = "f"


class Period(BaseModel):
    start: date
    end: date

    @model_validator(mode="after")
    def in_order(self):
        if self.end < self.start:
            raise ValueError("end is before start")
        return self


@tool(effect="dangerous", examples=[Example("寄出 ORD1", {"order_id": "ORD1", "weight": 2})], errors=["no such order"])
def ship(
    ctx: ToolContext,
    order_id: Annotated[str, Field(pattern=r"^ORD\d+$"), "The order."],
    weight: Annotated[float, Field(gt=0, le=30), Unit("kg")],
    speed: Annotated[Speed, Meanings({Speed.SLOW: "by sea", Speed.FAST: "by air"})] = Speed.SLOW,
    period: Period | None = None,
    title: str = Field("", max_length=5),
) -> str:
    """Ship an order.

    Args:
        weight: With the box,
            rounded up.
    """
    return f"{ctx.user} ships {order_id}"


def test_the_schema_holds_what_the_signature_says():
    schema = ship.parameters.schema
    fields = schema["properties"]
    assert list(fields) == ["order_id", "weight", "speed", "period", "title"]
    assert schema["required"] == ["order_id", "weight"]
    assert fields["order_id"] == {"type": "string", "pattern": r"^ORD\d+$", "description": "The order."}
    assert (fields["weight"]["exclusiveMinimum"], fields["weight"]["maximum"]) == (0, 30)
    assert fields["weight"]["description"] == "With the box, rounded up. Unit: kg."
    assert fields["speed"] == {
        "type": "string",
        "enum": ["s", "f"],
        "default": "s",
        "description": "s: by sea; f: by air.",
    }
    assert "$ref" not in json.dumps(schema)


def test_the_description_tells_of_effect_errors_and_examples():
    purpose, effect, errors, example = ship.schema.description.splitlines()
    assert purpose == "Ship an order."
    assert "approval" in effect
    assert errors == "May fail with: no such order"
    assert example == 'Example: "寄出 ORD1" -> {"order_id":"ORD1","weight":2}'


def test_a_tool_is_given_checked_values_and_stays_callable():
    values = check(ship, order_id="ORD1", weight="2.5", speed="f")
    assert values == {"order_id": "ORD1", "weight": 2.5, "speed": Speed.FAST, "period": None, "title": ""}
    assert ship.bind(CTX, values)() == ship(CTX, "ORD1", 1) == "li ships ORD1"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"weight": "high"}, "weight: must be number"),
        ({"weight": -100}, "weight: Input should be greater than 0"),
        ({"order_id": "ORD1\n"}, "order_id: String should match pattern"),
        ({"speed": "warp"}, "speed: Input should be 's' or 'f'"),
        ({"title": "too long"}, "title: String should have at most 5"),
        ({"colour": "red"}, "colour: there is no such parameter"),
        ({"ctx": {"user": "root"}}, "ctx: there is no such parameter"),
        ({"period": {"start": "2024-02-01", "end": "2024-01-01"}}, "end is before start"),
        ({"period": {"start": "2024-02-01"}}, "period.end: Field required"),
    ],
)
def test_a_refusal_names_the_field_and_the_rule(change, words):
    with pytest.raises(Refusal, match=words) as refused:
        check(ship, **{"order_id": "ORD1", "weight": 1, **change})
    assert refused.value.error_type == "invalid_arguments"


def test_validators_and_hooks_are_given_the_context():
    @tool(effect="read")
    def greet(name: Annotated[str, AfterValidator(lambda name, info: f"{name} from {info.context.user}")]) -> str:
        """Greet."""

    values = check(greet, name="hello")
    assert bind_hook(lambda name, ctx: (name, ctx.user), CTX, values)() == ("hello from li", "li")
    assert bind_hook(lambda **all: sorted(all), CTX, values)() == ["ctx", "name"]


def test_a_parameter_with_an_alias_goes_by_it_until_the_function_is_called():
    @tool(effect="write")
    def send(from_: Annotated[str, Field(alias="from"), Grounded()]) -> str:
        """Send."""
        return from_

    values = check(send, **{"from": "li"})
    assert values == {"from": "li"}
    assert list(send.parameters.guarded("from", "li")) == [("from", Grounded(), "li")]
    assert send.bind(CTX, values)() == "li"


def test_results_are_checked_against_the_return_annotation():
    with pytest.raises(ValidationError):
        ship.returns.validate_python(None)


class Opaque:
    pass


def untyped(amount):
    """Doc."""


def undocumented(amount: int): ...


def variadic(*amounts: int):
    """Doc."""


def generator(amount: int) -> int:
    """Doc."""
    yield amount


def taking(annotation, returns=str):
    def function(amount):
        """Doc."""

    function.__annotations__ = {"amount": annotation, "return": returns}
    return function


@pytest.mark.parametrize(
    ("function", "options", "cure"),
    [
        (untyped, {}, "amount: str"),
        (undocumented, {}, "add a docstring"),
        (variadic, {}, "named parameters"),
        (generator, {}, "it yields rows"),
        (ship, {}, "goes once"),
        (taking(Opaque), {}, "use plain types"),
        (taking(int, Opaque), {}, "return plain types"),
        (taking("Missing"), {}, "define or import"),
        (taking(Iterable[int]), {}, "use a list"),
        (taking(Annotated[str, Field(pattern="(?=a)")]), {}, "look-around"),
        (taking(Annotated[Literal["a"], Meanings({"b": "bee"})]), {}, "the values are"),
        (taking(Annotated[str, Grounded]), {}, "with the brackets"),
        (taking(int), {"effect": "delete"}, 'effect="read"'),
        (taking(int), {"effect": None}, 'effect="read"'),
        (taking(int), {"name": "get order"}, "ASCII letters"),
        (taking(int), {"timeout": 0}, "above zero"),
        (taking(int), {"retry": 1}, "the options are"),
        (taking(int), {"roles": "admin"}, "give a list"),
        (taking(int), {"approval": Approval()}, 'effect="dangerous"'),
        (taking(int), {"validate": lambda amuont: None}, "asks for `amuont`"),
    ],
)
def test_a_bad_declaration_fails_at_once_with_its_cure(function, options, cure):
    with pytest.raises(DeclarationError, match=cure):
        tool(**{"effect": "read", **options})(function)


class Login(BaseModel):
    user: str
    password: SecretStr
    fallback: "Login | None" = None


def test_secrets_are_masked_wherever_they_are_nested():
    @tool(effect="write")
    def connect(logins: list[Login], keys: dict[str, SecretStr], pair: tuple[str, SecretStr], pin: SecretStr | None):
        """Connect."""

    login = {"user": "li", "password": "secret1", "fallback": {"user": "wu", "password": "secret2"}}
    arguments = {"logins": [login], "keys": {"a": "secret3"}, "pair": ["open", "secret4"], "pin": "secret5"}
    found = secrets_in(arguments, connect.parameters.schema)
    shown = json.dumps(Masks(connect.parameters.schema, named=False).hide(arguments, found))
    assert connect.has_secrets
    assert "secret" not in shown
    assert all(word in shown for word in ("li", "wu", "open"))
    assert {f"secret{n}" for n in range(1, 6)} <= set(found)


SECRET = {"type": "string", "writeOnly": True}


@pytest.mark.parametrize(
    "login",
    [
        {"allOf": [{"properties": {"user": {}}}, {"properties": {"key": SECRET}}]},
        {"type": "object", "oneOf": [{"properties": {"user": {}}}, {"properties": {"key": SECRET}}]},
        {"properties": {"key": {"$ref": "#/definitions/key"}}},
        {"patternProperties": {"^k": SECRET}},
    ],
)
def test_secrets_are_masked_in_composed_schemas(login):
    schema = from_schema({"properties": {"login": login}, "definitions": {"key": SECRET}}).parameters.schema
    assert Masks(schema).hide({"login": {"key": "hunter2"}}, []) == {"login": {"key": "********"}}


def test_a_schema_s_refusal_does_not_repeat_the_value():
    with pytest.raises(Refusal, match="key: must satisfy minLength: 20") as refused:
        check(from_schema({"properties": {"key": {**SECRET, "minLength": 20}}}), key="hunter2")
    assert "hunter2" not in refused.value.message


def test_references_are_written_out_unless_they_are_recursive():
    declared = from_schema(
        {
            "properties": {
                "data": {"type": "array", "items": {"type": "integer", "minimum": 1}},
                "first": {"$ref": "#/properties/data/items", "description": "One."},
                "child": {"$ref": "#"},
            }
        }
    )
    fields = declared.parameters.schema["properties"]
    assert fields["first"] == {"type": "integer", "minimum": 1, "description": "One."}
    assert fields["child"] == {"$ref": "#/$defs/Arguments"}
    assert check(declared, child={"child": {"first": "2"}}) == {"child": {"child": {"first": 2}}}
    with pytest.raises(Refusal, match=r"child\.first: must satisfy minimum"):
        check(declared, child={"first": 0})


def test_a_schema_may_be_a_reference_or_a_union_at_its_root():
    named = {"type": "object", "properties": {"a": {"type": "integer"}}}
    assert check(from_schema({"$ref": "#/$defs/A", "$defs": {"A": named}}), a="1") == {"a": 1}
    assert check(from_schema({"anyOf": [named, {"properties": {"b": {}}}]}), b=1) == {"b": 1}


DOUBLING = {str(n): {"properties": {side: {"$ref": f"#/$defs/{n + 1}"} for side in "ab"}} for n in range(40)}


@pytest.mark.parametrize(
    "part",
    [
        {"$ref": "#/nowhere"},
        {"$ref": "other.json"},
        {"$ref": 5},
        {"$ref": "#/properties/x"},
        {"anyOf": [{"type": "string"}, {"$ref": "#/properties/x"}]},
        {"$ref": "#/$defs/0"},
        {"$dynamicRef": "#nowhere"},
        {"type": "text"},
        {"pattern": "("},
        {"properties": []},
        {"properties": [], "$ref": "#/$defs/39"},
        {"allOf": 3},
    ],
)
def test_an_unusable_schema_is_refused_when_declared(part):
    with pytest.raises(UnusableSchema):
        from_schema({"properties": {"x": part}, "$defs": {**DOUBLING, "40": {}}})


class Shop:
    def __init__(self, balance):
        self.balance = balance

    def covered(self, amount):
        return amount <= self.balance

    def take_back(self, amount):
        self.balance += amount

    @tool(effect="write", validate=covered, undo=Undo(take_back))
    def refund(self, ctx: ToolContext, amount: int) -> int:
        """Refund."""
        self.balance -= amount
        return self.balance

    @tool(effect="read")
    @classmethod
    async def kind(cls) -> str:
        """Say what kind of shop this is."""
        return cls.__name__

    @tool(effect="read")
    @staticmethod
    def double(amount: int) -> int:
        """Double."""
        return 2 * amount


def test_a_method_and_its_hooks_are_bound_to_each_object():
    rich, poor = Shop(100), Shop(1)
    refund = rich.refund
    assert list(refund.parameters.schema["properties"]) == ["amount"]
    assert refund.bind(CTX, check(refund, amount=30))() == 70
    assert not bind_hook(poor.refund.policy.validate, CTX, {"amount": 30})()
    bind_hook(refund.policy.undo.function, CTX, {"amount": 30})()
    assert (rich.balance, poor.balance) == (100, 1)
    assert Shop.refund(rich, CTX, 1) - 1 == rich.refund(CTX, 1)


async def test_class_methods_and_static_methods_are_tools():
    assert await Shop.kind.bind(CTX, {})() == "Shop"
    assert Shop(0).double.bind(CTX, {"amount": 2})() == 4


def test_a_method_s_bad_option_fails_with_its_class():
    with pytest.raises(DeclarationError, match="tool pay: its validate function asks for `amuont`"):

        class Bank:
            @tool(effect="write", validate=lambda amuont: None)
            def pay(self, amount: int):
                """Pay."""


@pytest.mark.parametrize(
    "hint", [ToolContext[Opaque], ToolContext[Opaque] | None, Annotated[ToolContext | None, "Ours."]]
)
def test_a_context_with_typed_dependencies_is_filled_in(hint):
    def whoami(given):
        """Doc."""
        return given

    whoami.__annotations__ = {"given": hint}
    declared = tool(effect="read")(whoami)
    assert declared.parameters.schema["properties"] == {}
    assert declared.bind(CTX, {})() is CTX
