"""Keeping secrets out of all that Surecall emits."""

import json
import re
from collections.abc import Callable, Collection
from typing import Any

MASK = "********"
_SHORTEST = 3  # masking every "1" in a text would hide all else, and give the secret away
_UNMISTAKABLE = 8  # a secret of this length is not part of another value by chance
_CREDENTIALS = re.compile(
    r"""(?ix)
      (?<=://)[^\s/@]{1,500}(?=@)                                     # user:password@host
    | (?<=\bbearer\ )[\w.~+/=-]{8,}
    | \bsk-[\w-]{8,}
    | (?P<name>(?:token|secret|password|passwd|pwd|api[_-]?key|signature|[?&]sign|[?&]key)
        (?:=["']?|["']\s?:\s?["']))[^\s&"']+
    """
)


def scrub_credentials(text: str) -> str:
    """Mask what looks like a credential in an error message. Nobody declared these, so it goes by form."""
    return _CREDENTIALS.sub(lambda found: (found["name"] or "") + MASK, text)


def scrub(value: Any, secrets: Collection[str]) -> Any:
    """Mask known secrets wherever a text repeats them."""
    if not secrets:
        return value
    if isinstance(value, dict):
        return {key: scrub(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [scrub(item, secrets) for item in value]
    return replace_secrets(value, secrets, lambda _: MASK) if isinstance(value, str) else value


def replace_secrets(text: str, secrets: Collection[str], mask_for: Callable[[str], str]) -> str:
    """Also where a JSON string spells one. A short secret counts only where it stands alone: 500 is not in 15000."""
    spellings = {
        spelling: secret
        for secret in secrets
        if len(secret) >= _SHORTEST
        for spelling in (json.dumps(secret, ensure_ascii=False)[1:-1], secret)
        if spelling in text
    }
    if not spellings:
        return text
    pattern = "|".join(_standing_alone(each) for each in sorted(spellings, key=len, reverse=True))
    return re.sub(pattern, lambda found: mask_for(spellings[found[0]]), text)


def _standing_alone(secret: str) -> str:
    if len(secret) >= _UNMISTAKABLE:
        return re.escape(secret)
    word = "[0-9]" if secret.isdigit() and len(secret) > _SHORTEST else "[0-9A-Za-z]"
    joined = r"(?<![0-9][.,:/-])" + (r"(?<![A-Za-z][-_])" if len(secret) == _SHORTEST else "")
    return rf"(?:(?<!{word})|(?<=\\[nrt])){joined}{re.escape(secret)}(?!{word}|[.,:/-][0-9])"
