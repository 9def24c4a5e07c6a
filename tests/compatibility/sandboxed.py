"""The workflows again, but inside Temporal's sandbox, which refuses I/O, clocks and randomness."""

import inspect

from temporalio import workflow
from temporalio.common import RawValue

from surecall.workflows.parsing import NOTHING
from surecall.workflows.served import WORKFLOWS as WORKFLOWS_AS_SERVED


def sandboxed(served):
    """The sandbox finds a workflow by its name in this module, and takes no class that is local to a function."""
    name = f"Sandboxed{served.__name__}"

    def init(self, request: RawValue = NOTHING):
        served.__init__(self, request)

    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await served.run(self, request)

    init.__name__, run.__qualname__ = "__init__", f"{name}.run"
    members = {"run": workflow.run(run), "__module__": __name__}
    if "request" in inspect.signature(served.__init__).parameters:
        members["__init__"] = workflow.init(init)
    globals()[name] = workflow.defn(name=served.__name__)(type(name, (served,), members))
    return globals()[name]


WORKFLOWS = list(map(sandboxed, WORKFLOWS_AS_SERVED))
