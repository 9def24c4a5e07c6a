"""Telling approvers that a call waits, and services that a run has ended."""

import functools
import logging
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from surecall._utils.text import digest
from surecall.activities.runtime import Runtime, activity_error
from surecall.guards.refusal import Refusal
from surecall.protocol import records
from surecall.protocol.calls import Call
from surecall.protocol.errors import SurecallError
from surecall.protocol.messages import Noted, Notify, TellEnd
from surecall.protocol.payloads import Waiting
from surecall.protocol.reasons import Language
from surecall.protocol.runs import RunRef
from surecall.store import accounts, followers, inbox, pending, recipients
from surecall.store.database import Store
from surecall.store.followers import DIRECT, Follower
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.faults import classify
from surecall.tools.invoking import invoke

logger = logging.getLogger("surecall")

SECONDS = 30


@dataclass
class _Delivery:
    store: Store
    notifier: int
    outcome: str = "ok"


_delivery = ContextVar[_Delivery]("delivery")


def wants_ended(notifier: object) -> bool:
    return getattr(notifier, "wants_ended", False) is True


async def notify(runtime: Runtime, request: Notify) -> Noted:
    waiting = await runtime.store.read(pending.get, request.call_id)
    if waiting is None or request.notifier >= len(runtime.agent.notify):
        return Noted()
    waiting.notice, waiting.notice_number = request.notice, request.number
    work, call = UnitOfWork(RunRef(id=waiting.run_id), waiting.agent), Call(id=waiting.call_id, tool=waiting.tool)
    notifier, service = runtime.agent.notify[request.notifier], followers.of_agent(runtime.agent.name)
    follower = _follower(waiting, service, request.notifier, id=digest(call.id, service, request.notifier))
    if wants_ended(notifier):  # before, in case this worker dies, and held back, so that `ended` comes last
        await runtime.store.write(followers.add, follower, SECONDS + 5)
    _delivery.set(delivery := _Delivery(runtime.store, request.notifier))
    try:
        await invoke(functools.partial(notifier, waiting), SECONDS)
    except Exception as error:
        fault = classify(error, writes=False)
        message = Refusal(fault.error_type, fault.message).message
        work.record(records.Notified(notifier=request.notifier, outcome=fault.error_type, message=message), call)
        raise activity_error(message, non_retryable=fault.kind == "permanent") from None
    else:
        work.record(records.Notified(notifier=request.notifier, outcome=delivery.outcome), call)
    finally:
        await runtime.store.write(work.save)
        if wants_ended(notifier):
            await runtime.store.write(followers.add, follower)
    return Noted()


async def queue_cards(call: Waiting, service: str, places: Collection[str], language: Language) -> None:
    """Leaves it to a console to post them, and to keep them true."""
    if (delivery := _delivery.get(None)) is None:
        raise SurecallError("only a worker can post a card: give this notifier to Agent(notify=[…])")

    def queue(connection: Connection) -> bool:
        member = accounts.members(connection, call.user, call.tenant).get(service)
        wanted = [DIRECT + member] if member and recipients.is_for_its_user(call) else places
        # Each wait, reminder and escalation gets a new card, so that people notice it. An edit does not.
        so_far = inbox.records_of_call(connection, call.run_id, call.call_id)
        which_wait = (call.kind, len(so_far.of("asked")) if so_far else 0)
        number = None if call.notice == "new" else (call.digest, call.notice_number)
        for place in wanted:
            id = digest(call.call_id, service, place, which_wait, number)
            card = _follower(call, service, delivery.notifier, id=id, place=place, language=language)
            followers.add(connection, card)
        return bool(wanted)

    if await delivery.store.write(queue):
        delivery.outcome = "queued"


def _follower(call: Waiting, service: str, notifier: int, **fields: Any) -> Follower:
    known = call.model_dump(include={"call_id", "run_id", "digest", "notice"})
    return Follower(**known, service=service, notifier=notifier, **fields)


async def tell_end(runtime: Runtime, request: TellEnd) -> Noted:
    """Calls an `on_end` hook. The audit is already sealed, so a failure is only logged."""
    try:
        for hook in runtime.agent.on_end[request.hook : request.hook + 1]:
            await invoke(functools.partial(hook, request.ended), SECONDS)
    except Exception as error:
        fault = classify(error, writes=False)
        message = Refusal(fault.error_type, fault.message).message
        logger.warning("an on_end hook of agent %s failed: %s", runtime.agent.name, message)
        raise activity_error(message, non_retryable=fault.kind == "permanent") from None
    return Noted()
