"""Judges a chaos run: python oracle.py EVIDENCE.json

It uses only the standard library, and is run where Surecall cannot be imported. The evidence has the payment service's
books, what each customer asked for, what each model and approver saw and was told, and the store's rows.
"""

import hashlib
import json
import math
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
        self.decisions, self.visits, self.store = evidence["decisions"], evidence["visits"], evidence
        books = sorted(evidence["payments"], key=lambda each: each["at"])
        self.payments = [each for each in books if not each["tool"].endswith(".undo")]
        self.reversals = grouped((each for each in books if each["tool"].endswith(".undo")), "visit", "tool", "order")
        self.books = books
        # A session that is cancelled or terminated begins again, and its result is only that of its last run.
        self.ended = {
            id: visit
            for id, visit in self.visits.items()
            if visit["result"] and not ("session" in visit["way"] and visit["interruption"] in ("cancel", "terminate"))
        }
        roots = {run["id"]: run["workflow_id"] for run in evidence["runs"]}
        self.visit_of = {run["id"]: roots[run["root_id"]] for run in evidence["runs"]}
        self.journals = grouped(evidence["journal"], "run_id")
        self.by_order = grouped(self.payments, "tenant", "tool", "order")
        self.by_visit, self.by_call = grouped(self.payments, "visit"), grouped(self.payments, "call")
        self.by_receipt = {payment["receipt"]: payment for payment in books}
        self.decisions_by_call = grouped(self.decisions, "call")
        self.decided = defaultdict(set)
        for decision in self.decisions:
            self.decided[decision["visit"]].add(decision["call"])

    def _made_by(self, visit):
        return [what(payment["tool"], payment) for payment in self.by_visit[visit,]]

    def _standing(self, payments):
        """For each payment, those that had not been taken back when it was made, itself included."""
        for latest in payments:
            yield [each for each in payments if each["at"] <= latest["at"] < self._reversed_at(each)]

    def _reversed_at(self, payment):
        reversals = self.reversals.get((payment["visit"], f"{payment['tool']}.undo", payment["order"]), ())
        return min((each["at"] for each in reversals if each["amount"] == payment["amount"]), default=math.inf)

    def one_payment_for_each_key(self):
        for (tenant, tool, order), payments in self.by_order.items():
            if tool in ONCE_AN_ORDER and max(map(len, self._standing(payments))) > 1:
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
                is_negative = any(each["amount"] < 0 for each in payments)
                if scope[0] == tool and (is_negative or max(map(total, self._standing(payments))) > most):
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
        for id, visit in self.visits.items():
            made, possible = {write[:2] for write in self._made_by(id)}, set()  # an approver may have changed an amount
            for told in visit["told"].values():
                write = (told["tool"], order_of(told["arguments"]))
                is_true = {
                    "ok": write in made,
                    "duplicate": bool(self.by_order.get((visit["tenant"], *write))),
                    "ungrounded": write[1] not in visit["orders"]
                    or bool("session" in visit["way"] and visit["interruption"]),
                }.get(told["outcome"], True)
                if not is_true or any((p["tool"], p["order"]) != write for p in self._receipts_in(told["text"])):
                    yield f"{id} was told {told}"
                if told["outcome"] in ("ok", NOT_KNOWN):
                    possible.add(write)
            for write in () if visit["interruption"] else made - possible:  # else it may not have been told at all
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
                if call["tool"] != "clerk" and not self._fits(
                    id, call["call_id"], what(call["tool"], call["arguments"]), call
                ):
                    yield f"the result of {id} has {call}"
            has_all = not (visit["interruption"] == "reset" or visit["way"] == "child agent" or visit["undone_at"])
            for call in self.decided[id] - {call["call_id"] for call in result["calls"]} if has_all else ():
                yield f"people were asked about {call}, which the result of {id} does not have"

    def _fits(self, visit, call, write, end):
        """Whether the books agree with how a call is said to have ended."""
        if end["outcome"] == "duplicate" and self.by_call[call,] and self.visits[visit]["interruption"] == "reset":
            return all(what(each["tool"], each) != write for each in self.by_call[call,])  # another version was paid
        if end["outcome"] != "ok":
            return end["outcome"] == NOT_KNOWN or not self.by_call[call,]
        if end.get("repeat_of"):  # it got that call's result, and an approver may have changed that call's amount
            first = [(each["visit"], each["tool"], each["order"]) for each in self.by_call[end["repeat_of"],]]
            return first == [(visit, *write[:2])] and not self.by_call[call,]
        return write in self._made_by(visit)

    def each_undo_is_true(self):
        for (id, tool, order), reversals in self.reversals.items():
            for amount, times in Counter(each["amount"] for each in reversals).items():
                if times > self._made_by(id).count((tool.removesuffix(".undo"), order, amount)):
                    yield f"{id} made the {tool} of {amount} for {order} {times} times"
            if not self.visits[id]["undone_at"]:
                yield f"nobody asked for {reversals}"
        for id, visit in ((id, visit) for id, visit in self.visits.items() if visit["undo"]):
            left = {what(each["tool"].removesuffix(".undo"), each["arguments"]) for each in visit["undo"]["not_undone"]}
            for payment in self.by_visit[id,]:
                is_passed_over = self._reversed_at(payment) == math.inf and what(payment["tool"], payment) not in left
                if is_passed_over and payment["at"] < visit["undone_at"]:
                    yield f"the undo of {id} neither took back nor listed {payment}"
            for call in visit["undo"]["calls"]:
                if call["outcome"] == "ok" and (id, call["tool"], order_of(call["arguments"])) not in self.reversals:
                    yield f"the undo of {id} has {call}, which was not made"

    def every_write_is_settled(self):
        """People answer all that is in the inbox, so a write that is not settled never got there."""
        for write in self.store["writes"]:
            if write["state"] in ("running", "deferred", "in_doubt"):
                yield f"{self.visit_of[write['root_id']]} left {write['call_id']} {write['state']}"
        for row in self.store["pending"]:
            yield f"{row['call_id']} of {row['workflow_id']} is still in the inbox"

    def the_ledger_agrees_with_the_books(self):
        def entry(write):
            return self.visit_of[write["root_id"]], *what(write["tool"], json.loads(write["body"])["call"]["arguments"])

        entered = Counter(entry(each) for each in self.store["writes"] if each["state"] in ("happened", "undone"))
        booked = Counter((each["visit"], *what(each["tool"], each)) for each in self.books)
        yield from (f"only the ledger has {each}" for each in entered - booked)
        yield from (f"only the books have {each}" for each in booked - entered)
        for name, tool in (("refunds", "refund"), ("credits", "credit")):
            reserved = sum(int(row["total"]) for row in self.store["limit_totals"] if row["name"] == name)
            paid = total(each for each in self.payments if each["tool"] == tool and self._reversed_at(each) == math.inf)
            if reserved != paid:
                yield f"{reserved} of the limit {name} is reserved, and {paid} was paid"

    def each_audit_is_true(self):
        records = defaultdict(list)
        for (run_id,), rows in self.journals.items():
            records[self.visit_of[run_id]] += records_in(rows)
        for id, visit in self.visits.items():
            if (result := visit["result"]) and not is_sealed(self.journals[result["run_id"],], result["seal"]):
                yield f"the audit of {id} does not match its seal"
            writes, outcomes = defaultdict(list), {}
            for kind, call, tool, data in records[id]:
                if kind in ("proposed", "edited"):
                    writes[call].append(what(tool, data["arguments"]))
                elif kind == "settled" and tool != "clerk" and not tool.endswith(".undo"):
                    outcomes[call] = data
            for call, end in outcomes.items():
                if not any(self._fits(id, call, write, end) for write in self._versions(visit, writes[call])):
                    yield f"the audit of {id} says that {call}, {writes[call]}, ended as {end}"
            for payment in self.by_visit[id,]:
                has_ended = payment["call"] in outcomes or visit["interruption"] in ("terminate", "reset")
                if not has_ended or what(payment["tool"], payment) not in self._versions(
                    visit, writes[payment["call"]]
                ):
                    yield f"the audit of {id} leaves out {payment}"

    def _versions(self, visit, writes):
        """Only the last edit counts, unless a reset has taken it back."""
        return writes if visit["interruption"] == "reset" else writes[-1:]

    def each_decision_is_audited(self):
        records = (record for rows in self.journals.values() for record in records_in(rows))
        accepted = {data["id"] for kind, _, _, data in records if kind == "decision" and data["accepted"]}
        for decision in self.decisions:
            # Such a run may have audited a decision that it never answered. A reset also judges decisions again.
            is_cut_off = self.visits[decision["visit"]]["interruption"] in ("terminate", "reset")
            answers = ("counted",) if is_cut_off else ("counted", "refused")
            if decision["answer"] in answers and (decision["id"] in accepted) != (decision["answer"] == "counted"):
                yield f"the audit disagrees with {decision}"

    def every_run_ends_as_it_should(self):
        for id, visit in self.visits.items():
            status = visit["result"]["status"] if visit["result"] else "terminated"
            expected = {"cancel": "cancelled", "terminate": "terminated"}.get(visit["interruption"])
            if visit["failure"] or status not in ("completed", expected):
                yield f"{id}: {visit['failure'] or status}"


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
