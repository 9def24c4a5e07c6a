from surecall.activities.window import Window
from surecall.models import AssistantMessage, ToolMessage
from surecall.store.transcript import StoredMessage


def stored(role, id, text):
    blank = dict.fromkeys(StoredMessage.__annotations__, "")
    return StoredMessage(**{**blank, "id": id, "role": role, "text": text, "outcome": "ok"})


def results_after(steps, result, budget):
    window = Window()
    window.add_messages([stored("user", "m0", "read on")])
    for number in range(1, steps + 1):
        call = {"id": f"c{number}", "name": "read", "arguments": "{}", "extra": {}}
        window.add_reply(f"e{number}", {"reply": {"text": "", "calls": [call], "extra": {}}})
        window.add_messages([stored("tool", f"m{number}", result)])
        window.fit(budget)
    results = [each for each in window.messages if isinstance(each, ToolMessage)]
    calls = [call for each in window.messages if isinstance(each, AssistantMessage) for call in each.calls]
    assert window.messages[0].text == "read on"
    assert [each.call_id for each in results] == [call.id for call in calls]
    return [each.text for each in results]


def test_the_first_handle_is_still_shown_well_after_the_context_has_filled():
    assert 'handle="m1"' in results_after(500, "x" * 2048, 120_000)[0]


def test_handles_do_not_pile_up_in_a_run_of_thousands_of_calls():
    results = results_after(2000, "x" * 2048, 120_000)
    assert sum("read_result" in each for each in results) == 500
    assert results[-100:] == ["x" * 2048] * 100


def test_small_results_stay_for_as_long_as_there_is_room():
    assert len(results_after(2000, "ok", 20_000)) > 1000
