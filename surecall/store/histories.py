"""What Temporal's histories say of runs and their writes. They are the only record that outlasts the store.

Of a client, this uses only `list_workflows`, a handle's `fetch_history_events`, `data_converter` and `namespace`.
"""

import json
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.converter import ActivitySerializationContext, WorkflowSerializationContext

from surecall._utils.text import dumps
from surecall.core import write as states
from surecall.core.call import AttemptOutcome, Unrecorded
from surecall.core.reservations import Reservation, reference_reservation
from surecall.core.write import Attempt, Write
from surecall.earlier_releases import unpack
from surecall.protocol import messages
from surecall.protocol.calls import CallResult, Receipt, Settled
from surecall.protocol.packing import readable_data
from surecall.protocol.payloads import HAPPENED, ApprovalDetails
from surecall.protocol.reasons import reason
from surecall.protocol.runs import Principal, RunRef

RUNS = {"AgentRun": "agent", "ToolRun": "tool", "ToolSession": "session", "BatchRun": "batch"}  # with their kinds
SEQUELS = ("UndoRun", "ResumeRun")  # these go on with a run that the store has
_OPEN, _SETTLE = (messages.ACTIVITY_NAMES[each] for each in (messages.OpenRun, messages.Settle))
_PAGE = 1000


class Execution(NamedTuple):
    started_at: float
    closed_at: float  # 0 while it is open
    workflow_id: str
    id: str  # Temporal's run id
    agent: str
    type: str


@dataclass
class History:
    execution: Execution
    run: RunRef
    request: dict[str, Any] = field(default_factory=dict)  # the workflow's input
    store: str = ""  # in which it was opened. Empty if that was behind, in a sequel, and before release 0.3
    status: str = ""  # if it ended with one
    sealed: int = 0  # how many records its journal had then
    writes: dict[str, Write] = field(default_factory=dict)
    recorded: set[str] = field(default_factory=set)  # the writes whose state a store is known to have committed
    under_way: dict[str, messages.RunCall] = field(default_factory=dict)  # attempts with no end, by activity id

    def schedule(self, activity_id: str, request: messages.RunCall, at: float) -> None:
        call, self.under_way[activity_id] = request.call, request
        write = self.writes.get(call.write_id)
        if write is None or isinstance(write.state, states.Prepared):
            self.writes[call.write_id] = Write(
                call=call.model_copy(update={"details": ApprovalDetails()}),
                run=request.run.model_copy(update={"context": {}, "agents": call.agents or request.run.agents}),
                agent=call.agent or self.execution.agent,
                workflow_id=self.execution.workflow_id,
                attempt=Attempt(token=f"{self.execution.id}:{activity_id}", started_at=at, first_sent_at=at, sends=1),
                reservations=[Reservation(**each) for each in call.reserves],
                approved_by=[vote.by for vote in request.grant.votes] if request.grant else [],
            )
        if write and isinstance(write.state, states.Unsettled):
            self.recorded.discard(write.id)

    def doubt(self, activity_id: str) -> None:
        """The attempt may have reached the service, for all that the history says."""
        write = self.writes[self.under_way[activity_id].call.write_id]
        if isinstance(write.state, states.Prepared):
            self._put(write, states.InDoubt(cause=reason("record_lost")), is_recorded=False)

    def end(self, activity_id: str, outcome: AttemptOutcome, at: float) -> None:
        request = self.under_way[activity_id]
        write = self.writes[request.call.write_id]
        match outcome:
            case Settled():
                state = "happened" if outcome.outcome in HAPPENED else "prepared"
                self.settle(outcome, outcome.receipt or Receipt(write_id=write.id, state=state), at)
                if outcome.outcome == "outcome_unknown" and not outcome.receipt:
                    self.doubt(activity_id)
            case messages.InDoubt():
                self._put(write, states.InDoubt(cause=outcome.cause), token=outcome.token)
            case messages.Waits():
                self._put(write, states.Deferred(until=at + outcome.timeout), reference=outcome.text)
            case Unrecorded(unrecorded=states.Succeeded(result=result)):
                self._put(write, states.Happened(result=result, at=at), is_recorded=False)
            case _ if outcome.attempts_used > request.attempts_used:
                self.doubt(activity_id)
        del self.under_way[activity_id]

    def settle(self, settled: Settled, receipt: Receipt, at: float) -> None:
        """A store that had lost the write says that it never started, and has no token for it."""
        write, is_json = self.writes.get(receipt.write_id), not isinstance(settled.result, str)
        if write is None or isinstance(write.state, states.Happened):
            return
        text = dumps(settled.result) if is_json else settled.result
        result = CallResult(outcome=settled.outcome, text=text, is_json=is_json)
        by_name: dict[str, states.State] = {
            **dict.fromkeys(("happened", "undone"), states.Happened(result=result, at=at)),
            **dict.fromkeys(("running", "in_doubt"), states.InDoubt(cause=result.reason)),
            "failed": states.Failed(result=result, at=at),
            "deferred": states.Deferred(until=receipt.until),
            "accepted": states.Deferred(until=receipt.until, accepted=result),
        }
        if receipt.state in by_name or receipt.token:
            call = write.call.model_copy(update={"id": settled.repeat_of or write.call.id})
            write = write.with_(call=call, key_number=receipt.key_number)
            self._put(
                write, by_name.get(receipt.state, states.Prepared()), token=receipt.token, reference=receipt.reference
            )

    def _put(self, write: Write, state: states.State, *, is_recorded: bool = True, **attempt: str) -> None:
        if reference := attempt.get("reference"):
            held = reference_reservation(write.run.tenant, reference)
            write = write.with_(reservations=[*(each for each in write.reservations if each != held), held])
        known = {name: value for name, value in attempt.items() if value}
        self.writes[write.id] = write.with_(state=state, attempt=write.attempt.model_copy(update=known))
        if is_recorded:
            self.recorded.add(write.id)

    @property
    def sent(self) -> list[Write]:
        return [each for each in self.writes.values() if not isinstance(each.state, states.Prepared)]


