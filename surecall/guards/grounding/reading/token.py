"""Tokens, and the patterns that say where a value ends."""

import re
from decimal import Decimal
from typing import NamedTuple

from surecall.guards.grounding.characters import IN_WORD, LETTERS

Reading = str | Decimal
"""A text's spelling, or a number."""


class Token(NamedTuple):
    """A whole value, a word, a Chinese character or a punctuation mark."""

    word: str  # its normalised spelling, which is used to match phrases
    readings: tuple[Reading, ...] = ()  # other values that it also matches


Read = tuple[list[Token], int] | None
"""What a reader makes of a place in a text: the tokens and their end, or None if that is not of its kind."""

# People leave out the space after a full stop, as in `ORD1.Thanks`.
_SENTENCE = (
    r"(?:(?i:thanks?|thx|please|pls|then|also)|The|This|That|It|I|We|You|He|She|They|My|Can|Could|And|But|If|Do|What"
    rf"|(?<=[0-9]\.)(?:[A-Z][a-z]++|(?:it|i|and|the|can|ok)(?= )))(?![{IN_WORD}]|[-.@/][{IN_WORD}])"
)
_SHORT_FORM = r"(?<=\b(?:M[rs]|Dr))|(?<=\bMrs)|(?<=\be\.g|\bi\.e)"  # Mr.Smith
FULL_STOP = rf"(?-i:\.{_SENTENCE}|(?:{_SHORT_FORM})\.(?=[A-Z0-9]))"
JOINT = rf"(?:--?+(?!please|thank)|[+@/\\]|(?<=[{LETTERS}])&|'(?![sS](?![{IN_WORD}]))|(?!{FULL_STOP})\.)(?=[{IN_WORD}])"
WORD = rf"[{IN_WORD}]++(?:{JOINT}[{IN_WORD}]++)*+"
END = rf"(?![{IN_WORD}]|{JOINT})"
"""Holds where a value ends, and does not just pause, as `4` does in `4.42` and in `4-b`."""

_END = re.compile(END)


def ends_at(text: str, at: int) -> bool:
    return _END.match(text, at) is not None


def number_readings(word: str) -> tuple[Reading, ...]:
    """Returns the number that `word` stands for, if it is a run of digits."""
    return (Decimal(word),) if word.isascii() and word.isdigit() and len(word) <= 100 else ()
