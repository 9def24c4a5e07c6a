"""Numbers that are written with words, in English or Chinese, and the digits of any number."""

import re
from decimal import Decimal

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
ENGLISH_DIGITS = {
    **{word: number for number, word in enumerate(_SMALL.split())},
    **{word: 10 * number for number, word in enumerate(_TENS.split(), 2)},
}
ENGLISH_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
CHINESE_DIGITS = {
    character: number
    for number, characters in enumerate("零〇 一壹 二两兩贰 三叁 四肆 五伍 六陆 七柒 八捌 九玖".split())  # noqa: SIM905
    for character in characters
}
CHINESE_SCALES = {
    character: 10**power
    for power, characters in {1: "十拾", 2: "百佰", 3: "千仟", 4: "万萬", 8: "亿億"}.items()
    for character in characters
}
_CHINESE_PART = re.compile(r"[0-9][0-9,]*(?:\.[0-9]+)?|\S")


def digits(number: Decimal) -> str:
    """Writes a number with no exponent and no needless zeros. Unlike `Decimal.normalize`, it never rounds."""
    if not number.is_finite() or abs(number.adjusted()) > 100:
        return str(number).lower()
    text = format(number, "f") if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def from_english(words: list[str]) -> Decimal | None:
    """Converts English number words. Returns None if they are not a single number, as in `five six`."""
    total = group = 0
    room = 100  # the next small word must be below this
    for word in words:
        if word == "hundred":
            group, room = (group or 1) * 100, 100
        elif word in ENGLISH_SCALES:
            total, group, room = total + (group or 1) * ENGLISH_SCALES[word], 0, 100
        elif (number := ENGLISH_DIGITS[word]) < room:
            group, room = group + number, 10 if number >= 20 else 0
        else:
            return None
    return Decimal(total + group)


def from_chinese(text: str) -> Decimal:
    """Converts Chinese numbers such as `三万五`, `一百零五`, `1.5万`, `3万5千` and `二〇二六`."""
    whole, _, fraction = text.partition("点")
    terms: list[tuple[Decimal, int]] = []  # each with its scale
    pending = ""
    for part in _CHINESE_PART.findall(whole) + (["."] if fraction else []) + list(fraction):
        if scale := CHINESE_SCALES.get(part):
            below = Decimal(pending or 0)
            while terms and terms[-1][1] < scale:
                below += terms.pop()[0]
            terms.append(((below or Decimal(1)) * scale, scale))
            pending = ""
        else:
            pending += str(CHINESE_DIGITS.get(part, part)).replace(",", "")
    last = Decimal(pending or 0)
    if terms and len(pending) == 1:  # 三万五 leaves out the 千
        last *= CHINESE_SCALES[text[-2]] // 10 if text[-2] in CHINESE_SCALES else 1
    return sum((term for term, _ in terms), last)
