import asyncio
import uuid

import psutil
import pytest

from surecall import OutcomeUnknown, SurecallError, ToolError
from surecall.toolkit.command import bubblewrap_runs
from tests.toolkit.helpers import tools

needs_bubblewrap = pytest.mark.skipif(not bubblewrap_runs(), reason="bubblewrap does not run here")
PROGRAMS = "cat, echo, env, grep, seq, sh, touch, yes"


@pytest.fixture
def folder(tmp_path):
    work = tmp_path / "work"
    (work / "sub").mkdir(parents=True)
    (work / "notes.txt").write_text("你好\n", encoding="utf-8")
    (tmp_path / "outside.txt").write_text("private")
    (work / "link").symlink_to(tmp_path / "outside.txt")
    (work / "up").symlink_to(tmp_path)
    (work / "dangling").symlink_to(tmp_path / "new.txt")
    return work


@pytest.fixture(params=["off", pytest.param("required", marks=needs_bubblewrap)])
def make(request, folder):
    return lambda **more: (
        tools(command={"folder": folder, "programs": PROGRAMS, "sandbox": request.param, **more}).run_command
    )


async def test_no_shell_and_a_clean_environment(make, folder, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "secret")
    run = make()

    assert await run(["cat", "sub/../notes.txt", str(folder / "notes.txt")]) == {"exit_code": 0, "output": "你好\n" * 2}
    assert (await run(["echo", "$HOME; touch x", "*"]))["output"] == "$HOME; touch x *\n"
    assert {line.split("=")[0] for line in (await run(["env"]))["output"].split()} <= {"PATH", "HOME", "LANG", "PWD"}
    await run(["touch", "made"])
    assert (folder / "made").exists()
    with pytest.raises(ToolError, match=r"exit code 1:\n.*missing"):
        await run(["cat", "missing"])


async def test_refused_before_anything_runs(folder):
    run = tools(command={"folder": folder, "programs": PROGRAMS, "sandbox": "off"}).run_command
    paths = ["..", "../new.txt", "sub/../../new.txt", "../work2", str(folder.parent / "new.txt"), "link", "dangling"]
    paths += ["up/new.txt", "up/../new.txt", "--reference=../outside.txt", "-r../outside.txt", "-crlink", "@link"]
    for path in paths:
        with pytest.raises(PermissionError, match="outside the working folder"):
            await run(["touch", "made", path])
    for program in ("rm", "./touch", "/usr/bin/touch", "touch made"):
        with pytest.raises(PermissionError, match="one of these programs"):
            await run([program, "made"])
    for argv in ([], ["touch", "a\0b"], ["touch", "a" * 10_000]):
        with pytest.raises(ValueError, match="Give a program"):
            await run(argv)

    assert not (folder / "made").exists()


async def test_output_is_limited(make):
    run = make(max_output=6)

    assert (await run(["seq", "100000"]))["output"] == "1\n2\n3\n\n(Cut after 6 bytes.)"
    with pytest.raises(OutcomeUnknown, match="too much output"):
        await run(["yes"])


async def test_a_program_that_is_killed_may_be_half_done(make):
    with pytest.raises(OutcomeUnknown, match="killed"):
        await make()(["sh", "-c", "kill -9 $$"])


async def test_the_time_limit_ends_the_program_and_its_children(make):
    seconds = f"30.{uuid.uuid4().int % 10**9}"
    with pytest.raises(OutcomeUnknown, match=r"stopped after 0\.3 s"):
        await make(timeout=0.3)(["sh", "-c", f"sleep {seconds} & wait"])

    async with asyncio.timeout(5):
        while any(process.info["cmdline"] == ["sleep", seconds] for process in psutil.process_iter(["cmdline"])):
            await asyncio.sleep(0.02)


@needs_bubblewrap
async def test_bubblewrap_hides_what_a_program_finds_by_itself(folder):
    async def search(sandbox):
        run = tools(command={"folder": folder, "programs": "grep", "sandbox": sandbox}).run_command
        try:
            return str(await run(["grep", "-Rs", "priv.te", "."]))
        except ToolError as error:
            return str(error)

    assert "private" in await search("off")
    assert "private" not in await search("auto")


@pytest.mark.parametrize("given", [{}, {"sandbox": "auto"}, {"sandbox": "required"}])
def test_the_sandbox_is_never_skipped_unasked(folder, monkeypatch, given):
    monkeypatch.setattr("surecall.toolkit.command.bubblewrap_runs", lambda: False)
    with pytest.raises(SurecallError, match="bubblewrap"):
        tools(command={"folder": folder, "programs": "cat", **given})
