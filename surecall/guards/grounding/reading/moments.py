"""Dates and times."""

import re

from surecall.guards.grounding.dates import MONTH, day_of_any_year_at, moment_at, month_number
from surecall.guards.grounding.reading.token import Read, Token, ends_at, number_readings
from surecall.guards.grounding.spelling import spelling

_UNTIL = re.compile(r"[-/](?:[0-9]{4}[-/.][0-9]|[0-9]{1,2}(?::[0-9]{2}| ?[ap]m))", re.IGNORECASE)
_MORE_PARTS = re.compile(":[0-9A-Fa-f]{2}:")  # as in a MAC address
_MONTH_OF_YEAR = re.compile(rf"(?={MONTH},? (?P<year>[12][0-9]{{3}})\b)", re.IGNORECASE | re.ASCII)
_CHINESE_MONTH_OF_YEAR = re.compile("(?=(?P<year>[12][0-9]{3}) ?年 ?(?P<month>[0-9]{1,2}) ?月)")


def read_moment(text: str, at: int) -> Read:
    if (moment := moment_at(text, at)) and _stands_alone(text, moment.end):
        readings = [str(part) for part in (moment.day, moment.time) if part is not None]
        if moment.time is None:
            readings.append(f"{moment.day}T00:00:00")
        return [Token(moment.iso, tuple(readings))], moment.end
    if (day := day_of_any_year_at(text, at)) and _stands_alone(text, day[0]):
        return [Token(spelling(text[at : day[0]]), (day[1],))], day[0]
    if month := _MONTH_OF_YEAR.match(text, at) or _CHINESE_MONTH_OF_YEAR.match(text, at):
        # The year and the month are also values of their own, so only the first of the two is consumed here.
        first = min("year", "month", key=month.start)
        readings = [f"{month['year']}-{month_number(month['month']):02}"]
        return [Token(month[first].lower(), (*readings, *number_readings(month[first])))], month.end(first)
    return None


def _stands_alone(text: str, end: int) -> bool:
    if not text[end - 1].isascii():
        return True
    return _UNTIL.match(text, end) is not None or (ends_at(text, end) and not _MORE_PARTS.match(text, end))
