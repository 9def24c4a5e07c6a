"""What reaches another program is what was checked."""

from decimal import Decimal

import pytest
from langchain_core.tools import tool as langchain_tool

from surecall import Allow, Deny, Grounded, Tool, ToolContext, from_langchain, tool
from surecall.guards.refusal import Refusal
from surecall.tools.schema.decoding import decode_arguments

TEXT = {"type": ["string", "null"]}
CARD, CASH = {"properties": {"currency": TEXT, "pan": TEXT}}, {"properties": {"till": TEXT}}
PROPERTIES = {
    "branch": TEXT,
    "remote": {**TEXT, "default": "origin"},
    "paths": {"type": "array", "items": TEXT},
    "lines": {"type": "array", "items": {"anyOf": [CARD, CASH]}},
    "amount": {"type": "number"},
    "anything": {},
}


def imported(**guards):
    schema = {"type": "object", "properties": PROPERTIES}
    return Tool.from_schema(print, name="t", description="T.", parameters=schema, effect="write", guards=guards)


def checked(tool, text):
    return tool.parameters.validate(decode_arguments(text, tool.parameters.position), ToolContext())


@pytest.mark.parametrize("guard", [Allow(["dev"]), Deny(["main"])])
@pytest.mark.parametrize(
    ("path", "refused", "taken"),
    [
        ("branch", ["{}", '{"branch": null}'], ['{"branch": "dev"}']),
        ("remote", ['{"remote": null}'], ["{}"]),
        ("paths", ["{}", '{"paths": []}', '{"paths": [null]}'], ['{"paths": ["dev"]}']),
        ("lines.currency", ["{}", '{"lines": [{"pan": "4"}]}'], ['{"lines": []}', '{"lines": [{"till": "1"}]}']),
    ],
)
def test_a_guarded_argument_cannot_be_left_to_the_other_program(guard, path, refused, taken):
    for text in refused:
        with pytest.raises(Refusal, match=f"{path}: give a value"):
            checked(imported(**{path: [guard]}), text)
        checked(imported(**{f"{path}?": [guard]}), text)
        checked(imported(**{path: [Grounded()]}), text)
    for text in taken:
        checked(imported(**{path: [guard]}), text)


def test_the_model_is_told_what_it_must_give_and_an_optional_argument_is_still_guarded():
    guard = Allow(["dev"])
    push = imported(**{"branch": [guard], "remote": [guard], "paths?": [guard]})
    assert push.schema.parameters["required"] == ["branch"]
    assert list(push.parameters.guarded("paths", ["main"])) == [("paths", guard, "main")]


def test_so_it_is_with_a_langchain_tool():
    @langchain_tool
    def push(branch: str | None = None) -> str:
        """Push a branch."""

    with pytest.raises(Refusal, match="branch: give a value"):
        checked(from_langchain(push, guards={"branch": [Allow(["dev"])]}), "{}")


@pytest.mark.parametrize("number", ["1.234567890123456789", "12345678901234567.89", "9007199254740993.0"])
def test_a_number_is_never_rounded(number):
    @tool(effect="write")
    def pay(amount: float = 0, exact: Decimal = Decimal(0)) -> None:
        """Pay."""

    for each, text in [
        (imported(), f'{{"amount": {number}}}'),
        (imported(), f'{{"amount": "{number}"}}'),
        (imported(), f'{{"anything": [{number}]}}'),
        (pay, f'{{"amount": {number}}}'),
    ]:
        with pytest.raises(Refusal, match="would be rounded"):
            checked(each, text)
    assert checked(pay, f'{{"exact": {number}}}')["exact"] == Decimal(number)
    assert checked(imported(), '{"amount": 0.30000000000000004000}') == {"amount": 0.1 + 0.2}
