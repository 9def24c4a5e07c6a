"""One case, played through the runtime's own activities. No tool of the agent is ever entered."""

import asyncio
import dataclasses
import itertools
from collections.abc import Awaitable, Callable
from datetime import datetime, time
from typing import Any, TypeVar, cast

from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from surecall.activities import bookkeeping, noting
from surecall.activities.built_ins import BUILT_INS
from surecall.activities.calls.results import record_result
from surecall.activities.dispatch import call_tool
from surecall.activities.model.asking import ask_model
from surecall.activities.model.route import route
from surecall.activities.runtime import Runtime
from surecall.core.call import Ended
from surecall.evaluation.cases import Case, Expected, Turn
from surecall.evaluation.judging import Judge, Proposal, Verdict
from surecall.evaluation.results import MadeCall, TurnResult
from surecall.guards.grounding.trust import trust_in
from surecall.guards.secrets import scrub
from surecall.protocol.arguments import Arguments
from surecall.protocol.calls import Call, CallResult, Settled
from surecall.protocol.messages import Note, OpenRun, Route, RunCall
from surecall.protocol.runs import RunRef
from surecall.store import audit
from surecall.store.arguments import fetch_arguments
from surecall.store.database import new_id
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.shaping import shape
from surecall.workflows import loop
from surecall.workflows.state import Ending, OpenCall, Queued, RunState

T = TypeVar("T")
WRITTEN, NOTHING_READ = "Done.", "There is no data."


class ModelFailed(Exception):
    """No reply came, which says nothing of the model's choices."""


class Trial:
    def __init__(self, runtime: Runtime, case: Case) -> None:
        self.played: list[TurnResult] = []
        self._runtime, self._case, self._judge = runtime, case, Judge(case)
        self._run = RunRef(
            id=new_id("eval"), user=case.user, roles=case.roles, tenant=case.tenant, context=case.context
        )
        self._state = RunState(run=self._run, settings=runtime.settings, keep_open=True)
        self._secrets: set[str] = set()
        today = case.today or datetime.now(runtime.timezone).date()
        self._asked_at = int(datetime.combine(today, time(12), runtime.timezone).timestamp())

    async def play(self) -> Verdict:
        try:
            for turn in self._case.turns:
                await self._play_turn(turn)
                if self._judge.decided:
                    break
        finally:
            self._runtime.windows.drop(self._run.id)
        self.played = [TurnResult(**scrub(each.model_dump(), self._secrets)) for each in self.played]
        self._judge.verdict.why = scrub(self._judge.verdict.why, self._secrets)
        return self._judge.verdict

    async def _play_turn(self, script: Turn) -> None:
        judge, state, played = self._judge, self._state, TurnResult(say=script.say, offered=None)
        judge.begin(script)
        self.played.append(played)
        turn = loop.begin_turn(state, Queued(message_id=await self._store_message(script.say), at=self._asked_at))
        while state.turn and not judge.decided:
            ending = None
            if isinstance(step := loop.next_step(state, turn), Ending):
                ending = step
            elif isinstance(step, Route):
                loop.take_offer(state, turn, await self._activity(route, step))
            else:
                ending = loop.take_reply(state, turn, await self._activity(ask_model, step))
            if ending:
                return judge.break_off(f"it broke off ({ending.reason})", played.offered)
            calls, state.open_calls = state.open_calls, []
            if calls:
                await self._settle(calls, played)
                loop.take_results(state, turn, calls)
            played.offered = turn.offered and [name for name in turn.offered if name in self._runtime.tools]
        if not state.turn:
            played.answer = state.answer
            judge.answer(state.answer, played.offered)
        return None

    async def _store_message(self, text: str) -> str:
        if not self._state.turns:
            return (await self._activity(bookkeeping.open_run, OpenRun(run=self._run, message=text))).message_id
        return (await self._activity(noting.note, Note(run=self._run, message=text))).message_id

    async def _settle(self, calls: list[OpenCall], played: TurnResult) -> None:
        for each in calls:
            call = each.call
            if call.tool in BUILT_INS:
                request = RunCall(call=call, run=self._run)  # of a read with no rate limit, so it settles
                settled = call.settled or cast(Settled, await self._activity(call_tool, request))
            else:
                arguments = await fetch_arguments(self._runtime.store, self._run.id, call)
                self._secrets.update(arguments.secrets)
                expected = self._judge.call(self._proposal(call, arguments), played.offered)
                settled = call.settled or await self._give_result(call, arguments, expected)
            shown = call.arguments or await self._as_proposed(call)
            played.calls.append(MadeCall(tool=call.tool, arguments=shown, outcome=settled.outcome))
            each.progress = each.progress.to(Ended(settled=settled))

    async def _as_proposed(self, call: Call) -> Any:
        """Arguments that are no JSON object are kept only in the audit."""
        proposed, *_ = await self._runtime.store.read(audit.records, self._run.id, call_id=call.id)
        return proposed.data["arguments"]

    def _proposal(self, call: Call, arguments: Arguments) -> Proposal:
        tool, refused = self._runtime.find(call.tool), call.settled
        parameters = tool.parameters.schema["properties"] if tool else {}
        defaults = {name: each.get("default") for name, each in parameters.items() if isinstance(each, dict)}
        outcome, refusal = (refused.outcome, str(refused.result)) if refused else ("ok", "")
        return Proposal(call.tool, arguments.input, defaults, outcome, refusal)

    async def _give_result(self, call: Call, arguments: Arguments, expected: Expected | None) -> Settled:
        if expected and "result" in expected.model_fields_set:
            result = expected.result
        else:
            result = self._case.results.get(call.tool, WRITTEN if call.writes else NOTHING_READ)
        policy, handle = self._runtime.tools[call.tool].policy, new_id("r")
        work = UnitOfWork(self._run, self._runtime.agent.name)
        shaped = shape(result, handle, policy.max_chars, policy.max_items)
        if shaped.whole:
            work.artifact(handle, shaped.whole)
        shown = CallResult(
            text=shaped.text, is_json=shaped.is_json, note=shaped.note, handle=handle if shaped.whole else ""
        )
        trust = trust_in(shaped.whole or shaped.text, policy.trusted, [arguments.input, arguments.runs_as])
        settled = record_result(work, call, shown, handle=handle, trust=trust)
        await self._runtime.store.write(work.save)
        return settled

    async def _activity(self, handler: Callable[[Runtime, Any], Awaitable[T]], request: Any) -> T:
        """Retries as Temporal would. It is the activity that says when to give up."""
        id = new_id("a")
        for attempt in itertools.count(1):
            environment = ActivityEnvironment()
            environment.info = dataclasses.replace(
                environment.info, attempt=attempt, workflow_id=self._run.id, activity_id=id
            )
            try:
                return await environment.run(handler, self._runtime, request)
            except ApplicationError as error:
                if error.non_retryable:
                    raise ModelFailed(error.message) from None
                delay = error.next_retry_delay
                await asyncio.sleep(delay.total_seconds() if delay else 2 ** (attempt - 1))
        raise AssertionError("the count has no end")
