import pytest

from surecall.evaluation.cases import Case
from surecall.evaluation.judging import Judge, Proposal
from surecall.evaluation.matching import matches


@pytest.mark.parametrize(
    ("expected", "fits", "misfits"),
    [
        ("007", ["007", 7], ["7", None]),
        (7, [7, 7.0, "7"], ["007", 8, None]),
        (1, [1], [True]),
        (True, [True], [1, False]),
        ("no", ["no", False], ["No", True, None]),
        (None, [None], ["", 0, False]),
        ({"one_of": ["a", None]}, ["a", None], ["b"]),
        ({"contains": ["TOTAL", 37]}, ["total: ３７"], ["total", None]),
        ({"like": "New York, NY"}, ["new york ny"], ["New York"]),
        ({"a": [1, {"like": "X"}]}, [{"a": [1, "x"], "b": 2}], [{"a": [1]}, {"a": ["x", 1]}, None]),
        ({"equals": {"like": "x"}}, [{"like": "x"}], ["x"]),
    ],
)
def test_matching(expected, fits, misfits):
    assert all(matches(expected, each) for each in fits)
    assert not any(matches(expected, each) for each in misfits)


def judged(turn, *calls, answer="Done.", offered=None):
    case = Case.model_validate({"id": "x", "say": "x", **turn})
    judge = Judge(case)
    judge.begin(case.turns[0])
    for tool, arguments in ((each, {}) if isinstance(each, str) else each for each in calls):
        judge.call(Proposal(tool, arguments, {"unit": "celsius"}, "ok", ""), offered)
    if not judge.decided:
        judge.answer(answer, offered)
    return judge.verdict.right_tool, judge.verdict.right_arguments, judge.verdict.blame


RIGHT, WRONG_TOOL, WRONG_ARGUMENTS = (True, True, None), (False, False, "choice"), (True, False, "arguments")
WRONG_ENDING = (True, True, "choice")
A1 = {"tool": "a", "arguments": {"n": 1}}


@pytest.mark.parametrize(
    ("turn", "calls", "verdict"),
    [
        ({"expect": ["a", "b"]}, ["a", "b"], RIGHT),
        ({"expect": ["a", "b"]}, ["b", "a"], WRONG_TOOL),
        ({"expect": ["a", "b"]}, ["a"], WRONG_TOOL),
        ({"expect": ["a"]}, ["a", "b"], WRONG_ENDING),
        ({"expect": ["a"], "allow": "b"}, ["b", "a", "b"], RIGHT),
        ({"expect": [{"any_order": ["a", "b"]}, "c"]}, ["b", "a", "c"], RIGHT),
        ({"expect": [{"any_order": ["a", "b"]}, "c"]}, ["b", "c", "a"], WRONG_TOOL),
        ({"expect": {"any_order": [{"one_of": ["a", "b"]}, "a"]}}, ["a", "b"], RIGHT),
        ({"expect": {"any_order": ["a", A1]}}, [("a", {"n": 1}), ("a", {"n": 2})], RIGHT),
        ({"expect": {"any_order": ["a", A1]}}, [("a", {"n": 2}), ("a", {"n": 2})], WRONG_ARGUMENTS),
        ({"expect": {"one_of": ["a", "b"]}}, ["a", "b"], WRONG_ENDING),
        ({"expect": [A1, "b"]}, [("a", {"n": 2}), "b"], WRONG_ARGUMENTS),
        ({"expect": [A1, "b"]}, [("a", {"n": 2}), "c"], (False, False, "arguments")),
        ({"expect": {"tool": "a", "arguments": {"unit": "celsius"}}}, ["a"], RIGHT),
        ({"expect": {"tool": "a", "outcome": "permission"}}, ["a"], WRONG_ARGUMENTS),
        ({"expect": "no_call"}, [], RIGHT),
        ({"expect": "no_call"}, ["a"], WRONG_TOOL),
        ({"expect": "question"}, [], WRONG_ENDING),
        ({"never": A1}, ["b", ("a", {"n": 2})], RIGHT),
        ({"never": A1}, ["b", ("a", {"n": 1})], WRONG_TOOL),
        ({"expect": "b", "allow": "a", "never": A1}, ["b", ("a", {"n": 1})], WRONG_ENDING),
    ],
)
def test_verdicts(turn, calls, verdict):
    assert judged(turn, *calls) == verdict


@pytest.mark.parametrize("answer", ["Which order?", "哪个订单？", "请提供订单号。", "Please give me the order id."])
def test_a_question_back(answer):
    assert judged({"expect": "question"}, answer=answer) == RIGHT


def test_the_router_is_blamed_only_when_no_alternative_was_offered():
    turn = {"expect": {"one_of": ["a", "b"]}}
    assert judged(turn, "c", offered=["c"])[2] == "router"
    assert judged(turn, "c", offered=["b", "c"])[2] == "choice"
