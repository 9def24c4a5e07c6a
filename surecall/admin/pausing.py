"""Checking the names in a pause, since one with a mistyped name would stop nothing."""

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, select

from surecall._utils.text import fold
from surecall.core.releases import Current
from surecall.protocol.reasons import Reason, reason
from surecall.store import releases, runs, tables
from surecall.store.pauses import Pause


class Unknown(NamedTuple):
    why: Reason
    is_mistake: bool  # or else it may only be new to the store


def unknown_name(connection: Connection, wanted: Pause, *, agent_exists: bool = False) -> Unknown | None:
    current = {each.description.agent: each for each in releases.all_current(connection)}
    if wanted.agent not in current:  # its runs may be from before release 0.3
        agents = {*current, *runs.recent_agents(connection)}
        if wanted.agent not in agents:
            why = reason("pause.no_agent", name=wanted.agent).and_also(_near(wanted.agent, agents))
            return Unknown(why, not agent_exists)
        if wanted.tool:
            return Unknown(reason("pause.tools_unknown", name=wanted.agent), False)
    elif wanted.tool and (mistake := _unless_a_write(wanted.tool, current[wanted.agent], current)):
        return Unknown(mistake, True)
    return _unknown_tenant(connection, wanted.tenant) if wanted.tenant else None


def _unless_a_write(name: str, own: Current, current: dict[str, Current]) -> Reason | None:
    """A pause also covers the agents that work for this one, and the names that a tool had before."""
    writes, others = set[str](), set[str]()
    for agent, description in own.description.family().items():
        lineage = current.get(agent, own).lineage
        for tool in description.tools:
            is_write = tool.effect != "read" and not (tool.agent or tool.batch_of)
            (writes if is_write else others).update(lineage.relatives(tool.name))
        writes |= lineage.tools.keys() - others  # one that is gone may come back with a rollback
    if name in writes:
        return None
    return reason("pause.not_a_write" if name in others else "pause.no_tool", name=name).and_also(_near(name, writes))


def _unknown_tenant(connection: Connection, name: str) -> Unknown | None:
    """Tenants are declared nowhere. Numbered ones all look alike, so another number makes no near match."""
    column = tables.runs.c.tenant
    if connection.execute(select(column).where(column == name).limit(1)).first():
        return None
    known = connection.execute(select(column).distinct()).scalars()
    alike = [each for each in known if re.sub(r"\D", "", each) == re.sub(r"\D", "", name)]
    near = _near(name, alike, cutoff=0.75)
    return Unknown(reason("pause.no_tenant", name=name).and_also(near), near is not None)


def _near(name: str, known: Iterable[str], cutoff: float = 0.5) -> Reason | None:
    spellings = {fold(each): each for each in known}
    found = difflib.get_close_matches(fold(name), spellings, n=1, cutoff=cutoff)
    return reason("did_you_mean", name=spellings[found[0]]) if found else None
