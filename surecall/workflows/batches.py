"""Taking a batch from its stored items to its end: check them, ask once, and run a few at a time.

The batch is put to people as one ordinary call. Each item is an ordinary call too, but none waits for a person here,
since it would take the place of one that could run. The workflow holds only the items that are under way.
"""

import asyncio
import contextlib
import functools
from datetime import timedelta
from typing import NoReturn, Protocol

from temporalio import workflow
from temporalio.exceptions import ActivityError

from surecall._utils.text import clip, dumps
from surecall.core import call as machine
from surecall.core.waits import AwaitingApproval, AwaitingCompletion, AwaitingVerdict
from surecall.protocol.batches import (
    BatchReport,
    BatchState,
    CheckItems,
    EndItems,
    ItemEnd,
    Items,
    ItemsChecked,
    ItemsStored,
    NextItems,
    Stage,
    StoreItems,
)
from surecall.protocol.calls import Call, CallResult, Settled
from surecall.protocol.payloads import HAPPENED
from surecall.protocol.reasons import Reason, reason
from surecall.workflows import ui_details
from surecall.workflows.approvals import Approvals
from surecall.workflows.call_execution import CallExecution
from surecall.workflows.scheduler import Scheduler, cause_of
from surecall.workflows.state import Ending, OpenCall, Records, RunState

_LONGEST_CHECK = 7 * 86400  # seconds, for all items. A dead worker is noticed by its heartbeats
_FIRST_AT_ONCE = 10  # each item that ends well makes room for one more
_FETCHED = 64
_REPORT_EVERY = timedelta(seconds=1)
_MOST_ROUNDS = 3
_MOST_NOTICES = 5  # of items in doubt
_RESULT_CHARS = 2000
# It stops once failures outnumber the rest by this much, among the latest items.
_LATEST, _MARGIN = 100, 20
_NO_FAILURE = (*HAPPENED, "accepted", "duplicate", "over_limit")
_OPEN: list[Stage] = ["new", "checked", "ready", "deferred"]


class Host(Protocol):
    """The run that a batch is part of."""

    state: RunState
    scheduler: Scheduler
    approvals: Approvals

    @property
    def can_continue_as_new(self) -> bool: ...
    def continue_as_new(self) -> NoReturn: ...
    async def run_calls(self) -> list[OpenCall]: ...
    async def execute_call(self, each: OpenCall, kind: type[CallExecution] = ...) -> None: ...


async def run_batch(host: Host) -> Ending:
    batch = _Batch(host)
    take_report(host.state, await batch.run())
    host.state.answer = batch.trial or host.state.answer
    return host.scheduler.stopping or Ending(status="completed")


def take_report(state: RunState, report: BatchReport) -> None:
    calls, total = report.calls, sum(report.counts.values())
    state.records = Records(calls=calls, omitted=total - len(calls), counts=report.counts, batch=report.details)
    state.records.failed_writes = [each for each in report.failed if each.is_failed_write]
    left = state.batch.batch.calls_left if state.batch else None
    state.usage.tool_calls = total if left is None else min(total, left)
    state.answer, state.output = ui_details.what_was_done(state), report.output


async def undo_batch(host: Host) -> None:
    """The undoing of a batch's writes is a batch too, so it also needs only one approval."""
    state = host.state
    assert state.batch is not None
    batch, report = state.batch.batch, await _Batch(host).run()
    records, state.batch = state.records, None
    for record in report.calls:
        if record.tool == batch.tool:
            records.add(record)
    for outcome, count in report.counts.items():
        records.counts[outcome] = records.counts.get(outcome, 0) + count
    if not host.scheduler.stopping:  # otherwise the ledger says which writes are left
        state.undone_batches.append(batch.undoes)
        for record in report.failed:
            is_the_write = record.tool != batch.tool and record.outcome == "failed"  # for which there is no undo
            records.add_not_undone(record.model_copy(update={"outcome": "ok"}) if is_the_write else record)


class _SetAside(Exception):
    """The item leaves the workflow without having ended."""


