"""Which parts of a result may ground a value."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from surecall.guards.grounding.fields import Path, opened

_MARK = "surecall.trust"  # no parameter has this name


class Trust(NamedTuple):
    """What is stored beside a trusted result, so that a later change to its tool does not widen the trust."""

    own_arguments: Any  # the arguments of its call, which it cannot ground
    fields: Sequence[str] = ()  # none, if all of the result is trusted
    page_of: str = ""  # the handle of the result that `read_result` made it from

    def stored(self) -> Any:
        return {_MARK: list(self)} if self.fields or self.page_of else self.own_arguments

    @classmethod
    def load(cls, stored: Any) -> "Trust":
        return cls(*stored[_MARK]) if isinstance(stored, dict) and _MARK in stored else cls(stored)


def trust_in(whole: str | bytes | None, trusted: bool | Sequence[str], own_arguments: Any) -> Any:
    """Returns what to store beside a result of a tool that declares `trusted`, or None if it grounds nothing.

    `whole` is the uncut result, or None if that is not at hand.
    """
    if isinstance(trusted, bool) or not trusted:
        return own_arguments if trusted else None
    text = whole.decode() if isinstance(whole, bytes) else whole
    is_mixed = text is None or (text != "null" and _has_others(text, _paths(trusted)))
    return Trust(own_arguments, list(trusted) if is_mixed else ()).stored()


def has_untrusted_fields(data: Any, trusted: bool | Sequence[str]) -> bool:
    """Whether a tool that names the fields to trust has returned others too."""
    return not isinstance(trusted, bool) and _has_others(data, _paths(trusted))


def only_fields(data: Any, fields: Sequence[str]) -> Any:
    """Returns a result without the fields that are not named."""
    return _only(data, _paths(fields))


def overlaps(path: Path, fields: Sequence[str]) -> bool:
    """Whether anything at this path lies in one of the fields."""
    return any(all(a == b or "*" in (a, b) for a, b in zip(path, each, strict=False)) for each in _paths(fields))


def _only(data: Any, paths: list[Path]) -> Any:
    if () in paths:
        return data
    if isinstance(data := opened(data), dict):
        return {key: _only(item, below) for key, item in data.items() if (below := _below(key, paths))}
    return [_only(item, paths) for item in data] if isinstance(data, list) else None


def _has_others(data: Any, paths: list[Path]) -> bool:
    if () in paths:
        return False
    if isinstance(data := opened(data), dict):
        return any(not (below := _below(key, paths)) or _has_others(item, below) for key, item in data.items())
    return any(_has_others(item, paths) for item in data) if isinstance(data, list) else data is not None


def _below(key: str, paths: list[Path]) -> list[Path]:
    return [path[1:] for path in paths if path[0] in (key, "*")]


def _paths(fields: Sequence[str]) -> list[Path]:
    return [tuple(field.split(".")) for field in fields]