async def executions(
    temporal: Client, agents: Collection[str] | None, types: Collection[str], also: str = "", most: int | None = None
) -> AsyncIterator[Execution]:
    """Those that are open come first, and then the last to end. `agents` is None for all."""
    wanted = {"WorkflowType": types, **({} if agents is None else {"TaskQueue": agents})}
    query = " AND ".join(f"{name} IN ({', '.join(map(repr, sorted(values)))})" for name, values in wanted.items())
    query += f" AND {also}" if also else ""
    async for each in temporal.list_workflows(query, limit=most, page_size=min(most or _PAGE, _PAGE)):
        times = each.start_time.timestamp(), each.close_time.timestamp() if each.close_time else 0
        yield Execution(*times, each.id, each.run_id, each.task_queue, each.workflow_type)


async def read(temporal: Client, execution: Execution) -> History:
    """Raises `UnreadablePayload` without the right codec, and `RPCError` if Temporal no longer has it."""
    history, activities = History(execution, RunRef(id=execution.id)), dict[int, tuple[str, str]]()
    async for event in events_of(temporal, execution):
        at, facts = event.event_time.ToMicroseconds() / 1e6, _facts(event)
        match (event.WhichOneof("attributes") or "").removesuffix("_event_attributes"):
            case "workflow_execution_started":
                history.request = _object(await decoded(temporal, execution, facts.input.payloads))
                history.run = _run_of(history.request, facts, execution)
            case "marker_recorded" if "result" in facts.details:
                local = json.loads(facts.details["data"].payloads[0].data)
                if local["activity_type"] in (_OPEN, _SETTLE):
                    step = local["activity_id"], local["activity_type"]
                    (raw,) = await decoded(temporal, execution, facts.details["result"].payloads, step, is_local=True)
                    _take_local_result(history, step[1], raw, at)
            case "activity_task_scheduled" if facts.activity_type.name not in messages.ACTIVITY_NAMES.values():
                step = facts.activity_id, facts.activity_type.name
                (raw,) = await decoded(temporal, execution, facts.input.payloads, step)
                if (request := unpack(messages.RunCall, raw)).call.writes and not request.run.dry_run:
                    activities[event.event_id], history.run = step, request.run
                    history.schedule(facts.activity_id, request, at)
            case "activity_task_started" if facts.scheduled_event_id in activities and facts.attempt > 1:
                history.doubt(activities[facts.scheduled_event_id][0])
            case "activity_task_completed" if facts.scheduled_event_id in activities:
                step = activities[facts.scheduled_event_id]
                (raw,) = await decoded(temporal, execution, facts.result.payloads, step)
                history.end(step[0], unpack(AttemptOutcome, raw), at)
            case "activity_task_failed" | "activity_task_timed_out" if facts.scheduled_event_id in activities:
                history.doubt(activity_id := activities[facts.scheduled_event_id][0])
                del history.under_way[activity_id]
            case "workflow_execution_completed":
                result = _object(await decoded(temporal, execution, facts.result.payloads))
                history.run.id = result.get("run_id") or history.run.id
                history.status, history.sealed = result.get("status", ""), (result.get("seal") or {}).get("records", 0)
            case "workflow_execution_failed":
                history.status = "failed"
    return history


