"""Escaping text for a terminal, and for Temporal's web UI, which renders Markdown."""

import json
import re
import unicodedata

from surecall._utils.text import clip

_SUMMARY_CHARS = 90  # the server takes 400 bytes
_UNSEEN = ("Cc", "Cf", "Cs", "Zl", "Zp")  # controls, bidi and zero-width marks, half characters, line breaks


def plain(text: str) -> str:
    """Returns one line, with control and invisible characters written as JSON escapes."""
    if text.isprintable():
        return text
    return "".join(_escape(each) if unicodedata.category(each) in _UNSEEN else each for each in text)


def _escape(character: str) -> str:
    return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]


def summary(text: str) -> str:
    """Returns one line for the web UI. Text that would be read as Markdown is put in a code span."""
    line = clip(plain(" ".join(clip(text, 1000).split())), _SUMMARY_CHARS)
    if re.search(r"[<>\[\]*`\\~&|@]|(?<!\w)_|^[#+-]|^\d+[.)] |://|www\.", line, re.IGNORECASE):
        return code(line.replace("`", "ˋ"))  # otherwise the span's delimiters could be as long as the line
    return line


def code(text: str) -> str:
    """Returns a code span. The web UI wraps spans, but hides the end of a long line in a code block."""
    delimiter = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", text))])
    padding = " " * (len(delimiter) > 1)
    return f"{delimiter}{padding}{plain(text)}{padding}{delimiter}"


def code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
