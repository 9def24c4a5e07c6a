"""The stream for a run's own user. It has no tool result, no limit and no approver's name."""

from typing import Any, Literal

from pydantic import BaseModel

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


class View(BaseModel):
    """The answer to the query `updates`: how things stand, from which a client works out what is new."""

    updates: list[Update] = []
    streams: bool = False
    ending: str = ""  # why the run has ended, if it did not complete


class Draft(BaseModel):
    """The text of a reply so far, in the heartbeat of the activity that asks the model."""

    attempt: str
    text: str
    turn: int = 0
