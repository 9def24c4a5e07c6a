"""Numbers in digits, with their signs, separators, scales and units."""

import re
from decimal import Decimal

from surecall.guards.grounding.characters import IN_WORD, UNSPACED
from surecall.guards.grounding.numerals import ENGLISH_SCALES, digits
from surecall.guards.grounding.reading import context
from surecall.guards.grounding.reading.context import CHINESE_LABEL, CURRENCY_AFTER, CURRENCY_SIGN
from surecall.guards.grounding.reading.token import END, Read, Reading, Token
from surecall.guards.grounding.spelling import spelling

_SCALE_WORDS = {**ENGLISH_SCALES, "dozen": 12, "grand": 10**3, "lakh": 10**5, "mn": 10**6, "crore": 10**7, "bn": 10**9}
_SCALES = {**_SCALE_WORDS, "k": 10**3, "w": 10**4, "m": 10**6, "b": 10**9}
_UNIT = (
    rf"(?:{CURRENCY_AFTER}|(?:[kmg]i?b|tb|kg|mg|lbs?|oz|km|cm|mm|ft|ml|ms|secs?|mins?|hrs?|pcs|px)(?![{IN_WORD}])"
    r"|[-/]?(?:second|minute|hour|day|night|week|month|mo|year|yr|person|unit|item|each)s?\b)"
)
_NUMBER = re.compile(
    rf"(?P<minus>(?<![{IN_WORD}%)-])-|minus |negative |负|零下)?(?P<currency>{CURRENCY_SIGN} ?)?(?P<late_minus>-)?"
    r"(?P<digits>[1-9][0-9]{0,2}(?: [0-9]{3}){1,5}(?:[.,][0-9]{1,2})?(?![.,]?[0-9])"
    rf"|(?:(?<![{IN_WORD}{UNSPACED}.)])\.)?[0-9]++(?:[.,，'][0-9]++)*)"
    rf"(?P<scale>(?: ?(?:{'|'.join(_SCALE_WORDS)})(?! (?-i:[A-Z][a-z]))){{1,2}}|[kwmb]| k|(?(currency) [mb]|(?!)))?"
    rf"(?:(?={_UNIT})|{END})",
    re.IGNORECASE,
)
_CENTS = re.compile(r" ?(?:cents?\b|¢|pence\b|美分|分钱)", re.IGNORECASE)
_AND_CENTS = re.compile(r" (?:dollars?|euros?|pounds?),? (?:and )?([0-9]{1,2}) (?:cents?|pence)\b", re.IGNORECASE)
_NO_SIGN_AFTER = re.compile(rf"(?:{CHINESE_LABEL}|[0-9][{UNSPACED}]{{1,2}})\Z")  # 用户-42, 10元-20元
_RATIO = re.compile(r"[0-9]{1,2}:[0-9]{1,2}(?![0-9])|[0-9]++(?::[0-9A-Fa-f]++){2}|[0-9]++:[0-9A-Fa-f]++::")
_EURO = re.compile("€|eur", re.IGNORECASE)

_PLAIN = re.compile(r"[0-9]*+(?:\.[0-9]++)?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:([,，' ])[0-9]{3}(?:\1[0-9]{3})*+|(?:,[0-9]{2})+,[0-9]{3})(?:\.[0-9]++)?")
_CONTINENTAL = re.compile(r"[1-9][0-9]{0,2}([. '])[0-9]{3}(?:\1[0-9]{3})*+(?:,[0-9]{1,2})?")
_DECIMAL_COMMA = re.compile(r"[0-9]++,[0-9]{1,2}")
_NOT_AN_ID = re.compile(r"[,， ]0[0-9]|\A0,")
_LONGEST = 100


def read_amount(text: str, at: int) -> Read:
    found = _NUMBER.match(text, at)
    if found is None or _RATIO.match(text, at) or (found["late_minus"] and not found["currency"]):
        return None
    if found["currency"] and text[at - 1 : at].isdigit():  # in `50USD 138 0013 8000`, USD belongs to the 50
        return None
    if found["minus"] == "-" and _NO_SIGN_AFTER.search(text, max(0, at - 4), at):
        return None
    written, (start, end) = found["digits"], found.span("digits")
    is_money = bool(found["currency"]) or context.is_money(text, start, found.end())
    tokens = [Token(found["currency"].strip().lower())] if found["currency"] else []
    sign = "-" if found["minus"] or found["late_minus"] else ""
    number = _as_one_number(text, start, end, is_money or bool(found["scale"]))
    if number is None:
        parts = re.split("([,， ])", written)
        if len(parts) == 1:
            return None
        if " " in written:  # the next group of digits may be another amount
            return [*tokens, _part(sign + parts[0])], start + len(parts[0])
        if len(parts) == 3 and _could_be_either(text, start, written):
            return [*tokens, Token(spelling(sign + written))], end
        parts[0] = sign + parts[0]
        if found["scale"]:
            end -= len(parts.pop())
        return [*tokens, *map(_part, parts)], end
    return _scaled(found, tokens, sign + number, is_money)


