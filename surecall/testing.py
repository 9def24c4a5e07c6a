"""Aids for testing an agent with no provider."""

import contextlib
import json
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from pydantic_core import to_jsonable_python

from surecall.models.types import AssistantMessage, Model, ModelError, ModelRequest, Reply, ToolCall

if TYPE_CHECKING:
    from surecall.agent import Agent
    from surecall.client import Client

__all__ = ["ScriptedModel", "call", "serve"]

Turn: TypeAlias = "str | ToolCall | Sequence[ToolCall] | Reply | ModelError | Callable[[ModelRequest], Turn]"


@contextlib.asynccontextmanager
async def serve(agent: "Agent") -> AsyncIterator["Client"]:
    """Serves an agent on a real Temporal dev server and a store of their own, both gone afterwards."""
    from temporalio.client import Client as Temporal

    from surecall.client import Client
    from surecall.local.temporal import DevServer
    from surecall.worker import Worker

    with tempfile.TemporaryDirectory(prefix="surecall-") as folder:
        async with DevServer(Path(folder), ui=False) as server:
            temporal = await Temporal.connect(server.address)
            async with Worker(temporal, agent, database_url=f"sqlite:///{folder}/surecall.db"):
                yield Client(temporal, agent.name)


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
