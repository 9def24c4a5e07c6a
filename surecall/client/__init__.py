"""A thin, typed way to start and steer runs. It adds nothing that a plain Temporal client cannot do."""

import asyncio
import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

import temporalio.client
from pydantic_core import to_jsonable_python
from temporalio.common import RawValue
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from surecall._utils.text import digest
from surecall.client import batches
from surecall.client.ledger import Writes, forget, read_writes
from surecall.client.requests import payload, start
from surecall.client.run import Attachments, Run, RunFailed
from surecall.client.session import Session
from surecall.codec.connection import with_codec
from surecall.protocol.errors import SurecallError
from surecall.protocol.ledger import Erasure
from surecall.protocol.packing import fair_share
from surecall.protocol.payloads import (
    BatchRequest,
    Completion,
    CompletionReply,
    MoreItems,
    ResumeRequest,
    RunRequest,
    ToolRequest,
    UndoRequest,
)
from surecall.protocol.sessions import SessionRequest

if TYPE_CHECKING:
    from surecall.tools.options import Approval

__all__ = ["Client", "Run", "RunFailed", "Session"]


class Client:
    _database_url: str | None = None

    def __init__(self, temporal: temporalio.client.Client, agent: str) -> None:
        self._temporal, self._agent = with_codec(temporal), agent

    async def start(
        self,
        message: str,
        *,
        id: str | None = None,
        user: str = "",
        roles: Sequence[str] = (),
        keep_open: bool = False,
        tool_choice: str = "auto",
        read_only: bool = False,
        undo_on_failure: bool = False,
        stream: bool = False,
        tenant: str = "",
        context: Mapping[str, Any] | None = None,
        history: Sequence[Mapping[str, str]] = (),
        attachments: Attachments = (),
        dry_run: bool = False,
    ) -> Run:
        """Starts a run. The same request under the same `id` gives the same run, and any other is an error."""
        who = {"user": user, "roles": roles, "tenant": tenant, "context": context, "dry_run": dry_run}
        flags = {"keep_open": keep_open, "read_only": read_only, "undo_on_failure": undo_on_failure, "stream": stream}
        said = {"message": message, "attachments": attachments, "history": history, "tool_choice": tool_choice}
        request = payload(RunRequest, **said, **who, **flags)
        return await self._start("AgentRun", request, id, message, tenant)

    async def call_tool(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        user: str = "",
        roles: Sequence[str] = (),
        tenant: str = "",
        context: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> Run:
        """Runs one tool with no model, and with all its guards. The result's `output` is what it returned."""
        who = {"user": user, "roles": roles, "tenant": tenant, "context": context, "dry_run": dry_run}
        request = payload(ToolRequest, tool=tool, arguments=to_jsonable_python(arguments), **who)
        return await self._start("ToolRun", request, id, tool, tenant)

    async def call_many(
        self,
        tool: str,
        items: Iterable[Mapping[str, Any]],
        *,
        id: str | None = None,
        approval: "Approval | Mapping[str, Any] | None" = None,
        user: str = "",
        roles: Sequence[str] = (),
        tenant: str = "",
        context: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> Run:
        """Calls one tool for each item, under one approval. The result's `counts` says how the items ended.

        `approval` is needed beside any that the items need themselves.
        """
        if approval is not None and not isinstance(approval, Mapping):
            approval = {**vars(approval), **approval.in_seconds()}
        parts = batches.in_parts(items)
        who = {"user": user, "roles": roles, "tenant": tenant, "context": context, "dry_run": dry_run}
        total, first = sum(map(len, parts.values())), parts.pop(0)
        rest = {"total": total, "digest": digest(list(parts.values()))} if parts else {}
        request = payload(BatchRequest, tool=tool, items=first, approval=approval, **rest, **who)
        more = {offset: payload(MoreItems, offset=offset, items=part) for offset, part in parts.items()}
        run = await self._start("BatchRun", request, id, f"{total:,} × {tool}", tenant)
        await batches.send_parts(self._temporal, run.id, more)
        return run

    async def session(
        self,
        id: str | None = None,
        *,
        user: str = "",
        roles: Sequence[str] = (),
        tenant: str = "",
        context: Mapping[str, Any] | None = None,
        read_only: bool = False,
        dry_run: bool = False,
        turnless: bool = False,
    ) -> Session:
        """Opens a session for a loop of your own, or joins the one that has this `id`."""
        who = {"user": user, "roles": roles, "tenant": tenant, "context": context, "dry_run": dry_run}
        request = payload(SessionRequest, **who, read_only=read_only, turnless=turnless)
        session = Session(self._temporal, self._agent, id or self._new_id(), request, tenant)
        await session.open()
        return session

    async def undo(
        self,
        id: str,
        *,
        user: str = "",
        roles: Sequence[str] = (),
        tenant: str = "",
        context: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> Run:
        """Takes back the writes of a run that has ended, from the last to the first.

        The run must be the `tenant`'s. The undo inherits its context.
        """
        request = payload(UndoRequest, run=id, user=user, roles=roles, tenant=tenant, context=context, dry_run=dry_run)
        return await self._start("UndoRun", request, f"undo-{id}", f"undo {id}", tenant or "")

    async def resume(self, id: str, *, tenant: str = "", by: str = "") -> Run:
        """Carries on a run that failed or reached a limit. Asked again, it gives the same run, unless that failed.

        For a batch, it runs the items that failed or never ran, and may be asked again once that has ended.
        """
        request, name = payload(ResumeRequest, run=id, tenant=tenant, by=by), f"resume-{id}"
        again = await batches.was_a_batch(self._temporal, name)
        await start(self._temporal, self._agent, "ResumeRun", request, name, f"resume {id}", tenant, again=again)
        return Run(self._temporal, name)

    async def complete(
        self, reference: str, result: Any = None, *, error: str = "", tenant: str = "", wait: float = 5
    ) -> CompletionReply:
        """Ends the call that returned `Deferred(reference)`. An `error` says that a write did not happen.

        Once this returns, Temporal holds the completion. Its state is `queued` if no worker took it within `wait`.
        """
        outcome = {"result": to_jsonable_python(result), "error": error}
        request = payload(Completion, reference=reference, tenant=tenant, **outcome)
        # Of two queued completions that agree, the first wins.
        id = f"complete-{digest(self._agent, tenant, reference.strip(), *(['error'] if error else []))}"
        try:
            handle = await self._temporal.start_workflow(
                "CompleteCall", request, id=id, task_queue=self._agent, priority=fair_share(tenant)
            )
        except WorkflowAlreadyStartedError:
            return CompletionReply(state="repeated")
        try:
            return CompletionReply.model_validate(await asyncio.wait_for(handle.result(), wait))
        except (TimeoutError, RPCError):
            return CompletionReply(state="queued")
        except temporalio.client.WorkflowFailureError as failure:
            raise SurecallError(f"the completion was not taken: {getattr(failure.cause, 'message', failure)}") from None

    def writes(
        self,
        *,
        since: str | date = "",
        until: str | date = "",
        tool: str = "",
        user: str = "",
        state: str = "",
        run: str = "",
        tenant: str = "",
        database_url: str | None = None,
    ) -> Writes:
        """The ledger's writes, oldest first, read from the store. A time with no zone is in UTC."""
        given = {"since": since, "until": until, "tool": tool, "user": user, "state": state, "run": run}
        return Writes(lambda: read_writes(tenant, database_url or self._database_url, **given))

    async def forget(
        self,
        *,
        user: str = "",
        mentioning: str = "",
        by: str = "",
        tenant: str = "",
        dry_run: bool = False,
        database_url: str | None = None,
    ) -> Erasure:
        """Erases the words of a user's ended runs, or of those that mention a text, from the store and Temporal."""
        return await forget(self._temporal, tenant, database_url or self._database_url, user, mentioning, by, dry_run)

    def run(self, id: str, *, tenant: str = "") -> Run:
        """Returns a run that was started earlier. Another tenant's behaves as if it did not exist."""
        return Run(self._temporal, id, tenant or "")

    async def _start(self, workflow: str, request: RawValue, id: str | None, title: str, tenant: str) -> Run:
        id = id or self._new_id()
        await start(self._temporal, self._agent, workflow, request, id, title, tenant)
        return Run(self._temporal, id)

    def _new_id(self) -> str:
        return f"{self._agent}-{uuid.uuid4().hex[:16]}"
