"""Running `surecall` as a real process, and a model that does what each request spells out."""

import asyncio
import contextlib
import json
import os
import pty
import re
import subprocess
import sys
import tempfile
from multiprocessing import forkserver, get_context
from pathlib import Path

import psutil

from surecall.local.programs import find_program
from tests.standins.providers import Call, Says
from tests.support import eventually

# Importing takes most of a command's time, so the commands are forked from a process that has done it.
_FORKS = get_context("forkserver")
_PRELOADED = [
    "demo",
    "running",
    "listing",
    "deciding",
    "audit",
    "prune",
    "reconcile",
    "recover",
    "doctor",
    "keys_and_limits",
    "pausing",
    "review",
    "answering",
    "gateway",
]


def request(*calls, answer="Done."):
    """Each call is a tool's name and its arguments. They are made one after another."""
    return json.dumps({"calls": calls, "answer": answer}, ensure_ascii=False)


def obedient(body):
    messages = body["messages"]
    last = max(place for place, message in enumerate(messages) if message["role"] == "user")
    plan, made = json.loads(messages[last]["content"]), sum(each["role"] == "tool" for each in messages[last:])
    return Says(calls=[Call(*plan["calls"][made])]) if made < len(plan["calls"]) else plan["answer"]


def start_forking():
    modules = [f"surecall.cli.{name}" for name in _PRELOADED]
    _FORKS.set_forkserver_preload([*modules, "surecall.console.server", "surecall.routing.graph", "openai"])
    forkserver.ensure_running()


def _main(arguments, folder, environment, streams):
    from surecall.cli import main

    os.setsid()
    for number, (name, mode) in enumerate((("stdin", "r"), ("stdout", "w"), ("stderr", "w"))):
        os.dup2(os.open(streams[number], os.O_RDWR | os.O_NOCTTY), number)
        setattr(sys, name, os.fdopen(number, mode, buffering=1, closefd=False))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["surecall", *arguments]
    main()


class Command:
    def __init__(self, arguments, folder, environment, *, stdin="", terminal=False):
        files = Path(tempfile.mkdtemp(dir=folder, prefix="."))
        self._streams = [files / name for name in ("in", "out", "err")]
        for path, text in zip(self._streams, (stdin, "", ""), strict=True):
            path.write_text(text, encoding="utf-8")
        self._terminal, self._screen = pty.openpty() if terminal else (), b""
        streams = [os.ttyname(self._terminal[1])] * 3 if terminal else self._streams
        self._process = _FORKS.Process(target=_main, args=(arguments, folder, environment, streams))
        self._process.start()
        self.pid = self._process.pid

    @property
    def out(self):
        if not self._terminal:
            return self._streams[1].read_bytes().decode()
        os.set_blocking(self._terminal[0], False)
        with contextlib.suppress(BlockingIOError):
            while True:
                self._screen += os.read(self._terminal[0], 65536)
        return self._screen.decode(errors="replace")

    @property
    def err(self):
        return self._streams[2].read_bytes().decode()

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def code(self):
        return self._process.exitcode

    async def shows(self, pattern):
        def look():
            has_ended = self.code is not None
            found = re.search(pattern, self.out + self.err, re.DOTALL)
            assert found or not has_ended, self.out + self.err
            return found

        return await eventually(look, 90)

    async def ended(self, code=0, seconds=90):
        await eventually(lambda: self.out is None or self.code is not None, seconds)  # a full terminal would block it
        assert (self.code, "Traceback" in self.out + self.err) == (code, False), self.out + self.err
        return self

    async def refused(self, *words):
        """It printed one line, with all these words, and exited with 1."""
        (line,) = (await self.ended(1)).err.splitlines()
        assert line.startswith("error: ") and all(word in line for word in words), line

    def type(self, text):
        os.write(self._terminal[0], text.encode())

    def children(self):
        return psutil.Process(self.pid).children(recursive=True)

    def close(self):
        self._process.kill()
        self._process.join()
        for descriptor in self._terminal:
            os.close(descriptor)


async def program(*arguments, **options):
    """Any other program's standard output."""
    done = await asyncio.to_thread(subprocess.run, arguments, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


async def temporal_cli(place, *arguments):
    return await program(await find_program("temporal"), "workflow", *arguments, env=place.environment)
