"""The texts in which a run describes itself, for Temporal's web UI and for its final answer."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

from surecall._utils.markup import code, summary
from surecall._utils.text import clip, dumps
from surecall.core.waits import DECISION_KINDS, HEADINGS
from surecall.protocol.payloads import CallRecord, Pending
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


def commands(item: Pending) -> tuple[str, str]:
    """Surecall's commands for yes and for no."""
    role = f" --role {shlex.quote(item.approvers[0])}" if item.approvers else ""
    role += f" --tenant {shlex.quote(item.tenant)}" if item.tenant else ""
    digest = f" --digest {item.digest}" if item.digest_required else ""
    if item.kind == "approval":
        return f"surecall approve {item.call_id}{role}{digest}", f"surecall reject {item.call_id}{role}"
    settle = f"surecall settle {item.call_id}"
    return f"{settle} happened{role}{digest}", f"{settle} not_happened{role}{digest}"


def signal_command(item: Pending) -> str:
    verdict = DECISION_KINDS[item.kind].yes
    roles = {"roles": item.approvers[:1]} if item.approvers else {}
    by = "YOUR_NAME" if roles else item.confirmer or "YOUR_NAME"
    fields = {"call_id": item.call_id, "verdict": verdict, "by": by, "digest": item.digest, **roles}
    decision = json.dumps(fields, ensure_ascii=False)  # with spaces, at which the web UI can wrap it
    return f"temporal workflow signal -w {shlex.quote(item.workflow_id)} --name decide -i {shlex.quote(decision)}"


def _waiting_section(item: Pending) -> str:
    expiry = f", by {item.expires_at:%Y-%m-%d %H:%M} UTC" if item.expires_at else ""
    heading = f"\n\n### {HEADINGS[item.kind]}: {code(item.tool)}"
    if item.kind not in DECISION_KINDS:
        needs = "the user's answer, which `say` gives" if item.question else "the completion of its reference"
        return f"{heading}\n\n{code(clip(item.reference or item.question, 1000))}\n\nIt needs {needs}{expiry}."
    who = "the user's confirmation"
    if item.approvers:
        roles = summary(" or ".join(item.approvers))
        who = f"votes from people with the role {roles} ({len(item.votes)} of {item.quorum} so far)"
    arguments = [code(clip(f"{name} = {dumps(value)}", 300)) for name, value in item.arguments.items()]
    facts = {"It runs as": item.runs_as, "Preview": item.preview, "People disagree": item.conflict}
    return "\n\n".join(
        (
            heading,
            _bullets(arguments) or "It has no arguments.",
            *(f"{title}: {code(clip(dumps(fact), 1000))}" for title, fact in facts.items() if fact),
            f"It needs {who}{expiry}. Answer in the console, or with one of these:",
            _bullets([code(command) for command in (*commands(item), signal_command(item))]),
        )
    )


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def what_was_done(state: RunState, writes: Sequence[CallRecord] = ()) -> str:
    if counts := state.records.counts:
        return f"Items: {', '.join(f'{count:,} {outcome}' for outcome, count in counts.items())}."
    records, own = state.records, {each.call_id for each in state.records.calls}
    others = Counter(each.tool for each in writes if each.call_id not in own and not records.omitted)
    done = ", ".join(f"{tool} ×{count}" for tool, count in list((Counter(records.succeeded) + others).items())[:50])
    failed = len(records.calls) + records.omitted - sum(records.succeeded.values())
    if state.chinese:
        return f"已完成的调用：{done or '无'}。" + (f"未成功的调用：{failed} 次。" if failed > 0 else "")
    return f"Calls that succeeded: {done or 'none'}." + (f" Calls that did not: {failed}." if failed > 0 else "")