def events_of(temporal: Client, execution: Execution) -> AsyncIterator[HistoryEvent]:
    return temporal.get_workflow_handle(execution.workflow_id, run_id=execution.id).fetch_history_events()


async def activity_results(temporal: Client, execution: Execution) -> AsyncIterator[RawValue]:
    activities = {}
    async for event in events_of(temporal, execution):
        facts = _facts(event)
        if event.HasField("activity_task_scheduled_event_attributes"):
            activities[event.event_id] = (facts.activity_id, facts.activity_type.name)
        elif event.HasField("activity_task_completed_event_attributes"):
            yield (await decoded(temporal, execution, facts.result.payloads, activities[facts.scheduled_event_id]))[0]


def _facts(event: HistoryEvent) -> Any:
    return getattr(event, event.WhichOneof("attributes") or "")


async def decoded(
    temporal: Client,
    execution: Execution,
    payloads: Sequence[Payload],
    activity: tuple[str, str] | None = None,
    *,
    is_local: bool = False,
) -> list[RawValue]:
    """`activity` is the id and the type of the one that they belong to. A codec may choose its key by these."""
    place: dict[str, Any] = {"namespace": temporal.namespace, "workflow_id": execution.workflow_id}
    if activity:
        place |= {"activity_id": activity[0], "activity_type": activity[1], "is_local": is_local}
        place |= {"workflow_type": execution.type, "activity_task_queue": execution.agent}
    context = (ActivitySerializationContext if activity else WorkflowSerializationContext)(**place)
    return await temporal.data_converter.with_context(context).decode(payloads, [RawValue] * len(payloads))


def _object(payloads: Sequence[RawValue]) -> dict[str, Any]:
    """A client may have sent anything."""
    try:
        value = json.loads(readable_data(payloads[0].payload))
    except (ValueError, IndexError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _run_of(request: dict[str, Any], started: Any, execution: Execution) -> RunRef:
    id = execution.id if started.cron_schedule else started.first_execution_run_id or execution.id
    carried = (
        request.get("carried") if started.continued_execution_run_id or started.parent_initiated_event_id else None
    )
    who = carried["run"] if carried else request
    try:
        run = RunRef(id=id, **{name: who[name] for name in Principal.model_fields if who.get(name)})
    except ValueError:  # so the request was refused
        return RunRef(id=id)
    if carried and carried.get("opened"):
        run.id, run.root = who["id"], who.get("root", "")
    elif carried:  # a child starts with its parent's
        run.root = who.get("root") or who["id"]
    return run


def _take_local_result(history: History, activity: str, raw: RawValue, at: float) -> None:
    if activity == _OPEN:
        opened = unpack(messages.Opened, raw)
        history.store, history.run.id = opened.store, opened.run_id or history.run.id
    elif receipt := (settled := unpack(Settled, raw)).receipt:
        history.settle(settled, receipt, at)
