"""Temporal's dev server, with a database file and the web UI."""

import asyncio
import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import ConnectConfig, RPCError, ServiceClient

from surecall.local.process import LOOPBACK, Child, listens, start_server, usable_port
from surecall.local.programs import find_program
from surecall.protocol.errors import SurecallError

_READY_SECONDS = 20
DYNAMIC_CONFIG = (
    "frontend.enableServerVersionCheck=false",
    # At the stock rate, each activity waits for the server's next poll of its own queue.
    "history.transferProcessorMaxPollRPS=10000",
    "system.enableActivityEagerExecution=true",
    "matching.enableFairness=true",  # tenants take turns
    "history.transferProcessorEnsureCloseBeforeDelete=false",  # or else deleting a history takes half a minute
)


class DevServer:
    """Keeps its data in `folder`. A port of 0 picks a free one, which a restart then keeps."""

    def __init__(self, folder: Path, port: int = 0, ui_port: int = 0, ui: bool = True) -> None:
        self.folder, self.port, self.ui_port, self.ui = folder.expanduser().resolve(), port, ui_port, ui
        self._child: Child | None = None
        self._lock = FileLock(self.folder / "temporal.lock", blocking=False, thread_local=False)

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @property
    def database(self) -> Path:
        return self.folder / "temporal.db"

    @property
    def ui_url(self) -> str | None:
        return f"http://{LOOPBACK}:{self.ui_port}" if self.ui else None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    async def start(self) -> None:
        await self.stop()
        program = await find_program("temporal")
        port, ui_port = self.port, self.ui_port

        def launch() -> Child:
            self.port = _claim(port, "the Temporal server")
            self.ui_port = _claim(ui_port, "Temporal's web UI") if self.ui else ui_port
            self._lock_folder()
            environment = {**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
            return Child("Temporal", [program, *self._arguments()], self.folder / "temporal.log", environment)

        try:
            self._child = await start_server(launch, self._ready)
        except BaseException:
            await self.stop()
            raise

    async def wait_until_ready(self) -> None:
        """For one that another process has started: it listens a moment before it can be used."""
        with suppress(TimeoutError):  # connecting then says what is wrong
            async with asyncio.timeout(_READY_SECONDS):
                while not await self._ready():
                    await asyncio.sleep(0.1)

    async def stop(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None
        self._lock.release(force=True)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def _lock_folder(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise SurecallError(
                f"Another Temporal dev server is using {self.folder}. Stop it, reach it by setting TEMPORAL_ADDRESS, "
                "or set SURECALL_HOME to another folder."
            ) from None
        except OSError as error:
            raise SurecallError(
                f"Cannot keep Temporal's data: {error}. Set SURECALL_HOME to a writable folder."
            ) from None

    def _arguments(self) -> list[str]:
        return [
            *("server", "start-dev", "--ip", LOOPBACK, "--port", str(self.port)),
            *("--db-filename", str(self.database)),
            *(("--ui-port", str(self.ui_port)) if self.ui else ("--headless",)),
            *(f"--dynamic-config-value={setting}" for setting in DYNAMIC_CONFIG),
        ]

    async def _ready(self) -> bool:
        if not await listens(self.port) or (self.ui and not await listens(self.ui_port)):
            return False
        try:
            client = await ServiceClient.connect(ConnectConfig(target_host=self.address))
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace="default"))
        except (RuntimeError, RPCError):
            return False
        return True


def _claim(port: int, purpose: str) -> int:
    try:
        return usable_port(port)
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise SurecallError(
                f"Port {port}, for {purpose}, is in use. Stop the program that listens there, or choose another port."
            ) from None
        raise SurecallError(f"Cannot use port {port} for {purpose}: {error}. Choose another port.") from None
