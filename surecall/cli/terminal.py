"""The person at the keyboard. Reading never blocks, so a question can be withdrawn and a signal is heard."""

import asyncio
import getpass
import os
import select
import sys

from surecall._utils.text import fold
from surecall.cli.output import note
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import MAX_REQUEST_BYTES

_ANSWERS = {"y": True, "yes": True, "是": True, "n": False, "no": False, "否": False, "": None}
_unread = bytearray()


def is_attended() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid-{os.getuid()}"


async def read_line(prompt: str) -> str | None:
    """None at the end of the input."""
    if is_attended():
        print(prompt, end="", file=sys.stderr, flush=True)
    try:
        while b"\n" not in _unread:
            if len(_unread) > MAX_REQUEST_BYTES:
                raise SurecallError("refused: the line is larger than the limit of 1 MB")
            if (typed := _typed()) is None:
                await asyncio.sleep(0.05)
            elif not typed and not _unread:
                return None
            else:
                _unread.extend(typed or b"\n")
    except asyncio.CancelledError:
        note("")
        raise
    line, _, _unread[:] = _unread.partition(b"\n")
    return line.decode("utf-8-sig", errors="replace").strip()


async def next_message(prompt: str) -> str | None:
    while (line := await read_line(prompt)) == "":
        pass
    return line


def drop_typed_ahead() -> None:
    _unread.clear()
    while _typed():
        pass


async def yes_or_no(question: str) -> bool | None:
    """None for no answer. What was typed before the question was shown does not count."""
    drop_typed_ahead()
    for _ in range(5):
        if (typed := fold(await read_line(f"{question} [y/n] ") or "")) in _ANSWERS:
            return _ANSWERS[typed]
    return None


def _typed() -> bytes | None:
    ready, _, _ = select.select([sys.stdin], [], [], 0)
    return os.read(sys.stdin.fileno(), 65536) if ready else None
