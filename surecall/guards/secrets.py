"""Keeping secrets out of all that Surecall emits."""

import json
import re
from collections.abc import Collection
from typing import Any

MASK = "********"
_SHORTEST = 3  # masking every "1" in a text would hide all else, and give the secret away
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
    """Mask known secrets wherever a text repeats them, also as a JSON string spells them."""
    if not secrets:
        return value
    if isinstance(value, dict):
        return {key: scrub(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [scrub(item, secrets) for item in value]
    if isinstance(value, str):
        for secret in sorted((each for each in secrets if len(each) >= _SHORTEST), key=len, reverse=True):
            value = value.replace(secret, MASK).replace(json.dumps(secret, ensure_ascii=False)[1:-1], MASK)
    return value
