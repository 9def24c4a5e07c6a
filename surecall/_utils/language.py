"""Telling whether a person wrote in Chinese."""

import re

_HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff]")
_KANA_OR_HANGUL = re.compile("[\u3041-\u3096\u30a1-\u30fa\uff66-\uff9d\uac00-\ud7a3]")
_ONLY_JAPANESE = re.compile("[払済検駅円売図処発変気対経続読録験単価帰険関広込働様]")
_ONLY_CHINESE = re.compile("[请帮给吗嗎呢们們这這么麼你查订单说发]")
_GRAMMAR = re.compile("[的了把請幫給是在，。？]|一下")
# A word of prose: not a part of an id, a path or an address.
_WORD = re.compile(r"(?<![A-Za-z0-9_/@.'-])[A-Za-z][a-z']*(?![A-Za-z0-9_/@'-]|\.[A-Za-z])")
_SAMPLE_CHARS = 20_000


def is_chinese(text: str) -> bool:
    """Whether a text is Chinese, perhaps with English terms.

    Japanese, Korean and English with a Chinese name are not.
    """
    text = text[:_SAMPLE_CHARS]
    han, syllables = len(_HAN.findall(text)), len(_KANA_OR_HANGUL.findall(text))
    if syllables or _ONLY_JAPANESE.search(text):
        return han > syllables and _ONLY_CHINESE.search(text) is not None
    words = len(_WORD.findall(text))
    if han > 1 and (_ONLY_CHINESE.search(text) or _GRAMMAR.search(text)):
        return 2 * han >= words
    return han > 2 * words or (han >= 2 * words and _HAN.match(text.lstrip()) is not None)
