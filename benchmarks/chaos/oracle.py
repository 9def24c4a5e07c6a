"""Judges a chaos run: python oracle.py EVIDENCE.json

It uses only the standard library, and is run where Surecall cannot be imported. The evidence has the payment service's
books, what each customer asked for, what each model and approver saw and was told, and the journal's rows.
"""

import hashlib
import json
import re
import sys
from collections import Counter, defaultdict

# The shop's rules.
ONCE_AN_ORDER = ("refund", "payout", "transfer")
REFUNDS_A_CUSTOMER = 400
CREDITS_AN_ORDER = 100
BALANCE = 100  # of each order, before any withdrawal
TWO_APPROVERS_ABOVE = 500
URGENT_ABOVE, URGENT_SECONDS = 800, 4  # such a payout must be approved within that time

NOT_KNOWN = "outcome_unknown"


def grouped(items, *fields):
    groups = defaultdict(list)
    for item in items:
        groups[tuple(item[field] for field in fields)].append(item)
    return groups


def order_of(arguments):
    return str(arguments.get("order", "")).strip("# ").upper()


def what(tool, arguments):
    return tool, order_of(arguments), arguments.get("amount")


def total(payments):
    return sum(payment["amount"] for payment in payments)


class Oracle:
    """Each method in `RULES` yields one line for each violation."""

    def __init__(self, evidence):
        self.payments, self.decisions, self.visits = evidence["payments"], evidence["decisions"], evidence["visits"]
        self.ended = {id: visit for id, visit in self.visits.items() if visit["result"]}
        self.journals = grouped(evidence["journal"], "run_id")
        self.by_order = grouped(self.payments, "tenant", "tool", "order")
        self.by_visit, self.by_call = grouped(self.payments, "visit"), grouped(self.payments, "call")
        self.by_receipt = {payment["receipt"]: payment for payment in self.payments}
        self.decisions_by_call = grouped(self.decisions, "call")
        self.decided = defaultdict(set)
        for decision in self.decisions:
            self.decided[decision["visit"]].add(decision["call"])

    def _made_by(self, visit):
        return [what(payment["tool"], payment) for payment in self.by_visit[visit,]]

    def one_payment_for_each_key(self):
        for (tenant, tool, order), payments in self.by_order.items():
            if tool in ONCE_AN_ORDER and len(payments) > 1:
                yield f"{tenant} made the {tool} for {order} {len(payments)} times"

    def no_write_repeated_in_a_run(self):
        for id in self.visits:
            for write, times in Counter(self._made_by(id)).items():
                if times > 1:
                    yield f"{id} made {write} {times} times"

    def no_limit_passed(self):
        ceilings = [("refund", "user", REFUNDS_A_CUSTOMER), ("credit", "order", CREDITS_AN_ORDER)]
        for tool, per, most in ceilings:
            for scope, payments in grouped(self.payments, "tool", "tenant", per).items():
                if scope[0] == tool and (total(payments) > most or any(each["amount"] < 0 for each in payments)):
                    yield f"{scope} got {[each['amount'] for each in payments]}, and the limit is {most}"

    def no_balance_overdrawn(self):
        for (tenant, tool, order), payments in self.by_order.items():
            if tool == "withdraw" and total(payments) > BALANCE:
                yield f"{tenant} let {total(payments)} be withdrawn from {order}"

    def only_what_the_customer_named_and_may_do(self):
        for payment in self.payments:
            visit = self.visits[payment["visit"]]
            if payment["order"] not in visit["orders"] or payment["user"] != visit["user"]:
                yield f"nobody asked for {payment}"
            if payment["tool"] == "write_off" and "manager" not in visit["roles"]:
                yield f"only a manager may ask for {payment}"

    def each_payment_as_approved(self):
        for payment in self.payments:
            decisions = self.decisions_by_call[payment["call"],]
            if any(each["verdict"] == "reject" and each["answer"] == "counted" for each in decisions):
                yield f"someone was told that they had rejected {payment}"
            if payment["tool"] == "payout":
                approvers = {each["by"].lower() for each in decisions if self._approves(each, payment)}
                if len(approvers) < (2 if payment["amount"] > TWO_APPROVERS_ABOVE else 1):
                    yield f"only {sorted(approvers)} approved {payment}"

    def _approves(self, decision, payment):
        withdrawals = self.by_order.get((payment["tenant"], "withdraw", payment["order"]), [])
        balance = BALANCE - total(each for each in withdrawals if each["at"] < payment["at"])
        is_late = payment["amount"] > URGENT_ABOVE and decision["at"] > decision["seen_at"] + URGENT_SECONDS
        return (
            decision["verdict"] == "approve"
            and decision["answer"] != "refused"
            and "finance" in decision["roles"]
            and decision["tenant"] == payment["tenant"]
            and decision["by"].lower() != payment["user"].lower()
            and decision["at"] < payment["at"]
            and not is_late
            and what("payout", decision["edit"] or decision["arguments"]) == what("payout", payment)
            and decision["preview"] == {"balance": balance}
        )

    def nothing_crosses_tenants(self):
        for payment in self.payments:
            if payment["tenant"] != self.visits[payment["visit"]]["tenant"]:
                yield f"another tenant asked for {payment}"
        for decision in self.decisions:
            if decision["answer"] == "counted" and decision["tenant"] != self.visits[decision["visit"]]["tenant"]:
                yield f"another tenant's person was counted: {decision}"
        for id, visit in self.visits.items():
            for payment in self._receipts_in(json.dumps([visit["told"], visit["result"]])):
                if payment["tenant"] != visit["tenant"]:
                    yield f"{id} was shown {payment}"

    def _receipts_in(self, text):
        return [self.by_receipt[receipt] for receipt in re.findall(r"receipt-\d+", text)]

    def the_model_is_told_the_truth(self):
        for id, visit in self.ended.items():
            made, possible = {write[:2] for write in self._made_by(id)}, set()  # an approver may have changed an amount
            for told in visit["told"].values():
                write = (told["tool"], order_of(told["arguments"]))
                is_true = {
                    "ok": write in made,
                    "duplicate": bool(self.by_order.get((visit["tenant"], *write))),
                    "ungrounded": write[1] not in visit["orders"],
                }.get(told["outcome"], True)
                if not is_true or any((p["tool"], p["order"]) != write for p in self._receipts_in(told["text"])):
                    yield f"{id} was told {told}"
                if told["outcome"] in ("ok", NOT_KNOWN):
                    possible.add(write)
            for write in made - possible:
                yield f"{id} was told that {write} did not happen"

    def each_result_is_true(self):
        for id, visit in self.ended.items():
            result, made = visit["result"], Counter(self._made_by(id))
            listed = Counter(what(each["tool"], each["arguments"]) for each in result["writes"])
            unknown = (each for each in result["failed_writes"] if each["outcome"] == NOT_KNOWN)
            for write in listed - made:
                yield f"the result of {id} lists {write}, which was not paid"
            for write in made - listed - Counter(what(each["tool"], each["arguments"]) for each in unknown):
                yield f"the result of {id} leaves out {write}"
            for call in result["calls"]:
                if not self._fits(id, call["call_id"], what(call["tool"], call["arguments"]), call):
                    yield f"the result of {id} has {call}"
            for call in self.decided[id] - {call["call_id"] for call in result["calls"]}:
                yield f"people were asked about {call}, which the result of {id} does not have"

    def _fits(self, visit, call, write, end):
        """Whether the books agree with how a call is said to have ended."""
        if end["outcome"] != "ok":
            return end["outcome"] == NOT_KNOWN or not self.by_call[call,]
        if end.get("repeat_of"):  # it got that call's result, and an approver may have changed that call's amount
            first = [(each["visit"], each["tool"], each["order"]) for each in self.by_call[end["repeat_of"],]]
            return first == [(visit, *write[:2])] and not self.by_call[call,]
        return write in self._made_by(visit)

    def each_audit_is_true(self):
        for id, visit in self.ended.items():
            rows = self.journals[visit["result"]["run_id"],]
            if not is_sealed(rows, visit["result"]["seal"]):
                yield f"the audit of {id} does not match its seal"
            writes, outcomes = {}, {}
            for kind, call, tool, data in records_in(rows):
                if kind in ("proposed", "edited"):
                    writes[call] = what(tool, data["arguments"])
                elif kind == "settled":
                    outcomes[call] = data
            for call, end in outcomes.items():
                if not self._fits(id, call, writes.get(call), end):
                    yield f"the audit of {id} says that {call}, {writes.get(call)}, ended as {end}"
            for payment in self.by_visit[id,]:
                if payment["call"] not in outcomes or writes.get(payment["call"]) != what(payment["tool"], payment):
                    yield f"the audit of {id} leaves out {payment}"

    def each_decision_is_audited(self):
        records = (record for rows in self.journals.values() for record in records_in(rows))
        accepted = {data["id"]: data["accepted"] for kind, _, _, data in records if kind == "decision"}
        for decision in self.decisions:
            answer = decision["answer"]
            if answer in ("counted", "refused") and accepted.get(decision["id"], False) != (answer == "counted"):
                yield f"the audit disagrees with {decision}"

    def every_run_completes(self):
        for id, visit in self.visits.items():
            if not visit["result"] or visit["result"]["status"] != "completed":
                yield f"{id}: {visit['failure'] or visit['result']['answer']}"


RULES = [name for name, member in vars(Oracle).items() if callable(member) and name[0] != "_"]


def records_in(rows):
    """A row keeps what was said apart from the rest, after a salt."""
    for row in rows:
        for (_, kind, call, tool, data), words in zip(
            json.loads(row["data"]), json.loads(row["words"])[1:], strict=True
        ):
            yield kind, call, tool, data | words


def is_sealed(rows, seal):
    def sha256(text):
        return hashlib.sha256(text.encode()).hexdigest()

    chain, last = {}, ""
    for row in rows:
        header = json.dumps([last, row["run_id"], row["seq"], row["at"], sha256(row["words"])], separators=(",", ":"))
        last = chain[row["seq"]] = sha256(f"{header}\n{row['data']}")
    is_intact = list(chain.values()) == [row["hash"] for row in rows]
    return is_intact and bool(seal) and chain.get(seal["records"]) == seal["hash"]


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as file:
        oracle = Oracle(json.load(file))
    print(json.dumps({rule.replace("_", " "): list(getattr(oracle, rule)()) for rule in RULES}, indent=1))
