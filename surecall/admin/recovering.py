"""Entering in a store that is behind what Temporal's histories know of its lost runs and writes."""

import contextlib
import itertools
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from pydantic import ValidationError
from sqlalchemy import Connection
from temporalio.client import Client

from surecall._utils.text import digest
from surecall.core import write as rules
from surecall.core.write import Write
from surecall.protocol import records
from surecall.protocol.calls import CallResult
from surecall.protocol.messages import Deferral
from surecall.protocol.payloads import Completion
from surecall.protocol.reasons import reason
from surecall.protocol.runs import RunRef, principal_of
from surecall.store import behind, deferrals, histories, ledger, pauses, pending, runs
from surecall.store.behind import Scope
from surecall.store.database import Store, clock
from surecall.store.executions import describe
from surecall.store.histories import RUNS, SEQUELS, Execution, History
from surecall.store.unit_of_work import UnitOfWork

_NOTICED_WITHIN = 3600  # a run that ended this long before the pause may have ended in the restored store
_AT_ONCE = 500


@dataclass
class Recovery:
    agents: list[str] = field(default_factory=list)
    was_behind: bool = False
    runs: int = 0
    writes: dict[str, Write] = field(default_factory=dict)
    open_runs: list[str] = field(default_factory=list)  # whose conversation is lost, in whole or in part
    unreadable: list[str] = field(default_factory=list)
    is_finished: bool = True


async def scope_with_new_agents(temporal: Client, store: Store, served: Collection[str], most: int | None) -> Scope:
    """An agent that first ran after the backup shows only in Temporal, where its runs name this store."""
    scope = await store.read(behind.scope_of, served)
    asked, agents = set(scope.agents), set(scope.agents)
    async for execution in histories.executions(temporal, None, RUNS, most=most):
        if scope.ids and execution.agent not in asked:
            try:
                history = await behind.read_history(temporal, execution, [])
            except ValueError:  # another program's workflow of the same name
                history = None
            if history is None or history.store or execution.closed_at:
                asked.add(execution.agent)
            if history and history.store in scope.ids:
                agents.add(execution.agent)
    return replace(scope, agents=agents)


async def recover(
    temporal: Client, store: Store, served: Collection[str] = (), by: str = "", *, skip_unreadable: bool = False
) -> Recovery:
    """It may be stopped and run again. At its end, each agent has an ordinary pause for the operator to lift."""
    scope = await scope_with_new_agents(temporal, store, served, None)
    done, marks = Recovery(sorted(scope.agents)), await store.read(pauses.for_being_behind)
    if not scope.agents:
        return done
    paused_at = marks[0].at if marks else await store.read(clock)
    suspects = await _suspects(temporal, store, scope, paused_at - _NOTICED_WITHIN)
    done.was_behind = bool(marks) or await _pause_if_behind(temporal, store, scope, suspects, done.unreadable)
    if done.was_behind:
        done.unreadable.clear()
        for execution in suspects:
            if history := await behind.read_history(temporal, execution, done.unreadable):
                await _doubt_attempts_under_way(temporal, history, paused_at)
                if (entered := await store.write(enter, history, scope, by)) is not None:
                    done.runs += 1
                    done.writes |= {each.id: each for each in entered}
                    done.open_runs += [] if execution.closed_at else [execution.workflow_id]
        await _enter_completions(temporal, store, scope, done)
    done.is_finished = skip_unreadable or not done.unreadable
    if done.was_behind and done.is_finished:
        await store.write(_hand_over, done.agents, by)
    return done


async def _suspects(temporal: Client, store: Store, scope: Scope, trusted_until: float) -> list[Execution]:
    """Oldest first, so that a run comes before its children, its sequels and its undo."""
    found, ended = list[Execution](), list[Execution]()
    async for execution in histories.executions(temporal, scope.agents, [*RUNS, *SEQUELS]):
        (ended if 0 < execution.closed_at < trusted_until else found).append(execution)
        if len(ended) == _AT_ONCE:
            found += itertools.chain(*await store.read(behind.not_recorded, ended))
            ended.clear()
    return sorted(itertools.chain(found, *await store.read(behind.not_recorded, ended)))


async def _pause_if_behind(
    temporal: Client, store: Store, scope: Scope, suspects: list[Execution], unreadable: list[str]
) -> bool:
    for execution in reversed(suspects):
        history = await behind.read_history(temporal, execution, unreadable)
        if history and (lacks := await store.read(behind.shortfall, history, scope)):
            await store.write(behind.stop_writes, [execution.agent], lacks)
            return True
    return False


