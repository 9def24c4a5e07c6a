"""Normalising the many ways to write one value to a single spelling.

Stored keys and locks are hashes of these spellings. If you change a spelling, they no longer match earlier writes.
"""

import re
from decimal import Decimal
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr

from surecall._utils.text import dumps
from surecall.guards.canonical import canonical
from surecall.guards.grounding.characters import UNSPACED, plain
from surecall.guards.grounding.dates import moment_at
from surecall.guards.grounding.numerals import digits

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]{0,30}://)([^/?#@\s]*+@)?([^/?#\s]*+)(.*)", re.DOTALL)
_HOST_AND_PATH = re.compile(r"((?:[A-Za-z0-9-]++\.)++[A-Za-z]{2,}+)(/\S*)")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")
_PATH = re.compile(r"(?:~|\.\.?)?/|[^\s/]++/.*\.[A-Za-z]\w{0,7}\Z")
_NUMBER = re.compile(r"(-?)((?:0|[1-9][0-9]*+|[1-9][0-9]?(?:,[0-9]{3})++)(?:\.[0-9]++)?)")
_GROUPED = re.compile(
    r"\+[0-9][0-9 ().-]{6,24}[0-9]"  # +86 138 0013 8000
    r"|(?:1[ -]?)?\([0-9]{2,4}\) ?[0-9]{3,4}[ -]?[0-9]{4}"  # (415) 555-0132
    r"|(?:1[ .-])?[0-9]{3}([ .-])[0-9]{3}\1[0-9]{4}"  # 415.555.0132
    r"|1[0-9]{2}[ -][0-9]{4}[ -][0-9]{4}"  # 138 0013 8000
    r"|0[0-9]{2,4}[ -](?:[0-9]{6,8}|[0-9]{3,4}[ -][0-9]{3,4})"  # 020 7946 0958
    r"|0[0-9](?:[ .][0-9]{2}){4}"  # 06 12 34 56 78
    r"|[0-9]{4}(?:[ -][0-9]{4}){3}(?:[ -][0-9]{1,4})?|3[0-9]{3}[ -][0-9]{6}[ -][0-9]{5}"  # cards
    r"|[A-Za-z]{2}[0-9]{2}(?=.*[0-9]{4})(?:[ -][A-Za-z0-9]{4}){2,7}[ -][A-Za-z0-9]{1,4}"  # IBANs
)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# A long, random mix of cases and digits is Base62, in which `a` and `A` make two ids.
_RANDOM = re.compile(
    r"(?<![A-Za-z0-9])(?=[A-Za-z0-9]{14})(?=[A-Za-z]*+[0-9])(?=[A-Z0-9]*+[a-z])(?=.[a-z0-9]*+[A-Z])"
    r"(?!(?:0x)?[0-9A-Fa-f]++(?![A-Za-z]))([A-Za-z0-9]++)"
)
_NEEDLESS_SPACE = re.compile(f"(?<=[{UNSPACED}]) (?=[^ ])|(?<=[^ ]) (?=[{UNSPACED}])")
_MARK = re.compile(r"#(?=\w)")


def comparable(value: Any) -> str:
    """Returns a text that is equal for two spellings of one value, such as `#ORD1` and `ord1`.

    If in doubt, they differ.
    """
    if isinstance(value, SecretStr | SecretBytes | Secret | bytes):
        return dumps(canonical(value), sort_keys=True)
    match value := canonical(value):
        case str():
            return spelling(plain(value).strip())
        case None:
            return "NULL"  # no normalised text can equal this
        case bool():
            return str(value).lower()
        case int():
            return format(Decimal(value), "f")
        case float():
            return digits(Decimal(repr(value)))
        case dict():
            return "MAP" + dumps({key: comparable(item) for key, item in value.items()}, sort_keys=True)
    return "LIST" + dumps([comparable(item) for item in value])


def spelling(text: str) -> str:
    """Normalises a text that has already been through `plain`, and has no space at either end."""
    if text.isascii() and text.isalnum() and len(text) < 14 and text[0].isalpha():
        return text.lower()
    if location := _location(text):
        return location
    text = text[1:] if _MARK.match(text) else text
    if number := _NUMBER.fullmatch(text):
        # `1.10` keeps its zero, since it may be a version.
        whole, _, fraction = number[2].replace(",", "").partition(".")
        unsigned = f"{whole}.{fraction}" if fraction.strip("0") else whole
        return unsigned if unsigned == "0" else number[1] + unsigned
    if len(text) < 60:
        if (moment := moment_at(text, 0)) and moment.end == len(text):
            return moment.iso
        if is_grouped_number(text) or _UUID.fullmatch(text):
            return re.sub(r"\(0\)|[ ().-]", "", text).lower()
    text = _NEEDLESS_SPACE.sub("", " ".join(text.replace("，", ",").split()))
    if "@" in text:
        return text.lower()
    return "".join(part if index % 2 else part.lower() for index, part in enumerate(_RANDOM.split(text)))


def is_grouped_number(text: str) -> bool:
    """Whether its shape alone shows a phone, card or account number."""
    return _GROUPED.fullmatch(text) is not None


def _location(text: str) -> str | None:
    """Normalises a path or a URL. Case is kept in a path that is not a Windows path, and in a URL after its host."""
    if url := _URL.fullmatch(text):
        scheme, rest = url[1].lower(), url[4]
        if scheme in ("http://", "https://") and not ("?" in rest or "#" in rest):
            rest = rest.removesuffix("/")
        return f"{scheme}{url[2] or ''}{url[3].lower()}{rest}"
    if _WINDOWS_PATH.match(text):
        return text.lower().replace("/", "\\").removesuffix("\\")
    if page := _HOST_AND_PATH.fullmatch(text):
        return page[1].lower() + page[2].removesuffix("/")
    if _PATH.match(text):
        return text.removesuffix("/") or "/"
    return None
