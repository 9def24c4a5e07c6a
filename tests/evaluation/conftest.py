import textwrap
from dataclasses import replace

import pytest

from surecall.evaluation.reading import read_cases
from surecall.evaluation.results import ResultLog
from surecall.evaluation.runner import Runner
from surecall.testing import ScriptedModel
from tests.evaluation import shop


@pytest.fixture
def read(tmp_path):
    def read(text, name="cases.yaml", tools=shop.TOOLS):
        (tmp_path / name).write_bytes(textwrap.dedent(text).lstrip("\n").encode())
        return read_cases(tmp_path / name, tools)

    return read


@pytest.fixture
def play(read, tmp_path):
    """One case on a scripted model, which must be asked for all of its turns and no more."""

    async def play(text, *turns, routing=True, **options):
        model, agent = ScriptedModel(*turns), replace(shop.agent, **options)
        tools, log = {each.name: each for each in agent.tools}, ResultLog(tmp_path / "results.jsonl", resume=False)
        runner = Runner(agent, tools, read(text, tools=tools), log, print)
        shop.entered.clear()
        await runner.run(model, routing)
        model.assert_finished()
        assert shop.entered == []
        return runner.finished(model, routing)[0], model.requests

    return play
