"""The HTTP API for runs, as the console serves it: with its accounts, and with each run's audit."""

from fastapi import Response

from surecall.console import conversations
from surecall.console.access import SignedIn
from surecall.console.streams import lines_of
from surecall.web.routes import READS, LastEventId, run_routes
from surecall.web.sse import EventStream

router = run_routes(conversations.caller_of, conversations.Progress, conversations.Ending)


@router.get("/runs/{run}/events", response_class=EventStream, responses=READS, operation_id="followRun")
async def follow_run(visit: SignedIn, run: str, last_event_id: LastEventId = 0) -> Response:
    """The audit as AG-UI events, from the start or from after Last-Event-ID, until the run ends or for 15 minutes."""
    return EventStream(lines_of(await conversations.find(visit, run), last_event_id))
