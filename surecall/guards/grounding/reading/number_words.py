"""Numbers in words: `two hundred`, `三万五`, `3万`, `3块5`."""

import re
from decimal import Decimal

from surecall.guards.grounding.numerals import (
    CHINESE_DIGITS,
    CHINESE_SCALES,
    ENGLISH_DIGITS,
    ENGLISH_SCALES,
    from_chinese,
    from_english,
)
from surecall.guards.grounding.reading.amounts import amount_readings
from surecall.guards.grounding.reading.context import is_money
from surecall.guards.grounding.reading.token import END, Read, Token
from surecall.guards.grounding.spelling import spelling

_WORD = rf"(?:{'|'.join([*ENGLISH_DIGITS, *ENGLISH_SCALES])})\b"
_ENGLISH = re.compile(
    rf"(?P<minus>minus |negative )?(?P<words>{_WORD}(?:(?:[ -]|(?<=[dn]) and ){_WORD}){{0,20}}){END}"
    r"(?P<rest> (?:point|and a half|dozen|cents?)\b)?",
    re.IGNORECASE | re.ASCII,
)
_PART_OF = re.compile(r"\b(?:half|quarters?|thirds?|few|several|couple)(?: of)?(?: a)?[ -]\Z", re.IGNORECASE)

_DIGIT = f"[{''.join(CHINESE_DIGITS)}]"
_SCALE = f"(?:(?!千[克米瓦卡]|百分)[{''.join(CHINESE_SCALES)}])"
_COUNT = rf"(?:[0-9]{{1,12}}(?:,[0-9]{{3}}){{0,3}}(?![0-9])|{_DIGIT})"
_FIRST = rf"(?:{_COUNT}(?:\.[0-9]{{1,8}}|点{_DIGIT}{{1,4}}(?![十分]))?|(?=[十拾]))"
_SCALED = rf"{_FIRST} ?{_SCALE}{{1,3}}(?:零?{_COUNT}{_SCALE}{{1,2}}){{0,8}}(?:零?{_COUNT}(?![.:][0-9]))?"
_SMALL = rf"(?:[0-9](?![0-9])|{_DIGIT})"
_CHINESE = re.compile(
    rf"(?P<minus>-|负|零下)?(?=[0-9十拾]|{_DIGIT})(?:(?P<whole>{_SCALED}|{_FIRST})(?P<vague>[多几余来])?"
    rf"(?:[块元圆](?:(?P<tenths>{_SMALL})(?:[毛角]|(?![个件张次人天份笔起共下直定样律十百千万]))"
    rf"(?:(?P<hundredths>{_SMALL})分?)?|(?<=块)(?P<cents>[0-9]{{2}})(?![0-9])|零(?P<only>{_SMALL})分?)"
    rf"|(?P<dimes>[毛角])(?:(?P<odd>{_SMALL})分?)?)?)"
)
_MEASURE = re.compile("[个件张次人天份笔位台本条只间晚年岁度瓶箱]|小时|分钟|公斤")
_IS_ARABIC = re.compile("[0-9]")


def read_english_number(text: str, at: int) -> Read:
    found = _ENGLISH.match(text, at)
    if found is None:
        return None
    words = [word for word in re.split("[ -]", found["words"].lower()) if word != "and"]
    number = None if found["rest"] or _PART_OF.search(text, max(0, at - 20), at) else from_english(words)
    if words == ["one"] and not is_money(text, at, found.end()):  # usually a pronoun, as in "the other one"
        number = None
    readings = () if number is None else amount_readings(-number if found["minus"] else number)
    first, *others = found[0].lower().split()
    return [Token(first, readings), *map(Token, others)], found.end()


def read_chinese_number(text: str, at: int) -> Read:
    found = _CHINESE.match(text, at)
    if found is None or not found["whole"] or found[0].lstrip("-负零下").isascii():
        return None
    number = _value(found)
    readings = () if found["vague"] else amount_readings(-number if found["minus"] else number)
    if _IS_ARABIC.search(found[0]):
        return [Token(spelling(found[0]), readings)], found.end()
    # These characters also occur in names and words, such as 张三 and 一起, so each remains a token of its own.
    is_counted = found["whole"] != "一" and _MEASURE.match(text, found.end())
    is_scaled = len(found[0]) > 1 and found[0] != "一点"
    if not (is_scaled or is_counted or is_money(text, at, found.end())):
        return None
    return [Token(found[0][0], readings), *map(Token, found[0][1:].replace(" ", ""))], found.end()


def _value(found: re.Match[str]) -> Decimal:
    def part(name: str) -> Decimal:
        return from_chinese(found[name]) if found[name] else Decimal()

    if found["dimes"]:
        return part("whole") / 10 + part("odd") / 100
    return part("whole") + part("tenths") / 10 + (part("hundredths") + part("cents") + part("only")) / 100
