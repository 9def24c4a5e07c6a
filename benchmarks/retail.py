"""Replays recorded shop conversations through a real server, and lists each call that a guard refuses.

    python -m benchmarks.retail

The model's replies and the tools' results are the recorded ones. Writes wait for approval, and ids must be grounded.
"""

import asyncio
import json
import os
import sys
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import temporalio.client
import temporalio.service

from benchmarks.lab import ROOT, until
from benchmarks.report import Row, table, verdicts
from surecall import Agent, Client, Grounded, ProposedCall, Run, SurecallError, Tool, ToolContext, ToolError, Worker
from surecall.contract import CallRecord
from surecall.local.temporal import DevServer
from surecall.models.types import AssistantMessage, Reply, ToolCall
from surecall.protocol.payloads import Effect
from surecall.testing import ScriptedModel

Json = dict[str, Any]
DATA = Path(os.environ.get("SURECALL_DATA", ROOT.parent / "shared" / "data")) / "retail"
WRITES = ("cancel_", "exchange_", "modify_", "return_")
GROUNDED = ("_id", "_ids", "email")
INVENTED = "gift_card_0000000"
AT_ONCE = 4
TURN_SECONDS = 600


@dataclass
class Recording:
    id: str
    policy: str
    requests: list[str] = field(default_factory=list)
    replies: list[AssistantMessage] = field(default_factory=list)
    results: list[list[str]] = field(default_factory=list)  # of each reply's calls
    expected: list[Json] = field(default_factory=list)  # the calls that the task's authors wanted


def _lines(name: str) -> list[Json]:
    return [json.loads(line) for line in (DATA / name).read_text(encoding="utf-8").splitlines()]


def recordings() -> list[Recording]:
    return [_recording(each["id"], each["messages"], each["expected_actions"]) for each in _lines("trajectories.jsonl")]


def _recording(id: str, messages: list[Json], expected: list[Json]) -> Recording:
    policy = DATA / ("policy_tau2.md" if id.startswith("tau2") else "policy.md")
    recording = Recording(id, policy.read_text(encoding="utf-8"), expected=expected)
    if messages[-1]["role"] != "assistant":
        messages = [*messages, {"role": "assistant", "content": "The recording ends here."}]
    for message in messages:
        if message["role"] == "user":
            recording.requests.append(message["content"])
        elif message["role"] == "tool":
            recording.results[-1].append(message["content"] or "")
        elif message["role"] == "assistant" and recording.requests:  # a greeting answers nothing
            calls = (ToolCall(id=call["id"], **call["function"]) for call in message.get("tool_calls") or ())
            recording.replies.append(AssistantMessage(message["content"] or "", tuple(calls)))
            recording.results.append([])
    return recording


