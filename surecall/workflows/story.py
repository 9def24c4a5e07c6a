"""What a run says of itself: in Temporal's web UI, which reads Markdown, and in its own closing words."""

import shlex
from collections.abc import Sequence
from typing import Any

from surecall.contract import Pending
from surecall.markup import code_block, summary
from surecall.text import clip, dumps
from surecall.workflows.state import RunState

_DETAILS_BYTES = 18_000


def call_summary(arguments: dict[str, Any]) -> str:
    pairs = (
        f"{name}={clip(value if isinstance(value, str) else dumps(value), 40)}" for name, value in arguments.items()
    )
    return summary(", ".join(pairs) or "no arguments")


def details(request: str, pending: Sequence[Pending]) -> str:
    text = f"**Request:** {summary(request)}"
    for place, item in enumerate(pending):
        section = _waiting_section(item)
        if len((text + section).encode()) > _DETAILS_BYTES:
            return f"{text}\n\nAnd {len(pending) - place} more: run `surecall approvals`."
        text += section
    return text


def _waiting_section(item: Pending) -> str:
    approval = item.kind == "approval"
    yes, no = ("approve", "reject") if approval else ("happened", "not_happened")
    decision = {"call_id": item.call_id, "verdict": yes, "by": "YOUR_NAME", "digest": item.digest}
    who = "the user's confirmation"
    if item.approvers:
        decision["roles"] = item.approvers[:1]  # type: ignore[assignment]
        who = f"{item.quorum} of {summary(' or '.join(item.approvers))} ({len(item.votes)} so far)"
    signal = (
        f"temporal workflow signal -w {shlex.quote(item.workflow_id)} --name decide -i {shlex.quote(dumps(decision))}"
    )
    command = f"surecall {'approve' if approval else 'settle'} {item.call_id}{'' if approval else ' happened'}"
    heading = "Waiting for approval" if approval else "Waiting to be told whether this happened"
    expiry = f", by {item.expires_at:%Y-%m-%d %H:%M} UTC" if item.expires_at else ""
    return (
        f"\n\n### {heading}: `{item.tool}`\n\n{code_block(clip(dumps(item.arguments), 2000))}\n\n"
        f"It needs {who}{expiry}. Answer in the console, or with either command (`{no}` is the other verdict):\n\n"
        f"{code_block(command)}\n\n{code_block(signal)}"
    )


def what_was_done(state: RunState) -> str:
    records = state.records
    done = ", ".join(f"{tool} ×{count}" for tool, count in list(records.succeeded.items())[:50])
    failed = len(records.calls) + records.omitted - sum(records.succeeded.values())
    if state.chinese:
        return f"已完成的调用：{done or '无'}。" + (f"未成功的调用：{failed} 次。" if failed > 0 else "")
    return f"Calls that succeeded: {done or 'none'}." + (f" Calls that did not: {failed}." if failed > 0 else "")
