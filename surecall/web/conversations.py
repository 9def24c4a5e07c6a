"""Starting runs and talking to them in a user's name. The console adds what only its store knows."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field
from temporalio.client import Client as Temporal
from temporalio.client import WorkflowExecutionDescription, WorkflowFailureError

from surecall._utils.text import digest, fold, id_key
from surecall.admin.requests import first_request
from surecall.client import Client, Run
from surecall.client.run import ANSWER_WITHIN, NoWorker
from surecall.protocol.errors import IdConflict
from surecall.protocol.payloads import DecisionReply, Incoming, Name, Roles, SaySignal, Tenant
from surecall.protocol.reasons import Reason, reason
from surecall.protocol.updates import Update, View
from surecall.store import executions
from surecall.web.errors import HAS_ENDED, NOT_FOUND

ID_TAKEN = "You have already used this id for another request."
NOT_LISTENING = "This run asks no such question, and takes no further message."
ROLES_LOST = "This conversation began with a role that you no longer have. Start a new one."

ChosenId = Annotated[str, Field(pattern=r"^[\w.:-]{1,100}$")]

_QUICK = timedelta(seconds=3)  # for a look at a run that must not hold up the request
_MOST_RESUMES = 10
_NOT_FOR_CUSTOMERS = ("context", "dry_run", "undo_on_failure")
# Other refusals may name a role, a limit or an earlier result.
_FIT_TO_TELL = (
    *("not_waiting", "decision_too_late", "digest_changed", "digest_required", "facts_changed", "run_stopping"),
    *("already_started", "already_voted", "was_withdrawn", "edit_without_approval", "run_gone"),
)


class User(BaseModel):
    """Who is signed in. Tools trust all of it, so take none of it from the request's own words."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: Name
    roles: Roles = []
    tenant: Tenant = ""
    context: dict[str, Any] = {}


class OwnChoice(Incoming):
    """What a user says to a call of their own."""

    verdict: Literal["approve", "reject"] = Field(description="reject also takes back a call that waits for others.")
    digest: str = Field(default="", max_length=256, description="Of the confirmation as the user saw it.")
    reason: str = Field(default="", max_length=2000)
    arguments: dict[str, Any] | None = Field(default=None, description="An edit: replaces the whole input.")
    id: str = Field(default="", max_length=64, description="Decisions with one id count as one.")


class Standing(BaseModel):
    id: str = Field(description="The workflow id.")
    run_id: str
    agent: str
    state: Literal["queued", "working", "waiting", "idle", "ended"] = Field(
        description="queued until a worker takes it; waiting while a call is pending; idle between turns."
    )
    status: str | None = Field(description="Once it has ended: completed, limit_reached, cancelled, failed or gone.")


class Progress(Standing):
    """Where a run stands, for its own user. The fields below are null while no worker answers."""

    turns: int | None = Field(default=None, description="Answered so far.")
    answer: str | None = Field(default=None, description="Of the last of them.")
    pending: list[Update] | None = Field(default=None, description="What the user is asked.")
    writes: list[Update] | None = None


@dataclass(frozen=True)
class Caller:
    """One request of someone who is signed in."""

    temporal: Temporal
    agents: Sequence[str]
    user: User
    may_decide: bool = True  # an agent that acts in a person's name may not

    def workflow_id(self, chosen: str) -> str:
        return workflow_id(self.user, chosen)

    def require_agent(self, agent: str) -> None:
        if agent not in self.agents:
            raise HTTPException(403, "This agent is not open to chat.")

    async def may_start(self, agent: str, id: str, message: str, options: dict[str, Any]) -> bool:
        """Raises if the request is refused, and returns False if it is known to have its run already."""
        if refused := [name for name in _NOT_FOR_CUSTOMERS if options.get(name)]:
            raise HTTPException(403, f"{refused[0]} cannot be given here.")
        return True

    async def start(self, agent: str, chosen: str, message: str, **options: Any) -> "Conversation":
        """Asked again with the same id, it gives the same run."""
        self.require_agent(agent)
        user, id = self.user, self.workflow_id(chosen)
        if not await self.may_start(agent, id, message, options):
            return await self.find(id)
        options |= {"user": user.name, "roles": user.roles, "tenant": user.tenant, "stream": True}
        options["context"] = options.get("context") or user.context
        try:
            await Client(self.temporal, agent).start(message, id=id, **options)
        except IdConflict:
            raise HTTPException(409, ID_TAKEN) from None
        return await self.find(id)

    async def find(self, name: str) -> "Conversation":
        """By the id that the user chose, or by workflow id."""
        if found := await self.own(self.workflow_id(name)) or await self.own(name):
            return found
        raise HTTPException(404, NOT_FOUND)

    async def own(self, id: str) -> "Conversation | None":
        """The latest run of a workflow id, if it is this user's own conversation with an agent that is open."""
        if not (execution := await self.describe(id)) or execution.parent_id or execution.task_queue not in self.agents:
            return None
        kind, request = await first_request(self.temporal, id)
        # A thread resumes itself under its own id, and in its user's name.
        name = request.get("by") if kind == "ResumeRun" and id == self.workflow_id(id) else None
        is_own = (request.get("user", name), request.get("tenant") or "") == (self.user.name, self.user.tenant)
        if not is_own or kind not in ("AgentRun", "ResumeRun"):
            return None
        return Conversation(self, id, run_id_of(execution), execution.task_queue, await self._resumed(execution))

    async def describe(self, id: str) -> WorkflowExecutionDescription | None:
        return await executions.describe(self.temporal, id) if id.isprintable() and len(id) <= 200 else None

    async def _resumed(self, execution: WorkflowExecutionDescription) -> WorkflowExecutionDescription:
        """Staff resume a run under another id."""
        names = [execution.id, run_id_of(execution)]
        for _ in range(_MOST_RESUMES):
            if execution.close_time is None:
                break
            found = [await executions.describe(self.temporal, f"resume-{name}") for name in names]
            later = (it for it in found if it and it.workflow_type == "ResumeRun")
            if not (sequel := next((it for it in later if it.start_time > execution.start_time), None)):
                break
            execution, names = sequel, [*names, sequel.id]
        return execution


