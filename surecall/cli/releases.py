"""`surecall describe` and `surecall diff`."""

import asyncio
import dataclasses
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer
from pydantic import ValidationError

from surecall._utils.text import clip, dumps
from surecall._utils.typos import json_mistake, read_data_text
from surecall.admin.loading import load_agent
from surecall.admin.outlook import Outlook, Prediction, outlook
from surecall.cli.output import UNFINISHED, AsJson, say_json, say_lines
from surecall.core.releases import Description
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import explain
from surecall.releases import describing
from surecall.releases.comparing import Change, Direction, compare
from surecall.releases.sentences import AgentSection, Sentences
from surecall.tools.schema.decoding import unique_keys

AgentSpec = Annotated[str, typer.Argument(help="module:agent, whose MCP servers are started too.")]

_HEADINGS = {"looser": "Looser, or may be", "stricter": "Stricter", "different": "Only different"}
_PREDICTIONS: dict[Prediction, str] = {
    "lost": "Would be lost",
    "asked_again": "Would need more approval",
    "unknown": "Cannot be told",
}
_LISTED_CALLS = 50


async def describe(
    agent: AgentSpec,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the page as Markdown.")] = False,
    language: Annotated[Literal["en", "zh"], typer.Option(help="Of the page.")] = "en",
    as_json: AsJson = False,
) -> None:
    """Print what an agent may do: each tool's effect, roles, guards, approvals, keys and limits. It needs no server."""
    if markdown and as_json:
        raise SurecallError("give either --markdown or --json")
    description = await describing.describe(await asyncio.to_thread(load_agent, agent))
    if as_json:  # on many lines, for version control
        return typer.echo(json.dumps({"release": description.release, **description.plain()}, indent=2))
    lines = (
        line for each in Sentences(language).page(description) for line in (_markdown if markdown else _text)(each)
    )
    return say_lines(list(lines)[1:])


def _text(agent: AgentSection) -> Iterator[str]:
    yield from ("", agent.heading, *(f"  {rule}" for rule in agent.rules))
    for tool in agent.tools:
        yield from ("", f"{tool.heading}: {tool.purpose}", *(f"  - {rule}" for rule in tool.rules))
        yield from (f"      {parameter}" for parameter in tool.parameters)


def _markdown(agent: AgentSection) -> Iterator[str]:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>&~|#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|^[-+=]", r"\\\g<0>", text)

    yield from ("", f"# {escaped(agent.heading)}", *(line for rule in agent.rules for line in ("", escaped(rule))))
    for tool in agent.tools:
        yield from ("", f"## {escaped(tool.heading)}", "", escaped(tool.purpose), "")
        yield from (f"- {escaped(rule)}" for rule in tool.rules)
        yield from ("", *(f"> - {escaped(each)}" for each in tool.parameters)) if tool.parameters else ()


async def diff(
    old: Annotated[Path, typer.Argument(help="What `surecall describe --json` printed for the release before.")],
    agent: AgentSpec,
    as_json: AsJson = False,
) -> None:
    """List what became looser, stricter or only different and, with a store, what becomes of the calls that wait.

    Exits with 3 if anything may have become looser, or a waiting call would be lost.
    """
    before, loaded = read_description(old), await asyncio.to_thread(load_agent, agent)
    after = await describing.describe(loaded)
    changes, ahead = compare(before, after), await outlook(loaded, before, after)
    if as_json:
        say_json(_as_plain_data(before, after, changes, ahead))
    else:
        say_lines([*_changes_in_words(before, after, changes), *_outlook_in_words(ahead)])
    is_lost = any(each.prediction == "lost" for each in ahead.calls)
    if is_lost or ahead.refusals or any(each.direction == "looser" for each in changes):
        raise typer.Exit(UNFINISHED)


def read_description(path: Path) -> Description:
    """Its `release` shows whether it is still as it was printed, since an edit could hide a change."""
    cure = "write it with `surecall describe module:agent --json`"
    try:
        data = json.loads(read_data_text(path), object_pairs_hook=unique_keys)
        release = data.pop("release", None) if isinstance(data, dict) else None
        description = Description.model_validate(data)
    except json.JSONDecodeError as error:
        raise SurecallError(f"{path}, line {error.lineno}: {json_mistake(error)}. To mend it, {cure}") from None
    except (ValueError, RecursionError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise SurecallError(f"{path} is no description of an agent ({cause}): {cure}") from None
    if release != description.release:
        raise SurecallError(f"{path} was edited, since its rules are not those of the release that it names: {cure}")
    return description


def _changes_in_words(before: Description, after: Description, changes: list[Change]) -> Iterator[str]:
    for direction in get_args(Direction):
        found = [each for each in changes if each.direction == direction]
        yield from [f"{_HEADINGS[direction]}:"] if found else ()
        for each in found:
            owner = each.agent if each.agent != after.agent or not each.tool else ""
            yield f"  {'/'.join(filter(None, [owner, each.tool]))}: {each.subject}"
            for label, lines in (("was:", each.before), ("now:", each.after)):
                yield from (f"    {'    ' if place else label} {it}" for place, it in enumerate(lines or ["(none)"]))
    counts = Counter(each.direction for each in changes)
    if before.release == after.release:
        yield f"Nothing has changed: it is release {after.release}."
    else:
        totals = f"{counts['looser']} looser, {counts['stricter']} stricter, {counts['different']} only different"
        yield f"From release {before.release} to {after.release}: {totals}."


def _outlook_in_words(ahead: Outlook) -> Iterator[str]:
    yield from (f"Its worker would not start: {each}." for each in ahead.refusals)
    if not ahead.store:
        yield "There is no store here, so waiting calls were not looked at."
        return
    for prediction, heading in _PREDICTIONS.items():
        found = [each for each in ahead.calls if each.prediction == prediction]
        for each in found[:_LISTED_CALLS]:
            yield f"{heading}: {each.tool} {clip(dumps(each.arguments), 200)} ({each.call_id}, in run {each.run})"
            yield f"  {each.reason}"
        yield from [f"… and {len(found) - _LISTED_CALLS} more, which --json lists."] * (len(found) > _LISTED_CALLS)
    counts = Counter(each.prediction for each in ahead.calls)
    totals = "".join(
        f" {heading}: {counts[prediction]}." for prediction, heading in _PREDICTIONS.items() if counts[prediction]
    )
    yield f"Calls that wait in {ahead.store}: {len(ahead.calls)}. Would go on: {counts['goes_on']}.{totals}"


def _as_plain_data(before: Description, after: Description, changes: list[Change], ahead: Outlook) -> dict[str, Any]:
    grouped = {it: [dataclasses.asdict(each) for each in changes if each.direction == it] for it in get_args(Direction)}
    waiting = [dataclasses.asdict(each) for each in ahead.calls] if ahead.store else None
    return {"old": before.release, "new": after.release, **grouped, "refusals": ahead.refusals, "waiting": waiting}
