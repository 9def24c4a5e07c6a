"""`surecall prune`."""

import re
from collections import Counter
from datetime import timedelta
from typing import Annotated, get_args

import typer

from surecall._utils.text import fold
from surecall.admin import pruning
from surecall.cli.connection import connect
from surecall.cli.output import AsJson, local_time, note, say, say_json
from surecall.protocol.errors import SurecallError
from surecall.store.database import Store

# A bare "m" is left out: taking months for minutes would delete nearly everything.
_UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


async def prune(
    older_than: Annotated[str, typer.Option(help="How long ago a run must have ended, such as 90d, 12h or 2w.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs, and delete nothing.")] = False,
    unknown_too: Annotated[
        bool, typer.Option("--unknown-too", help="Also runs with no recorded end that Temporal does not know.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Delete old runs from the store, with their transcripts, results and audit. An open run is never deleted."""
    age, temporal, fates = _age(older_than), await connect(), Counter[pruning.Fate]()
    async with Store() as store:
        async for run, fate in pruning.prune(temporal, store, age, dry_run=dry_run, unknown_too=unknown_too):
            fates[fate] += 1
            if dry_run and fate == "pruned" and not as_json:
                say(f"{local_time(run.started_at)}  {run.workflow_id}")
            if fates.total() % 1000 == 0:
                note(f"… looked at {fates.total():,} runs")
    if as_json:
        return say_json({"dry_run": dry_run, **{fate: fates[fate] for fate in get_args(pruning.Fate)}})
    say(f"{'Would prune' if dry_run else 'Pruned'}: {fates['pruned']}. Kept because open: {fates['open']}.")
    if fates["unknown"]:
        say(
            f"Kept because they have no recorded end and Temporal does not know them: {fates['unknown']}. "
            "If TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE are right, add --unknown-too."
        )
    return None


def _age(text: str) -> timedelta:
    if found := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) *([a-z]+)", fold(text)):
        for short, unit in _UNITS.items():
            if found[2] in (short, unit, unit.removesuffix("s")):
                return timedelta(**{unit: float(found[1])})
    raise SurecallError(f"--older-than {text!r} is not an age: give a number and s, min, h, d or w, such as 90d")
