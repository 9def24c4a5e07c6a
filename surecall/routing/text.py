"""Requests and tools as text: search terms, clauses, and what a schema says in words."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from bm25s.stopwords import STOPWORDS_EN_PLUS  # type: ignore[import-untyped]
from Stemmer import Stemmer  # type: ignore[import-not-found]

from surecall._utils.text import spell_out

MAX_SCHEMA_NODES = 2_000
MIN_CLAUSE_WORDS = 3

# Thai, kana, Han and Hangul: scripts in which spaces do not set words apart.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_UNSPACED}]+)|([^\W\d_{_UNSPACED}]+|\d+)")
_NOT_LATIN = re.compile(r"[^\x00-\u024f\u1e00-\u1eff\u2010-\u2027]+")
_SENTENCE_END = re.compile(r"(?<=[.?!;])[\"')]?\s+|[。？！；\n]")
_CLAUSE_START = re.compile(
    r"(?<=, )|(?<=，)|(?= (?:and|then|also|plus|as well as|along with|after that)\b|然后|接着|顺便|并且|以及)",
    re.IGNORECASE,
)
_STOPWORDS = frozenset(STOPWORDS_EN_PLUS)
# Chinese pronouns and particles are rare in descriptions, so BM25 would take them for telling words.
_PARTICLES = re.compile("[我你您的吗呢吧啊]")


def terms(text: str) -> list[str]:
    """Stemmed words; in scripts without spaces, characters and their pairs."""
    found: list[str] = []
    text = spell_out(unicodedata.normalize("NFKC", text)).casefold()
    for run, word in _WORD.findall(_PARTICLES.sub(" ", text)):
        if run:
            found += [*run, *map("".join, pairwise(run))]
        elif word not in _STOPWORDS:
            found.append(word)
    stems: list[str] = Stemmer("english", 0).stemWords(found)  # one for each call: it is not thread-safe
    return stems


def clauses(text: str, most: int) -> list[str]:
    """The parts of a request that may each need a tool. Past `most`, the shortest neighbours are joined."""
    parts: list[str] = []
    for sentence in filter(terms, _SENTENCE_END.split(text)):
        first, *rest = _CLAUSE_START.split(sentence)
        parts.append(first)
        for part in rest:
            if (
                min(_content_words(parts[-1]), _content_words(part)) < MIN_CLAUSE_WORDS
            ):  # "Paris, France", "salt and pepper"
                parts[-1] += part
            else:
                parts.append(part)
    while len(parts) > most:
        sizes = [len(left) + len(right) for left, right in pairwise(parts)]
        at = sizes.index(min(sizes))
        parts[at : at + 2] = [" ".join(parts[at : at + 2])]
    return [part.strip(" ,，") for part in parts]


def _content_words(text: str) -> float:
    """About how many words carry meaning. An unspaced word is some two characters."""
    return sum(len(run) / 2 if run else word not in _STOPWORDS for run, word in _WORD.findall(text.casefold()))


def latin_part(text: str) -> str:
    return " ".join(_NOT_LATIN.sub(" ", unicodedata.normalize("NFKC", text)).split())


def latin_share(text: str) -> float:
    """Counted in UTF-8 bytes, by which a Chinese character says as much as three Latin letters."""
    letters = "".join(filter(str.isalpha, text))
    return len(_NOT_LATIN.sub("", letters).encode()) / max(1, len(letters.encode()))


def shorten(text: str, length: int) -> str:
    """Keep both ends, since people put what they want before or after what they paste."""
    if len(text) > length:
        text = f"{text[: length // 2]}\n{text[-length // 2 :]}"
    return text.encode(errors="replace").decode()  # half a surrogate pair would stop a tokenizer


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
