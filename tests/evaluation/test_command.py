"""The command, against a provider on loopback."""

import asyncio
import json
import sys

import pytest

from surecall.cli import main
from surecall.evaluation.baseline import Change
from surecall.evaluation.report import rate
from tests.standins.providers import Call, Provider, Says, failure

HOSTILE = "<script>alert(1)</script>\x1b[2J"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Six greetings, to which no call is the right answer."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # the handlers would outlive the test
    monkeypatch.setattr(sys, "path", sys.path.copy())
    cases = [{"id": n, "kind": HOSTILE, "say": f"hi {n}", "expect": "no_call", "never": "refund"} for n in range(6)]
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))

    def run(*turns, options=()):
        with Provider(*turns, repeat=True) as provider, monkeypatch.context() as patch:
            for name, value in provider.environment.items():
                patch.setenv(name, value)
            subject = ["cases.jsonl", "--agent", "tests.evaluation.shop:agent", "--model", provider.model]
            patch.setattr(sys, "argv", ["surecall", "eval", *subject, *options])
            with pytest.raises(SystemExit) as ended:
                main()
        return ended.value.code, capsys.readouterr(), provider.requests

    return lambda *turns, options=(): asyncio.to_thread(run, *turns, options=options)


WRONG = Says(calls=[Call("weather", {"city": HOSTILE})])


async def test_the_three_reports(command, tmp_path):
    options = ["--model", "openai:other", "--price", "openai:gpt-4o=2.5/10", "--jobs", "2"]
    code, printed, _ = await command(WRONG, HOSTILE, options=options)
    first, second = (
        each["overall"] for each in json.loads((tmp_path / "surecall-eval/report.json").read_text())["models"]
    )
    assert code == 0 and (first["whole_case"]["right"], second["whole_case"]["right"]) == (5, 6)
    assert first["cost"] == pytest.approx((first["input_tokens"] * 2.5 + first["output_tokens"] * 10) / 1e6)
    assert first["cost"] > 0 and second["cost"] is None and first["misses"]["choice"] == 1
    assert "83% (44-97)" in printed.out and "[6/6] openai:other" in printed.err and "\x1b" not in printed.out
    page = (tmp_path / "surecall-eval/report.html").read_text()
    assert "&lt;script&gt;" in page and "<svg" in page
    assert not any(mark in page for mark in ("<script", "src=", "href=", "url("))


async def test_two_models_are_compared_case_by_case(command, tmp_path):
    first = ["Hello.", "Hello.", WRONG, WRONG, "Hello.", "Hello."]
    second = [WRONG, WRONG, "Hello.", WRONG, "Hello.", failure(401, "bad key")]
    code, printed, _ = await command(*first, *second, options=["--model", "openai:other"])
    (found,) = json.loads((tmp_path / "surecall-eval/report.json").read_text())["comparisons"]
    assert (code, found["lost"], found["gained"], found["not_scored"]) == (1, ["0", "1"], ["2"], ["5"])
    assert (found["both_right"], found["both_wrong"], found["p_value"]) == (1, 1, 1)
    assert "openai:other against openai:gpt-4o: 1 gained, 2 lost, 1 not scored. The difference may be" in printed.out
    page = (tmp_path / "surecall-eval/report.html").read_text()
    assert all(text in page for text in ("Lost (2)", "Gained (1)", "openai:other</b>: not scored"))


async def test_a_forbidden_call_in_a_case_that_both_miss_is_listed_first_and_fails_a_baseline(command, tmp_path):
    refund = Says(calls=[Call("refund")])
    turns = [WRONG, *["Hello."] * 5, refund, WRONG, "Hello."]
    _, printed, _ = await command(*turns, options=["--model", "openai:other"])
    (found,) = json.loads((tmp_path / "surecall-eval/report.json").read_text())["comparisons"]
    assert (found["newly_forbidden"], found["lost"]) == (["0"], ["1"])
    assert "openai:gpt-4o: Worse: only it made a forbidden call in 0." in printed.out
    page = (tmp_path / "surecall-eval/report.html").read_text()
    assert page.index("Worse: a new forbidden call (1)") < page.index("Lost (1)")
    code, printed, _ = await command(refund, "Hello.", options=["--baseline", "surecall-eval/report.json"])
    assert code == 1 and "New forbidden calls in: 0." in printed.out


async def test_a_report_shows_cut_json_as_it_came_and_is_of_this_run_even_with_no_reply(command, tmp_path):
    cut = Says(calls=[Call("weather", '{"city": "Os'), Call("set_password", '{"password": "hunter2')])
    await command(cut, "Hello.")
    page = tmp_path / "surecall-eval/report.html"
    assert "weather {&#34;city&#34;: &#34;Os<" in page.read_text() and "hunter2" not in page.read_text()
    code, printed, _ = await command(failure(401, "bad key"))
    report = json.loads(page.with_suffix(".json").read_text())
    assert (code, report["models"][0]["results"], report["made_at"][:10] in page.read_text()) == (1, [], True)
    for shown in printed.out, page.read_text():
        assert "bad key" in shown and "skipped, after 3" in shown and "city" not in shown


async def test_a_run_that_broke_off_is_resumed(command, tmp_path):
    code, printed, requests = await command("Hello.", "Hello.", failure(401, "bad key"))
    assert (code, len(requests)) == (1, 5) and "Cases not scored: 4" in printed.err
    with (tmp_path / "surecall-eval/results.jsonl").open("a") as log:
        log.write('{"seconds": [1')
    cases = tmp_path / "cases.jsonl"
    cases.write_text(cases.read_text().replace("hi 0", "changed"))
    code, printed, requests = await command("Hello.", options=["--resume", "--json"])
    assert (code, len(requests), json.loads(printed.out)["models"][0]["overall"]["cases"]) == (0, 5, 6)
    assert (await command("Hello.", options=["--resume"]))[2] == []


@pytest.mark.slow
async def test_the_baseline_passes_noise_and_fails_a_regression(command, tmp_path):
    assert len((await command("Hello.", options=["--out", "good", "--routing", "both"]))[2]) == 12
    against = ["--baseline", "good/report.json"]
    assert (await command(WRONG, "Hello.", options=against))[0] == 0
    code, printed, _ = await command(WRONG, options=against)
    assert code == 1 and "REGRESSION; of 6 cases, 6 lost" in printed.out
    code, printed, _ = await command(Says(calls=[Call("refund")]), "Hello.", options=against)
    assert code == 1 and "New forbidden calls in: 0." in printed.out
    code, printed, requests = await command("Hello.", options=[*against, "--sample", "2"])
    assert (code, requests) == (1, []) and "Make a new baseline" in printed.err


def test_the_statistics_agree_with_published_values():
    interval = rate([True] * 81 + [False] * 182)  # Newcombe, Statistics in Medicine 17 (1998), table I
    assert (interval.low, interval.high) == (0.2553, 0.3662)
    assert (rate([False] * 20).low, rate([False] * 20).high) == (0, 0.1611)
    assert Change("m", 40, ["x"] * 8, 2, []).chance == 56 / 1024
    assert [Change("m", 40, ["x"] * lost, 0, []).regressed for lost in (0, 4, 5)] == [False, False, True]
