"""Text for Temporal's web UI, which reads it as Markdown."""

import re

from surecall.text import clip

_SUMMARY_CHARS = 90  # the server takes 400 bytes


def summary(text: str) -> str:
    """One line. What would be read as markup goes in a code span, where it stays text."""
    line = clip(" ".join(text[:1000].split()), _SUMMARY_CHARS)
    if re.search(r"[<>\[\]*`\\~&|]|(?<!\w)_|^[#+-]|^\d+[.)] |://|www\.", line):
        return f"`{line.replace('`', 'ˋ')}`"
    return line


def code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
