"""Committed audit records, from which logs, metrics and spans are made.

The audit already drops what a repeated activity records twice, and masks secrets. What is built on it inherits both.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from surecall.protocol.payloads import SUCCEEDED

UNKNOWN_TOOL = "(unknown)"


@dataclass
class Event:
    kind: str
    run_id: str
    call_id: str
    tool: str  # the name of a declared tool, or UNKNOWN_TOOL
    data: dict[str, Any]


def failed_stage(settled: Event, batch: Sequence[Event]) -> str:
    """The kind of the audit record that tells why a call did not succeed; empty if it did."""
    outcome = settled.data["outcome"]
    if outcome in SUCCEEDED:
        return ""
    if any(e.kind == "validated" and e.call_id == settled.call_id and e.data["outcome"] != "ok" for e in batch):
        return "validated"
    return {"rejected": "decision", "expired": "asked"}.get(outcome, "returned")
