"""The guards that go in a parameter's annotation."""

import fnmatch
import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from surecall._utils.text import fold
from surecall.guards.canonical import canonical
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import DeclarationError

_WORD = re.compile(r"(?:(?!\.\.)[\w.+-]){0,255}")  # no `..`, which would climb out of a folder
_COLLECTIONS = (list, Collection)  # `list` comes first because it is quick to test, and this runs for every value


@dataclass(frozen=True, init=False)
class Grounded:
    """The value must come from the user or from a trusted tool's result, never from the model alone.

    Each of `sources` is `"user"`, a tool's name, or a path into that tool's result. With none, any of them will do.
    """

    sources: tuple[str, ...]

    def __init__(self, *sources: str) -> None:
        if not all(isinstance(source, str) and source.strip() for source in sources):
            raise DeclarationError('name each source in a string of its own, as in Grounded("user", "list_orders.id")')
        object.__setattr__(self, "sources", sources)

    def __repr__(self) -> str:
        return f"Grounded({', '.join(map(repr, self.sources))})"


class Guard(ABC):
    """A rule for a parameter's values. On a list, a mapping or a model it is asked about each value inside."""

    @abstractmethod
    def permits(self, value: Any, ctx: ToolContext) -> object:
        """`True` permits the value. So does an `Approval` or a `Limit`, on that condition. Anything else refuses it."""


AnyGuard = Grounded | Guard


@dataclass(frozen=True, eq=False)
class _ValueList(Guard):
    values: Collection[Any] | Callable[[ToolContext], Collection[Any]]

    def __post_init__(self) -> None:
        if isinstance(self.values, str) or not (isinstance(self.values, Collection) or callable(self.values)):
            raise DeclarationError(f"give a list: {type(self).__name__}([{self.values!r}])")

    def _entries(self, ctx: ToolContext) -> list[str]:
        entries = self.values if isinstance(self.values, _COLLECTIONS) else self.values(ctx)
        return [entries] if isinstance(entries, str) else list(map(spelling, entries))


def spelling(value: Any) -> str:
    """Spells a value as JSON does, so that a string in the list also matches an enum, a path or a date."""
    return str(value if type(value) in (str, int) else canonical(value))


class Allow(_ValueList):
    """Only these values. `*` stands for one word, so `*@corp.com` cannot hide a second address."""

    def permits(self, value: Any, ctx: ToolContext) -> bool:
        text = spelling(value)
        return any(_matches_by_word(entry, text) if "*" in entry else entry == text for entry in self._entries(ctx))


def _matches_by_word(entry: str, text: str) -> bool:
    """Tracks all possible matches at once. A regular expression would backtrack over each `*` in turn."""
    first, *pieces = entry.split("*")
    ends = [len(first)] if text.startswith(first) else []
    for piece in pieces:
        starts: set[int] = set()
        for end in ends:
            if word := _WORD.match(text, end):
                starts.update(range(end, word.end() + 1))
        ends = [start + len(piece) for start in starts if text.startswith(piece, start)]
    return len(text) in ends


class Deny(_ValueList):
    """Never these values, in any letter case. `*` stands for anything."""

    def permits(self, value: Any, ctx: ToolContext) -> bool:
        text = fold(spelling(value))
        return not any(fnmatch.fnmatchcase(text, _as_glob(entry)) for entry in self._entries(ctx))


@functools.lru_cache(maxsize=32_768)
def _as_glob(entry: str) -> str:
    return re.sub(r"[?\[]", r"[\g<0>]", fold(entry))