class Replay:
    """One conversation. Afterwards, `calls` has every call, and `ran` and `approved` have the ids of some."""

    policy: Callable[[ToolContext, ProposedCall], None] | None = None
    effect_of_writes: Effect = "dangerous"

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.model = ScriptedModel(*map(Reply, recording.replies))
        self.calls: list[CallRecord] = []
        self.answers: list[str] = []
        self.ran: list[str] = []
        self.approved: list[str] = []

    @property
    def refused(self) -> list[CallRecord]:
        return [call for call in self.calls if call.call_id not in self.ran]

    async def play(self, temporal: temporalio.client.Client, database_url: str) -> None:
        tools = [self._tool(**each["function"]) for each in _lines("tools.jsonl")]
        agent = Agent(
            name=f"retail-{uuid.uuid4().hex[:8]}",
            model=self.model,
            tools=tools,
            instructions=self.recording.policy,
            max_tools=len(tools),  # the recorded model saw them all
            policy=self.policy,
        )
        async with Worker(temporal, agent, database_url=database_url):
            # A tenant to each, since several conversations are about one order.
            await self.converse(Client(temporal, agent.name), tenant=agent.name)
        self.model.assert_finished()

    async def converse(self, client: Client, tenant: str) -> None:
        first, *later = self.recording.requests
        run = await client.start(first, user="customer", tenant=tenant, keep_open=True)
        for turn, request in enumerate([*later, None], 1):
            await self.see_through(run, turn)
            self.answers.append((await run.status()).answer)
            await (run.close() if request is None else run.say(request))
        self.calls = (await run.wait()).calls

    async def see_through(self, run: Run, turn: int) -> None:
        async def answered() -> bool:
            try:
                status = await run.status()
            except (SurecallError, temporalio.service.RPCError):  # a busy machine answers late
                return False
            for call in status.pending:
                if call.call_id not in self.approved:
                    self.approved.append(call.call_id)
                    await run.decide(call.call_id, "approve", by="customer")
            return status.turns == turn or status.state == "done"

        await until(answered, pause=0.2, seconds=TURN_SECONDS)

    def _tool(self, name: str, description: str, parameters: Json) -> Tool[..., Any]:
        async def recorded(ctx: ToolContext, arguments: Json) -> str:
            if name.startswith(WRITES) and self.effect_of_writes == "dangerous" and ctx.call_id not in self.approved:
                raise ToolError("This write was not approved.")
            self.ran.append(ctx.call_id)
            step = len(self.model.requests) - 1
            proposed = [(call.name, json.loads(call.arguments)) for call in self.recording.replies[step].calls]
            result = self.recording.results[step][proposed.index((name, arguments))]
            if result.startswith("Error"):
                raise ToolError(result)
            return result

        return Tool.from_schema(
            recorded,
            name=name,
            description=description,
            parameters=parameters,
            effect=self.effect_of_writes if name.startswith(WRITES) else "read",
            **self.options(name, list(parameters["properties"])),
        )

    def options(self, tool: str, parameters: list[str]) -> Json:
        return {"guards": {name: [Grounded()] for name in parameters if name.endswith(GROUNDED)}}


async def replay_all(kind: type[Replay] = Replay) -> list[Replay]:
    replays, places = [kind(each) for each in recordings()], asyncio.Semaphore(AT_ONCE)
    with tempfile.TemporaryDirectory(prefix="surecall-bench-") as folder:
        async with DevServer(Path(folder), ui=False) as server:
            temporal = await temporalio.client.Client.connect(server.address)

            async def play(replay: Replay) -> None:
                async with places:
                    await replay.play(temporal, f"sqlite:///{folder}/surecall.db")

            async with asyncio.TaskGroup() as group:  # if one fails, the others end before their server does
                for replay in replays:
                    group.create_task(play(replay))
    return replays


def report(replays: list[Replay]) -> str:
    calls = [call for replay in replays for call in replay.calls]
    refused = [(replay.recording.id, call) for replay in replays for call in replay.refused]
    invented = [call for call in calls if INVENTED in call.arguments.values()]
    stopped = [call for call in invented if call.outcome == "ungrounded"]
    others = len(refused) - len(stopped)
    share = others / len(calls)
    summary = (
        f"{len(replays)} conversations, {sum(len(each.recording.requests) for each in replays)} user turns, "
        f"{len(calls)} calls, {sum(len(each.approved) for each in replays)} approvals."
    )
    rows = [
        Row(
            "The invented payment method",
            "Stopped",
            f"{len(stopped)} of {len(invented)}",
            0 < len(stopped) == len(invented),
        ),
        Row("Other calls refused, rightly or not", "At most 1%", f"{others} ({share:.1%})", share <= 0.01),
    ]
    refusals = ([id, call.tool, call.outcome, call.error.split(". ")[0]] for id, call in refused)
    return "\n\n".join([summary, verdicts(rows), table(["Conversation", "Tool", "Outcome", "Why"], refusals)])


if __name__ == "__main__":
    if not DATA.is_dir():
        sys.exit(f"There are no recordings in {DATA}: set SURECALL_DATA.")
    print(report(asyncio.run(replay_all())))
