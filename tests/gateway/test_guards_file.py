import json
import shutil
import sys
from pathlib import Path

import pytest

from surecall import Worker
from surecall.gateway.guards_file import GuardsFile
from surecall.protocol.errors import DeclarationError
from tests.gateway.serving import outcome
from tests.support import unique

EXAMPLE = Path(__file__).parents[2] / "examples/behind_gateway"


@pytest.fixture
def config(tmp_path):
    shutil.copy(EXAMPLE / "payments.py", tmp_path)
    server = {"command": sys.executable, "args": ["payments.py"], "cwd": "."}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"payments": server}}))
    return tmp_path / "mcp.json"


def read(config, text):
    config.with_name("guards.yaml").write_bytes(text.encode())
    return GuardsFile(config.with_name("guards.yaml"))


@pytest.mark.slow
async def test_the_guards_of_a_file_hold_however_it_was_saved(gateway, config):
    text = (EXAMPLE / "guards.yaml").read_text() + "    deny:\n      order_id: [TEST*, 007]\n"
    agent = read(config, "\ufeff" + text.replace("\n", "  \r\n\r\n").replace("dangerous", "Dangerous")).agent(
        config, unique()
    )
    assert agent.rate_limits == {"payments": "5/s"}
    async with gateway(agent) as served:

        async def refund(order_id, amount, **more):
            return await served.call("payments__refund", order_id=order_id, amount=amount, **more)

        assert outcome(await served.call("payments__list_refunds")) == "ok"
        await served.decide(await refund("ORD7", 400))
        served.gateway.wait = 30
        assert outcome(await refund("ORD7", 400)) == "ok"
        refused = [refund("ORD7", 1), refund("ORD8", 101), refund("ORD8", 1, currency="BTC"), refund("007", 1)]
        assert [outcome(await each) for each in refused] == ["duplicate", "over_limit", "permission", "permission"]
    assert config.with_name("payments.txt").read_text() == "ORD7 400 EUR\n"


@pytest.mark.parametrize(
    ("entry", "line", "words"),
    [
        ("efect: read", 4, "no such setting"),
        ("effect: harmless", 4, "'read', 'write' or 'dangerous'"),
        ("effect: read\n    effect: write", 5, "given twice"),
        ("effect: [read", 5, "expected"),
        ("approvers: []", 4, "at least one"),
        ("deny:\n      order_id: ORD1, ORD2", 5, "in brackets"),
        ("limits:\n      - name: refunds\n        most: -5", 6, "from 0 up"),
        ("effect: dangerous\n    quorum: 2", 5, "needs roles"),
        ("effect: write\n    rate: fast", 5, "fast"),
        ("key: order_id\n    key_within: 3m", 5, "min, h, d"),
        ("limits:\n      - name: refunds\n        most: plenty", 6, "most"),
        ("limits:\n      - name: refunds\n        most: 5\n        pre: user", 7, "no such setting"),
        ("effect: read\n  paymnets:\n    effect: read", 5, "nearest are: payments"),
    ],
)
def test_a_mistake_is_refused_by_its_line(config, entry, line, words):
    with pytest.raises(DeclarationError) as refusal:
        read(config, f"# Guards\ntools:\n  payments/refund:\n    {entry}\n").agent(config)
    assert f"guards.yaml, line {line}: " in str(refusal.value) and words in str(refusal.value)


@pytest.mark.parametrize(
    ("entry", "line"),
    [("effect: write\n  payments/refnud:\n    effect: read", 4), ("effect: write\n    deny:\n      order: [x]", 5)],
)
async def test_so_is_one_that_shows_only_when_the_server_lists_its_tools(temporal, database_url, config, entry, line):
    rules = read(config, f"tools:\n  payments/refund:\n    {entry}\n")
    with pytest.raises(DeclarationError, match=f"guards.yaml, line {line}: "), rules.locating_mistakes():
        async with Worker(temporal, rules.agent(config), database_url=database_url):
            pass


def test_other_guards_make_another_agent_and_a_gateway_does_not_start_itself(config):
    assert GuardsFile(None).agent(config).name == GuardsFile(None).agent(config).name
    assert GuardsFile(None).agent(config).name != read(config, '{\n\t"tools": {}\n}').agent(config).name
    own = {"command": "/usr/bin/surecall", "args": ["mcp", "--config", str(config)]}
    config.write_text(json.dumps({"mcpServers": {"guarded": own}}))
    with pytest.raises(DeclarationError, match="would start itself"):
        GuardsFile(None).agent(config)


def test_an_empty_file_is_not_taken_for_no_guards(config):
    with pytest.raises(DeclarationError, match="is empty"):
        read(config, "\n")
