"""Finding which of many values appear whole in a field."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr

from surecall.guards.canonical import canonical
from surecall.guards.grounding.characters import plain
from surecall.guards.grounding.fields import Field
from surecall.guards.grounding.numerals import digits
from surecall.guards.grounding.phrases import Phrase, Phrases
from surecall.guards.grounding.reading.amounts import amount_readings
from surecall.guards.grounding.reading.context import CURRENCY_AFTER, CURRENCY_SIGN
from surecall.guards.grounding.reading.locations import is_one_path
from surecall.guards.grounding.reading.text import tokens
from surecall.guards.grounding.reading.token import Reading, Token
from surecall.guards.grounding.spelling import spelling

_SENTENCE_MARKS = frozenset(".,;:!?()[]{}<>\"'`*#。、")
_FEW = 8
_SPELT_ONE_WAY = re.compile(r"#?(?=[A-Za-z])(?:[A-Za-z0-9]++[-_.@])*+([A-Za-z0-9]{1,14})")
_NUMBER_LIST = re.compile(r"[0-9]++(?:,[0-9]++)++")
_ID_MARK = re.compile(r"[\d@/\\_]|\w[.:]\w|\A[A-Z]{4,}+\Z|\A[^ -]*+-[^ ]*+\Z")
_CURRENCY = re.compile(f"(?:{CURRENCY_SIGN}|{CURRENCY_AFTER})?", re.IGNORECASE)
_MOST_TOKENS = 8  # of one value, with its currency and punctuation


def as_reading(value: Any) -> Reading:
    """Converts a value to the form in which it is compared.

    A number matches only a number, and anything else is a text.
    """
    if isinstance(value, SecretStr | SecretBytes | Secret):
        value = value.get_secret_value()
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        number = Decimal(repr(value) if isinstance(value, float) else value)
        return number if number.is_finite() else ""
    return plain(str(canonical(value))).strip()


def is_id(value: Reading) -> bool:
    """Whether a value is a number, an id, an address or the like, as opposed to a name or a phrase of plain words."""
    return isinstance(value, Decimal) or _ID_MARK.search(value) is not None


def is_one_value(field: Field) -> bool:
    """Whether a field holds a single value, with at most a currency and punctuation around it."""
    found = list(itertools.islice(tokens_of(field), _MOST_TOKENS + 1))
    words = [each for each in found if each.readings or any(map(str.isalnum, each.word))]
    rests = ("".join(each.word for each in words if each is not value) for value in words)
    return len(found) <= _MOST_TOKENS and any(map(_CURRENCY.fullmatch, rests))


def tokens_of(field: Field) -> Iterator[Token]:
    if isinstance(field.value, Decimal):
        return iter([Token(digits(field.value), amount_readings(field.value))])
    text = plain(field.value).strip()
    if (field.name or field.in_list) and is_one_path(text):
        return iter([Token(spelling(text))])
    return tokens(text)


class Finder:
    """Looks for a sequence of values, and identifies each by its index in that sequence."""

    def __init__(self, values: Sequence[Reading]) -> None:
        self._places: dict[Reading | Phrase, list[int]] = defaultdict(list)
        for place, value in enumerate(values):
            for form in _forms(value):
                self._places[form].append(place)
        self._phrases = Phrases(form for form in self._places if isinstance(form, tuple))
        self._longest = max((len(value) for value in values if isinstance(value, str)), default=0)
        clues = [_clue(value) for value in values[: _FEW + 1]]
        self._clues = clues if len(clues) <= _FEW and all(clues) else None

    def find(self, field: Field, *, names_fill_it: bool = False) -> set[int]:
        """Returns the indexes of the values in a field.

        With `names_fill_it`, a name or a phrase must be the whole field.
        """
        if self._clues is not None:
            text = plain(str(field.value)).lower()
            if not any(clue in text for clue in self._clues):
                return set()
        forms: set[Reading | Phrase] = set()
        states, state = set(), 0
        for word, readings in tokens_of(field):
            if word in self._places and not (names_fill_it and word.isalpha()):
                forms.add(word)
            if readings:
                forms.update(reading for reading in readings if reading in self._places)
            if state := self._phrases.step(state, word):
                states.add(state)
        if states and not names_fill_it:
            forms.update(self._phrases.ended_in(states))
        return {place for form in forms for place in self._places.get(form, ())} | self.equal_to(field)

    def equal_to(self, field: Field) -> set[int]:
        """Returns the indexes of the values that spell the whole of a text."""
        if isinstance(field.value, str) and len(field.value) <= 2 * self._longest + 20:
            return set(self._places.get(spelling(plain(field.value).strip()), ()))
        return set()


def _clue(value: Reading) -> str:
    """Returns a substring that every spelling of an id or an address contains, so that fields without it can be
    skipped.
    """
    found = _SPELT_ONE_WAY.fullmatch(value) if isinstance(value, str) else None
    return found[1].lower() if found and _forms(value) == {found[0].lstrip("#").lower()} else ""


def _forms(value: Reading) -> set[Reading | Phrase]:
    if isinstance(value, Decimal):
        return {value}
    if not any(each.isalnum() or unicodedata.category(each) in ("So", "Sc") for each in value):
        return set()
    forms: set[Reading | Phrase] = {spelling(value)}
    words = tuple(token.word for token in tokens(value))
    inner = [word for word in words if word not in _SENTENCE_MARKS]
    # The dot belongs to the name in `Inc.`, but to the sentence in `ORD1.`
    if len(words) > 1 and (len(inner) > 1 or (words[0].isalpha() and words[1:] in ((".",), ("!",)))):
        forms.add(words)
    if _NUMBER_LIST.fullmatch(value):
        forms.add(tuple(re.split("(,)", value)))
    return forms
