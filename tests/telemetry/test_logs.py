import logging

import httpx
import pytest
from pydantic import SecretStr

from surecall import tool
from surecall.testing import call
from tests.support import scripted

logger = logging.getLogger("shop")

UNRULY = "a\x1b[2J\x9b\r\nb\u202e 退款"


async def test_lines_carry_the_ids_of_their_run_and_call(export, collector, serve, json_lines):
    @tool(effect="read")
    def blocking(pin: SecretStr) -> None:
        """Log from a thread."""
        logger.info("pin %s", pin.get_secret_value(), extra={"rows": 3})

    @tool(effect="write")
    async def waits() -> None:
        """Log from a task."""
        logger.warning("failing")
        raise ValueError("no")

    export(SURECALL_LOG_FORMAT="JSON")
    agent = scripted([blocking, waits], [call("blocking", pin="4711-pin"), call("waits"), call("made_up")], "done")
    run = await (await serve(agent)).start("go", tenant="acme")
    result = await run.wait()
    first, second, third = (each.call_id for each in result.calls)
    lines = [line for line in json_lines() if line["logger"] in ("shop", "surecall.calls")]
    assert sorted((line["message"], line["call_id"], line.get("stage"), line.get("rows")) for line in lines) == [
        ("(unknown): unknown_tool", third, "validated", None),
        ("blocking: ok", first, None, None),
        ("failing", second, None, None),
        ("pin ********", first, None, 3),
        ("waits: outcome_unknown", second, "returned", None),
    ]
    ids = {(line["agent"], line["workflow_id"], line["run_id"], line["trace_id"]) for line in lines}
    assert ids == {(agent.name, run.id, result.run_id, collector.spans[0].trace.hex())}
    assert {line["tenant"] for line in lines} == {"acme"}
    assert {span.attributes["surecall.tenant"] for span in collector.spans} == {"acme"}


@pytest.mark.parametrize("form", ["plain", "json"])
def test_control_characters_and_credentials_never_reach_the_terminal(configure, capsys, form):
    configure(SURECALL_LOG_FORMAT=form)
    logger.error("%s", UNRULY, exc_info=ValueError(f"https://host/?token=hunter2 {UNRULY}"))
    first, *more = capsys.readouterr().err.removesuffix("\n").split("\n")
    assert "退款" in first and all(line.startswith("    ") for line in more)
    assert (text := "".join([first, *more])).isprintable() and "ValueError" in text and "hunter2" not in text


def test_json_keeps_the_text(configure, json_lines):
    configure(SURECALL_LOG_FORMAT="json")
    logger.info(UNRULY, extra={"level": "mine", "ratio": float("nan")})
    (line,) = json_lines()
    assert (line["message"], line["level"], line["ratio"]) == (UNRULY, "info", "nan")


def test_a_library_is_heard_below_warnings_only_when_asked(configure, capsys, caplog):
    configure(SURECALL_LOG_LEVEL="debug")
    with httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200))) as http:
        http.get("http://127.0.0.1/first")
        with caplog.at_level(logging.INFO, "httpx"):
            http.get("http://127.0.0.1/second")
    logged = capsys.readouterr().err
    assert "/first" not in logged and "/second" in logged
