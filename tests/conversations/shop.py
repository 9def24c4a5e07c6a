import re

from surecall import Approval, Deferred, tool
from surecall.models import UserMessage
from surecall.testing import call

FINANCE = {"by": "li", "roles": ["finance"]}
REFUND = call("refund", order="ORD7", amount=80)


def refunds(*, later=False, **options):
    """A refund that needs finance, and the list of those that were paid."""
    paid = []

    @tool(effect="dangerous", **{"approval": Approval(approvers=["finance"]), **options})
    async def refund(order: str, amount: int) -> str | Deferred:
        """Refund an order."""
        paid.append((order, amount))
        return (
            Deferred(f"re_{len(paid)}", 7 * 86400, meanwhile="Submitted. It takes 3 days.") if later else "receipt R1"
        )

    return refund, paid


def texts(request):
    return [message.text for message in request.messages]


def last_said(request):
    return [message.text for message in request.messages if isinstance(message, UserMessage)][-1]


def withdraw(request):
    """Withdraws the call that the model was last told of."""
    return call("withdraw_call", call_id=re.findall(r"\bc_\w{16}", " ".join(texts(request)))[-1])
