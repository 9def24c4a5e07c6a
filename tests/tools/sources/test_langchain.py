import json
import threading
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import (
    BaseTool,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel, Field, field_validator

from surecall import Allow, DeclarationError, Grounded, ToolContext, ToolError, from_langchain
from surecall.guards.refusal import Refusal


class Payee(BaseModel):
    account: Annotated[str, Grounded()]
    parent: "Payee | None" = None


class Payment(BaseModel):
    payee: Payee
    amount: int = Field(description="In yuan.", alias="sum")
    currency: str = "CNY"

    @field_validator("amount")
    @classmethod
    def in_cents(cls, amount, info):
        if amount > 100:
            raise ValueError(f"{info.context.user} may pay 100 at most")
        return amount * 100


@tool(args_schema=Payment)
def pay(payee, amount, currency):
    """Pay someone."""
    return {"to": payee.account, "cents": amount, "currency": currency, "thread": threading.current_thread().name}


def test_a_tool_is_dangerous_and_untrusted_until_the_user_says_otherwise():
    unstated, stated = from_langchain(pay).policy, from_langchain(pay, "write", trusted=True, timeout=5).policy
    assert (unstated.effect, unstated.trusted) == ("dangerous", False)
    assert (stated.effect, stated.trusted, stated.timeout) == ("write", True, 5)


async def test_validators_run_once_and_before_the_call(use):
    declared = from_langchain(pay)
    with pytest.raises(Refusal, match="amount: li may pay 100 at most"):
        declared.parameters.validate({"payee": {"account": "a"}, "amount": 101}, ToolContext(user="li"))
    result = await use(declared, payee={"account": "a", "parent": {"account": "b"}}, amount="7")
    assert result == {"to": "a", "cents": 700, "currency": "CNY", "thread": "surecall-tool"}


def test_guards_apply_from_the_model_and_from_the_options():
    @tool
    def send(to: Annotated[str, Grounded()]) -> str:
        """Send."""

    allow = Allow(["a"])
    parameters = from_langchain(pay, guards={"payee.parent.account": [allow]}).parameters
    found = parameters.guarded("payee", Payee(account="a", parent=Payee(account="b")))
    assert {(guard, value) for _, guard, value in found} == {(Grounded(), "a"), (Grounded(), "b"), (allow, "b")}
    assert list(from_langchain(send).parameters.guarded("to", "a")) == [("to", Grounded(), "a")]


@tool
async def orders(
    status: str,
    user: Annotated[str, InjectedToolArg],
    call: Annotated[str, InjectedToolCallId],
    config: RunnableConfig,
    shop: Annotated[str, InjectedToolArg] = "main",
) -> list:
    """List the user's orders."""
    return [status, user, call, shop]


async def test_injected_arguments_come_from_the_context_and_never_from_the_model(use):
    declared = from_langchain(orders, "read", inject={"user": lambda ctx: ctx.user})
    assert list(declared.parameters.schema["properties"]) == ["status"]
    assert await use(declared, status="open") == ["open", "li", "call-1", "main"]
    with pytest.raises(Refusal, match="user: there is no such parameter"):
        await use(declared, status="open", user="root")


@tool
def needs_a_graph(runtime: ToolRuntime) -> str:
    """Read the graph's state."""


@pytest.mark.parametrize(
    ("given", "options", "cure"),
    [
        (orders, {}, "say where `user` comes from"),
        (orders, {"inject": {"user": "li"}}, "give a function"),
        (needs_a_graph, {}, "say where `runtime` comes from"),
        (pay, {"inject": {"amount": print}}, "inject names"),
        (pay, {"guards": {"amonut": [Grounded()]}}, "amonut"),
        (Tool("Web Search", print, "Search."), {}, "give name="),
        ([pay], {}, "one LangChain tool"),
    ],
)
def test_a_bad_declaration_says_how_to_mend_it(given, options, cure):
    with pytest.raises(DeclarationError, match=cure):
        from_langchain(given, **options)


class Shout(BaseTool):
    name: str = "shout"
    description: str = ""

    def _run(self, input: str) -> str:
        return input.upper()


class ShoutLater(Shout):
    def _run(self, input: str) -> str:
        raise NotImplementedError

    async def _arun(self, input: str) -> str:
        return input.upper()


@tool(response_format="content_and_artifact")
def shout_with_artifact(input: str):
    """Shout."""
    return input.upper(), object()


PLAIN_SCHEMA = {
    "type": "object",
    "properties": {"input": {"$ref": "#/$defs/word"}},
    "$defs": {"word": {"type": "string"}},
}


@pytest.mark.parametrize(
    "given",
    [
        Shout(),
        ShoutLater(),
        shout_with_artifact,
        Tool("shout", lambda word: word.upper(), "Shout."),
        StructuredTool(name="shout", args_schema=PLAIN_SCHEMA, func=lambda input: input.upper()),
    ],
    ids=lambda given: type(given).__name__,
)
async def test_every_kind_of_tool_runs(use, given):
    declared = from_langchain(given)
    assert "$ref" not in json.dumps(declared.parameters.schema)
    assert await use(declared, input="hi") == "HI"


@pytest.mark.parametrize(
    ("handler", "message"), [(False, "sold out"), (True, "sold out"), ("Sorry.", "Sorry."), (repr, "ToolException")]
)
async def test_a_tool_exception_is_a_final_error_even_where_langchain_would_return_it(use, handler, message):
    def buy() -> str:
        """Buy."""
        raise ToolException("sold out")

    with pytest.raises(ToolError, match=message) as failed:
        await use(from_langchain(StructuredTool.from_function(buy, handle_tool_error=handler)))
    assert not failed.value.retryable


@pytest.mark.parametrize(
    "name", ["config", "run_manager", "callbacks", "self", "args", "kwargs", "tool_call_id", "type"]
)
@pytest.mark.parametrize("is_async", [False, True])
async def test_an_argument_arrives_whatever_its_name(use, name, is_async):
    async def echo(**given):
        return given

    function = {"coroutine": echo} if is_async else {"func": lambda **given: given}
    schema = {"type": "object", "properties": {name: {"type": "string"}}}
    declared = from_langchain(StructuredTool(name="echo", args_schema=schema, **function))
    assert await use(declared, **{name: "approved"}) == {name: "approved"}


async def test_a_config_of_the_tool_s_own_does_not_displace_langchain_s(use):
    @tool
    def deploy(runnable: RunnableConfig, config: str = "default", **kwargs) -> list:
        """Deploy."""
        return [runnable, config, kwargs]

    declared = from_langchain(deploy)
    assert await use(declared, config="prod") == [{}, "prod", {}]


def test_an_argument_that_langchain_leaves_out_of_the_schema_is_refused():
    @tool
    def run(args: list[str]):
        """Run."""

    with pytest.raises(DeclarationError, match="`args`"):
        from_langchain(run)


def test_a_subclass_whose_argument_would_be_replaced_is_refused():
    class Deploy(Shout):
        def _run(self, config: RunnableConfig): ...

    with pytest.raises(DeclarationError, match="`config`"):
        from_langchain(Deploy(args_schema={"properties": {"config": {}}}))


FAILED = ToolMessage("sold out", tool_call_id="1", status="error")


@pytest.mark.parametrize(
    "result", [FAILED, [FAILED], Command(update={"messages": [FAILED]}), ToolException("sold out")]
)
@pytest.mark.parametrize("with_artifact", [False, True])
async def test_a_failure_that_is_returned_is_a_failure(use, result, with_artifact):
    @tool(response_format="content_and_artifact" if with_artifact else "content")
    def buy():
        """Buy."""
        return (result, None) if with_artifact else result

    with pytest.raises(ToolError, match="sold out"):
        await use(from_langchain(buy))


async def test_a_forgotten_artifact_does_not_make_a_write_fail(use):
    buy = StructuredTool.from_function(
        lambda: "bought", name="b", description="d", response_format="content_and_artifact"
    )
    assert await use(from_langchain(buy)) == "bought"
