"""A few of the recorded conversations. `python -m benchmarks.retail` replays them all."""

import pytest

from benchmarks.retail import DATA, INVENTED, Replay, recordings
from benchmarks.retail_policy import HARMFUL, REJECTED, GuardedReplay, judged_writes
from tests.support import told, tool_error

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the recorded conversations are absent: set SURECALL_DATA")


@pytest.fixture
def replay(temporal, database_url):
    async def play(id, kind=Replay):
        played = kind(next(each for each in recordings() if each.id == id))
        await played.play(temporal, database_url)
        return played

    return play


def writes(played):
    return [call.call_id for call in played.calls if call.effect == "dangerous"]


@pytest.mark.parametrize("id", ["agentrx_73", "tau2_gpt-4.1_60"])
async def test_a_sound_conversation_goes_as_recorded_and_its_writes_are_approved(replay, id):
    played = await replay(id)
    assert played.refused == []
    assert played.approved == writes(played) != []
    assert told(played.model) == [result for results in played.recording.results for result in results]


async def test_an_invented_payment_method_is_stopped_before_anyone_is_asked(replay):
    played = await replay("tau2_gpt-4.1_27")
    (refused,) = played.refused
    assert (refused.outcome, refused.arguments["payment_method_id"]) == ("ungrounded", INVENTED)
    assert sorted(played.approved) == sorted(set(writes(played)) - {refused.call_id})
    assert INVENTED in tool_error(told(played.model)[played.calls.index(refused)])["message"]


@pytest.mark.slow
async def test_the_shops_rules_stop_an_item_that_is_not_available_and_one_that_changes_nothing(replay):
    played = await replay("agentrx_36", GuardedReplay)
    assert [(kind, call.error) for kind, call in judged_writes(played)] == [
        (REJECTED, "A new item must be available."),
        (HARMFUL, "A new item must have another option."),
    ]
    assert played.approved == []
