"""The model waits for the user's answer to its question."""

from typing import Any

from surecall.guards.waits.kind import WaitKind
from surecall.protocol.calls import Call, CallResult, OpenCall, OpenWait
from surecall.protocol.runs import RunSettings


class QuestionWait(WaitKind):
    name = "question"
    heading = "Waiting for the user's answer"
    ended_by = "the user's answer, which `say` gives"

    def timeout(self, call: Call, settings: RunSettings) -> float:
        return settings.question_timeout

    def facts(self, call: Call, wait: OpenWait) -> dict[str, Any]:
        return {"question": wait.detail}

    def expire(self, each: OpenCall, wait: OpenWait) -> None:
        each.ending = CallResult(outcome="expired", text="The user did not answer in time. Do not guess the answer.")
