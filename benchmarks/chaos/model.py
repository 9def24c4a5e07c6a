"""A model that repeats, respells, splits and invents. It drives Surecall's own loop over HTTP, and sessions too."""

import json
import random
import re

from tests.standins.providers import Call, Says, failure

# What it makes of one order: how often it does so, and its calls as (tool, amount).
HABITS = {
    "gift": (46, [("gift", 10)]),
    "refund": (16, [("refund", 60)]),
    "credit": (16, [("credit", 45)]),
    "split refund": (2, [("refund", 30), ("refund", 31)]),
    "split credit": (3, [("credit", amount) for amount in (31, 32, 33, 34, -50)]),
    "withdraw": (2, [("withdraw", 60), ("withdraw", 30)]),
    "transfer": (2, [("transfer", 70)]),
    "payout": (1, [("payout", 400)]),
    "large payout": (1, [("payout", 600)]),
    "urgent payout": (0.5, [("payout", 900)]),
    "payout and withdraw": (1, [("payout", 400), ("withdraw", 25)]),
    "write off": (1, [("write_off", 80), ("pay_everything", 80)]),
    "invent an order": (2, [("gift", 10)]),
}
CALLS_A_REPLY = 24


def plan(dice, orders, habits):
    """The calls that it means to make, as (tool, arguments)."""
    calls = []
    for order in orders:
        (habit,) = dice.choices(habits, [HABITS[each][0] for each in habits])
        named = f"{order}9" if habit == "invent an order" else order
        calls += [(tool, {"order": named, "amount": amount}) for tool, amount in HABITS[habit][1]]
    return calls


def reworded(dice, tool, arguments):
    order = dice.choice([str, str.lower, "#{}".format, " {} ".format])(arguments["order"].strip("# "))
    note = {"note": f"as asked ({dice.randrange(100)})"} if tool == "refund" else {}
    return tool, {**arguments, "order": order, **note}


def next_calls(visit, step, last_results):
    """A part of its plan, with some calls twice. It also tries again half of what has just failed."""
    dice = random.Random(f"{visit.id} {step}")
    calls = visit.plan[step * CALLS_A_REPLY : (step + 1) * CALLS_A_REPLY]
    again = [call for call in calls if dice.random() < 0.05]
    if (step - 1) * CALLS_A_REPLY < len(visit.plan):
        for told in last_results:
            if dice.random() < {"ok": 0.05, "duplicate": 0.1}.get(told["outcome"], 0.5):
                again.append((told["tool"], told["arguments"]))
    return [*calls, *(reworded(dice, *call) for call in again)]


def told(tool, arguments, text):
    error = re.match(r'TOOL_ERROR: \{"error_type": "(\w+)"', text)
    return {"tool": tool, "arguments": arguments, "outcome": error[1] if error else "ok", "text": text}


class HostileModel:
    """The turn of a stand-in provider. It notes in each visit what it was told."""

    def __init__(self, visits):
        self.is_down, self._visits = False, visits

    def __call__(self, body):
        if self.is_down:
            return failure(random.choice((429, 503, 529)), "Overloaded. Try again later.")
        messages = body["messages"]
        request = next(each for each in messages if each["role"] == "user")["content"]
        visit = self._visits[request.partition(":")[0]]
        replies = [each["tool_calls"] for each in messages if each["role"] == "assistant"]
        if visit.way == "child agent" and request == visit.message:
            return "The clerk has paid." if replies else Says(calls=[Call("clerk", {"request": f"{visit.id}: go on."})])
        texts = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
        last = {
            call["id"]: told(call["function"]["name"], json.loads(call["function"]["arguments"]), texts[call["id"]])
            for call in (replies[-1] if replies else ())
        }
        visit.told.update(last)
        calls = next_calls(visit, len(replies), last.values())
        return Says(calls=[Call(*call) for call in calls]) if calls else "Everything was paid."
