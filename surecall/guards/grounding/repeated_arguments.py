"""Recognising values in a result that only repeat the call's arguments, such as `ORD-999` for `999`."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from surecall.guards.grounding.characters import LETTERS
from surecall.guards.grounding.dates import moment_at
from surecall.guards.grounding.fields import Field, fields_in
from surecall.guards.grounding.finder import Finder, tokens_of
from surecall.guards.grounding.numerals import digits
from surecall.guards.grounding.reading.token import Reading

# Arguments that only select a page. With `limit=10`, an `ORD10` in the result repeats nothing.
_PAGING = re.compile(r"(?i:limit|offset|skip|top(?:_?[kn])?|(?:per_?)?page(?:_?(?:size|n[a-z]+))?|max.*|size)")
# Arguments that are quantities. With `quantity=1`, a new order `ORD1` repeats nothing.
_MEASURE = re.compile(r"(?i:(?:.*_)?(?:count|quantity|qty|amount|price|days|nights|hours|guests|priority|level|depth))")
_PART = re.compile(rf"[0-9]++(?:\.[0-9]++)?|[{LETTERS}]++|[^\W_]")
_LAST_NAME = re.compile(r"[^\s/\\_:-]++\Z")
_DAY = re.compile(r"(?:[0-9]{4}-)?([0-9]{2}-[0-9]{2})(?:T|\Z)")
_TIME = re.compile(r"(?:\A|T)([0-9]{2}:[0-9]{2}):[0-9]{2}")
_TAIL = 8  # the last digits of a phone number, which are the same with or without a country code


class RepeatedArguments:
    """Tells which values in a result may have come from the arguments of its call."""

    def __init__(self, arguments: Any, finder: Finder) -> None:
        self._repeated: set[int] = set()
        self._paging: set[int] = set()
        self._holders: dict[str, str] = {}  # maps each part of an argument to the first argument that has it
        for field in dict.fromkeys(fields_in(arguments, all_keys=True)):
            if field.is_key and not field.name:  # a parameter's name comes from the developer, not from the model
                continue
            is_paging = _is_paging(field)
            (self._paging if is_paging else self._repeated).update(finder.find(field))
            if not is_paging and not _MEASURE.fullmatch(field.name):
                self._add(field)
                if isinstance(field.value, str) and "%" in field.value:
                    self._add(field._replace(value=unquote(field.value)))

    def repeats(self, place: int, field: Field) -> bool:
        """Whether the finder's value with that index was itself an argument."""
        return place in self._repeated or (place in self._paging and not field.in_list)

    def made_from(self, value: Reading) -> set[str]:
        """Returns the arguments from which the distinctive parts of this value could have been put together, if any."""
        for core in _cores(value):
            if core and all(part in self._holders for part in core):
                return {self._holders[part] for part in core}
        return set()

    def _add(self, field: Field) -> None:
        for word, readings in tokens_of(field):
            texts = [word, *(digits(each) if isinstance(each, Decimal) else each for each in readings)]
            moments = [found[1] for text in texts for form in (_DAY, _TIME) if (found := form.search(text[:30]))]
            is_moment = moments and not word.isdigit()  # the 14 of a date does not make ORD14 a repeat
            for part in [*moments, *([] if is_moment else (part for text in texts for part in _parts(text)))]:
                self._holders.setdefault(part, word)
            self._holders.setdefault(_joined(word), word)
        if isinstance(field.value, str):
            self._holders.setdefault(_joined(field.value), field.value)


def _is_paging(field: Field) -> bool:
    """Whether an argument only selects a page.

    `n` and `k` could mean anything, so they count only if they are below 100.
    """
    text = str(field.value)
    return text.isdigit() and (len(text) < 3 if field.name in ("n", "k") else bool(_PAGING.fullmatch(field.name)))


def _cores(value: Reading) -> Iterator[list[str]]:
    text = digits(value) if isinstance(value, Decimal) else value
    if (moment := moment_at(text, 0)) and moment.end == len(text):
        clock = [f"{moment.time:%H:%M}"] if moment.time and (moment.time.hour or moment.time.minute) else []
        if day := moment.day:
            yield [str(day.year), str(day.month), str(day.day), *clock]
        yield [f"{day:%m-%d}", *clock] if day else clock
        return
    yield [_joined(text)]
    text = text.partition("@")[0] or text
    parts = _parts(text)
    if numbers := [part for part in parts if part[0].isdigit()]:
        yield numbers[-1:] if len(numbers[-1]) >= 3 and numbers[-1] != numbers[0] else numbers
        yield [_number("".join(filter(str.isdigit, text)))] if text.isascii() else []
    else:
        yield parts
        yield [_joined(text)]
        if len(text) < 200 and " " not in text and (name := _LAST_NAME.search(text)):
            yield _parts(name[0])


def _parts(text: str) -> list[str]:
    return [_number(part) if part[0] in "0123456789" else part for part in _PART.findall(text.lower())]


def _number(text: str) -> str:
    return (text.rstrip("0").rstrip(".") if "." in text else text[-_TAIL:]).lstrip("0") or "0"


def _joined(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
