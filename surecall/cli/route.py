"""`surecall route`: explain the tools offered for one request, or score a file of requests."""

import asyncio
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from surecall.cli.output import say, say_table
from surecall.protocol.errors import SurecallError
from surecall.routing import Offer, RouteQuery, Router, ToolCard
from surecall.routing.types import MOST_TOOLS

if TYPE_CHECKING:
    from surecall.routing.files import LabelledCase


def route(
    request: Annotated[str | None, typer.Argument(help="One request to explain.")] = None,
    tools: Annotated[Path | None, typer.Option(help="A JSON Lines file with one tool a line.")] = None,
    agent: Annotated[str | None, typer.Option(help="module:agent, for its tools and its router.")] = None,
    cases: Annotated[Path | None, typer.Option(help="A JSON Lines file of {id, query, tools} to score.")] = None,
    top: Annotated[int | None, typer.Option(min=1, help="Offer this many tools, whatever the request.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON a request.")] = False,
) -> None:
    """Show which tools a request is offered and why, or score a file of requests. No model is called."""
    from surecall.routing.files import read_cases, read_labelled_cases

    if (request is None) == (cases is None):
        raise SurecallError("Give either one request or --cases FILE.")
    router, cards = _catalogue(tools, agent)

    async def offers_for(requests: Sequence[str]) -> list[list[Offer]]:
        compiled = await router.compile(cards)
        queries = (RouteQuery(each, top) if top else RouteQuery(each, ceiling=MOST_TOOLS) for each in requests)
        return [(await compiled.route(query)).offers for query in queries]

    if cases is None:
        _explain(asyncio.run(offers_for([request or ""]))[0], as_json)
    elif as_json:
        given = read_cases(cases)
        for case, offers in zip(given, asyncio.run(offers_for([each.query for each in given])), strict=True):
            typer.echo(json.dumps({"id": case.id, "tools": [offer.tool for offer in offers]}))
    else:
        labelled = read_labelled_cases(cases, cards)
        _score(labelled, asyncio.run(offers_for([case.query for case in labelled])), top)


def _catalogue(tools: Path | None, agent: str | None) -> tuple[Router, list[ToolCard]]:
    if tools is not None and agent is None:
        from surecall.routing.files import read_tools

        return Router(), read_tools(tools)
    if agent is not None and tools is None:
        from surecall.admin.loading import list_tools, load_agent

        loaded = load_agent(agent)
        return loaded.router, [tool.card for tool in list_tools(loaded)]
    raise SurecallError("Give either --tools FILE or --agent module:agent.")


def _explain(offers: list[Offer], as_json: bool) -> None:
    if as_json:
        why = {each.tool: each.why for each in offers}
        typer.echo(json.dumps({"tools": list(why), "why": why}))
    else:
        say_table(*((f"{place:>2}. {offer.tool}", offer.why) for place, offer in enumerate(offers, 1)))


def _score(cases: "list[LabelledCase]", results: list[list[Offer]], top: int | None) -> None:
    """List each miss, and the offers for each case that has no label."""
    scored = hits = 0
    for case, offers in zip(cases, results, strict=True):
        label = case.query[:60] if case.id is None else case.id
        offered = [offer.tool for offer in offers]
        if not case.tools:
            say(f"{label}: offered {', '.join(offered)}")
            continue
        scored += 1
        if missing := [name for name in case.tools if name not in offered]:
            say(f"{label}: missed {', '.join(missing)}")
        else:
            hits += 1
    if scored:
        among = f"in the top {top}" if top else f"among a mean of {sum(map(len, results)) / len(results):.1f} offered"
        say(f"All needed tools {among}: {hits} of {scored} cases ({hits / scored:.1%})")
