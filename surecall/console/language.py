"""The console's words in Chinese. Those of a run come with a code, in `protocol/wordings.py`."""

import re
import tomllib
from pathlib import Path
from typing import get_args

from fastapi import Request

from surecall.protocol.reasons import Language

LANGUAGE_COOKIE = "surecall_language"
CHINESE: dict[str, str] = tomllib.loads(Path(__file__).with_name("chinese.toml").read_text(encoding="utf-8"))


def language_of(request: Request) -> str:
    wanted = f"{request.cookies.get(LANGUAGE_COOKIE, '')},{request.headers.get('accept-language', '')}"
    return next((tag for tag in re.findall("[a-z]+", wanted.lower()) if tag in get_args(Language)), "en")
