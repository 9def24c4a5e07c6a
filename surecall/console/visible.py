"""Showing the characters that hide, or that reorder their neighbours: an approver must see what will run."""

import json
import re
import unicodedata
from typing import Any

import regex
from markupsafe import Markup, escape

_PICTURE = r"\p{Extended_Pictographic}[\ufe0e\ufe0f\p{Emoji_Modifier}]?"
_JOINING = r"[\p{Arabic}\p{Devanagari}\p{Bengali}\p{Malayalam}\p{Sinhala}\p{Kannada}\p{Telugu}]"
# Where a selector or a joiner changes what is drawn, it is part of the spelling and hides nothing.
_SPELLING = rf"{_PICTURE}(?:\u200d{_PICTURE})*|(?<=[0-9#*])\ufe0f\u20e3|(?<={_JOINING})[\u200c\u200d](?={_JOINING})"
# A run of one character that is not plain text. CRLF is a line break.
_UNUSUAL_RUN = regex.compile(
    rf"(?=[^\t\n -~\u3000-\u30ff\u4e00-\u9fff])(?:(?:{_SPELLING})(*SKIP)(*FAIL)|(.)\1*(?!(?<=\r)\n))",
    regex.DOTALL,
)
# Letters and marks by category, yet drawn as nothing: fillers, joiners, variation selectors, blank Braille.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)


def _is_unseen(character: str) -> bool:
    return unicodedata.category(character)[0] in "CZ" or _BLANK.match(character) is not None


def has_unseen(text: str) -> bool:
    return any(_is_unseen(run[1]) for run in _UNUSUAL_RUN.finditer(text))


def visible(text: object) -> Markup:
    """Escaped, with a label in the place of each such character."""

    def label(run: regex.Match[str]) -> str:
        if not _is_unseen(run[1]):
            return run[0]
        times = f"×{len(run[0])}" if len(run[0]) > 1 else ""
        return f'<mark class="unseen">U+{ord(run[1]):04X}{times}</mark>'

    return Markup(_UNUSUAL_RUN.sub(label, escape(str(text))))


def as_json(value: Any) -> str:
    """Indented, with JSON's own escape for each such character."""
    return _escaped(json.dumps(value, ensure_ascii=False, indent=2))


def as_line(text: str) -> str:
    """With JSON's escape for each such character, and for line breaks."""
    return _escaped(text.replace("\r", "\\r").replace("\n", "\\n").replace("\t", "\\t"))


def _escaped(text: str) -> str:
    return _UNUSUAL_RUN.sub(lambda run: json.dumps(run[0])[1:-1] if _is_unseen(run[1]) else run[0], text)
