"""Helpers for testing an agent without a real model."""

import asyncio
import contextlib
import json
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from pydantic_core import to_jsonable_python
from temporalio.client import Client as Temporal

from surecall.agent import Agent
from surecall.client import Run
from surecall.local.temporal import DevServer
from surecall.models.types import AssistantMessage, Model, ModelError, ModelRequest, Reply, ToolCall
from surecall.protocol.payloads import Pending, Verdict
from surecall.testing.processes import supervise
from surecall.testing.serving import TestClient, serve_on

__all__ = ["ScriptedModel", "TestClient", "approve", "call", "reject", "serve", "supervise"]

Turn: TypeAlias = "str | ToolCall | Sequence[ToolCall] | Reply | ModelError | Callable[[ModelRequest], Turn]"

_LOOKS_PAST_OTHER_WAITS = 100


@contextlib.asynccontextmanager
async def serve(agent: Agent) -> AsyncIterator[TestClient]:
    """Serves an agent on a temporary Temporal dev server and store, which are removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="surecall-") as folder:
        async with (
            DevServer(Path(folder), ui=False) as server,
            serve_on(await Temporal.connect(server.address), agent) as client,
        ):
            yield client


async def approve(run: Run, *, by: str = "", arguments: Mapping[str, Any] | None = None) -> Pending:
    """Waits for the run's next call that needs approval, approves it as someone who may, and returns it."""
    return await _decide(run, "approve", by, arguments=arguments)


async def reject(run: Run, *, by: str = "", reason: str = "") -> Pending:
    """Waits for the run's next call that needs approval, rejects it as someone who may, and returns it."""
    return await _decide(run, "reject", by, reason=reason)


async def _next_approval(run: Run, verdict: Verdict) -> Pending:
    """Waits for a call that needs approval. If only other kinds of call wait, it gives up after about 10 seconds."""
    for _ in range(_LOOKS_PAST_OTHER_WAITS):
        if await run.next_pending() is None:
            raise AssertionError(f"The run ended, and no call waited for someone to {verdict} it.")
        pending = (await run.status()).pending
        if item := next((each for each in pending if each.kind == "approval"), None):
            return item
        await asyncio.sleep(0.1)
    raise AssertionError(f"No call waits for someone to {verdict} it, only: {[(w.tool, w.kind) for w in pending]}")


async def _decide(run: Run, verdict: Verdict, by: str, **more: Any) -> Pending:
    item = await _next_approval(run, verdict)
    by = by or item.confirmer or f"approver-{len(item.votes) + 1}"
    reply = await run.decide(item.call_id, verdict, by=by, roles=item.approvers, digest=item.digest, wait=60, **more)
    if not reply.accepted:
        raise AssertionError(f"The decision on {item.tool} is {reply.state}: {reply.reason}")
    return item


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A tool call for a `ScriptedModel` to propose."""
    return ToolCall("", tool, json.dumps(arguments, ensure_ascii=False, default=to_jsonable_python))


class ScriptedModel(Model):
    """Plays its turns in order, one for each request, and refuses any request after the last.

    A turn is an answer, a `call(...)`, a list of calls, a `Reply`, a `ModelError` to raise, or a function that takes
    the request and returns one of these.
    """

    name = "scripted"

    def __init__(self, *turns: Turn) -> None:
        self.requests: list[ModelRequest] = []
        self._turns = turns
        self._broken: Exception | None = None

    async def complete(self, request: ModelRequest) -> Reply:
        self.requests.append(replace(request, messages=tuple(request.messages)))
        number = len(self.requests)
        if number > len(self._turns):
            raise ModelError(f"ScriptedModel got a surplus request: {self._count()}.", "permanent")
        try:
            reply = _play(self._turns[number - 1], request, number)
        except ModelError:
            raise
        except Exception as error:
            self._broken = self._broken or error
            raise ModelError(f"Turn {number} of the ScriptedModel raised {error!r}", "permanent") from error
        if request.on_text:
            for word in re.findall(r"\S+\s*|\s+", reply.message.text):
                await request.on_text(word)
        return reply

    def assert_finished(self) -> None:
        """Fails unless every turn was played, none of them broke, and nothing more was asked."""
        if self._broken:
            raise AssertionError(f"A turn of the ScriptedModel raised {self._broken!r}") from self._broken
        if len(self.requests) != len(self._turns):
            problem = "has unused turns" if len(self.requests) < len(self._turns) else "got a surplus request"
            raise AssertionError(f"ScriptedModel {problem}: {self._count()}.")

    def _count(self) -> str:
        return f"{len(self._turns)} scripted, {len(self.requests)} asked for"


def _play(turn: Turn, request: ModelRequest, number: int) -> Reply:
    match turn:
        case ModelError():
            raise turn
        case Reply():
            return turn
        case str():
            return Reply(AssistantMessage(turn))
        case ToolCall():
            return _play([turn], request, number)
        case [*calls] if all(isinstance(each, ToolCall) for each in calls):
            numbered = (replace(each, id=each.id or f"call_{number}_{place}") for place, each in enumerate(calls, 1))
            return Reply(AssistantMessage("", tuple(numbered)))
        case _ if callable(turn):
            return _play(turn(request), request, number)
    raise TypeError(f"a turn is a str, a call(...), a list of calls, a Reply, a ModelError or a function, not {turn!r}")
