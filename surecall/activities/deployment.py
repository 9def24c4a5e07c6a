"""One agent's place among the workers that serve it: whether its rules are the current ones, and taking over."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections import Counter
from collections.abc import AsyncIterator, Collection

from sqlalchemy import Connection, select

from surecall.activities.covering import Covering
from surecall.core.releases import Current, Description, Lineage, newest, succeeding
from surecall.protocol.errors import DeclarationError, HandedBack
from surecall.store import releases
from surecall.store.database import Store, clock, new_id, patience, unless_outage
from surecall.store.releases import BEAT_SECONDS, LiveWorker
from surecall.store.tables import pauses, pending

logger = logging.getLogger("surecall")

_FRESH_SECONDS = 2 * BEAT_SECONDS  # for so long a worker goes by what it last read
_BEATS_FOR_A_RENEWAL = 3  # of its lease. The others only read, and so cost no write to disk


class Deployment:
    """Until it has joined, as in an evaluation or a review, its own rules hold."""

    def __init__(self, store: Store, description: Description, absent: list[str]) -> None:
        """`absent` names the MCP servers that have not started."""
        self._store, self.absent, self._id, self._identity = store, absent, new_id("w"), ""
        self.description, self.current = description, succeeding(None, description, 0)
        self.lineage, self._live = self.current.lineage, list[LiveWorker]()
        self.handed_back = Counter[str]()  # by cause
        self._stored: Current | None = None
        self._fresh_until = math.inf

    @property
    def is_current(self) -> bool:
        return self.current.description.release == self.description.release

    @property
    def is_rolling(self) -> bool:
        """Whether another release has a live worker."""
        return any(each.release != self.description.release for each in self._live)

    @property
    def may_hand_back(self) -> bool:
        return bool(self.absent) or not self.is_current

    async def look(self, *, anew: bool = False) -> Current:
        """The beats keep this fresh, so it reads the store only after a stall."""
        if (began := asyncio.get_running_loop().time()) > self._fresh_until or anew:
            self._note(await self._store.read(releases.current, self.description.agent, self._stored), began)
        return self.current

    async def require_current(self, tool: str | None) -> None:
        """None stands for every tool."""
        current, own = await self.look(), self.description
        if tool is not None:
            name = tool.removesuffix(".undo")
            tool = self.lineage.resolve(name, current.description.by_name) or name
            if self.lineage.resolve(name, own.by_name) not in (tool, None):
                tool = None
        if current.hands_back(own, tool):
            raise HandedBack

    async def prepare(self) -> None:
        """Raises `DeclarationError` if a tool seems to have been renamed without `was=`."""
        await self._store.read(self._prepare)

    @contextlib.asynccontextmanager
    async def joined(self, identity: str) -> AsyncIterator[None]:
        self._identity = identity
        try:
            await self.step()
            yield
        finally:
            with unless_outage(), patience(1):  # its lease runs out anyway
                await self._store.write(releases.leave, self._id)

    async def others_have_heard(self) -> None:
        """Returns once no worker goes by an earlier release than the current one."""
        if self.is_current and self.is_rolling:
            left = self.current.since + _FRESH_SECONDS - await self._store.read(clock)
            await asyncio.sleep(min(max(left, 0), _FRESH_SECONDS))

    async def run_forever(self) -> None:
        was_failing = False
        for number in itertools.count(1):
            await asyncio.sleep(BEAT_SECONDS)
            try:
                await self.step(renews=was_failing or number % _BEATS_FOR_A_RENEWAL == 0)
                was_failing = False
            except Exception as error:  # the database is away; the next beat tries again
                if not was_failing:
                    logger.warning("This worker cannot say that it is alive: %r", error)
                was_failing = True

    async def step(self, *, renews: bool = True) -> None:
        """One beat. If its release is the newest with a live worker, this makes it the current one."""
        began = asyncio.get_running_loop().time()
        stored, self._live = await (self._store.write(self._beat) if renews else self._store.read(self._look_around))
        self._note(stored, began)
        if self._is_due(stored, self._live):
            covering = Covering(stored, self.description, await self._store.read(clock))
            while covering.is_unfinished:  # the release before it serves meanwhile
                await self._store.write(self._cover_more, covering)
                covering.turn_page()
            began = asyncio.get_running_loop().time()
            self._note(await self._store.write(self._take_over, stored, covering), began)

    def _prepare(self, connection: Connection) -> None:
        own = self.description
        if (current := releases.current(connection, own.agent)) is None:
            return
        # A server that is down has not lost its tools.
        if kept := [each for each in current.description.tools if each.server in self.absent]:
            tools = sorted({each.name: each for each in (*kept, *own.tools)}.values(), key=lambda each: each.name)
            own = self.description = Description(**{**own.plain(), "tools": tools})
        has_new_tool = not current.lineage.tools.keys() >= own.by_name.keys()
        if has_new_tool and (found := silent_renames(current.lineage, own, tools_in_use(connection, own.agent))):
            raise DeclarationError(found[0])

    def _beat(self, connection: Connection) -> tuple[Current | None, list[LiveWorker]]:
        agent = self.description.agent
        stored = releases.current(connection, agent, self._stored)  # first, to take locks in the order of `_take_over`
        releases.beat(connection, self._id, self._identity, self.description, self.absent)
        return stored, releases.live(connection, agent)

    def _look_around(self, connection: Connection) -> tuple[Current | None, list[LiveWorker]]:
        agent = self.description.agent
        return releases.current(connection, agent, self._stored), releases.live(connection, agent)

    def _is_due(self, stored: Current | None, live: list[LiveWorker]) -> bool:
        release = self.description.release
        is_newest = newest({each.release: each.first_seen for each in live}) == release
        return is_newest and (stored is None or stored.description.release != release)

    def _cover_more(self, connection: Connection, covering: Covering) -> None:
        releases.beat(connection, self._id, self._identity, self.description, self.absent)
        covering.next_page(connection)

    def _take_over(self, connection: Connection, before: Current | None, covering: Covering) -> Current | None:
        releases.stop_starts(connection)
        stored, live = self._beat(connection)
        if (stored and stored.number) != (before and before.number) or not self._is_due(stored, live):
            return stored
        covering.catch_up(connection)
        releases.make_current(connection, new := succeeding(stored, self.description, clock(connection)))
        return new

    def _note(self, stored: Current | None, read_at: float) -> None:
        self._fresh_until = read_at + _FRESH_SECONDS
        if stored is None or (self._stored and stored.number == self._stored.number):
            return
        self._stored, self.current, self.lineage = stored, stored, stored.lineage.including(self.description)
        own = self.description
        logger.info(
            "%s: this worker has release %s, and %s is current", own.agent, own.release, stored.description.release
        )


def tools_in_use(connection: Connection, agent: str) -> set[str]:
    """Those that have a waiting call or a pause."""
    waiting = {body["tool"] for body in connection.scalars(select(pending.c.body).where(pending.c.agent == agent))}
    return waiting | set(connection.scalars(select(pauses.c.tool).where(pauses.c.agent == agent)))


def silent_renames(lineage: Lineage, description: Description, in_use: Collection[str] = ()) -> list[str]:
    return [
        f"the tool {old} of agent {description.agent} is gone, and the new tool {new} looks like it. "
        f'If it was renamed, give {new} was=["{old}"], which keeps its keys, pauses and waiting calls. '
        "If it is another tool, give it was=[]"
        for old, new in lineage.suspected_renames(description, in_use)
    ]
