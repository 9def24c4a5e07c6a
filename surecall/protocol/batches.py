"""What a batch's workflow and its activities exchange. The items themselves stay in the store."""

from typing import Any, Literal

from surecall.protocol.calls import ApprovalRule, Call, CallResult, Grant
from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import BatchDetails, CallRecord, Outcome
from surecall.protocol.reasons import Reason
from surecall.protocol.runs import RunRef

NOT_RUN = "not_run"  # the outcome of an item that the batch never came to
Stage = Literal["new", "checked", "ready", "deferred", "ended", "dropped"]


class Batch(HistoryModel):
    id: str  # its run's, unless it is an undo
    tool: str
    rule: ApprovalRule | None = None  # the request's own
    is_proposed: bool = False  # by a model, so its values need grounding
    is_turnless: bool = False  # in a session that cannot see the user's words
    calls_left: int | None = None  # of the run's budget
    undoes: str = ""  # the batch whose writes it takes back


class StoreItems(HistoryModel):
    run: RunRef
    batch: Batch
    total: int = 0
    offset: int = 0
    items: list[Any] = []
    proposal: tuple[str, Call] | None = None  # the run and the call that have the items instead


class ItemsStored(HistoryModel):
    count: int = 0  # so far


class CheckItems(HistoryModel):
    run: RunRef
    batch: Batch
    renews: Literal["", "failed", "cancelled"] = ""  # first makes what did not happen ready to run again


class ItemsChecked(HistoryModel):
    call: Call | None = None  # stands for the items that have yet to be released
    total: int = 0
    counts: dict[str, int] = {}
    most_at_once: int = 1


class Item(HistoryModel):
    call: Call
    grant: Grant


class ItemEnd(HistoryModel):
    """An item that the workflow has done with, for good or for now."""

    number: int
    stage: Stage = "ended"
    outcome: Outcome = "ok"
    text: str = ""
    cause: Reason | None = None
    call: Call | None = None  # if people must be asked about it again


class NextItems(HistoryModel):
    run: RunRef
    batch_id: str
    stage: Stage = "ready"
    after: tuple[int, int] = (0, 0)  # a rank, and a number within it
    most: int = 0
    may_go_on: bool = False  # to the next rank, which waits until all before it have ended
    ended: list[ItemEnd] = []
    is_paused: bool = False


class Items(HistoryModel):
    items: list[Item] = []
    rank: int = 0


class EndItems(HistoryModel):
    """Ends the items that are in these stages."""

    run: RunRef
    batch: Batch
    stages: list[Stage]
    told: CallResult
    is_last: bool = False  # the batch ends, and wants its report


class BatchReport(HistoryModel):
    counts: dict[str, int] = {}
    details: BatchDetails | None = None
    calls: list[CallRecord] = []
    failed: list[CallRecord] = []
    output: dict[str, Any] = {}


class BatchState(HistoryModel):
    """What the workflow knows of its batch."""

    batch: Batch
    total: int = 0
    stored: int = 0
    phase: Literal["receiving", "checking", "asking", "running", "collecting"] = "receiving"
    renews: Literal["", "failed", "cancelled"] = ""
    rounds: int = 0  # how often people have been asked again
    is_asking_again: bool = False
    is_paused: bool = False
    most_at_once: int = 1
    after: tuple[int, int] = (0, 0)
    queue: list[Item] = []
    ended: list[ItemEnd] = []  # which the store has yet to hear of
    counts: dict[str, int] = {}
    failures: list[bool] = []  # for each of the latest items to end
    notices: int = 0
