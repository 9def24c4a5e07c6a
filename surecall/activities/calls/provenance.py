"""Where each grounded value of a call came from."""

from typing import Any

from sqlalchemy import Connection

from surecall.guards.grounding import Needle, texts_in
from surecall.guards.parameter_guards import Grounded
from surecall.guards.refusal import Refusal, quoted
from surecall.protocol.messages import RunRef
from surecall.store import transcript
from surecall.store.database import Store

_QUICK_WORK = 20_000  # characters times values


async def find_provenance(
    store: Store, run: RunRef, values: list[tuple[str, Grounded, Any]], request: str
) -> dict[str, str]:
    """For each path, `user` or `tool:NAME`. Most values stand in the user's `request`, which spares the store."""
    search = _Search([(path, value) for path, _, value in values])
    if (len(request) + 1000) * len(values) < _QUICK_WORK:
        search.look_in("user", [run.user, request])
    if search.missing:
        await store.read(search.look_in_store, run)
    if search.missing:
        path, value = search.missing[0]
        raise Refusal(
            "ungrounded",
            f"{path}: {quoted(value)} comes neither from the user nor from a trusted tool's result. Do not guess: "
            "use the user's own words, look the value up with a tool, or ask the user.",
        )
    return {path: ", ".join(names) for path, names in search.origins.items()}


class _Search:
    def __init__(self, values: list[tuple[str, Any]]) -> None:
        self.missing = values
        self.origins: dict[str, dict[str, None]] = {}
        self._needles: list[Needle] = []

    def look_in(self, origin: str, source: Any, own_arguments: Any = None) -> None:
        texts, echoes = list(texts_in(source)), list(texts_in(own_arguments))
        left = []
        for item, needle in zip(self.missing, self._needles or [Needle(v) for _, v in self.missing], strict=True):
            if needle.is_empty:
                continue
            if needle.found_in(texts) and not needle.echoed_by(echoes):
                self.origins.setdefault(item[0], {})[origin] = None
            else:
                left.append((item, needle))
        self.missing, self._needles = [item for item, _ in left], [needle for _, needle in left]

    def look_in_store(self, connection: Connection, run: RunRef) -> None:
        self.look_in("user", run.user)
        for source in transcript.trusted_sources(connection, run.root_id):
            self.look_in("user" if source.role == "user" else f"tool:{source.tool}", source.text, source.arguments)
            if not self.missing:
                return
