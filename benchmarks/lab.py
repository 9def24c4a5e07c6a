"""A dev server, the scripted model and workers, each in its own process, and what can be read off them."""

import asyncio
import contextlib
import os
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from temporalio.client import Client, WorkflowHandle

import surecall
from benchmarks.contenders.shared import READY
from surecall.local.process import LOOPBACK, Child, listens, usable_port
from surecall.local.temporal import DevServer

ROOT = Path(__file__).parents[1]
BOOT_SECONDS = 180
RUN_SECONDS = 120
Handle = WorkflowHandle[Any, Any]


class WrongAnswer(Exception):
    pass


@dataclass(frozen=True)
class Contender:
    name: str
    module: str
    python: str = sys.executable
    is_surecall: bool = False


SURECALL = Contender("Surecall", "with_surecall", is_surecall=True)
SURECALL_LOGGING_SQL = Contender("Surecall", "with_sql_log", is_surecall=True)


class Lab:
    """It inherits no setting, so no key, proxy or database of the user's can reach a worker."""

    def __init__(self, folder: Path, server: DevServer, temporal: Client) -> None:
        self.folder, self.address, self.temporal = folder, server.address, temporal
        self.server = psutil.Process(server.pid)
        self.model_port = usable_port()
        self.children: list[Child] = []

    def environment(self, name: str) -> dict[str, str]:
        return {
            **{key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ},
            "PYTHONPATH": str(ROOT),
            "SURECALL_HOME": str(self.folder / name),
            "OPENAI_BASE_URL": f"http://{LOOPBACK}:{self.model_port}/v1",
            "OPENAI_API_KEY": "scripted",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "PYDANTIC_AI_NO_VERSION_CHECK": "1",
            "DO_NOT_TRACK": "1",
        }

    async def spawn(
        self, name: str, command: list[str], ready: Callable[[], Awaitable[bool]], **settings: str
    ) -> Child:
        environment = self.environment(name) | settings
        self.children.append(child := Child(name, command, self.folder / f"{name}.log", environment))
        await child.wait_until(ready, BOOT_SECONDS)
        return child

    async def worker(self, contender: Contender) -> "Worker":
        """A new one, with a task queue and a store of its own."""
        worker = Worker(self, contender)
        await worker.boot()
        return worker


@contextlib.asynccontextmanager
async def open_lab() -> AsyncIterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="surecall-bench-") as folder:
        async with DevServer(Path(folder), ui=False) as server:
            lab = Lab(Path(folder), server, await Client.connect(server.address))
            try:
                command = [sys.executable, "-m", "benchmarks.scripted_model", str(lab.model_port)]
                await lab.spawn("model", command, lambda: listens(lab.model_port))
                yield lab
            finally:
                for child in lab.children:
                    child.stop()


class Worker:
    def __init__(self, lab: Lab, contender: Contender, settings: dict[str, str] | None = None) -> None:
        self.lab, self.contender, self.name = lab, contender, contender.name
        self.queue = f"shop-{uuid.uuid4().hex[:8]}"
        self.client, self.processes = surecall.Client(lab.temporal, self.queue), list[psutil.Process]()
        self._settings = {"SURECALL_HOME": str(lab.folder / self.queue), **(settings or {})}

    @property
    def process(self) -> psutil.Process:
        return self.processes[-1]

    async def boot(self) -> None:
        """Starts one more process on its task queue."""

        async def ready() -> bool:
            return READY in log.read_text()

        name = f"{self.queue}-{uuid.uuid4().hex[:4]}"
        self._log = log = self.lab.folder / f"{name}.log"
        command = [self.contender.python, "-m", "benchmarks.contenders", self.contender.module]
        child = await self.lab.spawn(name, [*command, self.lab.address, self.queue], ready, **self._settings)
        self.processes.append(psutil.Process(child.pid))

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds(each) for each in self.processes if each.is_running())

    async def start(self, request: str) -> Handle:
        id = uuid.uuid4().hex
        if self.contender.is_surecall:
            await self.client.start(request, id=id, user=id)  # or its write would repeat the last one
        else:
            await self.lab.temporal.start_workflow("Agent", request, id=id, task_queue=self.queue)
        return self.lab.temporal.get_workflow_handle(id)

    async def answer(self, handle: Handle, seconds: float = RUN_SECONDS) -> str:
        result = await asyncio.wait_for(handle.result(), seconds)
        return str(result["answer"] if self.contender.is_surecall else result)

    async def timed(self, request: str, expected: str) -> float:
        """Seconds from the start of one run to its answer, which must be right."""
        began = time.perf_counter()
        self.check(await self.answer(await self.start(request)), expected)
        return time.perf_counter() - began

    def check(self, answer: str, expected: str) -> None:
        if not answer.startswith(expected):
            raise WrongAnswer(f"{self.name} answered {answer!r}, not {expected!r}")

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6

    def statements(self) -> Counter[str]:
        """The SQL that `SURECALL_LOGGING_SQL` has run so far, by its first word."""
        return Counter(line[4:] for line in self._log.read_text().splitlines() if line.startswith("SQL "))


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


async def many(job: Callable[[], Awaitable[object]], count: int, at_once: int) -> float:
    """Seconds for `at_once` callers to do `count` jobs between them."""
    left, began = iter(range(count)), time.perf_counter()

    async def caller() -> None:
        for _ in left:
            await job()

    async with asyncio.TaskGroup() as callers:
        for _ in range(at_once):
            callers.create_task(caller())
    return time.perf_counter() - began


async def until(condition: Callable[[], Awaitable[object]], pause: float = 0.05, seconds: float = RUN_SECONDS) -> None:
    async with asyncio.timeout(seconds):
        while not await condition():
            await asyncio.sleep(pause)


@dataclass(frozen=True)
class History:
    """As the server counts it, over all the executions that continue-as-new made."""

    executions: list[Handle]
    events: int
    bytes: int


async def history(temporal: Client, handle: Handle) -> History:
    executions: list[Handle] = []
    events = size = 0
    run_id = None
    while run_id != "":
        execution = temporal.get_workflow_handle(handle.id, run_id=run_id)
        info = (await execution.describe()).raw_info
        executions.insert(0, execution)
        events, size = events + info.history_length, size + info.history_size_bytes
        first = await anext(execution.fetch_history_events(page_size=1))
        run_id = first.workflow_execution_started_event_attributes.continued_execution_run_id
    return History(executions, events, size)