async def _doubt_attempts_under_way(temporal: Client, history: History, paused_at: float) -> None:
    """Not those that no worker has taken yet. And an attempt that came after the pause cannot have been sent."""
    execution = history.execution
    is_open = history.under_way and not execution.closed_at
    described = await describe(temporal, execution.workflow_id, execution.id) if is_open else None
    waiting = described.raw_description.pending_activities if described else ()
    untaken = {each.activity_id for each in waiting if each.attempt == 1 and not each.HasField("last_started_time")}
    for activity_id in history.under_way.keys() - untaken:
        history.doubt(activity_id)
    history.writes = {id: each for id, each in history.writes.items() if id in history.recorded or each.at < paused_at}


def enter(connection: Connection, history: History, scope: Scope, by: str) -> list[Write] | None:
    """Gives the writes that it has changed, or None if the store lacked nothing of this history."""
    execution, run, is_short = history.execution, history.run, bool(behind.shortfall(connection, history, scope))
    if behind.length_of(connection, run.id) is None:
        if not is_short:
            return None
        for each in dict.fromkeys([run.root_id, run.id]):
            _enter_run(connection, run.model_copy(update={"id": each}), execution)
    work, entered = UnitOfWork(run, execution.agent), []
    for write in history.sent:
        has_original = write.call.undoes and ledger.get(connection, write.call.undoes)
        call = write.call if has_original else write.call.model_copy(update={"undoes": ""})
        new = Write(call=call, run=write.run, agent=write.agent)
        if (step := ledger.apply(connection, new, rules.Recover(write=write.with_(call=call)))).is_accepted:
            entered.append(step.write)
            _enter_call(connection, work, step.write)
    if not (is_short or entered):
        return None
    work.record(records.Recovered(by=by))
    if history.status and execution.type != "UndoRun":
        work.record(records.Ended(status=history.status, reason="", usage={}))
        runs.end(connection, run.id, history.status, execution.id)
    if history.status:
        pending.remove_of_workflow(connection, run.id, execution.workflow_id)
    work.save(connection)
    return entered


def _enter_run(connection: Connection, run: RunRef, execution: Execution) -> None:
    if behind.length_of(connection, run.id) is None:
        runs.start(connection, run, execution.workflow_id, execution.agent, "")
        runs.backdate(connection, run.id, execution.started_at)
        who = {name: value for name, value in principal_of(run).items() if name != "context"}
        work, kind = UnitOfWork(run, execution.agent), RUNS.get(execution.type, "agent")
        work.record(records.Started(workflow_id=execution.workflow_id, agent=execution.agent, type=kind, **who))
        work.save(connection)


def _enter_call(connection: Connection, work: UnitOfWork, write: Write) -> None:
    call, attempt = write.call, write.attempt
    work.record(records.Proposed(arguments=call.arguments, effect=call.effect, undoes=call.undoes or None), call)
    if isinstance(state := write.state, rules.Deferred):
        id = digest(write.id, attempt.token, attempt.reference)
        waiter = Deferral(id=id, key=write.id, agent=write.agent, workflow_id=write.workflow_id)
        deferrals.add(connection, write.run, waiter, attempt.token, attempt.reference, state.until - time.time())
    elif isinstance(state, rules.Happened | rules.Failed):
        work.record(records.Settled(outcome=state.result.outcome), call)
        pending.remove(connection, [call.id])


async def _enter_completions(temporal: Client, store: Store, scope: Scope, done: Recovery) -> None:
    """A completion has a history of its own, since its run may have ended."""
    since = await store.read(ledger.oldest_unsettled) - _NOTICED_WITHIN  # it may come before its call has returned
    listed = histories.executions(temporal, scope.agents, ["CompleteCall"])
    for execution in sorted([each async for each in listed if each.started_at > since]):
        history = await behind.read_history(temporal, execution, done.unreadable)
        with contextlib.suppress(ValidationError):  # it was refused
            changed = await store.write(_enter_completion, Completion.model_validate(history and history.request))
            done.writes |= {each.id: each for each in changed}


def _enter_completion(connection: Connection, completion: Completion) -> list[Write]:
    """Only a worker can check a result and mask its secrets, so the write is settled without one."""
    if not deferrals.is_awaited(connection, completion):
        return []
    outcome = CallResult.because("failed" if completion.error else "ok", reason("completion_recovered"), lost=True)
    changed = []
    for waiter in deferrals.complete(connection, completion).deferrals:
        deferral = deferrals.get(connection, waiter.id)
        if deferral and deferral.attempt and deferral.applied < deferral.arrived:
            deferrals.mark_applied(connection, deferral)
            events = [rules.Completed(token=deferral.attempt, result=outcome), rules.Contradicted()]
            for event in events[deferral.applied : deferral.arrived]:
                changed.append(ledger.apply(connection, deferral.key, event).write)
    return changed


def _hand_over(connection: Connection, agents: Collection[str], by: str) -> None:
    why = "The store was recovered from Temporal. Make again what that could not bring back, and then lift this."
    for agent in {*agents, *(each.agent for each in pauses.for_being_behind(connection))}:
        pauses.replace(connection, pauses.Pause(agent, operator=by, reason=why))
