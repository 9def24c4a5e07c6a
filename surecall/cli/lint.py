"""`surecall lint`: find what makes a model choose tools badly."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

from surecall._utils.extras import needs_extra
from surecall.cli.output import AsJson, say
from surecall.protocol.errors import SurecallError


def lint(
    agent: Annotated[str | None, typer.Argument(help="module:agent, whose MCP servers are started too.")] = None,
    tools: Annotated[Path | None, typer.Option(help="A JSON Lines file with one tool a line.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(help="A rule to leave out. May be repeated.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find what makes a model choose tools badly. Exits with 1 if there is a finding."""
    from surecall.admin.loading import list_tools, load_agent
    from surecall.routing.files import read_tools

    with needs_extra("router", "surecall lint"):  # it compares the tools' words as the router does
        from surecall.tools.lint.rules import RULES, find_problems

    if (agent is None) == (tools is None):
        raise SurecallError("Give either module:agent or --tools FILE.")
    if unknown := [rule for rule in ignore or () if rule not in RULES]:
        raise SurecallError(f"There is no rule {unknown[0]!r}. The rules are: {', '.join(RULES)}.")
    checked = read_tools(tools) if tools else list_tools(load_agent(agent or ""))
    findings = [finding for finding in find_problems(checked) if finding.rule not in (ignore or ())]
    if as_json:
        typer.echo(json.dumps([dataclasses.asdict(finding) for finding in findings]))
    else:
        for finding in findings:
            say(f"{finding.tool}: {finding.rule}: {finding.problem}. {finding.cure}.")
        say(f"Tools checked: {len(checked)}. Findings: {len(findings)}.")
    if findings:
        raise typer.Exit(1)
