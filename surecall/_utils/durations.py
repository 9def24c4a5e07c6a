"""Reading a length of time as people write it."""

import re
from datetime import timedelta

from surecall._utils.text import fold

# A bare "m" is left out: taking months for minutes would prune nearly everything.
_UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_duration(text: str) -> timedelta:
    if found := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) *([a-z]+)", fold(text)):
        for short, unit in _UNITS.items():
            if found[2] in (short, unit, unit.removesuffix("s")):
                return timedelta(**{unit: float(found[1])})
    raise ValueError("give a number and s, min, h, d or w, such as 90d")
