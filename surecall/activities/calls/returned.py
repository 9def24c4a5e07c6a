"""Checking what a tool returned, and cutting it to size. A result that comes later is treated in the same way."""

import asyncio
import functools
from dataclasses import dataclass, replace
from typing import Any

from surecall._utils.text import dumps
from surecall.activities.calls.results import record_result
from surecall.activities.context import Derived
from surecall.guards.grounding.trust import trust_in
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol import records
from surecall.protocol.arguments import Arguments
from surecall.protocol.attachments import Attachment
from surecall.protocol.calls import ATTACHED_NOTE, Call, CallResult, Settled
from surecall.protocol.limits import MAX_SHOWN_CHARS
from surecall.store.database import new_id
from surecall.store.journal import digest_of
from surecall.store.transcript import OUTPUT_PREFIX, attachments_artifact
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.attachments import take_attachments
from surecall.tools.declaration import AnyTool
from surecall.tools.long_lists import LongList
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

    def audit(self, work: UnitOfWork, call: Call, **facts: Any) -> None:
        result = self.result
        whole: dict[str, Any] = {"handle": result.handle, "whole_digest": self.whole_digest or None}
        work.record(records.Returned(outcome=result.outcome, result=result.text, **whole, **facts), call)

    def record(self, work: UnitOfWork, call: Call, seconds: float = 0, *, ends_call: bool = True) -> Settled:
        if self.whole is not None:
            work.artifact(self.handle, self.whole)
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


async def shape_result(tool: AnyTool, call: Call, value: Any, arguments: Arguments, normalised: Any = None) -> Returned:
    """The result cannot ground the call's own arguments, in any of their forms."""
    work = functools.partial(
        _shape, tool, call, value, [arguments.input, normalised or arguments.runs_as], arguments.secrets
    )
    is_small = value is None or isinstance(value, int | float) or (isinstance(value, str) and len(value) < _SMALL_TEXT)
    returned = work() if is_small else await asyncio.to_thread(work)
    if returned.whole is None:
        return returned
    return replace(returned, whole_digest=await asyncio.to_thread(digest_of, returned.whole))


def _shape(tool: AnyTool, call: Call, value: Any, own_arguments: Any, secrets: list[str]) -> Returned:
    policy, handle = tool.policy, new_id(OUTPUT_PREFIX if call.direct else "r")
    if not isinstance(value, Derived):
        value = Derived(value, policy.trusted, scrub(own_arguments, secrets))
    # The limits that spare a model do not apply to code. What is too large for a payload is read from the store.
    max_chars, max_items = (MAX_SHOWN_CHARS, None) if call.direct else (policy.max_chars, policy.max_items)
    try:
        long_list = LongList.find(value.data, tool.returns, max_chars)
        data = as_json(long_list.start if long_list else value.data, tool.returns, secrets)
        data, files = (data, ()) if call.direct else take_attachments(data)
        if long_list:
            shaped = long_list.shape(data, secrets, handle, max_chars, max_items)
        else:
            shaped = shape(data, handle, max_chars, max_items)
    except Refusal as refusal:
        happened = " The write did happen: do not repeat it." if call.writes else ""
        return Returned(CallResult(outcome="invalid_result", text=scrub(refusal.message, secrets) + happened), handle)
    if call.direct:
        whole = dumps(data).encode() if shaped.whole and isinstance(data, str) else shaped.whole
        result = CallResult(text=shaped.text, is_json=shaped.is_json, handle=handle if whole else "")
        return Returned(result, handle, whole)
    note = f"{shaped.note or value.note} {ATTACHED_NOTE if files else ''}".strip()
    result = CallResult(text=shaped.text, is_json=shaped.is_json, note=note, handle=handle if shaped.whole else "")
    trust = trust_in(shaped.whole or shaped.text, value.trusted, value.own_arguments)
    return Returned(result, handle, shaped.whole, trust, value.loaded, files)
