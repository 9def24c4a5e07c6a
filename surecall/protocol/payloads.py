"""The JSON that a service in any language exchanges with a run."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, model_validator

Effect = Literal["read", "write", "dangerous"]
ErrorType = Literal[
    "invalid_arguments",
    "unknown_tool",
    "ungrounded",
    "permission",
    "rejected",
    "expired",
    "timeout",
    "rate_limited",
    "unavailable",
    "invalid_result",
    "failed",
    "outcome_unknown",
]
Outcome = Literal["ok"] | ErrorType
State = Literal["routing", "thinking", "running_tools", "awaiting_decision", "idle", "done"]
RunStatus = Literal["completed", "limit_reached", "cancelled"]
PendingKind = Literal["approval", "unknown_outcome"]
Verdict = Literal["approve", "reject", "happened", "not_happened"]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]
Roles = Annotated[list[Name], Field(max_length=256)]


class Incoming(BaseModel):
    """What a client sends. A misspelt field is refused: ignoring `readonly` or `argument` would do harm."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        """Clients in other languages send null for a field that was never set."""
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class Caller(Incoming):
    user: Annotated[str, StringConstraints(strip_whitespace=True, max_length=256)] = ""
    roles: Roles = []


class Say(Incoming):
    message: str = Field(pattern=r"\S")
    tool_choice: Name = "auto"


class RunRequest(Caller, Say):
    """Starts `AgentRun`."""

    keep_open: bool = False
    read_only: bool = False
    undo_on_failure: bool = False
    stream: bool = False


class ToolRequest(Caller):
    """Starts `ToolRun`."""

    tool: Name
    arguments: dict[str, Any] = {}


class UndoRequest(Caller):
    """Starts `UndoRun`."""

    run: Name  # its workflow id, or the `run_id` of its result


class Decision(Incoming):
    call_id: Name
    verdict: Verdict
    by: Name
    roles: Roles = []
    reason: str = ""
    arguments: dict[str, Any] | None = None
    digest: Annotated[str, StringConstraints(max_length=256)] = ""


class DecisionReply(BaseModel):
    accepted: bool
    reason: str = ""


class Pending(BaseModel):
    call_id: str
    kind: PendingKind
    tool: str
    arguments: dict[str, Any]
    digest: str
    digest_required: bool = False
    workflow_id: str = ""
    approvers: list[str] = []
    quorum: int = 1
    votes: list[str] = []
    expires_at: datetime | None = None
    detail: str = ""


class Status(BaseModel):
    state: State
    pending: list[Pending]
    turns: int = 0  # answered so far
    answer: str = ""  # of the last of them


class CallRecord(BaseModel):
    call_id: str
    tool: str
    arguments: dict[str, Any]
    outcome: Outcome
    effect: Effect | None = None  # None for a name that is no tool
    error: str = ""

    @property
    def is_failed_write(self) -> bool:
        return self.outcome != "ok" and self.effect in ("write", "dangerous")


class Usage(BaseModel):
    steps: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def add(self, other: "Usage") -> None:
        self.steps += other.steps
        self.tool_calls += other.tool_calls
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens


class Seal(BaseModel):
    """The audit chain's length and last hash when the run ended."""

    records: int
    hash: str


class RunReport(BaseModel):
    """What a run did. A run that fails carries this in its failure's details."""

    calls: list[CallRecord]
    usage: Usage
    failed_writes: list[CallRecord] = []  # failed, refused or unknown, whatever the answer claims
    calls_omitted: int = 0
    not_undone: list[CallRecord] = []
    run_id: str = ""  # the handle to every call and the whole answer, in the audit
    seal: Seal | None = None


class RunResult(RunReport):
    status: RunStatus
    answer: str
    output: Any = None


def explain(error: ValidationError) -> str:
    """Each field and the rule it broke, without the values, which may be secret."""
    problems = [
        f"{'.'.join(map(str, item['loc'])) or 'the value'}: {item['msg'].removeprefix('Value error, ')}"
        for item in error.errors(include_url=False, include_input=False)[:10]
    ]
    return "; ".join(problems)


class Waiting(Pending):
    """A pending call with all that a person needs to decide it. Its arguments are whole, with secrets masked."""

    run_id: str
    agent: str
    user: str
    request: str
    origins: dict[str, str] = {}  # where each grounded value came from
    parameters: dict[str, Any] = {}  # the tool's JSON Schema
