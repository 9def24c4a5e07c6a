"""The activity that the running code belongs to. Tools' tasks and threads inherit it."""

import functools
from collections.abc import Collection, Sequence
from contextvars import ContextVar

from temporalio import activity
from temporalio.common import RawValue

from surecall.earlier_releases import unpack
from surecall.guards.secrets import scrub, scrub_credentials
from surecall.protocol.calls import Call
from surecall.protocol.errors import UnreadablePayload
from surecall.protocol.packing import HistoryModel
from surecall.protocol.runs import RunRef


class Subject(HistoryModel):
    """The fields of an activity's input that identify its run and its call."""

    run: RunRef | None = None
    call: Call | None = None
    call_id: str = ""
    attempts_used: int = 0


class Step:
    def __init__(self, info: activity.Info, args: Sequence[RawValue]) -> None:
        self.info, self._args = info, args
        self.agent = info.task_queue
        self.secrets: Collection[str] = ()

    @functools.cached_property
    def subject(self) -> Subject:
        try:
            subject: Subject = unpack(Subject, self._args[0])
            return subject
        except (ValueError, IndexError, UnreadablePayload):  # the activity itself will report the bad input
            return Subject()

    @property
    def ids(self) -> dict[str, str]:
        run, call = self.subject.run, self.subject.call
        ids = {
            "agent": self.agent,
            "workflow_id": self.info.workflow_id,
            "run_id": run.id if run else None,
            "tenant": run.tenant if run else None,
            "call_id": call.id if call else self.subject.call_id,
        }
        return {name: value for name, value in ids.items() if value}


current: ContextVar[Step | None] = ContextVar("surecall_step", default=None)


def hide_in_logs(secrets: Collection[str]) -> None:
    """Masks a call's secret arguments in whatever is logged while it runs."""
    if step := current.get():
        step.secrets = secrets


def masked(text: str) -> str:
    step = current.get()
    return scrub_credentials(scrub(text, step.secrets if step else ()))
