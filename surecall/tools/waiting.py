"""Tools that make the run wait. An agent has them only if it lists them."""

from typing import Annotated, Any

from pydantic import Field

from surecall.protocol.messages import Waits
from surecall.tools.declaration import tool
from surecall.tools.options import Routing
from surecall.tools.schema.annotations import Unit

_LONGEST_SLEEP = 366 * 86400


@tool(effect="read", routing=Routing(pinned=True))
async def ask_user(
    question: Annotated[str, "In the user's language.", Field(pattern=r"\S", max_length=4000)],
) -> Any:
    """Ask the user one question, and wait for the answer. Use when you cannot go on without a fact or a choice that
    only the user has.
    """
    return Waits(waits_for="question", timeout=0, text=question)


@tool(effect="read", routing=Routing(pinned=True))
async def sleep(seconds: Annotated[float, "How long to wait.", Field(gt=0, le=_LONGEST_SLEEP), Unit("seconds")]) -> Any:
    """Wait, and then go on. Use when something must be done later, or looked at again after a while."""
    return Waits(waits_for="sleep", timeout=seconds)
