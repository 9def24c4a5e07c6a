"""Turning a click into a decision, by the console's own rules."""

import re

from fastapi import HTTPException

from surecall._utils.text import digest, fold
from surecall.console import deciding
from surecall.console.access import Actor
from surecall.console.language import CHINESE
from surecall.console.messengers.messenger import Click
from surecall.console.site import Site
from surecall.core.waits import DECISION_KINDS
from surecall.protocol.reasons import Reason, reason
from surecall.store import accounts, audit, followers, runs
from surecall.store.followers import Follower

WAIT_SECONDS = 5  # for the run's answer, before the decision is called queued
_VALUE = re.compile(r"(\w{32})\.(\w{1,64})\.(approval|unknown_outcome)\.\d{1,9}")  # the card, the digest and the kind


async def take(site: Site, service: str, click: Click) -> str:
    """Gives what to tell the person, in the card's language."""
    value = _VALUE.fullmatch(click.value)
    card = await site.all_tenants.read(followers.get, value[1]) if value else None
    if not (value and card and card.service == service):
        return " ".join(reason("click.refused", why=reason("not_waiting")).text(each) for each in ("en", "zh"))
    if card.posted_as not in ("", click.posted_as):
        await site.all_tenants.write(followers.add_duplicate, card, click.posted_as)
    return (await _decide(site, card, click, value[2], value[3])).text(card.language)


async def _decide(site: Site, card: Follower, click: Click, call_digest: str, kind: str) -> Reason:
    if click.is_outsider:
        return reason("click.refused", why=reason("click.outsider"))
    store = site.all_tenants
    tenant = (await store.read(runs.get, card.run_id)).tenant
    person, has_lapsed = await store.read(accounts.linked, card.service, click.member, tenant)
    if person is None:
        why = reason("click.lapsed", url=site.public_url) if has_lapsed else None
        return reason("click.refused", why=why or reason("click.unlinked", service=card.service, member=click.member))
    verdicts = next(each for name, each in DECISION_KINDS.items() if name == kind)
    if kind == "approval" and not click.is_yes and not click.reason.strip():
        return reason("click.refused", why=reason("click.no_reason"))
    verdict, why_not = (verdicts.yes, "") if click.is_yes else (verdicts.no, click.reason.strip()[:2000])
    choice = deciding.Choice(verdict=verdict, digest=call_digest, reason=why_not)
    # Clicks on one button of the card as it then was, by one person, are one decision.
    id, actor = digest(click.value, verdict, person.tenant, fold(person.name)), Actor(site, person)
    try:
        call = await actor.store.read(deciding.find_version, person, card.call_id, call_digest)
        reply = await deciding.decide(actor, call, choice, id=id, wait=WAIT_SECONDS)
    except HTTPException as refusal:
        if (earlier := await store.read(audit.decision, card.run_id, id)) and earlier.get("accepted"):
            return reason("click.counted", follows=reason(earlier["follows"]))
        cause = deciding.shown(refusal)
        cause = CHINESE.get(cause, cause) if isinstance(cause, str) and card.language == "zh" else cause
        is_refused = deciding.state_of(refusal) == "refused"
        return reason("click.refused", why=cause) if is_refused else reason("verbatim", text=cause)
    if reply.accepted:
        return reason("click.counted", follows=reason(str(reply.follows)))
    return reason("click.queued")
