"""A call that returned `Deferred` waits for its completion."""

from typing import Any

from surecall.guards.waits.kind import WaitKind
from surecall.protocol.calls import Call, OpenCall, OpenWait


class ExternalWait(WaitKind):
    name = "external"
    heading = "Waiting for a result from outside"
    ended_by = "the completion of its reference"

    def facts(self, call: Call, wait: OpenWait) -> dict[str, Any]:
        return {"reference": wait.detail}

    def expire(self, each: OpenCall, wait: OpenWait) -> None:
        """Lets one more attempt look in the store, where a completion may have just arrived."""
        each.timed_out = wait.claim
