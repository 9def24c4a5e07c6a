"""Joins the pieces of the calls in a stream of chat completions, in all the ways that servers send them."""

import json
from itertools import pairwise

from surecall.models.adapter import as_text
from surecall.models.hosted import Json

SENT_BACK = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")


class StreamedCalls:
    def __init__(self) -> None:
        self.pieces: list[tuple[Json, list[str]]] = []
        self._by_index: dict[int | None, tuple[Json, list[str]]] = {}

    def add(self, piece: Json) -> None:
        index, function = piece.get("index"), piece.get("function") or {}
        call_id, name, text = (
            as_text(piece.get("id")),
            as_text(function.get("name")),
            as_text(function.get("arguments")),
        )
        known = self._by_index.get(index)
        if not known or (name and known[0]["name"] and _is_another(known, index, call_id, name, text)):
            known = self._by_index[index] = ({"id": "", "name": ""}, [])
            self.pieces.append(known)
        call, arguments = known
        call["id"] = call["id"] or call_id
        if name != call["name"]:  # some servers repeat the name in every piece
            call["name"] += name
        if text:
            arguments.append(text)
        merge_kept(call, piece)

    @property
    def look_whole(self) -> bool:
        return all(_is_json(_joined(texts)) or not texts for _, texts in self.pieces)

    def whole(self) -> list[Json]:
        return [call | {"function": {"name": call["name"], "arguments": _joined(texts)}} for call, texts in self.pieces]


def _is_another(known: tuple[Json, list[str]], index: int | None, call_id: str, name: str, text: str) -> bool:
    """Some servers give every call the index 0, or no index at all."""
    call, texts = known
    if call_id not in ("", call["id"]):
        return True
    if index is not None:
        return False
    is_sent_again = call_id and name == call["name"] and text.startswith(texts[-1] if texts else "")
    return not is_sent_again


def _joined(texts: list[str]) -> str:
    """Some servers send all the arguments so far in each piece, or all of them once more at the end."""
    joined = "".join(texts)
    if len(texts) < 2 or _is_json(joined):
        return joined
    *earlier, last = texts
    grows = all(later.startswith(text) for text, later in pairwise(texts))
    return last if grows or "".join(earlier) in (last, "{}") else joined


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def merge_kept(whole: Json, piece: Json) -> None:
    for field in SENT_BACK:
        if (value := piece.get(field)) is not None:
            whole[field] = whole[field] + value if field in whole and isinstance(value, str | list) else value
