import json
import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Generic, NamedTuple, NewType, NotRequired, TypeVar

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, Secret, SecretStr
from typing_extensions import TypeAliasType, TypedDict

from surecall import Allow, DeclarationError, Deny, Grounded, Tool, ToolContext, tool
from surecall.guards.parameter_guards import Guard
from surecall.tools.schema.decoding import decode_arguments

CTX = ToolContext(user="li")
T = TypeVar("T")
Address = Annotated[str, Grounded()]
Alias = TypeAliasType("Alias", Address)
Many = TypeAliasType("Many", list[T], type_params=(T,))
Nested = TypeAliasType("Nested", "list[Nested] | Address")


class Mail(BaseModel):
    to: Address = Field(alias="To")
    body: str = ""
    reply: "Mail | None" = None


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Page(BaseModel, Generic[T]):
    item: T


@dataclass
class Box(Generic[T]):
    item: T


@pydantic.dataclasses.dataclass
class Checked:
    to: Address


class Record(TypedDict, Generic[T]):
    to: NotRequired[T]
    body: str


class Pair(NamedTuple):
    body: str
    to: Address


class Stage(Enum):
    LIVE = "x"


def declare(annotation):
    def function(value):
        """Doc."""

    function.__annotations__ = {"value": annotation}
    return tool(effect="write")(function)


def guarded(declared, **arguments):
    parameters = declared.parameters
    values = parameters.validate(decode_arguments(json.dumps(arguments), parameters.position), CTX)
    return [(path, value) for name in values for path, _, value in parameters.guarded(name, values[name])]


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (Address, "x"),
        (Address | None, "x"),
        (Annotated[str | None, Grounded()], "x"),
        (Annotated[list[list[str]], Grounded()], [["x"]]),
        (Annotated[Stage, Grounded()], "x"),
        (list[Address] | Address, ["x"]),
        (list[Address] | Address, "x"),
        (frozenset[Address], ["x"]),
        (tuple[str, Address], ["free", "x"]),
        (tuple[Address, ...], ["x"]),
        (dict[str, Address], {"free": "x"}),
        (dict[Address, str], {"x": "free"}),
        (Annotated[dict[str, None], Grounded()], {"x": None}),
        (Annotated[Open, Grounded()], {"x": None}),
        (Alias, "x"),
        (NewType("New", Address), "x"),
        (Many[Address], ["x"]),
        (Nested, [[["x"]]]),
        (list[Mail | Page[int]], [{"To": "x", "body": "free"}, {"item": 1}]),
        (RootModel[list[Address]], ["x"]),
        (Page[Address], {"item": "x"}),
        (Box[Alias] | None, {"item": "x"}),
        (Checked, {"to": "x"}),
        (Record[Address], {"to": "x", "body": "free"}),
        (Annotated[Record[str], Grounded()], {"body": "x"}),
        (Pair, ["free", "x"]),
    ],
    ids=str,
)
def test_a_guard_finds_its_value_once_and_no_other(annotation, sent):
    assert [value for _, value in guarded(declare(annotation), value=sent)] == ["x"]


def test_a_guarded_value_has_its_path():
    found = guarded(declare(Mail), value={"To": "a", "reply": {"To": "b"}})
    assert found == [("value.to", "a"), ("value.reply.to", "b")]


def test_a_guarded_secret_stays_a_secret():
    schema = {"properties": {"value": {"type": "string", "format": "password"}}}
    options = {"name": "t", "description": "d", "effect": "write", "guards": {"value": [Grounded()]}}
    for declared in (
        declare(Annotated[SecretStr, Grounded()]),
        declare(Secret[Address]),
        Tool.from_schema(print, parameters=schema, **options),
    ):
        assert [found.get_secret_value() for _, found in guarded(declared, value="x")] == ["x"]


class NoBrackets(BaseModel):
    to: Annotated[str, Grounded]


class AsDefault(BaseModel):
    to: str = Grounded()


@pytest.mark.parametrize("annotation", [list[Annotated[str, Grounded]], list[NoBrackets], AsDefault | None])
def test_a_guard_that_could_not_apply_is_refused(annotation):
    with pytest.raises(DeclarationError, match=r"Grounded\(\)"):
        declare(annotation)


