"""The report as one HTML page, with no script and nothing to fetch."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined

from surecall._utils.text import dumps
from surecall.evaluation.report import COLUMNS, Report


def render(report: Report) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    scored = [each for each in report.models if each.overall]
    kinds = dict.fromkeys(kind for each in scored for kind in each.kinds)
    by_case = {each.name: {result.case: result for result in each.results} for each in report.models}
    why_unscored = {each.name: each.why_unscored for each in report.models}
    return template.render(
        report=report,
        scored=scored,
        kinds=kinds,
        by_case=by_case,
        why_unscored=why_unscored,
        columns=COLUMNS,
        dumps=dumps,
    )
