"""The ways to write a date and a time of day, and their ISO 8601 spelling."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import NamedTuple

from surecall.guards.grounding.numerals import from_chinese

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])\.?"
)
_YEAR = r"(?P<year>[12][0-9]{3})"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
_COUNT = "(?:[0-9]{1,2}|[一二两三四五六七八九十零]{1,3})"
_CHINESE_DAY = rf"(?P<month>{_COUNT}) ?月 ?(?P<day>{_COUNT})(?: ?[日号])?"

_DATES = [
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        rf"(?P<day>\d\d?)(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark){_YEAR}",
        rf"(?P<year>[12]\d{{3}}|[一二][〇零一二三四五六七八九]{{3}}) ?年 ?{_CHINESE_DAY}",
        rf"{MONTH} ?(?:the )?{_DAY}(?:, ?| ){_YEAR}",
        rf"{_DAY}(?: of |[ -])?{MONTH}(?:, ?|[ -])?{_YEAR}",
    )
]
_DAYS_OF_ANY_YEAR = [
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (_CHINESE_DAY, rf"{MONTH} (?:the )?{_DAY}", rf"{_DAY} (?:of )?{MONTH}(?! \d\d?\b)")
]
_HALF = "(?P<half>上午|早上|凌晨|中午|下午|傍晚|晚上)"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.(?P<fraction>\d{1,9}))?)?"
_TIMES = [
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?::(?P<second>\d\d))?)? ?(?P<half>[ap])\.?m\b",
        rf"(?:{_HALF} ?)?{_CLOCK}(?P<zone>z| ?utc(?![+-]\d)| gmt(?![+-]\d))?",
        rf"(?:{_HALF} ?)?(?P<hour>{_COUNT})[点时](?:(?P<minute>半|{_COUNT}(?=分)|\d\d)分?|[整钟])",
        rf"{_HALF} ?(?P<hour>{_COUNT})[点时]",
    )
]
_BEFORE_TIME = re.compile(r"t|,? (?:at )?|", re.IGNORECASE)
# After a space and without seconds, `10:00-11:00` is a span of time.
_OFFSET = re.compile(r"(?: ?(?:utc|gmt)| (?=[+-]\d{4}))?([+-])([01]\d)(?::?([0-5]\d))?(?![\d:])", re.I | re.ASCII)


class Moment(NamedTuple):
    """A date or a time that ends at `end` in a text. Both are kept as written, in their own zone."""

    end: int
    day: date | None
    time: time | None

    @property
    def iso(self) -> str:
        if self.day is None or self.time is None:
            return str(self.day or self.time)
        whole = datetime.combine(self.day, self.time)
        return (whole.astimezone(UTC) if whole.tzinfo else whole).isoformat()


def moment_at(text: str, at: int) -> Moment | None:
    """Reads a date, a time or both. `03/04/2026` is not read, since it could be either of two days."""
    for form in _DATES:
        if (found := form.match(text, at)) and (day := _date(found)):
            gap = _BEFORE_TIME.match(text, found.end())
            assert gap is not None
            clock = _time_at(text, gap.end(), is_stamp=gap[0] in ("T", "t"))
            return clock._replace(day=day) if clock else Moment(found.end(), day, None)
    return _time_at(text, at, is_stamp=False)


def day_of_any_year_at(text: str, at: int) -> tuple[int, str] | None:
    """Reads a date that has no year. Returns where it ends, and its month and day as `03-14`."""
    for form in _DAYS_OF_ANY_YEAR:
        if (found := form.match(text, at)) and found["month"] != "may" and (day := _date(found)):
            return found.end(), f"{day:%m-%d}"
    return None


def month_number(name: str) -> int:
    return _MONTHS.index(name[:3].lower()) + 1 if name.isascii() and name.isalpha() else int(from_chinese(name))


def _date(found: re.Match[str]) -> date | None:
    parts = found.groupdict()
    month, day = month_number(parts["month"]), int(from_chinese(parts["day"]))
    if parts.get("mark") and found.start("day") < found.start("month"):
        if month > 12:
            month, day = day, month
        elif day <= 12 and day != month and parts["mark"] != ".":
            return None
    try:
        return date(int(from_chinese(parts.get("year", "2000"))), month, day)
    except ValueError:
        return None


def _time_at(text: str, at: int, is_stamp: bool) -> Moment | None:
    found = next(filter(None, (form.match(text, at) for form in _TIMES)), None)
    if found is None:
        return None
    parts, end = {name: part for name, part in found.groupdict().items() if part}, found.end()
    zone = UTC if "zone" in parts else None
    if not zone and (offset := _OFFSET.match(text, end)) and (is_stamp or "second" in parts or offset[0][0] != "-"):
        sign = -1 if offset[1] == "-" else 1
        zone, end = timezone(sign * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))), offset.end()
    hour = _on_24_hours(int(from_chinese(parts["hour"])), parts.get("half", "").lower())
    minute = 30 if parts.get("minute") == "半" else int(from_chinese(parts.get("minute", "0")))
    microsecond = int(parts.get("fraction", "")[:6].ljust(6, "0"))
    try:
        return Moment(end, None, time(hour, minute, int(parts.get("second", 0)), microsecond, zone))
    except ValueError:
        return None


def _on_24_hours(hour: int, half: str) -> int:
    if hour == 12:
        return {"a": 0, "凌晨": 0, "晚上": 24}.get(half, 12)  # midnight tonight belongs to another date
    is_late = half in ("p", "下午", "傍晚", "晚上") or (half == "中午" and hour < 3)
    return hour + 12 if is_late and hour < 12 else hour
