"""What the writes of dry runs would have done, tool by tool."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal

from surecall.admin.past_calls import PastCall
from surecall.guards.amounts import as_amount, total
from surecall.tools.lint.words import CURRENCY

WOULD = ("run", "wait", "refused")
_MONEY = re.compile(r"amount|total|price|cents|金额", re.IGNORECASE)


@dataclass
class Tally:
    calls: int = 0
    totals: dict[str, Decimal] = field(default_factory=dict)
    reasons: Counter[str] = field(default_factory=Counter)  # who would be asked, or the outcomes of refusals


def trial_report(calls: Iterable[PastCall]) -> dict[tuple[str, str], dict[str, Tally]]:
    """By agent and tool, and then by each of `WOULD`."""
    report = defaultdict[tuple[str, str], dict[str, Tally]](lambda: {would: Tally() for would in WOULD})
    for call in (each for each in calls if each.facts.trial and (each.would or each.refusal)):
        tally, facts = report[call.agent, call.tool][call.would or "refused"], call.facts
        tally.calls += 1
        for name, amount in _amounts(call).items():
            tally.totals[name] = total([tally.totals.get(name, Decimal(0)), amount])
        rules = [*filter(None, [facts.rule]), *(each or facts.rule for each in facts.demands.values())]
        people = {" or ".join(each.approvers if each else ()) or "the user" for each in rules}
        tally.reasons.update([call.refusal] if call.refusal else sorted(people))
    return dict(sorted(report.items()))


def _amounts(call: PastCall) -> dict[str, Decimal]:
    """What its limits add up, and each parameter that is named like money, in the currency beside it."""
    given = call.shown if isinstance(call.shown, dict) else {}
    unit = "".join(f" in {value}" for name, value in given.items() if CURRENCY.search(name) and isinstance(value, str))
    named = {name + unit: as_amount(value) for name, value in given.items() if _MONEY.search(name)}
    limits = {f"the limit {name}": amount for name, amount in call.facts.amounts.items()}
    return {name: amount for name, amount in named.items() if amount is not None} | limits
