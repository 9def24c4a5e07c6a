"""Splitting a text into tokens, in linear time."""

import re
from collections.abc import Callable, Iterator

from surecall.guards.grounding.characters import IN_WORD, LETTERS, UNSPACED
from surecall.guards.grounding.numerals import CHINESE_DIGITS, ENGLISH_DIGITS, ENGLISH_SCALES
from surecall.guards.grounding.reading.accounts import read_grouped_digits, read_iban
from surecall.guards.grounding.reading.amounts import read_amount
from surecall.guards.grounding.reading.context import CURRENCY_SIGN
from surecall.guards.grounding.reading.locations import read_location
from surecall.guards.grounding.reading.moments import read_moment
from surecall.guards.grounding.reading.number_words import read_chinese_number, read_english_number
from surecall.guards.grounding.reading.token import Read, Token, number_readings
from surecall.guards.grounding.reading.words import read_word

_MAY_BEGIN_MORE = (
    rf"(?i:{CURRENCY_SIGN}|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|minus|negative"
    rf"|(?:{'|'.join([*ENGLISH_DIGITS, *ENGLISH_SCALES])})\b)|[A-Za-z]{{2}}[0-9]{{2}}[ -]"
)
_NUMERALS = f"{''.join(CHINESE_DIGITS)}十拾负"
# Most tokens are plain words or integers, which need none of the readers.
_NEXT = re.compile(
    rf"\s*+(?:#(?=\w))?(?:(?P<worded>{_MAY_BEGIN_MORE})"
    rf"|(?P<integer>(?![0-9]{{8}}\b)[0-9]{{1,30}}+(?=,\s|[\n、]|\Z))"
    rf"|(?P<simple>(?![Ii][Dd][0-9])[A-Za-z][A-Za-z0-9]{{0,12}}+(?=[\s,\"]|\Z)|(?<=[{IN_WORD}])'s\b"
    rf"|(?![{_NUMERALS}]|[上中下]午|[早晚]上|凌晨|傍晚)[{UNSPACED}])"
    rf"|(?P<digit>[0-9])|(?P<letter>[{IN_WORD}])|(?P<chinese>[{UNSPACED}])|(?P<other>\S))"
)
# The first reader that recognises the text at a position wins, so the order matters.
_READERS: dict[str, list[Callable[[str, int], Read]]] = {
    "worded": [read_location, read_moment, read_iban, read_amount, read_english_number, read_word],
    "digit": [read_location, read_moment, read_grouped_digits, read_chinese_number, read_amount, read_word],
    "letter": [read_location, read_word],
    "chinese": [read_moment, read_chinese_number, read_amount],
    "other": [read_location, read_grouped_digits, read_chinese_number, read_amount, read_word],
}

_EXTENSION = r"(?i:txt|pdf|docx?|xlsx?|pptx?|csv|json|log|md|png|jpe?g|gif|mp[34]|zip|html?|py|sql|com|cn|x)\b"
_ITEM_NUMBER = re.compile(
    rf"(?<![{IN_WORD}./\\@-])([0-9]{{1,2}})\.(?=[{LETTERS}])(?!{_EXTENSION})|^[ \t]{{0,8}}([0-9]{{1,2}})[.)](?= +\S)",
    re.MULTILINE,
)


def tokens(text: str) -> Iterator[Token]:
    """Splits a text that has already been normalised with `plain`."""
    item_numbers = _item_numbers(text)
    at = 0
    while found := _NEXT.match(text, at):
        kind = str(found.lastgroup)
        start = found.start(kind)
        if kind == "simple":
            read: Read = [Token(found[kind].lower())], found.end()
        elif kind == "integer":
            read = [Token(found[kind], number_readings(found[kind]))], found.end()
        elif start in item_numbers:
            read = [Token(text[start : item_numbers[start]])], item_numbers[start]
        else:
            read = next(filter(None, (reader(text, start) for reader in _READERS[kind])), None)
        read_tokens, at = read or ([Token(text[start].replace("，", ","))], start + 1)
        yield from read_tokens


def _item_numbers(text: str) -> dict[int, int]:
    """The start and the end of each number that only counts the items of a list, as in `1.ORD1 2.ORD2`."""
    if "1." not in text and "1)" not in text:
        return {}
    found = list(_ITEM_NUMBER.finditer(text))
    numbers = {each[1] or each[2] for each in found}
    return {
        each.start(each.lastindex or 0): each.end()
        for each in found
        if {"1", "2"} <= numbers or (each[1] == "1" and text[each.end()].isupper())
    }
