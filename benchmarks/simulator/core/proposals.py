"""What the checks would make of a proposal: a call, and what its write reserves. The rules are those of the shop."""

from collections import Counter
from decimal import Decimal

from surecall._utils.text import digest
from surecall.core.reservations import REPEAT_SECONDS, Reservation, key_resource, repeat_resource
from surecall.core.write import Recovery
from surecall.protocol.calls import ApprovalRule, Call
from surecall.store.database import new_id

RECOVERY = {"charge": Recovery(key_life=3600), "ship": Recovery(can_look_up=True, settles_after=10)}


def checked(run, tool, arguments, id=""):
    """Equal calls of one run are one write."""
    id, write_id = id or new_id("c"), digest(run.id, tool, arguments)
    call = Call(id=id, tool=tool, arguments=arguments, effect="write", timeout=3, write_id=write_id, intent=write_id)
    call.digest = digest(id, arguments)
    if tool == "refund" and (amount := arguments["amount"]) >= 50:
        call.rule = ApprovalRule(approvers=["finance"], quorum=2 if amount >= 90 else 1, expires=20, remind=7)
    elif tool == "refund":
        call.rule = ApprovalRule(confirmer=run.user)
    return call


def undo_of(run, write):
    call = checked(run, f"{write.call.tool}.undo", write.call.arguments)
    return call.model_copy(update={"undoes": write.id, "write_id": digest("undo", write.id)})


def reservations_of(run, call):
    tool, given, tenant = call.tool, call.arguments, run.tenant

    def key(**values):
        return Reservation(kind="key", resource=key_resource(tenant, tool, values))

    def share(scope, amount, most, window=None):
        amounts = {"amount": Decimal(amount), "capacity": Decimal(most), "window": window}
        return Reservation(kind="limit", resource=digest(tenant, tool, scope), name=tool, **amounts)

    def approvable(kind, resource, window=None):
        return Reservation(kind=kind, resource=resource, window=window, approval=ApprovalRule())

    match tool:
        case "refund":
            return [key(order=given["order"]), share(run.user, given["amount"], 300, 86400)]
        case "ship" | "payout":
            return [key(order=given["order"])]
        case "credit":
            totals = Counter()
            for line in given["lines"]:
                totals[line["customer"]] += line["amount"]
            keys = [key(incident=given["incident"], customer=each) for each in totals]
            return [*keys, *(share(each, amount, 100) for each, amount in totals.items())]
        case "voucher" | "charge":
            repeat = repeat_resource(digest(tenant, tool, given), "", run.user, {})
            locks = [approvable("lock", digest(tenant, given["order"]))] if tool == "charge" else []
            return [approvable("repeat", repeat, REPEAT_SECONDS), *locks]
    return []
