"""What a chat service must do. It knows nothing of calls, accounts or rules."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Face:
    """What a card says. Every text in it is plain, and must stay so."""

    title: str
    lines: list[str]
    status: list[str]
    links: list[tuple[str, str]]  # labels and addresses
    yes: str = ""  # the buttons' labels, which are empty where it has none
    no: str = ""
    why: str = ""  # the question for a reason, if `no` needs one
    value: str = ""  # what a click must bring back


@dataclass(frozen=True)
class Click:
    member: str
    is_outsider: bool  # from another workspace or company, whose ids mean other people
    posted_as: str
    value: str
    is_yes: bool
    reason: str = field(default="", repr=False)


Take = Callable[[Click], Awaitable[str]]  # decides, and gives what only the person who clicked is to be told


class DoesNotFit(Exception):
    pass


class Messenger(Protocol):
    """Its methods raise `ToolError` or `OutcomeUnknown`. Those that send a card may raise `DoesNotFit`."""

    pace: float  # the seconds between two cards, or updates

    async def check(self) -> str:
        """Tries the settings, and posts nothing."""

    async def post(self, place: str, face: Face) -> str:
        """Returns what the service knows the card by."""

    async def update(self, posted_as: str, face: Face) -> None: ...

    async def listen(self, take: Take) -> None:
        """Acknowledges each click in time, and passes on its answer. It is called again if it returns or raises."""
