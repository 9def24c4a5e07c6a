"""The stream for a run's own user. It has no tool result, no limit and no approver's name."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from surecall.protocol.payloads import Thread

WriteState = Literal["waiting", "approved", "accepted", "done", "not_done", "unknown"]


class Update(BaseModel):
    kind: Literal["text", "answer", "confirmation", "question", "write", "end"]
    text: str = ""  # fit to show, in the user's language
    turn: int = 0  # of `text` and `answer`, from 1
    restarts: bool = False  # this text replaces what came before in its turn
    call_id: str = ""
    tool: str = ""
    state: WriteState | None = None
    arguments: dict[str, Any] | None = None  # these three are for a confirmation
    digest: str = ""
    preview: str | dict[str, Any] | None = None
    expires_at: datetime | None = None  # of a confirmation or a question


class View(BaseModel):
    """The answer to the query `updates`: how things stand, from which a client works out what is new."""

    updates: list[Update] = []
    run_id: str = ""  # empty until the run has begun
    # `waiting`: the turn's calls wait. `idle`: no turn is under way, though calls of earlier ones may wait.
    state: Literal["working", "waiting", "idle"] = "working"
    turns: int = 0
    streams: bool = False
    listens: bool = False  # it takes further messages
    is_reading: bool = False  # a message has arrived, and is not accounted for here yet
    said: list[str] = []  # the keys of the latest messages' ids, and of the attempts at them
    thread: dict[str, int] = {}  # for each message of a thread, how many turns had been answered when it came
    thread_start: Thread | None = None
    roles: list[str] = []
    context: str = ""  # its digest
    status: str = ""  # once the run has ended
    ending: str = ""  # why the run has ended, if it did not complete

    def of_kind(self, *kinds: str) -> list[Update]:
        return [each for each in self.updates if each.kind in kinds]


class Draft(BaseModel):
    """The text of a reply so far, in the heartbeat of the activity that asks the model."""

    attempt: str
    text: str
    turn: int = 0
