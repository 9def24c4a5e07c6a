"""The pages and the API, with the workers' codec and without it."""

import pytest

from surecall.console import running
from tests.codec.keys import NEW, WRONG
from tests.console.shop import decide
from tests.support import outcomes


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setenv("SURECALL_CODEC", "surecall.codec:AESGCMCodec")
    monkeypatch.setenv("SURECALL_CODEC_KEYS", NEW)


@pytest.mark.parametrize("lacking", [{"SURECALL_CODEC": "", "SURECALL_CODEC_KEYS": ""}, {"SURECALL_CODEC_KEYS": WRONG}])
async def test_only_a_console_with_the_codec_decides_and_verifies(
    shop, visitor, temporal, database_url, monkeypatch, lacking
):
    run, call = await (await shop.open()).ask()
    li, blind = await visitor("li", "finance"), await visitor("wang", "finance")
    for name, value in lacking.items():
        monkeypatch.setenv(name, value)
    async with running(temporal, database_url=database_url) as without:
        blind.base_url = without.url
        answer = await decide(blind, call)
        assert (answer.status_code, answer.json()["state"]) == (503, "not_sent")
        assert "SURECALL_CODEC" in answer.json()["detail"]
        assert len((await run.status()).pending) == 1

        assert (await decide(li, call)).json()["follows"] == "approved"
        assert outcomes(await run.wait()) == ["ok"]
        assert "The audit verifies" in (await li.get(f"/runs/{run.id}")).text
        page = (await blind.get(f"/runs/{run.id}")).text
        assert "SURECALL_CODEC" in page and "The audit verifies" not in page
