"""Phone, card and account numbers, which people write in groups."""

import re

from surecall.guards.grounding.characters import IN_WORD
from surecall.guards.grounding.reading.context import follows_account_word, follows_list_word, precedes_currency
from surecall.guards.grounding.reading.token import END, Read, Token, ends_at, number_readings
from surecall.guards.grounding.spelling import is_grouped_number, spelling

_GROUPS = re.compile(
    rf"(?:(?<![{IN_WORD}])\+[0-9]{{1,15}}|\(\+?[0-9]{{2,4}}\)|[0-9]{{1,8}})"
    rf"(?:(?:[ .-]|(?<=\)))[0-9]{{1,11}}| ?\([0-9]{{1,4}}\)){{0,7}}{END}(?![:,][0-9]{{1,3}}\b)"
)
_GROUP = re.compile("[0-9]+")
_IN_A_ROW = re.compile(rf"(?<![{IN_WORD}.-])[0-9]{{3,8}} \Z")
_COUNTRY = re.compile(r"\(?\+(?:[0-9]{1,3}(?=[ ().-])|86|1)")
_CHINESE_MOBILE = re.compile(r"(\(?(?:00)?86\)?[ -]?)1[0-9]{2}[ -]?[0-9]{4}[ -]?[0-9]{4}")
_IBAN = re.compile(r"[A-Za-z]{2}[0-9]{2}(?:[ -][A-Za-z0-9]{4}\b){2,7}(?:[ -][A-Za-z0-9]{1,3}\b)?", re.ASCII)
_FEWEST_DIGITS = 8


def read_grouped_digits(text: str, at: int) -> Read:
    found = _GROUPS.match(text, at)
    if found is None or len(found[0]) <= _FEWEST_DIGITS or found[0].isdigit():
        return None
    groups = list(_GROUP.finditer(text, at, found.end()))
    if precedes_currency(text, found.end()):
        groups.pop()
    # Another number may follow, after a space.
    ends = [group.end() for group in reversed(groups) if ends_at(text, group.end())]
    ends = [end for end in ends if end - at > _FEWEST_DIGITS]
    end = next((end for end in ends if _has_known_shape(text, at, end)), None)
    if end is None and ends and re.fullmatch("[0-9]+(?:[ -][0-9]+)+", text[at : ends[0]]):
        end = ends[0] if follows_account_word(text, at) else None
    return None if end is None else ([_token(text[at:end])], end)


def _has_known_shape(text: str, start: int, end: int) -> bool:
    written = text[start:end]
    if _CHINESE_MOBILE.fullmatch(written):
        return True
    if "+" not in written and not is_grouped_number(written):
        return False
    groups = _GROUP.findall(written)
    if "+" in written:
        most = 15 if len(groups) == 1 else 11 if groups[0] == "1" else 13
        return _FEWEST_DIGITS <= sum(map(len, groups)) <= most
    if " " not in written or "(" in written or follows_account_word(text, start):
        return True
    counts_up = len({(group[:2], len(group)) for group in groups}) == 1 and len(set(groups)) == len(groups)
    is_list = counts_up or follows_list_word(text, start) or _IN_A_ROW.search(text, max(0, start - 10), start)
    return not is_list or [len(group) for group in groups] == [3, 4, 4]


def _token(written: str) -> Token:
    spellings = [_digits(written.replace("(0)", ""))]
    if country := _COUNTRY.match(written):
        spellings += [f"+{spellings[0]}", _digits(written[country.end() :])]
    elif mobile := _CHINESE_MOBILE.fullmatch(written):
        spellings += [f"+86{_digits(written[mobile.end(1) :])}", _digits(written[mobile.end(1) :])]
    return Token(spelling(written), (*spellings, *(number for each in spellings for number in number_readings(each))))


def _digits(text: str) -> str:
    return "".join(_GROUP.findall(text))


def read_iban(text: str, at: int) -> Read:
    """Reads an IBAN.

    Its check digits show whether a short word at its end belongs to it. If they fail, it must end in groups of
    digits.
    """
    found = _IBAN.match(text, at)
    if found is None:
        return None
    groups = re.split("[ -]", found[0])
    choices = [groups[:count] for count in range(len(groups), 3, -1)]
    checked = (each for each in choices if _has_right_check_digits("".join(each)))
    likely = (each for each in choices if each[-1].isdigit() and each[-2].isdigit())
    chosen = next(checked, None) or next(likely, None)
    if chosen is None or not ends_at(text, end := at + len(" ".join(chosen))):
        return None
    return [Token("".join(chosen).lower())], end


def _has_right_check_digits(iban: str) -> bool:
    return int("".join(str(int(each, 36)) for each in iban[4:] + iban[:4])) % 97 == 1
