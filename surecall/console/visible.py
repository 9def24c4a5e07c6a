"""Showing the characters that hide, or that reorder their neighbours: an approver must see what will run."""

import json
import re
import unicodedata
from typing import Any

from markupsafe import Markup, escape

_UNUSUAL_RUN = re.compile(r"([^\t\n -~\u3000-\u30ff\u4e00-\u9fff])\1*(?!(?<=\r)\n)")  # CRLF is a line break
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

    def label(run: re.Match[str]) -> str:
        if not _is_unseen(run[1]):
            return run[0]
        times = f"×{len(run[0])}" if len(run[0]) > 1 else ""
        return f'<mark class="unseen">U+{ord(run[1]):04X}{times}</mark>'

    return Markup(_UNUSUAL_RUN.sub(label, escape(str(text))))


def as_json(value: Any) -> str:
    """Indented, with JSON's own escape for each such character."""
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return _UNUSUAL_RUN.sub(lambda run: json.dumps(run[0])[1:-1] if _is_unseen(run[1]) else run[0], text)
