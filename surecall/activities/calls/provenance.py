"""Where each grounded value of a call came from."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, TypeVar

from sqlalchemy import Connection

from surecall.guards.grounding.fields import without_cut_value
from surecall.guards.grounding.search import USER, Evidence, Search, split_source
from surecall.guards.grounding.trust import Trust
from surecall.guards.parameter_guards import Grounded
from surecall.guards.refusal import Refusal, quoted
from surecall.protocol.runs import RunRef
from surecall.store import evidence, transcript
from surecall.store.database import Store
from surecall.store.transcript import StoredMessage

T = TypeVar("T")
Guarded = tuple[str, Grounded, Any]

_QUICK_CHARS = 2000  # reading less than this takes less time than handing it to a thread
_PAGE = 20  # messages that one transaction fetches
_LONGEST_CHAIN = 3  # the most look-ups in a row that may each respell the last one's value


async def find_provenance(store: Store, run: RunRef, values: list[Guarded], request: str) -> dict[str, str]:
    """Returns each path's source, `user` or `tool:NAME`.

    Most values are in the user's `request`, which saves a query.
    """
    groups: dict[tuple[str, ...], list[Guarded]] = defaultdict(list)
    for item in values:
        groups[item[1].sources].append(item)

    def begin() -> list[Search]:
        searches = [Search([value for _, _, value in group], sources) for sources, group in groups.items()]
        _look_in([Evidence(run.user), Evidence(request)], searches)
        return searches

    length = sum(len(value) if isinstance(value, str | bytes) else 20 for _, _, value in values)
    searches = await _off_the_loop(begin, length + len(request))
    await _search_store(store, run, searches, _LONGEST_CHAIN)
    origins: dict[str, dict[str, None]] = defaultdict(dict)
    for (sources, group), search in zip(groups.items(), searches, strict=True):
        for (path, _, value), origin in zip(group, search.origins, strict=True):
            if origin is None:
                raise Refusal("ungrounded", f"{path}: {quoted(value)} {_advice(sources)}")
            origins[path][origin] = None
    return {path: ", ".join(names) for path, names in origins.items()}


async def _search_store(store: Store, run: RunRef, searches: list[Search], links_left: int) -> None:
    """Searches the stored messages.

    The store's thread serves every run, so it only fetches, and they are parsed elsewhere.
    """
    if _are_done(searches):
        return
    ids = await store.read(evidence.trusted_ids, run.root_id)
    parts: list[tuple[str, Evidence]] = []  # what was shown of a longer result, with that result's handle
    for start in range(0, len(ids), _PAGE):
        page, cut_ids = await store.read(_load, run, ids[start : start + _PAGE])
        readable = []
        for message in page:
            trust, is_cut = Trust.load(message.arguments), message.id in cut_ids
            text = without_cut_value(message.text) if is_cut else message.text
            shown = Evidence(text, message.tool, trust.own_arguments, trust.fields)
            if not (trust.page_of and trust.fields):  # a page's fields are not where they were in the result
                readable.append(shown)
            if trust.page_of or is_cut:
                parts.append((trust.page_of or message.id, shown))
        await _read(readable, searches)
        if _are_done(searches):
            return
    for handle, shown in parts:
        for search in searches:
            await _search_whole(store, handle, shown, search)
    if links_left and (doubtful := list({each for search in searches for each in search.doubtful_arguments})):
        second = await _off_the_loop(lambda: Search(doubtful), sum(map(len, doubtful)))
        second.look_in(Evidence(run.user))
        await _search_store(store, run, [second], links_left - 1)
        grounded = {argument for argument, origin in zip(doubtful, second.origins, strict=True) if origin}
        for search in searches:
            search.vouch_for(grounded)


async def _search_whole(store: Store, handle: str, shown: Evidence, search: Search) -> None:
    """A named source covers the whole of a result. Otherwise a value must also be in the part that was shown."""
    among = None if search.names(shown.tool) else await asyncio.to_thread(search.mentioned_in, shown.text)
    if not search.is_done and among != set():
        whole = await store.read(evidence.whole_result, handle)
        await asyncio.to_thread(lambda: search.look_in(replace(shown, text=whole.decode()), among))


def _load(connection: Connection, run: RunRef, ids: list[str]) -> tuple[list[StoredMessage], set[str]]:
    return transcript.load_messages(connection, run.id, ids), evidence.cut_ones(connection, ids)


async def _read(found: list[Evidence], searches: list[Search]) -> None:
    length = sum(len(each.text) + (0 if each.arguments is None else _QUICK_CHARS) for each in found)
    await _off_the_loop(lambda: _look_in(found, searches), length)


def _look_in(found: list[Evidence], searches: list[Search]) -> None:
    for each in found:
        for search in searches:
            search.look_in(each)


def _are_done(searches: list[Search]) -> bool:
    return all(search.is_done for search in searches)


async def _off_the_loop(work: Callable[[], T], length: int) -> T:
    return work() if length < _QUICK_CHARS else await asyncio.to_thread(work)


def _advice(sources: Collection[str]) -> str:
    if not sources:
        return (
            "comes neither from the user nor from a trusted tool's result. A mention in a note does not count. "
            "Do not guess: use the user's own words, look the value up with a tool, or ask the user."
        )
    tools = [split_source(source) for source in sources if source != USER]
    places = [f"the field {'.'.join(path)} of {name}'s result" if path else f"{name}'s result" for name, path in tools]
    steps = [f"call {name} and take the value from its result" for name in dict.fromkeys(name for name, _ in tools)]
    if USER in sources:
        places, steps = ["the user's own words", *places], [*steps, "ask the user for it"]
    return f"must come from {' or '.join(places)}, and does not. Do not guess: {', or '.join(steps)}."
