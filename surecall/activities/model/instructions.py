"""Instructions that are a function of the context. It runs once a turn, and every step of the turn gets its text."""

import functools
from collections.abc import Callable
from typing import Any

from temporalio import activity

from surecall._utils.text import clip, digest, encodable
from surecall.activities.runtime import Runtime, activity_error
from surecall.activities.window import Window
from surecall.guards.secrets import scrub, scrub_credentials
from surecall.protocol import records
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import HOOK_SECONDS
from surecall.protocol.runs import RunRef
from surecall.store import transcript
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.faults import classify
from surecall.tools.invoking import invoke

_ATTEMPTS = 4


async def instructions_for(runtime: Runtime, run: RunRef, window: Window) -> str:
    instructions = runtime.agent.instructions
    if isinstance(instructions, str):
        return instructions
    if run.turn not in window.instructions:
        handle = f"i_{digest(run.id, run.turn)}"
        if (stored := await runtime.store.read(transcript.load_artifact, run.id, handle)) is None:
            name = f"the instructions of agent {runtime.agent.name}"
            text = await text_from_hook(name, functools.partial(instructions, runtime.context(run, "")))
            work = UnitOfWork(run, runtime.agent.name)
            work.artifact(handle, stored := text.encode())
            work.record(records.Instructed(text=clip(scrub_credentials(scrub(text, window.secrets)), 100_000)))
            await runtime.store.write(work.save)
        window.instructions = {run.turn: stored.decode()}
    return window.instructions[run.turn]


async def text_from_hook(name: str, function: Callable[[], Any], passes: tuple[type[Exception], ...] = ()) -> str:
    """A transient error has the step tried again, and any other fails the run."""
    try:
        text = await invoke(function, HOOK_SECONDS)
    except passes:
        raise
    except Exception as error:
        fault = classify(error, writes=False)
        message = scrub_credentials(f"{name} failed: {clip(fault.message, 500)}")
        if fault.kind == "permanent" or activity.info().attempt >= _ATTEMPTS:
            raise SurecallError(message) from None
        raise activity_error(message) from None
    if not isinstance(text, str):
        raise SurecallError(f"{name} returned {type(text).__name__}: return a text")
    return encodable(text)
