"""Stands in for a run's workflow: it carries out the commands of `call_step`, and judges decisions in their order."""

import asyncio
import contextlib
from collections import Counter
from datetime import UTC, datetime

from benchmarks.simulator.core import proposals
from benchmarks.simulator.core.attempts import Attempt, end_call
from surecall.core import call as machine
from surecall.core import waits
from surecall.core import write as events
from surecall.protocol.calls import Settled
from surecall.protocol.messages import Refused
from surecall.protocol.payloads import ApprovalDetails, DecisionReply
from surecall.protocol.reasons import reason
from surecall.protocol.runs import RunSettings
from surecall.store import ledger
from surecall.store.database import new_id

_SETTINGS = RunSettings(approval_timeout=3600, unknown_outcome_timeout=25)


class Execution:
    def __init__(self, world, run):
        self.world, self.run, self._id = world, run, new_id("x")
        self.is_stopping = self.is_reset = False
        self.calls, self.shown = {}, {}  # the progress of each call of this step, and those that people can decide
        self.history = []  # of that step, for a reset
        self._objections, self._replies, self._lock = Counter(), {}, asyncio.Lock()
        self._tasks, self._sleepers = [], []
        world.running[run.id] = self

    @property
    def is_running(self):
        return self.world.running.get(self.run.id) is self

    def caller_of(self, call):
        return events.Caller(call_id=call.id, workflow_id=self.run.id, execution=self._id, revision=call.revision)

    def write_of(self, call):
        return events.Write(call=call.model_copy(update={"details": ApprovalDetails()}), run=self.run, agent="shop")

    def stop(self):
        self.is_stopping = True
        self._wake()

    def terminate(self):
        """Its attempts go on, as activities do."""
        if self.is_running:
            del self.world.running[self.run.id]
        for task in self._tasks:
            task.cancel()

    async def run_calls(self, calls):
        self.calls, self.history = {each.call.id: each for each in calls}, list(calls)
        self._tasks += (tasks := [self.world.spawn(self._run_call(id)) for id in self.calls])
        await asyncio.wait(tasks)

    @property
    def _context(self):
        now = datetime.fromtimestamp(self.world.now(), UTC)
        return machine.Context(self.run, _SETTINGS, self.run.id, now, self.is_stopping)

    def _step(self, id, event):
        context, before = self._context, self.calls[id]
        progress, commands = machine.call_step(before, event, context)
        if progress is not before:
            self.calls[id] = progress
            self.history.append(progress)
            self.shown.pop(id, None)
            if isinstance(progress.state, machine.Poll):
                self.shown[id] = dict(context.shown(progress, progress.state))
            self._wake()
        return commands

    def _wake(self):
        for sleeper in self._sleepers:
            if not sleeper.done():
                sleeper.set_result(None)
        self._sleepers.clear()

    async def _until(self, condition, moment=None):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(moment and moment.timestamp() - self.world.now() + 0.001):
                while not condition():
                    self._sleepers.append(sleeper := self.world.loop.create_future())
                    await sleeper

    async def _transact(self, work, *given):
        """As a local activity, which runs again if its workflow task fails."""
        for _ in range(2 if self.world.network.random() < 0.05 else 1):
            await asyncio.sleep(self.world.network.random() / 20)
            result = self.world.store.write_now(work, *given)
        return result

    async def _run_call(self, id):
        while not isinstance(state := self.calls[id].state, machine.Ended):
            for command in self._step(id, machine.Proceed(is_held=self._objections[id] > 0)):
                match command:
                    case machine.Show():
                        await self._show(id)
                    case machine.Await():
                        await self._wait(id, command)
                    case machine.RunAttempt(request=request):
                        await self._attempt(id, request)
                    case machine.Unrecorded(unrecorded=event):
                        await self._transact(ledger.apply, self.write_of(self.calls[id].call), event)
                    case machine.Ending():
                        settled = await self._transact(self._settle, self.calls[id].call, command)
                        self._step(id, machine.Recorded(settled=settled))
        call, told = self.calls[id].call, {"outcome": state.settled.outcome, "repeat_of": state.settled.repeat_of}
        self.world.note("told", id=self.run.id, call_id=id, tool=call.tool, arguments=call.arguments, **told)

    async def _show(self, id):
        async with self._lock:
            if self._step(id, machine.Shown()) and not isinstance(self.calls[id].state, waits.AwaitingApproval):
                call = self.calls[id].call
                step = await self._transact(
                    ledger.apply, self.write_of(call), events.Asked(caller=self.caller_of(call))
                )
                if not step.is_accepted:
                    self._step(id, machine.Outdated())

    async def _wait(self, id, command):
        calls, before = self.calls, self.calls[id]
        if isinstance(before.state, machine.Following):
            await self._until(lambda: isinstance(calls[before.call.equal_to].state, machine.Ended))
            settled = calls[before.call.equal_to].state.settled
            self._step(id, machine.LeaderEnded(call_id=before.call.equal_to, settled=settled))
        elif isinstance(before.state, machine.Ready):
            await self._until(lambda: not self._objections[id])
        elif before.wait:
            await self._until(lambda: calls[id].wait_id != before.wait_id or self.is_stopping, command.until)
            async with self._lock:
                if calls[id].wait_id == before.wait_id:
                    self._step(id, machine.TimeIsUp(notice_due=command.until if command.is_notice else None))
        else:
            await self._until(lambda: calls[id].state is not before.state or self.is_stopping, command.until)
            if calls[id].state is before.state:
                self._step(id, machine.TimeIsUp())

    async def _attempt(self, id, request):
        for number in range(request.attempts_used + 1, max(request.call.retries, request.attempts_used) + 2):
            if outcome := await Attempt(self, request, number).outcome:
                await self._until(lambda: not self._objections[id]) if self._objections[id] else None
                self._step(id, machine.AttemptEnded(outcome=outcome))
                return
        self._step(id, machine.AttemptCrashed(cause="It timed out."))

    def _settle(self, connection, call, ending):
        if call.equal_to:
            leader = self.calls[call.equal_to].state.settled
            return Settled(message_id="", outcome=leader.outcome, repeat_of=ending.repeat_of)
        if ending.happened:
            ledger.apply(connection, self.write_of(call), events.Confirmed(result=ending.result))
        caller = self.caller_of(call).model_copy(update={"revision": events.EVERY_REVISION})
        return end_call(connection, self.write_of(call), caller, ending.result)

    def is_open(self, id):
        return id in self.calls and not isinstance(self.calls[id].state, machine.Ended)

    async def hear_of_end(self, id):
        async with self._lock:
            if self.is_running and self.is_open(id):
                self._step(id, machine.WriteSettled())

    async def decide(self, decision):
        """Decisions with one id count as one. Returns None if the execution ends first."""
        if decision.id not in self._replies:
            self._replies[decision.id] = self.world.spawn(self._take(decision))
            self._tasks.append(self._replies[decision.id])
        await asyncio.wait([judging := self._replies[decision.id]])
        return None if judging.cancelled() else judging.result()

    async def _take(self, decision):
        id, context, calls = decision.call_id, self._context, self.calls
        progress = calls.get(id)
        if not (wait := progress and (progress.wait or (progress.release and progress.release.poll))):
            return DecisionReply.refused(reason("not_waiting"))
        seen = context.shown(progress, wait)
        may_reopen = waits.overrules(seen.kind, decision) and bool(progress.release or self._lock.locked())
        event = machine.Decided(decision=decision, arrived_at=context.now, seen=seen, may_reopen=may_reopen)
        self._objections[id] += may_reopen
        async with self._lock:
            while calls is self.calls and not isinstance(last := self._step(id, event)[-1], DecisionReply):
                event = await self._carry_out(last, calls[id].call)
            reply = last if calls is self.calls else DecisionReply.refused(reason("not_waiting"))
            self._objections[id] -= may_reopen
            self._wake()
            await asyncio.sleep(self.world.network.random() / 20)  # for its record
        return reply

    async def _carry_out(self, command, call):
        decision = command.decision
        if isinstance(command, machine.Withdraw):
            step = await self._transact(ledger.apply, self.write_of(call), events.Withdraw(caller=self.caller_of(call)))
            return machine.Withdrawal(decision=decision, in_time=step.is_accepted)
        await asyncio.sleep(self.world.network.random() / 20)
        checked = proposals.checked(self.run, call.tool, decision.arguments, call.id)
        checked.revision, checked.edited = call.revision, True
        if call.reasons or self.world.network.random() < 0.1:
            checked = Refused(reason="A guard refuses it.")
        return machine.EditChecked(decision=decision, checked=checked, is_reopened=command.is_reopened)