@pytest.mark.parametrize(
    ("guard", "value", "permitted"),
    [
        (Allow(["*@corp.com"]), "li.wei@corp.com", True),
        (Allow(["*@corp.com"]), "a@evil.com,b@corp.com", False),
        (Allow(["*@corp.com"]), "a@corp.com.evil.com", False),
        (Allow(["*@corp.com"]), "a@corp.com\n", False),
        (Allow(["/data/*/log"]), Path("/data/app/log"), True),
        (Allow(["/data/*/log"]), "/data/../log", False),
        (Allow(["*-*-*.log"]), "a-b-c-d.log", True),
        (Allow(["*-*-*-*-*-*-*-*.log"]), "-" * 900, False),
        (Deny(["*a*a*a*a*a*a*a*b"]), "a" * 900, True),
        (Allow([100]), Decimal("100.00"), True),
        (Allow([1]), True, False),
        (Allow([]), "a", False),
        (Allow(lambda ctx: [ctx.user]), "li", True),
        (Allow(lambda ctx: ctx.user), "l", False),
        (Deny(["prod*"]), " ＰＲＯＤ-1\n", False),
        (Deny(["prod*"]), "staging", True),
        (Deny(["a[1]?"]), "a[1]?", False),
        (Deny(["a[1]?"]), "a1x", True),
        (Deny(["x"]), Stage.LIVE, False),
        (Deny([Stage.LIVE]), "x", False),
        (Deny(["x"]), SecretStr("x"), False),
        (Deny(["2024-01-01"]), date(2024, 1, 1), False),
        (Deny([0]), Decimal("-0.0"), False),
        (Deny([1.5]), Decimal("1.50"), False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_allow_and_deny(guard, value, permitted):
    assert guard.permits(value, CTX) is permitted


def with_guards(guards):
    mail = {"type": "object", "properties": {"to": {"type": "string"}, "body": {"type": "string"}}}
    schema = {
        "properties": {
            "mails": {"anyOf": [{"type": "array", "items": mail}, {"type": "null"}]},
            "amounts": {"type": "object"},
            "branch": {"type": "string", "default": "main"},
        }
    }
    return Tool.from_schema(print, name="t", description="d", parameters=schema, effect="write", guards=guards)


def test_guards_on_a_schema_go_by_path():
    declared = with_guards({"mails.to": [Grounded()], "amounts": [Grounded()]})
    found = guarded(declared, mails=[{"to": "a", "body": "free"}], amounts={"b": 5})
    assert found == [("mails.to", "a"), ("amounts", "b"), ("amounts.b", 5)]


def test_leaving_an_argument_out_is_no_way_round_a_list():
    assert guarded(with_guards({"branch": [Deny(["main"])]})) == [("branch", "main")]


@pytest.mark.parametrize("guards", [{"mails.cc": [Grounded()]}, {"branch": Grounded()}, {"branch": [Grounded]}])
def test_a_misplaced_guard_on_a_schema_is_refused(guards):
    with pytest.raises(DeclarationError, match="guards"):
        with_guards(guards)


def test_grounded_keeps_its_sources():
    assert Grounded().sources == ()
    assert Grounded("user", "list_orders.id").sources == ("user", "list_orders.id")
    assert Grounded("user") != Grounded()


@pytest.mark.parametrize("source", ["", " ", ["user"], None])
def test_a_source_is_a_name(source):
    with pytest.raises(DeclarationError, match="string"):
        Grounded(source)


@dataclass
class AtMost(Guard):
    most: int

    def permits(self, value, ctx):
        return value <= self.most


def test_a_guard_of_one_s_own_is_found_like_any_other():
    assert guarded(declare(Annotated[list[int], AtMost(5)]), value=[1, 9]) == [("value", 1), ("value", 9)]
    assert guarded(with_guards({"branch": [AtMost(5)]})) == [("branch", "main")]


class NotDerived:
    def permits(self, value, ctx):
        return False


class Awaited(Guard):
    async def permits(self, value, ctx):
        return False


@pytest.mark.parametrize(
    ("metadata", "cure"),
    [
        (NotDerived(), "surecall.Guard"),
        (NotDerived, "surecall.Guard"),
        (lambda value: value != "root", "AfterValidator"),
        (re.compile("^a$"), "Field"),
        (AtMost, r"AtMost\(\)"),
        (Awaited(), "plain `def`"),
    ],
)
def test_what_looks_like_a_guard_and_would_be_ignored_is_refused(metadata, cure):
    with pytest.raises(DeclarationError, match=f"`value`.*{cure}"):
        declare(list[Annotated[str, metadata]])


def test_other_metadata_is_left_alone():
    assert guarded(declare(Annotated[str, object(), {"widget": "text"}, Stage.LIVE, str]), value="x") == []


def test_the_declared_guards_are_listed():
    assert declare(list[Mail]).parameters.declared_guards == [("value.to", Grounded())]
    assert with_guards({"mails.to": [Grounded("user")]}).parameters.declared_guards == [("mails.to", Grounded("user"))]
