"""Runs as the console's people reach them. Its store tells more than Temporal does, also of other people's runs."""

import asyncio
import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fastapi import HTTPException
from pydantic import Field
from sqlalchemy import Connection

from surecall._utils.text import request_marks
from surecall.activities.first_results import result_of
from surecall.client import RunFailed
from surecall.client.requests import payload
from surecall.console import controls
from surecall.console.access import SignedIn, Visit, has_role, readable_run
from surecall.console.cards import Card, card_of
from surecall.protocol.payloads import RunReport, RunRequest, RunStatus
from surecall.store import audit, earlier_runs, executions, inbox, result_parts, runs
from surecall.store.audit import Record
from surecall.store.recipients import ADMIN
from surecall.store.runs import StoredRun
from surecall.store.timeline import calls_in, kind_of_run, turns
from surecall.web import conversations as web
from surecall.web.conversations import ID_TAKEN, Standing, User
from surecall.web.errors import HAS_ENDED, NOT_FOUND
from surecall.workflows.first_result import AlreadyRun
from surecall.workflows.result import for_hooks

NOT_OPEN = "This agent is not open to chat. Its operator can name it in SURECALL_CONSOLE_AGENTS."
NOT_YOUR_RUN = "Only the person who started a run can talk to it."
NO_HISTORY = "This run recorded no end, and Temporal no longer has it. Its page and its events are still here."
SERVICE = "service"  # the role of an account whose word on a run's `context` is trusted

_OUTPUT_SECONDS = 15  # a very large output is read through a worker


class Progress(Standing):
    """Where a run stands. It needs no worker."""

    turns: int = Field(description="Answered so far.")
    answer: str = Field(description="Of the last of them.")
    pending: list[Card]


class Ending(RunReport):
    """For a run that failed, the answer is the cause."""

    status: RunStatus | Literal["failed"]
    answer: str
    output: Any = None


@dataclass(frozen=True)
class Caller(web.Caller):
    visit: Visit = field(kw_only=True)

    def require_agent(self, agent: str) -> None:
        if agent not in self.agents:
            raise HTTPException(403, NOT_OPEN)

    async def may_start(self, agent: str, id: str, message: str, options: dict[str, Any]) -> bool:
        if options.get("context"):
            self.visit.require(SERVICE)
        marks = request_marks(json.loads(payload(RunRequest, message=message, **options).payload.data))
        first = await self.visit.store.read(runs.latest_of_workflow, id)
        is_same = await self.visit.store.read(earlier_runs.is_same_request, first, marks) if first else None
        if first and (is_same is False or first.agent != agent):
            raise HTTPException(409, ID_TAKEN)
        return not is_same  # Temporal may have forgotten the id, and would start a workflow

    async def find(self, name: str) -> "Conversation":
        """Also by run id, and also another's run that the person may read."""
        visit, own = self.visit, self.workflow_id(name)
        run = await visit.store.read(readable_run, visit.person, own)
        if queued := None if run else await self.describe(own):
            return Conversation(self, own, web.run_id_of(queued), queued.task_queue, queued, visit, None)
        if (run := run or await visit.store.read(readable_run, visit.person, name)) is None:
            raise HTTPException(404, NOT_FOUND)
        execution = await executions.last_execution(self.temporal, *run.execution)
        if run.status == "open" and not executions.is_running(execution):  # it may have ended between the two looks
            run = await visit.store.read(runs.get, run.id)
        return Conversation(self, run.workflow_id, run.id, run.agent, execution, visit, run)


async def caller_of(visit: SignedIn) -> Caller:
    person, site = visit.person, visit.site
    user = User(name=person.name, roles=person.roles, tenant=person.tenant)
    return Caller(site.temporal, site.settings.console_agents, user, person.purpose == "person", visit=visit)


async def find(visit: Visit, name: str) -> "Conversation":
    return await (await caller_of(visit)).find(name)


async def start(visit: Visit, agent: str, chosen: str, message: str, **options: Any) -> web.Conversation:
    return await (await caller_of(visit)).start(agent, chosen, message, **options)


@dataclass(frozen=True)
class Conversation(web.Conversation):
    """A run that a person may read. Until a worker has taken it, only Temporal knows of it."""

    visit: Visit
    stored: StoredRun | None

    @property
    def is_own(self) -> bool:
        run = self.stored
        return run is None or (run.id == run.root_id and self.visit.person.is_user(run.user, run.tenant))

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
        pending, standing = await store.read(self.waiting), turns(records)
        answers, is_idle = standing.answers, bool(records) and standing.is_idle
        if kind_of_run(records) != "agent":
            is_idle = kind_of_run(records) == "session" and all(call.outcome for call in calls_in(records))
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
        self.caller.require_agent(self.agent)

    async def result(self, wait: float) -> Ending | None:
        own = self.execution
        latest = own and await executions.describe(self.caller.temporal, own.id)
        if not own or not latest or latest.raw_info.first_run_id != own.raw_info.first_run_id:  # the id was used again
            if self.stored is None or self.stored.status == "open":
                raise HTTPException(409, NO_HISTORY)
            return await self.visit.store.read(_from_store, self.stored)
        with contextlib.suppress(TimeoutError):
            try:
                return Ending(
                    **dict(await asyncio.wait_for(self.run.wait(), wait if self.is_open else _OUTPUT_SECONDS))
                )
            except RunFailed as failure:
                if failure.report is None:  # it was terminated, and an empty list of writes would be a guess
                    raise
                return Ending(**dict(failure.report), status="failed", answer=str(failure))
        return None

    async def cancel(self) -> None:
        if not has_role(self.visit.person, ADMIN):
            self.require_own()
        if self.stored:
            await controls.cancel(self.visit, self.stored)
        elif self.is_open:
            await self.run.cancel()
        else:
            raise HTTPException(409, HAS_ENDED)


def _from_store(connection: Connection, run: StoredRun) -> Ending:
    first = AlreadyRun(result_of(connection, run))
    state, ended = first.state, for_hooks(first.state, first.ending, run.workflow_id, run.agent)
    whole = state.output_handle and result_parts.whole(connection, run.id, state.output_handle)
    return Ending(**dict(ended), output=json.loads(whole) if whole else state.output)