def _as_one_number(text: str, start: int, end: int, is_money: bool) -> str | None:
    """Rewrites digits with a decimal point and no other separator. Returns None for a list, a version or an address."""
    written = text[start:end]
    if len(written) > _LONGEST:
        return None
    if _CONTINENTAL.fullmatch(written) and _is_continental(text, start, end, is_money):
        number = re.sub("[. ']", "", written).replace(",", ".")
    elif _PLAIN.fullmatch(written):
        return written
    elif _THOUSANDS.fullmatch(written):
        number = re.sub("[,，' ]", "", written)
    elif _DECIMAL_COMMA.fullmatch(written):
        number = written.replace(",", ".")
    else:
        return None
    return number if _is_one_amount(text, start, written, is_money) else None


def _is_continental(text: str, start: int, end: int, is_money: bool) -> bool:
    """Whether the dot separates thousands. `1.500` is one and a half, unless it is an amount of euros."""
    written = text[start:end]
    if "," in written or written.count(".") > 1:
        return "," in written or is_money
    return is_money and _EURO.search(text, max(0, start - 4), end + 4) is not None


def _is_one_amount(text: str, start: int, written: str, is_money: bool) -> bool:
    if "'" in written or "." in written or (_NOT_AN_ID.search(written) and not context.follows_label(text, start)):
        return " " not in written or not context.follows_label(text, start)
    is_amount = is_money or context.follows_amount_word(text, start)
    if " " in written or "，" in written:
        return is_amount and not context.follows_label(text, start)
    if is_amount or written.endswith(",000"):
        return True
    if context.follows_list_word(text, start) or _DECIMAL_COMMA.fullmatch(written):
        return False
    first, *others = written.split(",")
    return len(first) < 3 and len(others[0]) == 3


def _could_be_either(text: str, start: int, written: str) -> bool:
    """Whether digits such as `120,500` could be two ids or one amount, with no word nearby to say which."""
    pair = re.fullmatch("([0-9]{3}),([0-9]{3})", written)
    return pair is not None and pair[1][:2] != pair[2][:2] and not context.follows_label(text, start)


def _part(written: str) -> Token:
    is_number = len(written) <= _LONGEST and written[-1].isdigit() and _PLAIN.fullmatch(written.removeprefix("-"))
    return Token(spelling(written), (Decimal(written),) if is_number else ())


def _scaled(found: re.Match[str], tokens: list[Token], written: str, is_money: bool) -> Read:
    text, start, end = found.string, found.start("digits"), found.end()
    number, scales = Decimal(written), (found["scale"] or "").lower().split()
    if scales in (["m"], ["b"]) and not is_money:  # here the letter may mean metres, minutes or a seat
        return None
    for scale in scales:
        number *= _SCALES.get(scale, Decimal("NaN"))
    if cents := _CENTS.match(text, end):
        number, end = number / 100, cents.end()
    elif cents := _AND_CENTS.match(text, end):
        number, end = number + (Decimal(cents[1]) / 100).copy_sign(number), cents.end()
    if scales or cents:
        word = ("-" if number.is_signed() else "") + spelling(text[start:end])
        return [*tokens, Token(word, amount_readings(number))], end
    word = spelling(re.sub(r"^(-?)\.", r"\g<1>0.", written))
    readings = amount_readings(number) if is_money else (number,)
    as_written = (spelling(found["digits"]),) if found["digits"] != written and number >= 0 else ()
    return [*tokens, Token(word, (*readings, *as_written, *_compact_date(written)))], end


def amount_readings(number: Decimal) -> tuple[Reading, ...]:
    """Returns the forms that match a quantity.

    Unlike a version, it may be written with two decimals or with the fewest.
    """
    if not number.is_finite():
        return ()
    fewest = digits(number)
    return (number, fewest, f"{fewest}0") if fewest[-2:-1] == "." else (number, fewest)


def _compact_date(written: str) -> tuple[str, ...]:
    is_date = len(written) == 8 and written.isdigit() and written[:2] in ("19", "20")
    return (f"{written[:4]}-{written[4:6]}-{written[6:]}",) if is_date else ()
