"""An agent with keys, limits, locks and deferred writes, which release 0.2 and today's code can both serve."""

import json
import time
from datetime import timedelta

from pydantic import BaseModel, SecretStr

from surecall import Agent, Approval, Deferred, Key, Limit, OutcomeUnknown, Undo, tool
from surecall.models import UserMessage
from surecall.testing import ScriptedModel, call
from tests.crashes.shop import Books

ENCRYPTION = {"SURECALL_CODEC": "surecall.codec:AESGCMCodec", "SURECALL_CODEC_KEYS": f"recorded:{'A' * 43}="}
NINE_YEARS = timedelta(days=9 * 365)  # so that what was recorded does not run out


class Line(BaseModel):
    payee: str
    amount: int


class Obedient(ScriptedModel):
    """Each message is a tool's name and its arguments, as JSON."""

    async def complete(self, request):
        if not isinstance(last := request.messages[-1], UserMessage):
            return await ScriptedModel("Done.").complete(request)
        name, arguments = json.loads(last.text)
        return await ScriptedModel(call(name, **arguments)).complete(request)


def message(name, **arguments):
    return json.dumps([name, arguments])


def lines(**amounts):
    return {"lines": [{"payee": payee, "amount": amount} for payee, amount in amounts.items()]}


def treasury(name, folder):
    books, spending = Books(folder), Limit("spending", most=100, sum="amount", per="ctx.user", within=NINE_YEARS)

    @tool(effect="dangerous", approval=Approval(["finance"], quorum=2), key=Key("order"), preview=lambda order: order)
    def refund(order: str, pin: SecretStr | None = None) -> str:
        """Refund an order."""
        books.add("paid", f"refund:{order}:{pin and pin.get_secret_value()}")
        return "refunded"

    @tool(effect="write", key=Key("order"), limits=[spending], undo=Undo(lambda order: books.add("undone", order)))
    def credit(order: str, amount: int = 1, bank: str = "answers") -> str:
        """Credit an order. The bank may hang up, or hang."""
        is_first = f"credit:{order}" not in books.lines("paid")
        books.add("paid", f"credit:{order}")
        if is_first and bank == "hangs up":
            raise OutcomeUnknown("the line went dead")
        time.sleep(20 if is_first and bank == "hangs" else 0)
        return "credited"

    @tool(effect="write", lock="account")
    def withdraw(account: str, amount: int) -> str:
        """Withdraw. The reply for an odd amount is lost."""
        books.add("paid", f"withdraw:{account}:{amount}")
        if amount % 2:
            raise OutcomeUnknown("the line went dead")
        return "withdrawn"

    @tool(effect="write", key=Key("reference"), limits=[spending])
    def transfer(reference: str, amount: int = 1, seconds: float = NINE_YEARS.total_seconds()) -> str | Deferred:
        """Start a transfer, whose result comes by webhook."""
        books.add("paid", f"transfer:{reference}")
        return Deferred(reference, timeout=seconds)

    @tool(effect="write", limits=[Limit("payees", most=100, sum="lines.amount", per="lines.payee")])
    def pay_all(lines: list[Line]) -> None:
        """Pay several people."""

    tools = [refund, credit, withdraw, transfer, pay_all]
    clerk = Agent(name=f"{name}-clerk", model=Obedient(), tools=tools)
    return Agent(name=name, model=Obedient(), tools=[*tools, clerk.as_tool("Does the paperwork.", name="clerk")])
