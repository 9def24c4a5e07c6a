"""What remains of a write's arguments and result once its words are erased: the amounts, and their currency.

No tool declares which of its numbers are money. So a number is told from an id or a phone number by its name and form.
"""

import re
from collections.abc import Callable
from typing import Any

from surecall.protocol.ledger import ERASED

_NUMBER = re.compile(r"-?\d{1,15}(?P<fraction>\.\d+)?", re.ASCII)
_LARGEST_UNNAMED = 10**7  # a longer number may be a date, a phone or an account
_AMOUNT = re.compile(
    r"(^|_)(amount|amt|total|subtotal|sum|price|cost|fee|tax|cent|point|quantity|qty)s?(_|$)|金额|价|数量"
)
_IDENTIFIER = re.compile(
    r"(^|_)(id|no|nr|num|number|code|ref|reference|user|customer|member|employee|account|card|order|phone|mobile|tel"
    r"|zip|postcode|pin|room|age|birth|dob|year|lat|latitude|lon|lng|longitude)s?$|号"
)
_CURRENCY = re.compile(r"currency|ccy|币")
_FIELD = re.compile(r"[^\W\d]\w{0,63}")


def only_amounts(value: Any, is_erased: Callable[[str], bool], name: str = "") -> Any:
    """What `is_erased` goes, be it a number or a field's name, unless it is an amount by its name."""
    if isinstance(value, list):
        return [only_amounts(item, is_erased, name) for item in value]
    if isinstance(value, dict):
        return {
            key if _FIELD.fullmatch(key) and not is_erased(key) else f"{ERASED} {place}": only_amounts(
                item, is_erased, re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower()
            )
            for place, (key, item) in enumerate(value.items(), 1)
        }
    return value if value is None or _is_kept(value, name, is_erased) else ERASED


def _is_kept(value: Any, name: str, is_erased: Callable[[str], bool]) -> bool:
    if _CURRENCY.search(name) and re.fullmatch("[A-Za-z]{3}", str(value)):
        return True
    if not (number := _NUMBER.fullmatch(str(value))) or _IDENTIFIER.search(name):
        return False
    is_number = not isinstance(value, str) or bool(number["fraction"])
    return bool(_AMOUNT.search(name)) or (
        is_number and abs(float(value)) < _LARGEST_UNNAMED and not is_erased(str(value))
    )
