"""Keeping text as text: in a terminal, and in Temporal's web UI, which reads Markdown."""

import json
import re
import unicodedata

from surecall._utils.text import clip

_SUMMARY_CHARS = 90  # the server takes 400 bytes
_UNSEEN = ("Cc", "Cf", "Cs", "Zl", "Zp")  # controls, bidi and zero-width marks, half characters, line breaks


def plain(text: str) -> str:
    """One line, in which a character that acts or hides is written as JSON's escape for it."""
    if text.isprintable():
        return text
    return "".join(_escape(each) if unicodedata.category(each) in _UNSEEN else each for each in text)


def _escape(character: str) -> str:
    return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]


def summary(text: str) -> str:
    """One line. What would be read as markup goes in a code span."""
    line = clip(plain(" ".join(clip(text, 1000).split())), _SUMMARY_CHARS)
    if re.search(r"[<>\[\]*`\\~&|@]|(?<!\w)_|^[#+-]|^\d+[.)] |://|www\.", line, re.IGNORECASE):
        return code(line.replace("`", "ˋ"))  # or the delimiters could be as long as the line
    return line


def code(text: str) -> str:
    """A span, since the web UI wraps those and hides the end of a block's long line."""
    delimiter = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", text))])
    padding = " " * (len(delimiter) > 1)
    return f"{delimiter}{padding}{plain(text)}{padding}{delimiter}"


def code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
