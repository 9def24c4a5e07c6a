"""Starting runs and talking to them in a person's name: one set of rules for the chat page and the API."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import HTTPException
from pydantic import BaseModel, Field
from sqlalchemy import Connection
from temporalio.client import WorkflowExecutionDescription

from surecall._utils.text import digest, fold, request_marks
from surecall.admin.requests import first_request
from surecall.client import Client, Run
from surecall.client.requests import payload
from surecall.console import controls
from surecall.console.access import Visit, has_role, readable_run
from surecall.console.cards import Card, card_of
from surecall.console.deciding import NOT_FOUND
from surecall.protocol.errors import IdConflict
from surecall.protocol.payloads import RunRequest, SaySignal
from surecall.store import audit, earlier_runs, executions, inbox, runs
from surecall.store.accounts import Person
from surecall.store.audit import Record
from surecall.store.recipients import ADMIN
from surecall.store.runs import StoredRun
from surecall.store.timeline import calls_in, kind_of_run

NOT_OPEN = "This agent is not open to chat. Its operator can name it in SURECALL_CONSOLE_AGENTS."
NOT_YOUR_RUN = "Only the person who started a run can talk to it."
ID_TAKEN = "You have already used this id for another request."
NOT_LISTENING = "This run asks no such question, and takes no further message."
SERVICE = "service"  # the role of an account whose word on a run's `context` is trusted

ChosenId = Annotated[str, Field(pattern=r"^[\w.:-]{1,100}$")]


class Progress(BaseModel):
    """Where a run stands. It needs no worker."""

    id: str = Field(description="The workflow id.")
    run_id: str
    agent: str
    state: Literal["queued", "working", "waiting", "idle", "ended"] = Field(
        description="queued until a worker takes it; waiting while a call is pending; idle between turns."
    )
    status: str | None = Field(description="Once it has ended: completed, limit_reached, cancelled, failed or gone.")
    turns: int = Field(description="Answered so far.")
    answer: str = Field(description="Of the last of them.")
    pending: list[Card]


@dataclass(frozen=True)
class Conversation:
    """A run that a person may read. Until a worker has taken it, only Temporal knows of it."""

    visit: Visit
    id: str
    run_id: str
    agent: str
    stored: StoredRun | None
    execution: WorkflowExecutionDescription | None

    @property
    def is_open(self) -> bool:
        return executions.is_running(self.execution)

    @property
    def is_own(self) -> bool:
        run = self.stored
        return run is None or (run.id == run.root_id and self.visit.person.is_user(run.user, run.tenant))

    @property
    def run(self) -> Run:
        return Run(self.visit.site.temporal, self.execution.id if self.execution else self.id)

    async def again(self) -> "Conversation":
        return await find(self.visit, self.stored.id if self.stored else self.id)

    def waiting(self, connection: Connection) -> list[Card]:
        """With the calls of its child agents."""
        members = (runs.family(connection, self.run_id) or [self.stored]) if self.stored and self.is_open else []
        calls = (call for member in members for call in inbox.of_run(connection, member.id))
        return [card_of(connection, self.visit.person, call) for call in calls]

    async def progress(self, records: Sequence[Record] | None = None) -> Progress:
        store, run = self.visit.store, self.stored
        records = await store.read(audit.records, self.run_id) if records is None else records
        answers = [str(each.data.get("answer")) for each in records if each.kind == "answered"]
        asked = sum(each.kind == "message" and not each.call_id for each in records)
        pending = await store.read(self.waiting)
        is_idle = 0 < asked == len(answers)
        if kind_of_run(records) == "session":
            is_idle = all(call.outcome for call in calls_in(records))
        state: Any = "waiting" if pending else "idle" if is_idle else "working"
        return Progress(
            id=self.id,
            run_id=self.run_id,
            agent=self.agent,
            state="ended" if not self.is_open else state if run else "queued",
            status=None if self.is_open else run.status if run and run.status != "open" else "gone",
            turns=len(answers),
            answer=answers[-1] if answers else "",
            pending=pending,
        )

    def require_own(self) -> None:
        """A user's words can ground a value, so nobody may speak in another's run."""
        if not self.is_own:
            raise HTTPException(403, NOT_YOUR_RUN)
        _require_open(self.visit, self.agent)

    async def say(self, say: SaySignal) -> None:
        """The run would drop a message that it cannot use, and only its audit would tell."""
        self.require_own()
        if not self.is_open:
            raise HTTPException(409, controls.HAS_ENDED)
        questions = [call.call_id for call in await self.visit.store.read(self.waiting) if call.kind == "question"]
        if not (say.call_id in questions if say.call_id else questions or await self._takes_messages()):
            raise HTTPException(409, NOT_LISTENING)
        await self.run.say(**dict(say))

    async def _takes_messages(self) -> bool:
        """After a continue-as-new or a resume, the request is out of sight, and the run itself decides."""
        kind, request = await first_request(self.visit.site.temporal, self.run.id)
        records = await self.visit.store.read(audit.records, self.run_id)
        is_closed = any(each.kind == "signal" and each.data.get("name") == "close" for each in records)
        stays_open = "message" not in request or bool(request.get("keep_open"))
        return kind not in ("ToolRun", "ToolSession") and not is_closed and stays_open

    async def cancel(self) -> None:
        if not has_role(self.visit.person, ADMIN):
            self.require_own()
        if self.stored:
            await controls.cancel(self.visit, self.stored)
        elif self.is_open:
            await self.run.cancel()
        else:
            raise HTTPException(409, controls.HAS_ENDED)


def workflow_id(person: Person, chosen: str) -> str:
    """Each person has ids of their own, so nobody can take or probe for another's."""
    suffix = f"~{digest(person.tenant, fold(person.name))[:16]}"
    return chosen.removesuffix(suffix) + suffix