def workflow_id(person: Any, chosen: str) -> str:
    """Each person has ids of their own, so nobody can take or probe for another's."""
    suffix = f"~{digest(person.tenant, fold(person.name))[:16]}"
    return chosen.removesuffix(suffix) + suffix


def run_id_of(execution: WorkflowExecutionDescription) -> str:
    return execution.raw_info.first_run_id or execution.run_id


@dataclass(frozen=True)
class Conversation:
    caller: Caller
    id: str
    run_id: str
    agent: str
    execution: WorkflowExecutionDescription | None

    @property
    def is_open(self) -> bool:
        return executions.is_running(self.execution)

    @property
    def run(self) -> Run:
        return Run(self.caller.temporal, self.execution.id if self.execution else self.id)

    def require_own(self) -> None:
        """A user finds no other."""

    def require_open(self) -> None:
        self.require_own()
        if not self.is_open:
            raise HTTPException(409, HAS_ENDED)

    async def view(self, within: timedelta = _QUICK) -> View | None:
        """Returns None while no worker answers."""
        with contextlib.suppress(NoWorker):
            return await self.run._view(within)
        return None

    async def progress(self) -> Standing:
        view = await self.view(_QUICK if self.is_open else ANSWER_WITHIN)
        now = replace(self, execution=await executions.describe(self.caller.temporal, self.run.id))
        state: Any = "ended" if not now.is_open else "queued"
        progress = Progress(id=self.id, run_id=self.run_id, agent=self.agent, state=state, status=None)
        if view is None:
            return progress
        if self.is_open and not now.is_open and not view.status:  # it has ended since the view was taken
            return await now.progress()
        answers = view.of_kind("answer")
        progress.turns, progress.answer = view.turns, view.ending or (answers[-1].text if answers else "")
        progress.pending, progress.writes = view.of_kind("confirmation", "question"), view.of_kind("write")
        if now.is_open:
            is_waiting = progress.pending or any(each.state == "waiting" for each in progress.writes)
            progress.state = "waiting" if is_waiting else view.state
        else:
            progress.status = view.status or "gone"
        return progress

    async def result(self, wait: float) -> BaseModel | None:
        """Returns None if the run is still open after `wait` seconds."""
        return await (await self.caller.find(self.id)).progress() if await self.has_ended_within(wait) else None

    async def has_ended_within(self, seconds: float) -> bool:
        try:
            if self.execution and self.is_open:
                handle = self.caller.temporal.get_workflow_handle(self.run.id, run_id=self.execution.run_id)
                await asyncio.wait_for(handle.result(), seconds)
        except TimeoutError:
            return False
        except WorkflowFailureError:
            pass
        return True

    async def say(self, say: SaySignal) -> None:
        """The run would drop a message that it cannot use, and only its audit would tell."""
        self.require_own()
        view = await self.view() if self.execution and (self.is_open or say.id) else None
        if view and id_key(say.id) in view.said and not say.attempt:
            return
        self.require_open()
        if view and view.run_id:
            questions = [each.call_id for each in view.of_kind("question")]
            is_heard, roles = say.call_id in questions if say.call_id else bool(questions) or view.listens, view.roles
        else:  # the run itself decides what its request does not tell
            kind, request = await first_request(self.caller.temporal, self.run.id)
            stays_open = kind in ("AgentRun", "ResumeRun") and request.get("keep_open", "message" not in request)
            is_heard, roles = bool(say.call_id or stays_open), request.get("roles") or []
        if not is_heard:
            raise HTTPException(409, NOT_LISTENING)
        if self.has_lost(roles):
            raise HTTPException(409, ROLES_LOST)
        await self.run._say(**dict(say))

    def has_lost(self, roles: Sequence[str]) -> bool:
        """A run keeps the roles that it began with."""
        return not {*map(fold, roles)} <= {*map(fold, self.caller.user.roles)}

    async def decide(self, call_id: str, choice: OwnChoice, wait: float = 15) -> DecisionReply:
        """It carries no role, so it is never an approver's vote."""
        self.require_own()
        user = self.caller.user
        if not self.caller.may_decide:
            raise HTTPException(403, "This token belongs to an agent, which decides no call.")
        if choice.verdict == "approve" and not choice.digest:
            raise HTTPException(422, "digest: give that of the confirmation")
        reply = await self.run.decide(call_id, by=user.name, tenant=user.tenant, wait=wait, **dict(choice))
        return DecisionReply.refused(_fit_to_tell(reply.cause)) if reply.state == "refused" else reply

    async def stop(self) -> None:
        self.require_open()
        if (view := await self.view()) and view.run_id and not view.listens:
            raise HTTPException(409, "Only a turn of an open conversation can be stopped. Cancel this run instead.")
        await self.run.stop()

    async def close(self) -> None:
        self.require_open()
        await self.run.close()

    async def cancel(self) -> None:
        self.require_open()
        await self.run.cancel()


def _fit_to_tell(cause: Reason | None) -> Reason:
    parts = list(cause.parts()) if cause else []
    if edit := next((each for each in parts if each.code == "edit_refused"), None):
        is_malformed = edit.values["outcome"] == "invalid_arguments"
        return edit if is_malformed else reason("edit_not_possible")
    return cause if cause and cause.code in _FIT_TO_TELL else reason("not_yours_to_decide")
