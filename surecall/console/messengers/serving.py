"""Keeping a service's cards true, and its connection open."""

import asyncio
import logging
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from sqlalchemy import Connection

from surecall._utils.text import digest
from surecall.admin.telling import Teller, Told
from surecall.console.messengers import clicks
from surecall.console.messengers.faces import faces_of
from surecall.console.messengers.messenger import Click, DoesNotFit, Face, Messenger
from surecall.console.site import Site
from surecall.protocol import records
from surecall.protocol.errors import OutcomeUnknown, ToolError
from surecall.protocol.reasons import reason
from surecall.store import journal, pending
from surecall.store.followers import Follower

_ATTEMPTS = 300  # about a day, in which someone can invite the app to its channel, or mend a token
_MOST_BACKOFF = 30

_log = logging.getLogger(__name__)


async def serve(site: Site, messengers: Mapping[str, Messenger]) -> None:
    async with asyncio.TaskGroup() as tasks:
        for name, messenger in messengers.items():
            cards = _Cards(site, name, messenger)
            tasks.create_task(Teller(site.all_tenants, name, cards.tell, _ATTEMPTS, messenger.pace).run_forever())
            tasks.create_task(cards.stay_connected())


@dataclass(frozen=True)
class _Cards:
    site: Site
    name: str
    messenger: Messenger

    async def stay_connected(self) -> None:
        pause = 0.0
        while True:
            began = time.monotonic()
            try:
                await self.messenger.listen(self._take)
            except Exception as error:
                cause = error if isinstance(error, ToolError | OutcomeUnknown) else type(error).__name__
                _log.warning("Clicks from %s do not arrive, and the console will connect again: %s", self.name, cause)
            pause = 0 if time.monotonic() - began > _MOST_BACKOFF else min(2 * pause + 0.25, _MOST_BACKOFF)
            await asyncio.sleep(pause)

    async def _take(self, click: Click) -> str:
        try:
            return await clicks.take(self.site, self.name, click)
        except Exception as error:  # the database is away, perhaps only since the decision was sent
            _log.warning("A click from %s failed: %r", self.name, error)
            return " ".join(reason("click.unknown").text(each) for each in ("en", "zh"))

    async def tell(self, card: Follower) -> Told:
        store = self.site.all_tenants
        faces = await store.read(faces_of, card, self.site.public_url)
        if faces is None or (not card.posted_as and (faces.call.ending or card.is_replaced)):
            return Told()
        if (shown := digest(asdict(faces.whole))) == card.shown and not card.failures:
            return Told(again_in=faces.again_in)
        try:
            try:
                posted_as = await self._send(card, faces.whole)
            except DoesNotFit:
                posted_as = await self._send(card, faces.brief)
        except (ToolError, OutcomeUnknown) as error:
            if not (card.posted_as or card.failures):
                await store.write(_record, card, "failed", str(error))
            raise
        if not card.posted_as:
            await store.write(_record, card, "ok")
        return Told(self.messenger.pace, faces.again_in, {"posted_as": posted_as, "shown": shown})

    async def _send(self, card: Follower, face: Face) -> str:
        if not card.posted_as:
            return await self.messenger.post(card.place, face)
        await self.messenger.update(card.posted_as, face)
        return card.posted_as


def _record(connection: Connection, card: Follower, outcome: str, message: str | None = None) -> None:
    """Only while the run waits, so that its seal covers the record."""
    if (call := pending.get(connection, card.call_id)) and not call.has_ended:
        record = records.Notified(notifier=card.notifier, outcome=outcome, message=message)
        entry = journal.Entry(time.time(), record.kind, call.call_id, call.tool, record.data())
        journal.append(connection, card.run_id, [entry])