class _ItemExecution(CallExecution):
    @property
    def _batch(self) -> BatchState:
        assert self._scheduler.state.batch is not None
        return self._scheduler.state.batch

    def _is_held(self) -> bool:
        return self._batch.is_paused or super()._is_held()

    @property
    def _must_ask_parent(self) -> bool:
        """The batch is one write to its user, so only its first items ask."""
        return super()._must_ask_parent and not self._conversation.allowed

    async def _show(self) -> None:
        each, batch, state = self._each, self._batch, self._each.progress.state
        assert isinstance(state, machine.Asking)
        if isinstance(state.wait, AwaitingVerdict):  # its call ends, and the ledger keeps the write in the inbox
            self._approvals.step(each, machine.Shown())
            self._approvals.step(each, machine.TimeIsUp())
        elif isinstance(state.wait, AwaitingApproval):
            batch.is_asking_again = True
            batch.ended.append(ItemEnd(number=each.call.item, stage="checked", call=each.call))
            raise _SetAside
        elif isinstance(state.wait, AwaitingCompletion) and each.call.writes and batch.phase == "running":
            batch.ended.append(ItemEnd(number=each.call.item, stage="deferred"))
            raise _SetAside
        else:
            await super()._show()

    async def _settle(self, ending: machine.Ending) -> Settled:
        if self._scheduler.stopping:  # it is ended with the rest, and counts as not run
            raise _SetAside
        return await super()._settle(ending)

    def _is_left_in_doubt(self, settled: Settled) -> bool:
        self._batch.notices += settled.outcome == "outcome_unknown"
        return settled.outcome == "outcome_unknown" and self._batch.notices <= _MOST_NOTICES


