"""Whether two writes whose values are spelt alike, such as `#ord7` and `ORD7`, mean the same thing."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from sqlalchemy import Connection

from surecall._utils.text import structured
from surecall.activities.calls.checks.candidate import Candidate
from surecall.guards.grounding import comparable
from surecall.guards.grounding.trust import Trust, only_fields
from surecall.protocol.calls import Call
from surecall.store import evidence, transcript
from surecall.store.arguments import load_arguments
from surecall.store.journal import RunNotFound

Relation = Literal["same", "different", "unsure"]
_SEPARATORS = re.compile(r"""[\s,;"'\[\]()，、]+""")
_ID = re.compile(r"(?=.*\d)[#＃]?[\w-]{1,40}")


def with_ids_respelt(value: Any) -> Any:
    """With no guard, nothing says that a text is an id. So a write that is alike in this way goes to a person."""
    if isinstance(value, dict):
        return {key: with_ids_respelt(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_ids_respelt, value))
    return comparable(value) if isinstance(value, str) and _ID.fullmatch(value[:50]) else value


async def relation(candidate: Candidate, other: Call, run_id: str) -> Relation:
    """They differ if one trusted result lists both. Failing that, nobody can tell if both mix upper and lower case."""
    theirs = {text for _, text in _texts(await candidate.store.read(_input_of, run_id, other))}
    ours = {text for _, text in _texts(candidate.arguments.stored.input)}
    respelt = {comparable(text): text for text in theirs - ours}
    pairs = [{text, respelt[spelling]} for text in ours - theirs if (spelling := comparable(text)) in respelt]
    for id in await candidate.store.read(evidence.trusted_ids, candidate.run.root_id) if pairs else ():
        found = await candidate.store.read(_result, id)
        if found is not None and bool(await asyncio.to_thread(_lists_a_pair, *found, pairs)):
            return "different"
    return "unsure" if any(all(text.upper() != text != text.lower() for text in pair) for pair in pairs) else "same"


def _input_of(connection: Connection, run_id: str, call: Call) -> Any:
    try:
        return load_arguments(connection, run_id, call).input
    except RunNotFound:  # it belongs to this very reply, and is not stored yet
        return call.arguments


def _result(connection: Connection, id: str) -> tuple[bytes, Trust] | None:
    (message,) = transcript.load_messages(connection, "", [id])
    return (evidence.whole_result(connection, id), Trust.load(message.arguments)) if message.role == "tool" else None


def _lists_a_pair(whole: bytes, trust: Trust, pairs: list[set[str]]) -> bool:
    """Both must fill the same field, and neither may be what the tool was asked: an id beside its slug is one thing."""
    data, by_field = structured(whole.decode()), defaultdict[str, set[str]](set)
    if isinstance(data, str) and not trust.fields:
        by_field[""] = {*_SEPARATORS.split(data), *data.splitlines()}
    for path, text in _texts(only_fields(data, trust.fields) if trust.fields else data):
        by_field[path].add(text)
    asked = {text for _, text in _texts(trust.own_arguments)}
    return any(pair <= listed and pair.isdisjoint(asked) for pair in pairs for listed in by_field.values())


def _texts(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}:", key
            yield from _texts(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, path)
    elif isinstance(value, str):
        yield path, value
