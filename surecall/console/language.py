"""The console's words in Chinese: its own sentences, and those that a run sends it."""

import functools
import re
import tomllib
from pathlib import Path
from typing import Literal, get_args

from fastapi import Request

Language = Literal["en", "zh"]
LANGUAGE_COOKIE = "surecall_language"
_LONGEST = 2000  # of a text that is matched against the patterns
_DEEPEST = 6


def _load(name: str) -> dict[str, str]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


CHINESE, CHINESE_REASONS = _load("chinese.toml"), _load("chinese_reasons.toml")


def language_of(request: Request) -> str:
    wanted = f"{request.cookies.get(LANGUAGE_COOKIE, '')},{request.headers.get('accept-language', '')}"
    return next((tag for tag in re.findall("[a-z]+", wanted.lower()) if tag in get_args(Language)), "en")


def in_chinese(text: str, depth: int = 0) -> str:
    """A run gives its reasons in English, with values in them. A tool's own words stay as they are."""
    if text in CHINESE or len(text) > _LONGEST or depth > _DEEPEST:
        return CHINESE.get(text, text)
    for pattern, chinese in _patterns():
        if found := pattern.fullmatch(text):
            parts = found.groupdict()
            reasons = {name: in_chinese(part, depth + 1) for name, part in parts.items() if name.startswith("why")}
            is_only_punctuation = not re.search(r"[\u4e00-\u9fff]", chinese)
            return text if is_only_punctuation and parts == parts | reasons else chinese.format(**parts | reasons)
    return text


@functools.cache
def _patterns() -> list[tuple[re.Pattern[str], str]]:
    return [
        (re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>.+?)", re.escape(english)), re.DOTALL), chinese)
        for english, chinese in CHINESE_REASONS.items()
    ]
