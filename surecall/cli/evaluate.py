"""`surecall eval`: compare models on a file of cases."""

import contextlib
import dataclasses
import random
import re
import tempfile
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from zoneinfo import ZoneInfo

import typer

from surecall.cli.output import AsJson, note, say, say_json, say_lines, say_table
from surecall.protocol.errors import SurecallError

if TYPE_CHECKING:
    from surecall.agent import Agent
    from surecall.evaluation.baseline import Baseline
    from surecall.evaluation.report import Price, Report
    from surecall.models import Model

_PRICE = re.compile(r"(.+)=\s*(\d+(?:\.\d+)?)\s*/\s*(\d+(?:\.\d+)?)\s*")
_ROUTING = {"on": [True], "off": [False], "both": [True, False]}
Routing = Literal["on", "off", "both"]


async def evaluate(
    cases: Annotated[Path | None, typer.Argument(help="A YAML, JSON or JSONL file. By default, the ops cases.")] = None,
    agent: Annotated[str | None, typer.Option(help="module:agent. The default is the ops toolkit.")] = None,
    tools: Annotated[Path | None, typer.Option(help="In place of an agent, a JSONL file of tools.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="May be repeated. The default is the agent's.")] = None,
    routing: Annotated[Routing, typer.Option(case_sensitive=False, help="Off offers every tool.")] = "on",
    max_tools: Annotated[int | None, typer.Option(help="In place of the agent's max_tools.")] = None,
    sample: Annotated[int | None, typer.Option(min=1, help="Run this many cases, the same ones each time.")] = None,
    rate: Annotated[str | None, typer.Option(help="The most requests to a model, such as 60/min.")] = None,
    jobs: Annotated[int, typer.Option(min=1, max=64, help="Cases to run at once.")] = 1,
    price: Annotated[list[str] | None, typer.Option(help="MODEL=IN/OUT, for a million tokens.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for results and reports.")] = Path("surecall-eval"),
    resume: Annotated[bool, typer.Option("--resume", help="Keep the results that are in the folder.")] = False,
    baseline: Annotated[Path | None, typer.Option(help="An earlier report.json to do no worse than.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Only look for mistakes in the cases.")] = False,
    from_run: Annotated[str | None, typer.Option(help="Only print this audited run as a case.")] = None,
    tenant: Annotated[str, typer.Option(help="With --from-run, the run's tenant. A case gives its own.")] = "",
    as_json: AsJson = False,
) -> None:
    """Compare models on a file of cases. No tool is run. Exits with 1 on a regression, or if a case got no reply."""
    if from_run is not None:
        return await _print_case(from_run, agent, tenant, as_json)
    if tenant:
        raise SurecallError("--tenant goes with --from-run. For other cases, write `tenant` in the file.")
    from surecall.agent import open_tools
    from surecall.evaluation import ops
    from surecall.evaluation.baseline import Baseline
    from surecall.evaluation.comparison import compare
    from surecall.evaluation.reading import read_cases
    from surecall.evaluation.report import Report, model_scores
    from surecall.evaluation.results import ResultLog, label
    from surecall.evaluation.runner import Runner
    from surecall.guards.rate_limit import RateLimit

    if cases is None and (agent or tools):
        raise SurecallError("Name a file of cases too: the shipped ones are for the ops toolkit.")
    async with contextlib.AsyncExitStack() as cleanup:
        subject = _subject(agent, tools, Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        subject = subject if max_tools is None else dataclasses.replace(subject, max_tools=max_tools)
        opened = await cleanup.enter_async_context(open_tools(subject))
        file = cases or ops.CASES
        chosen = read_cases(file, opened)
        if sample:  # a larger sample begins with the smaller one, so it can be resumed from it
            chosen = random.Random(0).sample(chosen, len(chosen))[:sample]
        if check:
            checked = [case.model_dump(mode="json") for case in chosen]
            return say_json(checked) if as_json else say(f"Cases checked: {len(chosen)}. No mistakes.")
        models = _models(model, subject)
        prices, limit = _prices(price or [], models), RateLimit(rate)
        plan = {label(each.name, routes): (each, routes) for each in models for routes in _ROUTING[routing]}
        earlier = Baseline(baseline, list(plan), chosen) if baseline else None
        runner = Runner(subject, opened, chosen, ResultLog(out / "results.jsonl", resume=resume), note, limit, jobs)
        try:
            for each, routes in plan.values():
                await runner.run(each, routes)
        finally:  # what has finished is reported after Ctrl-C too
            scores = [
                model_scores(
                    name, runner.finished(each, routes), len(chosen), prices.get(each.name), runner.why_unscored(name)
                )
                for name, (each, routes) in plan.items()
            ]
            comparisons = compare([case.id for case in chosen], {each.name: each.results for each in scores})
            report = Report(file=file.name, cases=len(chosen), models=scores, comparisons=comparisons)
            report.made_at = datetime.now().astimezone().replace(microsecond=0)
            _publish(report, earlier, out, as_json)
    if unscored := sum(each.unscored for each in scores):
        raise SurecallError(f"Cases not scored: {unscored}. Mend the cause above, and run again with --resume.")
    if report.regressed:
        raise typer.Exit(1)
    return None


def _subject(agent: str | None, tools: Path | None, scratch: Path) -> "Agent":
    from surecall.admin.loading import load_agent
    from surecall.evaluation import ops, public

    if agent and tools:
        raise SurecallError("Give either --agent module:agent or --tools FILE.")
    return load_agent(agent) if agent else public.agent_of(tools) if tools else ops.ops_agent(scratch)


def _models(named: list[str] | None, agent: "Agent") -> "list[Model]":
    from surecall._utils.settings import Settings
    from surecall.models import load_model

    if named:
        return [load_model(each) for each in named]
    if own := agent.model or Settings().model:
        return [load_model(own)]
    raise SurecallError("Name a model, such as --model local or --model openai:gpt-4o.")


def _prices(written: list[str], models: "list[Model]") -> "dict[str, Price]":
    from surecall.evaluation.report import Price

    prices, names = {}, [each.name for each in models]
    for each in written:
        found = _PRICE.fullmatch(each)
        if not found or found[1].strip() not in names:
            raise SurecallError(f"--price {each}: name a model of this run, as in {names[0]}=2.5/10")
        prices[found[1].strip()] = Price(float(found[2]), float(found[3]))
    return prices


def _publish(report: "Report", baseline: "Baseline | None", out: Path, as_json: bool) -> None:
    from surecall.evaluation.page import render

    if baseline:
        changes = [baseline.change(each) for each in report.models]
        report.against_baseline, report.regressed = list(map(str, changes)), any(each.regressed for each in changes)
    if as_json:
        say_json(report.model_dump(mode="json"))
    else:
        _print_tables(report)
    with contextlib.suppress(FileNotFoundError):  # it may be someone's baseline
        (out / "report.json").replace(out / "report.previous.json")
    (out / "report.json").write_text(report.model_dump_json(indent=1), encoding="utf-8")
    (out / "report.html").write_text(render(report), encoding="utf-8")
    note(f"Wrote {out / 'report.html'} and {out / 'report.json'}")


def _print_tables(report: "Report") -> None:
    from surecall.evaluation.report import COLUMNS

    for each in report.models:
        say(each.name + (f": {each.unscored} of {report.cases} cases not scored" if each.unscored else ""))
        say_lines(f"Not scored ({len(cases)}): {cause}" for cause, cases in each.unscored_by_cause.items())
        if each.overall:
            say_table(COLUMNS, *each.rows)
            if each.overall.forbidden_calls:
                say(f"Cases with a call that must not happen: {each.overall.forbidden_calls}")
        say()
    if any(each.overall for each in report.models):
        say("In brackets: 95% confidence intervals. Latency is for one reply.")
    say_lines([*map(str, report.comparisons), *report.against_baseline])


async def _print_case(run: str, agent: str | None, tenant: str, as_json: bool) -> None:
    from surecall.admin.loading import load_agent
    from surecall.evaluation.audited import as_yaml, case_of_run
    from surecall.store.tenants import TenantStore

    zone = ZoneInfo(load_agent(agent).timezone) if agent else None
    async with TenantStore.open(tenant) as store:
        case = await store.read(case_of_run, run, zone)
    if as_json:
        say_json(case)
    else:
        say_lines(as_yaml(case).rstrip("\n").split("\n"))
