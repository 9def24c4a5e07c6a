"""Reading server-sent events, and a model that waits for its reader."""

import contextlib
import json
import threading

from surecall import Agent
from tests.standins.providers import Provider
from tests.support import unique

WORDS = ["Each ", "word ", "goes ", "over ", "once."]  # the stand-in sends five characters at a time


async def events_in(response):
    """Each with the `Last-Event-ID` that a browser would send after it."""
    last = None
    async for line in response.raise_for_status().aiter_lines():
        name, _, value = line.partition(": ")
        last = value if name == "id" else last
        if name == "data":
            yield json.loads(value) | {"last_event_id": last}


@contextlib.contextmanager
def slow_speaker(monkeypatch):
    """Gives an agent whose provider holds each word back until `go_on` is called for the one before."""
    heard = threading.Semaphore(2)  # for the event that opens the reply, and the first word

    def go_on(times=1):
        heard.release(times)

    with Provider("".join(WORDS), dialect="compatible", pace=lambda: heard.acquire(timeout=30)) as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        try:
            yield Agent(name=unique(), model=provider.model), go_on
        finally:
            go_on(100)
