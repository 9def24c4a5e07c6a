"""Requests and tools as text: search terms, clauses, and what a schema says in words."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from bm25s.stopwords import STOPWORDS_EN_PLUS
from Stemmer import Stemmer

MAX_SCHEMA_NODES = 2_000

# Thai, kana, Han and Hangul: scripts in which spaces do not set words apart.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_UNSPACED}]+)|([^\W\d_{_UNSPACED}]+|\d+)")
_JOINT = re.compile(r"[_.]+|(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_NOT_LATIN = re.compile(r"[^\x00-\u024f\u1e00-\u1eff\u2010-\u2027]+")
_SENTENCE_END = re.compile(r"(?<=[.?!;])[\"')]?\s+|[。？！；\n]")
_NEXT_STEP = re.compile(
    r",? \b(?:and then|and also|as well as|along with|after that|then|also|plus|and)\b,? "
    r"|然后|接着|另外|同时|顺便|并且|以及|还有|最后|，[再并还也]",
    re.IGNORECASE,
)
_STOPWORDS = frozenset(STOPWORDS_EN_PLUS)


def spell_out(identifier: str) -> str:
    """`getHTTPStatus_v2` becomes `get HTTP Status v2`."""
    return _JOINT.sub(" ", identifier).strip()


def terms(text: str) -> list[str]:
    """Stemmed words; in scripts without spaces, characters and their pairs."""
    found: list[str] = []
    for run, word in _WORD.findall(spell_out(unicodedata.normalize("NFKC", text)).casefold()):
        if run:
            found += [*run, *map("".join, pairwise(run))]
        elif word not in _STOPWORDS:
            found.append(word)
    stems: list[str] = Stemmer("english", 0).stemWords(found)  # one for each call: it is not thread-safe
    return stems


def latin_part(text: str) -> str:
    return " ".join(_NOT_LATIN.sub(" ", text).split())


def shorten(text: str, length: int) -> str:
    """Keep both ends, since people put what they want before or after what they paste."""
    return text if len(text) <= length else f"{text[: length // 2]}\n{text[-length // 2 :]}"


def schema_words(schema: Mapping[str, Any]) -> Iterator[str]:
    """Parameter names, descriptions and choices, outermost first. Definitions are read in place, not by `$ref`."""
    waiting: deque[tuple[str, Any]] = deque([("", schema)])
    for _ in range(MAX_SCHEMA_NODES):
        if not waiting:
            return
        name, node = waiting.popleft()
        if not isinstance(node, Mapping):
            continue
        choices = node["enum"] if isinstance(node.get("enum"), list) else [node.get("const")]
        words = [spell_out(name), node.get("description"), *choices]
        yield from (word for word in words if word and isinstance(word, str))
        for key, child in node.items():
            if key in ("properties", "$defs", "definitions") and isinstance(child, Mapping):
                waiting.extend((str(name) if key == "properties" else "", each) for name, each in child.items())
            elif key in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
                waiting.extend(("", each) for each in (child if isinstance(child, list) else [child]))
