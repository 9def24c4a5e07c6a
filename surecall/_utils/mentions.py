"""Looking for a name or a phrase in stored text, whatever its letter case and however often it was escaped as JSON."""

import json
import re

from surecall._utils.text import fold

_ESCAPED_CHARACTERS = re.compile(r"(?:\\+u[0-9a-fA-F]{4})+")
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_SPACED = "0-9a-zß-ɏͰ-ӿ"  # scripts that put spaces between their words


class Mention:
    def __init__(self, text: str) -> None:
        self._text = _plain(text)
        before = f"(?<![{_SPACED}])" if re.match(f"[{_SPACED}]", self._text) else ""
        after = f"(?![{_SPACED}])" if re.match(f"[{_SPACED}]", self._text[-1:]) else ""
        self._as_words = re.compile(before + re.escape(self._text) + after)

    def is_in(self, text: str) -> bool:
        """As whole words, so that `eva` is not in `evaluate`, nor `ORD-7` in `ORD-71`."""
        return bool(self._text and self._as_words.search(_plain(text)))

    def is_part_of(self, text: str) -> bool:
        return bool(self._text) and self._text in _plain(text)


def _plain(text: str) -> str:
    if "\\" in text:
        text = _ESCAPED_CHARACTERS.sub(lambda found: json.loads('"' + re.sub(r"\\+", r"\\", found[0]) + '"'), text)
        text = _ESCAPED_SPACE.sub(" ", text).replace("\\", "")
    return " ".join(fold(text).split())
