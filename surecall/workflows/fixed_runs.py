"""Runs that need no model: one tool call, and the undoing of an earlier run."""

import asyncio

from temporalio import workflow
from temporalio.common import RawValue

from surecall._utils.text import dumps
from surecall.protocol.calls import Call
from surecall.protocol.limits import MAX_RESULT_BYTES, OUTPUT_PAGE_BYTES
from surecall.protocol.messages import CheckDirect
from surecall.protocol.packing import pack
from surecall.protocol.payloads import SUCCEEDED, OutputPage, OutputRequest, ToolRequest, UndoRequest
from surecall.protocol.runs import RunRef
from surecall.workflows import ui_details
from surecall.workflows.base import BaseRun
from surecall.workflows.parsing import NOTHING, parse_request
from surecall.workflows.scheduler import Scheduler
from surecall.workflows.state import Ending, RunState

_PAGES_AT_ONCE = 4


@workflow.defn(name="ToolRun", sandboxed=False)
class ToolRun(BaseRun[ToolRequest]):
    kind, request_type = "tool", ToolRequest

    @workflow.init
    def __init__(self, request: RawValue = NOTHING) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await self.execute(request)

    async def begin(self, request: ToolRequest) -> None:
        await self.open_in_store(request.tool)
        check = CheckDirect(run=self.state.run, tool=request.tool, arguments=request.arguments)
        self.state.propose([await self.scheduler.local(check, Call)])

    async def work(self) -> Ending:
        (each,) = await self.run_calls()
        assert each.settled is not None
        result = each.settled.result
        self.state.answer = result if isinstance(result, str) else dumps(result)
        self.state.output_handle = each.settled.whole
        self.state.output = result if each.settled.outcome in SUCCEEDED and not each.settled.whole else None
        return self.scheduler.stopping or Ending(status="completed")


@workflow.defn(name="UndoRun", sandboxed=False)
class UndoRun(BaseRun[UndoRequest]):
    kind, request_type = "undo", UndoRequest

    @workflow.init
    def __init__(self, request: RawValue = NOTHING) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await self.execute(request)

    async def begin(self, request: UndoRequest) -> None:
        self.state.run.id = request.run
        # An undo appends to the audit of the run that it undoes.
        opened = await self.open_in_store(f"undo {request.run}")
        self.state.run = self.state.run.model_copy(update={"id": opened.run_id, **opened.inherited})

    async def work(self) -> Ending:
        await self.undo()
        self.state.answer = (
            f"{ui_details.what_was_done(self.state)} Writes not undone: {len(self.state.records.not_undone)}."
        )
        return self.scheduler.stopping or Ending(status="completed")


@workflow.defn(name="ReadOutput", sandboxed=False)
class ReadOutput:
    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        wanted = parse_request(OutputRequest, request)
        scheduler = Scheduler(RunState(run=RunRef(id=wanted.run_id)))
        offsets = range(wanted.offset, MAX_RESULT_BYTES + 1, OUTPUT_PAGE_BYTES)[: wanted.pages]
        for start in range(0, len(offsets), _PAGES_AT_ONCE):
            asked = (wanted.model_copy(update={"offset": at}) for at in offsets[start : start + _PAGES_AT_ONCE])
            *_, page = await asyncio.gather(*(scheduler.remote(each, OutputPage, 120) for each in asked))
            if page.next_offset is None:
                break
        return pack(page)
