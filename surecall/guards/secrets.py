"""Keeping secrets out of all that Surecall emits."""

import json
import re
from collections.abc import Callable, Collection
from typing import Any

MASK = "********"
_SHORTEST = 3  # masking every "1" in a text would make it unreadable, and would reveal the secret
_UNMISTAKABLE = 8  # a secret this long is unlikely to be part of another value by chance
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
    """Masks whatever looks like a credential in an error message. These are not declared, so it goes by their shape."""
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
    """Replaces secrets, including their JSON-escaped forms.

    A short one is replaced only where it stands alone, so 500 is not found in 15000.
    """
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
