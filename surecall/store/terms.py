"""The terms of the text index. Each is a hash, so both databases read it as one word, and neither holds the text."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence

import regex

from surecall._utils.text import dumps, fold

# These scripts put no space between words, so each character is a piece.
_SINGLE = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}"
_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_SINGLE}\ufe0f]]+"
_CHAIN = regex.compile(rf"(?V1)(?P<piece>[{_SINGLE}])+|(?P<piece>{_WORD})(?:[-_./@:'’+](?P<piece>{_WORD}))*")
_LETTERS_THEN_DIGITS = regex.compile(r"([a-z]+)([0-9]+)")


def term(*parts: str) -> str:
    return hashlib.blake2b(dumps(parts).encode(), digest_size=8).hexdigest()


def of_text(text: str) -> Iterator[str]:
    """Yields a term for each word, and for each pair of joined words. So ORD7 is also found as ORD-7, and as 7."""
    for pieces in _chains(text):
        yield from (term("word", each) for each in (*pieces, *_pairs(pieces), *_run_together(pieces)))
        for piece in pieces:
            if halves := _LETTERS_THEN_DIGITS.fullmatch(piece):
                yield from (term("word", each) for each in (*halves.groups(), *_pairs(halves.groups())))


def of_query(text: str) -> list[list[str]]:
    """A text must have one term of each group. Pairs keep ORD-7 from matching ORD-8 beside an amount of 7."""
    groups = {(each, *_run_together(pieces)) for pieces in _chains(text) for each in _pairs(pieces) or pieces}
    return [[term("word", each) for each in group] for group in sorted(groups)]


def _run_together(pieces: Sequence[str]) -> list[str]:
    """An id without its separators, so that ORD1042 and ORD-1042 find each other. 1.5 is no id, and is not 15."""
    whole = "".join(pieces)
    return [whole] if len(pieces) > 1 and whole.isascii() and not (whole.isalpha() or whole.isdigit()) else []


def _chains(text: str) -> Iterator[list[str]]:
    return (found.captures("piece") for found in _CHAIN.finditer(fold(text)))


def _pairs(pieces: Sequence[str]) -> list[str]:
    return [f"{first} {second}" for first, second in itertools.pairwise(pieces)]
