"""The workflows again, but inside Temporal's sandbox, which refuses I/O, clocks and randomness."""

from temporalio import workflow
from temporalio.common import RawValue

from surecall.workflows.agent_run import AgentRun
from surecall.workflows.fixed_runs import ReadOutput, ToolRun, UndoRun
from surecall.workflows.parsing import NOTHING


@workflow.defn(name="AgentRun")
class SandboxedAgentRun(AgentRun):
    @workflow.init
    def __init__(self, request: RawValue = NOTHING) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await super().run(request)


@workflow.defn(name="ToolRun")
class SandboxedToolRun(ToolRun):
    @workflow.init
    def __init__(self, request: RawValue = NOTHING) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await super().run(request)


@workflow.defn(name="UndoRun")
class SandboxedUndoRun(UndoRun):
    @workflow.init
    def __init__(self, request: RawValue = NOTHING) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await super().run(request)


@workflow.defn(name="ReadOutput")
class SandboxedReadOutput(ReadOutput):
    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await super().run(request)


WORKFLOWS = [SandboxedAgentRun, SandboxedToolRun, SandboxedUndoRun, SandboxedReadOutput]
