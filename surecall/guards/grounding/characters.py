"""The characters that words are made of, and the variants of them that count as equal."""

import re
import unicodedata

# The letters of scripts that put spaces between words. In the others, each character stands alone.
LETTERS = (
    "A-Za-zÀ-ÖØ-öø-\u02ff\u0300-\u060b\u0620-\u065f\u066e-\u06d3\u06d5-\u0963\u0966-\u0dff"
    "\u10a0-\u10ff\u1200-\u135f\u1d00-\u1fff"
)
UNSPACED = "\u0e00-\u0eff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
IN_WORD = f"0-9_{LETTERS}\u0660-\u0669²³¹¼-¾\u2070-\u209f\u2150-\u218f"

# Only a part of NFKC, which would turn `10²` into 102 and `①100` into 1100. The Chinese comma separates items, so it
# stays.
_VARIANTS = re.compile("[\u2f00-\u2fdf\ufb00-\ufb06\ufe50-\ufe6b\uff01-\uff0b\uff0d-\uffee№]+")
_TYPOGRAPHY = {
    **dict.fromkeys("‘’ʼ", "'"),
    **dict.fromkeys("“”", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
    **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff", ""),
}
_TYPOGRAPHIC = re.compile(f"[{''.join(_TYPOGRAPHY)}]")


def plain(text: str) -> str:
    """Normalises widths, quotes, dashes and spaces, and removes invisible marks. Letter case is kept."""
    if text.isascii():
        return text
    text = _VARIANTS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return unicodedata.normalize("NFC", _TYPOGRAPHIC.sub(lambda found: _TYPOGRAPHY[found[0]], text))
