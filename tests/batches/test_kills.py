import pytest

from benchmarks.batches import Bench, kills
from tests.support import unique


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_each_item_is_paid_once_or_is_in_doubt_when_workers_are_killed(tmp_path, server, temporal, postgres_url):
    rows = await kills(lambda: Bench(tmp_path, server, temporal, postgres_url, unique()), count=200, times=2)
    assert [row for row in rows if not row.met] == []