class _Batch:
    def __init__(self, host: Host) -> None:
        assert host.state.batch is not None
        self._host, self._scheduler, self._state, self._own = host, host.scheduler, host.state, host.state.batch
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._told = CallResult.because("failed", reason("item_not_run"))
        self._reported_at = workflow.now()
        self.trial = ""  # what a dry run has found

    async def run(self) -> BatchReport:
        try:
            await self._go_through_phases()
        except ActivityError as error:
            self._scheduler.stop(Ending(status="failed", reason=cause_of(error)))
        if self._state.open_calls and not self._state.open_calls[0].call.item:
            await self._run_own_call()  # which now ends as stopped
        return await self._end(_OPEN, self._told, is_last=True)

    async def _go_through_phases(self) -> None:
        own, state, scheduler = self._own, self._state, self._scheduler
        if own.phase == "receiving":  # an undo's items are the writes that it takes back
            own.total = (await scheduler.local(StoreItems(run=state.run, batch=own.batch), ItemsStored)).count
            own.phase = "checking"
        while not scheduler.stopping:
            if own.phase == "checking":
                call = await self._check()
                if state.run.dry_run:
                    self.trial = f"{call.details.detail if call else ''} {_would(call)}".strip()
                    self._told = CallResult.because("dry_run", _would(call))
                    self._told.would = "wait" if call and call.rules else "run"
                    return
                own.phase = "asking"
                state.propose([call] if call else [])
            elif own.phase == "asking":
                for each in await self._run_own_call():
                    if (settled := each.settled) and settled.outcome != "ok" and not scheduler.stopping:
                        await self._end(
                            ["checked"],
                            CallResult(outcome=settled.outcome, text=str(settled.result), cause=settled.cause),
                        )
                own.phase, own.after, own.is_asking_again = "running", (0, 0), False
                await self._host.approvals.announce()
            elif own.phase == "running":
                await self._run_items("ready")
                own.after, own.rounds = (0, 0), own.rounds + own.is_asking_again
                own.phase = "checking" if own.is_asking_again and own.rounds <= _MOST_ROUNDS else "collecting"
                if own.rounds > _MOST_ROUNDS:
                    await self._end(["checked"], CallResult.because("failed", reason("kept_changing")))
            else:
                await self._run_items("deferred")
                return

    async def _run_own_call(self) -> list[OpenCall]:
        """The run's result lists the items, and not the call that stands for them."""
        records = self._state.records.model_copy(deep=True)
        ended = await self._host.run_calls()
        self._state.records = records
        return ended

    async def _check(self) -> Call | None:
        own, request = self._own, CheckItems(run=self._state.run, batch=self._own.batch, renews=self._own.renews)
        checked = await self._scheduler.remote(request, ItemsChecked, _LONGEST_CHECK, summary="check the items")
        own.renews, own.counts, own.most_at_once, own.total = "", checked.counts, checked.most_at_once, checked.total
        return checked.call

    async def _end(self, stages: list[Stage], told: CallResult, *, is_last: bool = False) -> BatchReport:
        request = EndItems(run=self._state.run, batch=self._own.batch, stages=stages, told=told, is_last=is_last)
        return await self._scheduler.remote(request, BatchReport, _LONGEST_CHECK, can_stop=False)

    async def _run_items(self, stage: Stage) -> None:
        own, scheduler, tasks = self._own, self._scheduler, self._tasks
        is_rank_over, was_paused = False, own.is_paused
        while True:
            self._put_ended_away()
            if self._host.can_continue_as_new:
                self._host.continue_as_new()
            self._start_items()
            if scheduler.stopping and not tasks:
                own.queue = []
                await self._exchange(stage, 0)
                return
            is_idle = not (tasks or own.queue)
            is_low = len(own.queue) < own.most_at_once and not (is_rank_over or scheduler.history_is_full)
            is_report_due = own.ended and workflow.now() - self._reported_at >= _REPORT_EVERY
            if is_idle or (is_low and not scheduler.stopping):
                is_rank_over = not await self._exchange(stage, _FETCHED, may_go_on=is_idle)
                if is_idle and is_rank_over:
                    return
            elif is_report_due or was_paused != own.is_paused or (own.ended and own.is_paused):
                was_paused = own.is_paused
                await self._exchange(stage, 0)
            else:
                await workflow.wait_condition(functools.partial(self._needs_attention, was_paused))

    def _needs_attention(self, was_paused: bool) -> bool:
        has_ended = any(task.done() for task in self._tasks.values()) or (self._scheduler.stopping and not self._tasks)
        return bool(has_ended) or was_paused != self._own.is_paused or self._host.can_continue_as_new

    def _start_items(self) -> None:
        own, state, scheduler = self._own, self._state, self._scheduler
        room = min(own.most_at_once, _FIRST_AT_ONCE + own.failures.count(False)) - len(state.open_calls)
        if own.queue and 2 * sum(own.failures) - len(own.failures) >= _MARGIN:
            scheduler.stop(Ending(status="limit_reached", reason=str(reason("batch_failing"))))
        if room > 0 and not (own.is_paused or scheduler.stopping or scheduler.history_is_full):
            starting, own.queue = own.queue[:room], own.queue[room:]
            state.open_calls += [OpenCall(progress=machine.Progress(call=it.call, grant=it.grant)) for it in starting]
        for each in state.open_calls:
            if each.call.id not in self._tasks:
                self._tasks[each.call.id] = asyncio.create_task(self._execute(each))

    async def _execute(self, each: OpenCall) -> None:
        with contextlib.suppress(_SetAside):
            await self._host.execute_call(each, _ItemExecution)

    def _put_ended_away(self) -> None:
        own, state, tasks = self._own, self._state, self._tasks
        for each in [each for each in state.open_calls if each.call.id in tasks and tasks[each.call.id].done()]:
            tasks.pop(each.call.id).result()
            state.open_calls = [other for other in state.open_calls if other is not each]
            if settled := each.settled:
                text = clip(settled.result if isinstance(settled.result, str) else dumps(settled.result), _RESULT_CHARS)
                own.ended.append(
                    ItemEnd(number=each.call.item, outcome=settled.outcome, text=text, cause=settled.cause)
                )
                own.counts[settled.outcome] = own.counts.get(settled.outcome, 0) + 1
            own.failures = [*own.failures, bool(settled and settled.outcome not in _NO_FAILURE)][-_LATEST:]

    async def _exchange(self, stage: Stage, most: int, *, may_go_on: bool = False) -> bool:
        """Tells the store which items have ended, and fetches the next ones. Returns whether there were any."""
        own, self._reported_at = self._own, workflow.now()
        request = NextItems(run=self._state.run, batch_id=own.batch.id, stage=stage, after=own.after, most=most)
        request.ended, own.ended, request.may_go_on, request.is_paused = own.ended, [], may_go_on, own.is_paused
        try:
            found = await self._scheduler.local(request, Items)
        except ActivityError as error:  # the items under way must still be seen to their end
            self._scheduler.stop(Ending(status="failed", reason=cause_of(error)))
            return False
        if found.items:
            own.queue, own.after = [*own.queue, *found.items], (found.rank, found.items[-1].call.item)
        return bool(found.items)


def _would(call: Call | None) -> Reason:
    if call is None:
        return reason("batch_would_not_run")
    people = dict.fromkeys(" or ".join(rule.approvers) or "the user" for rule in call.rules)
    return reason("batch_would_wait", people=" and by ".join(people)) if people else reason("batch_would_run")
