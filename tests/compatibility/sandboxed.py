"""The workflows again, but inside Temporal's sandbox, which refuses I/O, clocks and randomness."""

from temporalio import workflow
from temporalio.common import RawValue

from surecall.workflows.agent_run import AgentRun
from surecall.workflows.complete_call import CompleteCall
from surecall.workflows.fixed_runs import ReadOutput, ToolRun, UndoRun
from surecall.workflows.parsing import NOTHING
from surecall.workflows.resume_run import ResumeRun
from surecall.workflows.tool_session import ToolSession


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


@workflow.defn(name="ToolSession")
class SandboxedToolSession(ToolSession):
    @workflow.init
    def __init__(self, request: RawValue = NOTHING) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await super().run(request)


@workflow.defn(name="ResumeRun")
class SandboxedResumeRun(ResumeRun):
    @workflow.init
    def __init__(self, request: RawValue = NOTHING) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await super().run(request)


@workflow.defn(name="CompleteCall")
class SandboxedCompleteCall(CompleteCall):
    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await super().run(request)


WORKFLOWS = [SandboxedAgentRun, SandboxedToolRun, SandboxedUndoRun, SandboxedReadOutput]
WORKFLOWS += [SandboxedToolSession, SandboxedResumeRun, SandboxedCompleteCall]
