from typing import Annotated

import pytest

from surecall import Allow, tool
from surecall.testing import call
from tests.support import outcomes, scripted


@tool(effect="read")
def look() -> str:
    """Look."""
    return "seen"


@tool(effect="write")
def save() -> str:
    """Save."""
    return "saved"


@tool(effect="read", roles=["hr"])
def salaries() -> str:
    """List salaries."""
    return "many"


@pytest.mark.parametrize(
    ("request_fields", "offered", "expected"),
    [
        ({}, ["look", "save"], ["ok", "ok", "permission"]),
        ({"read_only": True, "roles": ["HR"]}, ["look", "salaries"], ["ok", "permission", "ok"]),
    ],
)
async def test_a_forbidden_tool_is_not_offered_and_is_refused(serve, request_fields, offered, expected):
    agent = scripted([look, save, salaries], [call("look"), call("save"), call("salaries")], "ok")
    result = await (await (await serve(agent)).start("go", **request_fields)).wait()
    assert ([each.name for each in agent.model.requests[0].tools], outcomes(result)) == (offered, expected)


async def test_an_allow_list_can_depend_on_the_user(serve):
    @tool(effect="write")
    def mail(to: list[Annotated[str, Allow(lambda ctx: [f"{ctx.user}@home.test", "*@corp.test"])]]) -> str:
        """Send a mail."""
        return "sent"

    addresses = ["li@home.test", "a@corp.test", "wu@home.test", "x@evil.test,a@corp.test", "a@corp.test.evil.test"]
    agent = scripted([mail], [call("mail", to=["b@corp.test", each]) for each in addresses], "ok")
    result = await (await (await serve(agent)).start("go", user="li")).wait()
    assert outcomes(result) == ["ok", "ok", "permission", "permission", "permission"]
