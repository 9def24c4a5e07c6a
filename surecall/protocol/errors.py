"""Surecall's exceptions, and the types of the failures that it reports to Temporal."""

from datetime import timedelta
from typing import Literal

MODEL_FAILED = "ModelFailed"
MISCONFIGURED = "Misconfigured"
STORE_UNAVAILABLE = "StoreUnavailable"
HANDED_BACK = "HandedBack"
SEND_AGAIN = "SendAgain"  # a session is about to end, or to continue as new
RUN_FAILED = "RunFailed"
BAD_REQUEST = "BadRequest"
UNENCRYPTED = "Unencrypted"


class SurecallError(Exception):
    """A developer or an operator must act. The message names the cause and the cure."""


class DeclarationError(SurecallError):
    """A tool or an agent is declared in a way that cannot work."""


class MissingExtra(SurecallError, ImportError):
    """A feature's libraries are not installed."""


class InvalidRequest(SurecallError):
    """What a client was given to send is malformed or too large, so it was not sent."""


class IdConflict(SurecallError):
    """An id was used before, by someone else or for something else."""

    def __init__(self, id: str, how: str) -> None:
        super().__init__(f"conflict: the id {id} was already used {how}. Use a new id")


class NotSent(SurecallError):
    """A decision did not reach Temporal, so it changes nothing."""


class UnreadablePayload(SurecallError):
    """This process lacks the codec or the key that a run's data was encoded with."""


class ToolError(Exception):
    """Raised by a tool, with a message for the model.

    `retryable` says that nothing happened and another try may work. `retry_after` says the same, and holds back
    every caller of the tool's API for that long.
    """

    def __init__(self, message: str, retryable: bool = False, *, retry_after: float | timedelta | None = None) -> None:
        super().__init__(message)
        self.retryable = retryable or retry_after is not None
        self.retry_after = retry_after.total_seconds() if isinstance(retry_after, timedelta) else retry_after


class SourceDown(ToolError):
    """The server that has the tool cannot be reached, so nothing was sent."""

    def __init__(self, message: str) -> None:
        super().__init__(message, retryable=True)


class HandedBack(Exception):
    """This worker neither runs nor refuses the call: its rules are not the current ones, or it cannot run the call."""

    def __init__(self, cause: Literal["release", "source", "unfit"] = "release") -> None:
        self.cause = cause


class ToolCrashed(Exception):
    """A tool in another process ended with an error that it did not mean to raise."""


class OutcomeUnknown(Exception):
    """Raised by a tool whose write may or may not have happened."""
