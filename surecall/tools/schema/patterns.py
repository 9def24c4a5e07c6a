"""Matching a declared pattern within a time limit. Python's `re` has none, and stops every thread while it runs."""

import functools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import regex
from pydantic import TypeAdapter
from pydantic_core import PydanticKnownError, SchemaValidator, core_schema

from surecall.guards.refusal import Refusal

MATCH_SECONDS = 2.0  # of processor time, for all the values of one check

_SPACE = r"\t-\r\x20\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_CLASSES = {"d": "0-9", "w": "0-9A-Z_a-z", "s": _SPACE}
_OUTSIDE_A_SET = {".": r"[^\n\r\u2028\u2029]", "$": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", "{": r"\{"}
_ESCAPE = (
    r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w"  # a surrogate pair
    r"|\\[upPN]\{[^}]*\}|\\k<\w+>|\\c[A-Za-z]|\\."
)
_TOKEN = re.compile(rf"\[(?P<negated>\^?)(?P<set>(?:\\.|[^\\\]])*)\]|\{{\d*,?\d*\}}|{_ESCAPE}|.", re.DOTALL)
_LITERAL_HYPHEN = re.compile(r"^-|(?<=[^\\]-)-")  # to `regex`, two hyphens subtract one set from another
_SET_TOKEN = re.compile(rf"-?\\[dwsDWS]-?|{_ESCAPE}|.", re.DOTALL)


@dataclass
class _Budget:
    seconds: float
    is_exceeded: bool = False


_budget: ContextVar[_Budget | None] = ContextVar("pattern_budget", default=None)


@contextmanager
def time_limit() -> Iterator[None]:
    """All searches inside share one limit. Past it the value is refused, even if the failed match suited a `not`."""
    budget = _Budget(MATCH_SECONDS)
    token = _budget.set(budget)
    try:
        yield
    finally:
        _budget.reset(token)
        if budget.is_exceeded:
            raise Refusal("invalid_arguments", "A value takes too long to match against its pattern. Shorten it.")


def search(pattern: regex.Pattern[str], text: str) -> bool:
    budget = _budget.get()
    if budget is None:
        with time_limit():
            return search(pattern, text)
    began = time.thread_time()
    with suppress(TimeoutError):
        if budget.seconds > 0:
            found = pattern.search(text, timeout=budget.seconds, concurrent=True)
            budget.seconds -= time.thread_time() - began
            return found is not None
    budget.seconds, budget.is_exceeded = 0, True
    return False


@functools.lru_cache(maxsize=4096)
def ecmascript(pattern: str) -> regex.Pattern[str]:
    """As JSON Schema reads a pattern: `\\d` and `\\w` are ASCII, and `$` does not match before a last line break."""
    return regex.compile(_TOKEN.sub(_translate, pattern), regex.VERSION1)  # which lets sets nest


def _translate(token: re.Match[str]) -> str:
    if token["set"] is None:
        return _OUTSIDE_A_SET.get(token[0]) or _character(token[0])
    if not token["set"]:  # `[]` is no character, and `[^]` is any
        return "(?s:.)" if token["negated"] else "(?!)"
    members = _LITERAL_HYPHEN.sub(r"\\-", token["set"])
    return f"[{token['negated']}{''.join(map(_set_member, _SET_TOKEN.findall(members)))}]"


def _character(token: str) -> str:
    letter = token[1:2]
    if letter.lower() in _CLASSES and token[0] == "\\":
        return f"[{'^' if letter.isupper() else ''}{_CLASSES[letter.lower()]}]"
    if token.startswith(r"\u{"):
        return rf"\U{token[3:-1]:0>8}"
    if token.startswith(r"\u") and len(token) == 12:
        return bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")
    if token.startswith(r"\c") and len(token) == 3:
        return rf"\x{ord(token[2]) % 32:02x}"
    return f"(?P={token[3:-1]})" if token.startswith(r"\k<") else token


def _set_member(token: str) -> str:
    if token in ("[", "&", "|", "~"):
        return "\\" + token
    if token.strip("-")[1:].lower() in _CLASSES and "-" in token:  # a hyphen beside a class is no range
        return _character(token.strip("-")) + r"\-"
    return _character(token)


def bounded_validator(adapter: TypeAdapter[Any]) -> Any:
    """pydantic's own engine takes linear time. It uses `re` for a compiled pattern, or where a model asks for that."""
    replaced = []

    def rewrite(node: Any, engine: str | None) -> Any:
        if type(node) in (list, tuple):
            return type(node)(rewrite(item, engine) for item in node)
        if type(node) is not dict:
            return node
        if node.get("type") in ("model", "dataclass", "typed-dict"):
            engine = node.get("config", {}).get("regex_engine", engine)
        pattern = node.get("pattern") if node.get("type") == "str" else None
        if pattern and (isinstance(pattern, re.Pattern) or node.get("regex_engine", engine) == "python-re"):
            replaced.append(node)
            return _with_bounded_pattern(node)
        is_default = node.get("type") == "default"
        return {key: item if is_default and key == "default" else rewrite(item, engine) for key, item in node.items()}

    schema = rewrite(adapter.core_schema, None)
    # Else each model would be checked by the validator that its class already has.
    return SchemaValidator(schema, _use_prebuilt=False) if replaced else adapter.validator


def _with_bounded_pattern(node: dict[str, Any]) -> core_schema.CoreSchema:
    written = re.compile(node["pattern"])
    flags = sum(getattr(regex, flag.name or "") for flag in re.RegexFlag(written.flags))
    pattern = regex.compile(written.pattern, flags)

    def require_match(text: str) -> str:
        if not search(pattern, text):
            raise PydanticKnownError("string_pattern_mismatch", {"pattern": written.pattern})
        return text

    before: Any = {key: item for key, item in node.items() if key not in ("pattern", "ref")}
    steps: list[Any] = [
        {**before, "to_lower": False, "to_upper": False},  # pydantic changes the case only after it has matched
        core_schema.no_info_plain_validator_function(require_match),
        core_schema.str_schema(to_lower=node.get("to_lower"), to_upper=node.get("to_upper")),
    ]
    return core_schema.chain_schema(steps, ref=node.get("ref"))
