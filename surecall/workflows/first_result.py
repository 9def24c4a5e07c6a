"""Ending as an earlier run did, which had the same id and the same request."""

from surecall.protocol.messages import FirstResult
from surecall.protocol.runs import RunRef
from surecall.workflows.batches import take_report
from surecall.workflows.state import Ending, RunState


class AlreadyRun(Exception):
    def __init__(self, first: FirstResult) -> None:
        self.state = state = RunState(run=RunRef(id=first.run_id), usage=first.usage, seal=first.closed)
        state.answer, state.output, state.output_handle = first.answer, first.output, first.output_handle
        for record in first.calls:
            state.records.add(record)
        state.records.failed_writes, state.records.omitted = first.failed_writes, first.calls_omitted
        if first.batch:
            take_report(state, first.batch)
        self.ending = Ending.model_validate({"status": first.status, "reason": first.reason})
        state.opened, state.ending, state.turns, state.answers = True, self.ending, 1, [first.answer]
