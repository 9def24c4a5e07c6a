"""The guards that go in a parameter's annotation."""

import fnmatch
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from surecall._utils.text import fold
from surecall.guards.canonical import canonical
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import DeclarationError

_WORD = r"(?:(?!\.\.)[\w.+-]){0,255}"  # no `..`, which would climb out of a folder


@dataclass(frozen=True)
class Grounded:
    """The value must come from the user or from a trusted tool's result, never from the model alone."""


@dataclass(frozen=True, eq=False)
class _ValueList:
    values: Collection[Any] | Callable[[ToolContext], Collection[Any]]

    def __post_init__(self) -> None:
        if isinstance(self.values, str) or not (isinstance(self.values, Collection) or callable(self.values)):
            raise DeclarationError(f"give a list: {type(self).__name__}([{self.values!r}])")

    def _lists(self, value: Any, ctx: ToolContext, matches: Callable[[str, str], object]) -> bool:
        """Compares JSON spellings, so that a string in the list also stands for an enum, a path or a date."""
        entries = self.values if isinstance(self.values, Collection) else self.values(ctx)
        text = str(canonical(value))
        return any(
            matches(str(canonical(entry)), text) for entry in ([entries] if isinstance(entries, str) else entries)
        )


class Allow(_ValueList):
    """Only these values. `*` stands for one word, so `*@corp.com` cannot hide a second address."""

    def permits(self, value: Any, ctx: ToolContext) -> bool:
        return self._lists(value, ctx, self._matches)

    @staticmethod
    def _matches(entry: str, text: str) -> object:
        return re.fullmatch(_WORD.join(map(re.escape, entry.split("*"))), text)


class Deny(_ValueList):
    """Never these values, in any letter case. `*` stands for anything."""

    def permits(self, value: Any, ctx: ToolContext) -> bool:
        return not self._lists(value, ctx, self._matches)

    @staticmethod
    def _matches(entry: str, text: str) -> bool:
        return fnmatch.fnmatchcase(fold(text), re.sub(r"[?\[]", r"[\g<0>]", fold(entry)))


Guard = Grounded | Allow | Deny
