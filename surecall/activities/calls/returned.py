"""Checking what a tool returned, and cutting it to size. A result that comes later is treated in the same way."""

import asyncio
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from surecall._utils.text import dumps
from surecall.activities.calls.results import record_result
from surecall.activities.calls.rows import PartWriter, Rows
from surecall.activities.context import Derived
from surecall.guards.grounding.trust import trust_in
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol import records
from surecall.protocol.arguments import Arguments
from surecall.protocol.attachments import Attachment
from surecall.protocol.calls import ATTACHED_NOTE, Call, CallResult, Settled
from surecall.protocol.limits import MAX_SHOWN_CHARS
from surecall.store.journal import digest_of
from surecall.store.transcript import attachments_artifact
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.attachments import take_attachments
from surecall.tools.declaration import AnyTool
from surecall.tools.long_lists import LongList, require_within_limit
from surecall.tools.shaping import as_json, shape

_SMALL_TEXT = 20_000


@dataclass(frozen=True)
class Returned:
    result: CallResult
    handle: str
    whole: bytes | None = None
    trust: Any = None  # None for a result that grounds nothing
    loaded: tuple[str, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    whole_digest: str = ""
    unsaved_parts: Sequence[tuple[str, bytes]] = ()

    def audit(self, work: UnitOfWork, call: Call, **facts: Any) -> None:
        result = self.result
        whole: dict[str, Any] = {"handle": result.handle, "whole_digest": self.whole_digest or None}
        work.record(records.Returned(outcome=result.outcome, result=result.text, **whole, **facts), call)

    def record(self, work: UnitOfWork, call: Call, seconds: float = 0, *, ends_call: bool = True) -> Settled:
        if self.whole is not None:
            work.artifact(self.handle, self.whole)
        for part in self.unsaved_parts:
            work.artifact(*part)
        if self.attachments:
            work.artifact(*attachments_artifact(self.handle, self.attachments))
        settled = record_result(
            work, call, self.result, handle=self.handle, trust=self.trust, duration=seconds, ends_call=ends_call
        )
        settled.loaded = list(self.loaded)
        return settled


def trust_of(tool: AnyTool, result: CallResult, arguments: Arguments) -> Any:
    own = scrub([arguments.input, arguments.runs_as], arguments.secrets)
    return trust_in(None if result.handle else result.text, tool.policy.trusted, own)


async def shape_result(
    tool: AnyTool, call: Call, value: Any, parts: PartWriter, arguments: Arguments, normalised: Any = None
) -> Returned:
    """The result cannot ground the call's own arguments, in any of their forms."""
    own_arguments = [arguments.input, normalised or arguments.runs_as]
    work = functools.partial(_shape, tool, call, value, parts, own_arguments, arguments.secrets)
    is_small = value is None or isinstance(value, int | float) or (isinstance(value, str) and len(value) < _SMALL_TEXT)
    return work() if is_small else await asyncio.to_thread(work)


def _shape(tool: AnyTool, call: Call, value: Any, parts: PartWriter, own: Any, secrets: list[str]) -> Returned:
    policy, handle = tool.policy, parts.handle
    if not isinstance(value, Derived):
        value = Derived(value, policy.trusted, scrub(own, secrets))
    # The limits that spare a model do not apply to code. What is too large for a payload is read from the store.
    max_chars, max_items = (MAX_SHOWN_CHARS, None) if call.direct else (policy.max_chars, policy.max_items)
    try:
        if isinstance(value.data, Rows):
            (data, listed), long_list = value.data.result(), None
        else:
            listed, long_list = None, LongList.find(value.data, tool.returns, max_chars)
            require_within_limit(start := long_list.start if long_list else value.data)
            data = as_json(start, tool.returns, secrets)
        data, files = (data, ()) if call.direct or listed else take_attachments(data)
        if long_list:
            listed = long_list.in_parts(data, secrets, value.trusted, parts.keep)
        shaped = listed.shape(handle, max_chars, max_items) if listed else shape(data, handle, max_chars, max_items)
    except Refusal as refusal:
        parts.discard()
        happened = " The write did happen: do not repeat it." if call.writes else ""
        return Returned(CallResult(outcome="invalid_result", text=scrub(refusal.message, secrets) + happened), handle)
    whole = dumps(data).encode() if call.direct and shaped.whole and isinstance(data, str) else shaped.whole
    result = CallResult(text=shaped.text, is_json=shaped.is_json, handle=handle if whole else "")
    digest = listed.hash.hexdigest() if listed else digest_of(whole) if whole else ""
    returned = Returned(result, handle, whole, whole_digest=digest, unsaved_parts=parts.unsaved)
    if call.direct:
        return returned
    result.note = f"{shaped.note or value.note} {ATTACHED_NOTE if files else ''}".strip()
    seen = (None if listed.is_mixed else shaped.text) if listed else whole or shaped.text
    trust = trust_in(seen, value.trusted, value.own_arguments)
    return replace(returned, trust=trust, loaded=value.loaded, attachments=files)
