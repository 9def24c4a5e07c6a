"""run_command."""

import asyncio
import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, DirectoryPath, Field

from surecall.protocol.errors import OutcomeUnknown, SurecallError, ToolError
from surecall.toolkit.section import Section, Several, requests
from surecall.tools.declaration import Tool, tool

PATH = "/usr/local/bin:/usr/bin:/bin"
MAX_ARGV_CHARACTERS = 10_000
RUNAWAY_BYTES = 10_000_000  # output past `max_output` is dropped; past this, the program is stopped
SYSTEM_FILES = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime")


def _locate(program: str) -> str:
    if (found := shutil.which(program, path=PATH)) is None:
        raise ValueError(f"{program} is not a program in {PATH}: install it, or give its whole path")
    return os.path.abspath(found)


class Command(Section):
    """Programs that staff may run in one folder."""

    folder: Annotated[DirectoryPath, AfterValidator(Path.resolve)]
    programs: Several[Annotated[str, AfterValidator(_locate)]] = Field(min_length=1)
    sandbox: Literal["auto", "required", "off"] = "required"  # bubblewrap. "auto" means the same
    timeout: float = Field(default=30, gt=0)
    max_output: int = Field(default=10_000, gt=0, le=RUNAWAY_BYTES)  # bytes


def command_tool(settings: Command, roles: Sequence[str]) -> Tool[..., Any]:
    programs = {Path(program).name: program for program in settings.programs}
    sandboxed = settings.sandbox != "off"
    if sandboxed and not bubblewrap_runs():
        raise SurecallError(
            "run_command needs the sandbox bubblewrap (bwrap), which does not run here. Install it, or set "
            "SURECALL_OPS_COMMAND_SANDBOX=off to let the programs do whatever the worker can."
        )

    def allowed(argv: list[str]) -> None:
        if not argv or sum(map(len, argv)) > MAX_ARGV_CHARACTERS or "\0" in "".join(argv):
            raise ValueError(f"Give a program and its arguments, in at most {MAX_ARGV_CHARACTERS:,} characters.")
        if argv[0] not in programs:
            raise PermissionError(f"The first item must be one of these programs, alone: {', '.join(programs)}.")
        for argument in argv[1:]:
            for path in _possible_paths(argument):
                if not Path(os.path.realpath(settings.folder / path)).is_relative_to(settings.folder):
                    raise PermissionError(f"{argument} leads outside the working folder.")

    @tool(
        effect="dangerous",
        timeout=settings.timeout + 5,
        roles=roles,
        repeatable=True,  # the second `ls` of a turn must see what changed
        validate=allowed,
        trusted=False,
        examples=requests(
            "List the files in the folder",
            "Show the last lines of the log file, and search it for errors",
            f"Run the command {', '.join(programs)}",
            "执行命令，看看目录里有哪些文件",
            "打开文件，读一下里面写的内容 (txt, csv, log)",
            "查看日志文件的内容，有几行，有没有报错",
        ),
    )
    async def run_command(
        argv: Annotated[list[str], f"The program ({', '.join(programs)}), then each argument. There is no shell."],
    ) -> dict[str, Any]:
        """Run a program on the files in one folder. Use when the user asks to run a command or to look at files."""
        allowed(argv)
        program = programs[argv[0]]
        prefix = _sandbox(settings.folder, program) if sandboxed else []
        return await _run([*prefix, program, *argv[1:]], settings, sandboxed)

    return run_command


def _possible_paths(argument: str) -> Iterator[str]:
    """Yields each part of an argument that a program might take as a path, as in --file=x, -xfx, @x and a,b."""
    yield argument
    yield argument.partition("=")[2]
    yield from re.split("[=,:@]", argument)
    if letters := re.match(r"-\w{1,30}", argument):
        yield from (argument[start:] for start in range(2, letters.end() + 1))


def _sandbox(folder: Path | None, program: str) -> list[str]:
    """No network, no other process, and no files but the system's programs and the folder."""
    argv = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path in SYSTEM_FILES:
        argv += ["--ro-bind-try", path, path]
    if folder:
        argv += ["--bind", str(folder), str(folder), "--chdir", str(folder)]
    if not any(map(Path(program).is_relative_to, SYSTEM_FILES)):
        argv += ["--ro-bind", program, program]
    return [*argv, "--"]


@functools.cache
def bubblewrap_runs() -> bool:
    """Whether bubblewrap works here. It may be installed and still fail, since many containers forbid namespaces."""
    try:
        return subprocess.run([*_sandbox(None, "/bin/sh"), "true"], capture_output=True, timeout=5).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


class _Output(asyncio.SubprocessProtocol):
    """Keeps the start of what a program writes."""

    def __init__(self, limit: int) -> None:
        self.limit, self.kept, self.size = limit, b"", 0
        self.ended, self.exited = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.kept += data[: self.limit - len(self.kept)]
        self.size += len(data)
        if self.size > RUNAWAY_BYTES:
            self.ended.set()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def __str__(self) -> str:
        cut = f"\n(Cut after {self.limit:,} bytes.)" if self.size > self.limit else ""
        return self.kept.decode(errors="replace") + cut


async def _run(argv: list[str], settings: Command, sandboxed: bool) -> dict[str, Any]:
    try:
        process, output = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Output(settings.max_output),
            *argv,
            cwd=settings.folder,
            env={"PATH": PATH, "HOME": str(settings.folder), "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise ToolError(f"The program could not be started: {error.strerror}.") from None
    try:
        await asyncio.wait_for(output.ended.wait(), settings.timeout)
    except TimeoutError:
        raise OutcomeUnknown(f"The program was stopped after {settings.timeout:g} s, perhaps half done.") from None
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError), contextlib.closing(process):
            os.killpg(process.get_pid(), signal.SIGKILL)  # also ends the processes that it started
            await output.exited.wait()
    if output.size > RUNAWAY_BYTES:
        raise OutcomeUnknown(f"The program was stopped, perhaps half done, for too much output:\n{output}")
    code = process.get_returncode() or 0
    if code < 0 or (sandboxed and code - 128 in signal.valid_signals()):  # bubblewrap adds 128 to a signal
        raise OutcomeUnknown(f"The program was killed, perhaps half done:\n{output}")
    if code:
        raise ToolError(f"The program ended with exit code {code}:\n{output}")
    return {"exit_code": 0, "output": str(output)}
