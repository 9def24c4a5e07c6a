"""`surecall lint`: find what makes a model choose tools badly."""

import asyncio
import dataclasses
import json
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from surecall.errors import SurecallError

if TYPE_CHECKING:
    from surecall.agent import Agent
    from surecall.tools.declaration import AnyTool


def lint(
    agent: Annotated[str | None, typer.Argument(help="module:agent, whose MCP servers are started too.")] = None,
    tools: Annotated[Path | None, typer.Option(help="A JSON Lines file with one tool a line.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(help="A rule to leave out. May be repeated.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as a JSON list.")] = False,
) -> None:
    """Find what makes a model choose tools badly. Exits with 1 if there is a finding."""
    from surecall.loading import load_agent
    from surecall.routing.files import read_tools
    from surecall.tools.lint import RULES, find_problems

    if (agent is None) == (tools is None):
        raise SurecallError("Give either module:agent or --tools FILE.")
    if strangers := [rule for rule in ignore or () if rule not in RULES]:
        raise SurecallError(f"There is no rule {strangers[0]!r}. The rules are: {', '.join(RULES)}.")
    checked = read_tools(tools) if tools else asyncio.run(_all_tools(load_agent(agent or "")))
    findings = [finding for finding in find_problems(checked) if finding.rule not in (ignore or ())]
    if as_json:
        typer.echo(json.dumps([dataclasses.asdict(finding) for finding in findings]))
    else:
        for finding in findings:
            line = f"{finding.tool}: {finding.rule}: {finding.problem}. {finding.cure}."
            typer.echo("".join(character if character.isprintable() else " " for character in line))
        typer.echo(f"Tools checked: {len(checked)}. Findings: {len(findings)}.")
    if findings:
        raise typer.Exit(1)


async def _all_tools(agent: "Agent") -> "list[AnyTool]":
    from surecall.tools.declaration import ToolSource

    tools: list[AnyTool] = []
    async with AsyncExitStack() as stack:
        for item in agent.tools:
            if isinstance(item, ToolSource):
                tools += await item.open()
                stack.push_async_callback(item.close)
            else:
                tools.append(item)
    return tools