async def find(visit: Visit, name: str) -> Conversation:
    """By the id that the person chose, by workflow id, or by run id."""
    temporal, own = visit.site.temporal, workflow_id(visit.person, name)
    run = await visit.store.read(readable_run, visit.person, own)
    queued = None if run or not re.fullmatch(r"[\w.:~-]{1,120}", own) else await executions.describe(temporal, own)
    if queued:
        return Conversation(visit, own, queued.raw_info.first_run_id or queued.run_id, queued.task_queue, None, queued)
    if (run := run or await visit.store.read(readable_run, visit.person, name)) is None:
        raise HTTPException(404, NOT_FOUND)
    execution = await executions.last_execution(temporal, *run.execution)
    if run.status == "open" and not executions.is_running(execution):  # it may have ended between the two looks
        run = await visit.store.read(runs.get, run.id)
    return Conversation(visit, run.workflow_id, run.id, run.agent, run, execution)


async def start(visit: Visit, agent: str, chosen: str, message: str, **options: Any) -> Conversation:
    """Its user, roles and tenant are the login's. Asked again with the same id, it gives the same run."""
    _require_open(visit, agent)
    if options.get("context"):
        visit.require(SERVICE)
    person, temporal, id = visit.person, visit.site.temporal, workflow_id(visit.person, chosen)
    who: dict[str, Any] = {"user": person.name, "roles": person.roles, "tenant": person.tenant}
    marks = request_marks(json.loads(payload(RunRequest, message=message, **options).payload.data))
    first = await visit.store.read(runs.latest_of_workflow, id)
    is_same = await visit.store.read(earlier_runs.is_same_request, first, marks) if first else None
    if first and (is_same is False or first.agent != agent):
        raise HTTPException(409, ID_TAKEN)
    try:
        if not is_same:  # else Temporal may have forgotten the id, and would start a workflow
            await Client(temporal, agent).start(message, id=id, stream=True, **who, **options)
    except IdConflict:
        raise HTTPException(409, ID_TAKEN) from None
    return await find(visit, id)


def _require_open(visit: Visit, agent: str) -> None:
    if agent not in visit.site.settings.console_agents:
        raise HTTPException(403, NOT_OPEN)
