"""Who a run is for, and the settings that it runs under."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import Effect

RunKind = Literal["agent", "tool", "undo", "session", "batch"]
SESSION_TITLE = "tool session"  # stands where another run has its first message


class Principal(HistoryModel):
    """Who a run is for. A field added here reaches child agents and the audit by itself."""

    user: str = ""
    roles: list[str] = []
    read_only: bool = False
    dry_run: bool = False
    tenant: str = ""
    context: dict[str, Any] = {}


def principal_of(source: BaseModel) -> dict[str, Any]:
    """Extracts the `Principal` fields from a request or a run, both of which hold them at the top level."""
    return source.model_dump(include=set(Principal.model_fields), exclude_none=True)


class RunRef(Principal):
    id: str
    turn: int = 1  # the turn of the top-level run
    root: str = ""
    lineage: str = ""  # distinguishes the child runs of one turn, and stays the same after a reset
    via: list[str] = []  # the calls that handed the request down to this run, from the top
    agents: list[str] = []  # the agents that made those calls
    policies: list[str] = []  # those of them that have a policy
    step: list[int] = []  # of the call that handed the request down to this run
    is_conversation: bool = False  # its user is there to be asked: the top-level run is kept open, or is a session
    trial: str = ""  # the scope in which its writes count, if its agent made it a dry run

    @property
    def root_id(self) -> str:
        return self.root or self.id


class Budget(HistoryModel):
    steps: int = 50
    tool_calls: int | None = None
    tokens: int | None = None
    seconds: float | None = None
    cost: float | None = None


class RunSettings(HistoryModel):
    """The agent's settings that the workflow acts on, as they were when the run began."""

    budget: Budget = Field(default_factory=Budget)
    routes: bool = False
    models: int = 1
    model_timeout: float = 300
    idle_timeout: float = 86400
    approval_timeout: float | None = None
    unknown_outcome_timeout: float = 86400
    question_timeout: float = 86400
    outage_timeout: float = 900
    notifiers: int = 0
    end_hooks: int = 0
    hears_user: bool = False  # while calls wait. A run of an earlier release finishes without that
    trial: str = ""
    skips_time: bool = False  # only under `surecall.testing.serve`
    writes: dict[str, Effect] = {}  # so that a worker that lacks one of these tools cannot hide a failed write
