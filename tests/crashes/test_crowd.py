"""A small version of `make operations`."""

import pytest

from benchmarks.operations.agent import MOST
from benchmarks.operations.crowd import ORDERS, crowd


@pytest.mark.timeout(400)
@pytest.mark.slow
async def test_keys_and_limits_hold_for_a_crowd_through_a_kill_and_resets(server, postgres):
    outcome = await crowd(server, postgres, ["refund", "pay_out"], runs=20, kills=1)
    assert outcome.refunds == dict.fromkeys(ORDERS, 1)
    assert outcome.paid_out <= MOST < sum(outcome.amounts.values())
    assert (outcome.refused_though_they_fit, outcome.reported) == ([], outcome.books)
    assert outcome.suffered["doubts settled"] and None not in outcome.results
