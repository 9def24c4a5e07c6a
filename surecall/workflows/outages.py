"""How long a run waits before it tries an unavailable model or store again."""

from datetime import datetime, timedelta

from temporalio import workflow

from surecall.protocol.messages import ModelFailure
from surecall.workflows.state import Outage, Turn

_MODEL_PAUSE = 45
_STORE_PAUSE = 15
_LONGEST_PAUSE = 3600


def store_pause(tries: int, waited: timedelta) -> timedelta:
    return _pause(tries, waited, _STORE_PAUSE)


def _pause(tries: int, waited: timedelta, usual: float) -> timedelta:
    """Returns the next pause.

    Jitter keeps runs from retrying together, and long outages get long pauses to keep the history small.
    """
    longest = min(max(usual, waited.total_seconds() / 20), _LONGEST_PAUSE)
    return timedelta(seconds=min(2 ** min(tries + 1, 12), longest) * workflow.random().uniform(0.5, 1.5))


def note_failure(turn: Turn, failure: ModelFailure, asked_at: datetime) -> None:
    if failure.outage:
        turn.outage = turn.outage or Outage(since=asked_at)
        turn.outage.asked_waits.append(failure.retry_after or 0)


def schedule_retry(turn: Turn, timeout: float, now: datetime) -> bool:
    """Plans another round after every model has failed. Returns False if none can come back before the timeout."""
    outage = turn.outage
    if outage is None or not outage.asked_waits:
        return False
    deadline, earliest = outage.since + timedelta(seconds=timeout), now + timedelta(seconds=min(outage.asked_waits))
    if earliest >= deadline:
        return False
    outage.retry_at = min(earliest + _pause(outage.tries, now - outage.since, _MODEL_PAUSE), deadline)
    outage.cause, outage.tries, outage.asked_waits = turn.model_failures[-1][:300], outage.tries + 1, []
    turn.model, turn.model_failures = 0, []
    return True
