"""An agent that release 0.1 and today's code can both serve. Its tool writes down what it gets."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, SecretStr

from surecall import Agent, Approval, OutcomeUnknown, tool
from surecall.testing import ScriptedModel, call

PROPOSAL = {
    "amount": 50,
    "at": "2027-01-01T07:00:00+08:00",
    "fee": "1.50",
    "payees": [{"name": "Ann", "card": "card-A"}, {"name": "Ben", "card": "card-B"}],
}


class Payee(BaseModel):
    name: str
    card: SecretStr


class Relay(ScriptedModel):
    """Calls one tool with the request as its argument, and then answers."""

    def __init__(self, proposal):
        super().__init__()
        self._proposal = proposal

    async def complete(self, request):
        turn = self._proposal(request.messages[0].text) if len(request.messages) == 1 else "Done."
        return await ScriptedModel(turn).complete(request)


def till(name, folder):
    def write_down(page, *values):
        with (Path(folder) / page).open("a", encoding="utf-8") as file:
            print(*values, file=file)

    @tool(effect="dangerous", approval=Approval(["finance"], quorum=2))
    def pay(
        page: str,
        amount: Annotated[int, AfterValidator(lambda units: units * 100)],
        at: datetime,
        fee: Decimal,
        payees: list[Payee] | None = None,
        note: str = "",
    ) -> None:
        """Pay."""
        cards = [(each.name, each.card.get_secret_value()) for each in payees or ()]
        write_down(page, amount, at.isoformat(), fee, cards)

    @tool(effect="write")
    def send(page: str) -> None:
        """Send, and lose the first reply."""
        is_first = not (Path(folder) / page).exists()
        write_down(page, "sent")
        if is_first:
            raise OutcomeUnknown("the line went dead")

    clerk = Agent(name=f"{name}-clerk", model=Relay(lambda page: call("pay", page=page, **PROPOSAL)), tools=[pay])
    tools = [pay, send, clerk.as_tool("Pays.", name="clerk")]
    return Agent(name=name, model=Relay(lambda page: call("clerk", request=page)), tools=tools)
