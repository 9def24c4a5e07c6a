"""A run's audit as a timeline, in which each call's records stand together."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from surecall.store.audit import Record


@dataclass
class CallRecords:
    call_id: str
    tool: str
    at: float
    records: list[Record] = field(default_factory=list)
    kind = "call"

    def of(self, *kinds: str) -> list[Record]:
        return [record for record in self.records if record.kind in kinds]

    @property
    def outcome(self) -> str:
        """Empty while it is not settled."""
        return next((str(record.data.get("outcome")) for record in reversed(self.of("settled"))), "")

    @property
    def failed_at(self) -> str:
        """The stage at which it went wrong, if it did."""
        if self.outcome in ("", "ok", "dry_run"):
            return ""
        if self.outcome in ("rejected", "expired") and self.of("asked"):
            return "decided"
        refused = any(record.data.get("outcome") != "ok" for record in self.of("validated")[-1:])
        return "validated" if refused or self.outcome in ("duplicate", "over_limit", "paused") else "returned"


def timeline(records: Iterable[Record]) -> list[Record | CallRecords]:
    items: list[Record | CallRecords] = []
    calls: dict[str, CallRecords] = {}
    for record in records:
        call_id = record.call_id or str(record.data.get("call_id"))  # a late decision names its call only there
        if record.call_id and call_id not in calls:
            calls[call_id] = CallRecords(call_id, record.tool, record.at)
            items.append(calls[call_id])
        if call_id in calls:
            calls[call_id].records.append(record)
        else:
            items.append(record)
    return items
