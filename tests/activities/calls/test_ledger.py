"""A write is claimed, run and recorded. These are the ways that can end, and the ways it could be repeated."""

import asyncio
import socket
import threading
import time
from datetime import UTC, datetime

import httpx
import pytest

from surecall import Approval, OutcomeUnknown, ToolContext, ToolError, tool
from surecall.activities.calls.rate_limiter import RateLimiter
from surecall.activities.calls.results import REPEAT_NOTE
from surecall.protocol.limits import HOOK_SECONDS
from surecall.protocol.messages import CALL_SLACK_SECONDS, HEARTBEAT_SECONDS
from surecall.store import audit, pending
from surecall.testing import approve, call
from tests.memory import on_a_real_server
from tests.support import (
    eventually,
    history,
    idle,
    on_both_databases,
    outcomes,
    scheduled,
    scripted,
    told,
    tool_error,
    waiting,
)

PAY = call("pay", amount=5)
LOST = OutcomeUnknown("the line went dead")


def payer(*fates, effect="write", **options):
    """A tool whose attempts raise or await `fates` in turn, and then succeed; and the context of each attempt."""
    attempts = []

    @tool(effect=effect, **options)
    async def pay(ctx: ToolContext, amount: float) -> str:
        """Pay."""
        attempts.append(ctx)
        for fate in fates[len(attempts) - 1 : len(attempts)]:
            if isinstance(fate, BaseException):
                raise fate
            await fate()
        return f"receipt {len(attempts)}"

    return pay, attempts


async def hang():
    await asyncio.sleep(60)


def caused_by(cause, error):
    error.__cause__ = cause
    return error


@pytest.fixture
def start(serve):
    async def start(pay, *turns, keep_open=False, **options):
        agent = scripted([pay], *(turns or (PAY, "Done.")), **options)
        return await (await serve(agent)).start("Pay 5", user="ann", keep_open=keep_open), agent.model

    return start


async def answer(run, verdict):
    item = await waiting(run, "unknown_outcome")
    assert (await run.decide(item.call_id, verdict, by="ann", digest=item.digest)).accepted
    return item


@on_both_databases
async def test_an_ordinary_exception_ends_the_call_in_doubt_and_is_never_retried(start):
    pay, attempts = payer(KeyError("account"))
    run, model = await start(pay, PAY, PAY, "Done.")
    result = await run.wait()
    assert (outcomes(result), len(result.failed_writes), len(attempts)) == (["outcome_unknown"] * 2, 2, 1)
    assert "KeyError" in tool_error(told(model)[0])["message"]


async def test_a_write_with_an_invalid_result_counts_as_having_happened(start):
    paid = []

    @tool(effect="write")
    def pay(amount: float) -> int:
        """Pay."""
        paid.append(amount)
        return "no number"

    run, model = await start(pay, PAY, PAY, "Done.")
    assert (outcomes(await run.wait()), paid) == (["invalid_result"] * 2, [5])
    assert "did happen" in told(model)[0]


async def test_a_write_that_says_nothing_happened_is_retried_within_its_bound(start):
    pay, attempts = payer(*[ToolError("busy", retryable=True)] * 3, retries=1)
    run, _ = await start(pay, PAY, PAY, "Done.")
    assert outcomes(await run.wait()) == ["unavailable", "ok"]
    assert [ctx.attempt for ctx in attempts] == [1, 2, 1, 2]


async def test_a_refused_connection_leaves_no_doubt(start):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        pay, attempts = payer(lambda: asyncio.open_connection(*deaf.getsockname()))
        run, _ = await start(pay)
        assert (outcomes(await run.wait()), len(attempts)) == (["failed"], 1)


@pytest.mark.parametrize(
    "fate",
    [
        hang,
        LOST,
        httpx.ReadTimeout("no answer"),
        caused_by(ConnectionResetError(), RuntimeError("the client gave up")),
        caused_by(httpx.RemoteProtocolError("hung up"), ToolError("could not pay")),
    ],
    ids=["timeout", "OutcomeUnknown", "read timeout", "reset as a cause", "cause of a ToolError"],
)
async def test_a_write_in_doubt_pauses_and_is_not_run_again(start, fate):
    pay, attempts = payer(fate, timeout=1)
    run, model = await start(pay, PAY, PAY, "Done.")
    item = await answer(run, "happened")
    assert (item.tool, item.arguments, bool(item.detail)) == ("pay", {"amount": 5}, True)
    assert (outcomes(await run.wait()), len(attempts)) == (["ok", "ok"], 1)
    assert "ann confirmed that this call happened" in told(model)[0]


@on_both_databases
async def test_nobody_is_asked_about_a_thread_that_outlives_its_timeout_and_its_result_is_recorded(start, store):
    paid = []

    @tool(effect="write", timeout=0.3)
    def pay(amount: float) -> str:
        """Pay."""
        paid.append(amount)
        time.sleep(2)
        return "late receipt"

    run, model = await start(pay)
    result = await run.wait()
    assert (outcomes(result), told(model)[0].startswith("late receipt"), paid) == (["ok"], True, [5])
    assert (result.calls[0].repeat_of, len(result.writes)) == ("", 1)
    assert "asked" not in [record.kind for record in await store.read(audit.records, result.run_id)]


@pytest.mark.slow
async def test_a_tool_that_blocks_the_event_loop_puts_no_write_in_doubt_and_is_named(serve, caplog):
    blocks, unblocked = [], asyncio.Event()

    @tool(effect="read")
    async def look_up() -> None:
        """Look something up, with a library that blocks."""
        blocks.append(time.sleep(HEARTBEAT_SECONDS + 2))
        unblocked.set()

    pay, attempts = payer(unblocked.wait, idempotent=True)  # so that a doubt would show as a second attempt
    client = await serve(scripted([pay, look_up]))
    runs = [await client.call_tool("pay", {"amount": 5})]
    await eventually(lambda: attempts)
    runs.append(await client.call_tool("look_up"))
    assert ([outcomes(await run.wait()) for run in runs], len(attempts), len(blocks)) == ([["ok"]] * 2, 1, 1)
    assert "look_up blocks the worker's event loop" in caplog.text


@on_a_real_server
async def test_the_time_allowed_for_an_attempt_follows_from_its_hooks(start, temporal):
    pay, _ = payer(timeout=1, validate=lambda: None, approval=lambda: None, check=lambda: None)
    run, _ = await start(pay)
    await run.wait()
    (attempt,) = [each for each in scheduled((await history(temporal, run)).events) if each.activity_type.name == "pay"]
    assert attempt.start_to_close_timeout.seconds >= 1 + 4 * HOOK_SECONDS + CALL_SLACK_SECONDS


@pytest.mark.slow
async def test_a_call_far_longer_than_the_heartbeat_timeout_runs_once(serve):
    entered = []

    @tool(effect="write", idempotent=True)  # so that a missed heartbeat would show as a second entry
    def block() -> None:
        """Take long."""
        entered.append("block")
        threading.Event().wait(2 * HEARTBEAT_SECONDS)

    pay, attempts = payer(lambda: asyncio.sleep(2 * HEARTBEAT_SECONDS), idempotent=True)
    run = await (await serve(scripted([block, pay], [call("block"), PAY], "Done."))).start("Go")
    assert (outcomes(await run.wait()), entered, len(attempts)) == (["ok", "ok"], ["block"], 1)


async def test_an_attempt_that_stood_still_after_its_claim_claims_again_and_runs_once(start, monkeypatch):
    pauses = [0, 2.2]
    monkeypatch.setattr(RateLimiter, "open", lambda _: asyncio.sleep(pauses.pop()))
    pay, attempts = payer()
    run, _ = await start(pay)
    assert (outcomes(await run.wait()), len(attempts), pauses) == (["ok"], 1, [])


@on_both_databases
async def test_an_idempotent_write_runs_again_under_the_same_key(start):
    pay, attempts = payer(LOST, hang, idempotent=True, timeout=1)
    run, model = await start(pay, PAY, call("pay", amount=6), "Done.")
    await run.wait()
    first, second, third, other = (ctx.idempotency_key for ctx in attempts)
    assert first == second == third != other
    assert told(model) == ["receipt 3", "receipt 4"]


@pytest.mark.parametrize("then", [LOST, ToolError("declined"), ToolError("busy", retryable=True)], ids=repr)
async def test_a_later_failure_does_not_clear_an_idempotent_write_of_doubt(start, then):
    pay, attempts = payer(LOST, then, idempotent=True, retries=1)
    run, _ = await start(pay)
    await answer(run, "happened")
    assert (outcomes(await run.wait()), len(attempts)) == (["ok"], 2)


@pytest.mark.parametrize("settles_after", [None, 60])
async def test_a_check_that_says_happened_settles_it(start, settles_after):
    asked = []

    def check(ctx, amount):
        asked.append((ctx.idempotency_key, amount))
        return True

    pay, attempts = payer(LOST, check=check, settles_after=settles_after)
    run, model = await start(pay, PAY, PAY, "Done.")
    assert outcomes(await run.wait()) == ["ok", "ok"]
    assert asked == [(ctx.idempotency_key, 5) for ctx in attempts] and len(attempts) == 1
    assert "did happen" in told(model)[0]


@pytest.mark.parametrize(
    ("check", "settles_after", "detail"),
    [
        (lambda: False, None, "no trace"),
        (lambda: 1 / 0, None, "ZeroDivisionError"),
        (lambda: 1 / 0, 0.1, "ZeroDivisionError"),
        (lambda: None, 0.1, "the line went dead"),
    ],
    ids=["no, for now", "raises", "raises, settled", "cannot tell"],
)
async def test_a_check_that_proves_nothing_leaves_it_to_a_person(start, check, settles_after, detail):
    pay, attempts = payer(LOST, check=check, settles_after=settles_after)
    run, _ = await start(pay)
    assert detail in (await answer(run, "happened")).detail
    assert (outcomes(await run.wait()), len(attempts)) == (["ok"], 1)


@on_both_databases
async def test_a_check_that_says_no_is_believed_only_after_the_deadline(start):
    asked = []
    pay, attempts = payer(LOST, check=lambda: bool(asked.append(datetime.now(UTC))), settles_after=1.5)
    run, model = await start(pay)
    assert (outcomes(await run.wait()), told(model)) == (["ok"], ["receipt 2"])
    assert attempts[0].deadline < asked[-1] < attempts[1].deadline


async def test_a_write_that_lands_before_its_deadline_is_not_run_again(start):
    pay, attempts = payer(LOST, check=lambda: datetime.now(UTC) > attempts[0].deadline, settles_after=1)
    run, _ = await start(pay)
    assert (outcomes(await run.wait()), len(attempts)) == (["ok"], 1)


async def test_a_check_that_keeps_saying_no_ends_with_a_person(start):
    pay, attempts = payer(*[LOST] * 9, check=lambda: False, settles_after=0.1, retries=1)
    run, _ = await start(pay)
    await answer(run, "happened")
    assert (outcomes(await run.wait()), len(attempts)) == (["ok"], 2)


@on_both_databases
async def test_each_not_happened_allows_one_more_run_and_must_name_its_question(start):
    pay, attempts = payer(LOST, LOST)
    run, model = await start(pay)
    first = await answer(run, "not_happened")
    await waiting(run, "unknown_outcome")
    for digest in ("", first.digest):
        assert not (await run.decide(first.call_id, "not_happened", by="ann", digest=digest)).accepted
    assert len(attempts) == 2
    await answer(run, "not_happened")
    assert (outcomes(await run.wait()), told(model)) == (["ok"], ["receipt 3"])


async def test_not_happened_needs_the_roles_and_quorum_of_the_approval(start):
    pay, attempts = payer(LOST, effect="dangerous", approval=Approval(approvers=["finance"], quorum=2))
    run, _ = await start(pay)
    item = await waiting(run, "approval")

    async def counts(verdict, by, roles=("finance",)):
        return (await run.decide(item.call_id, verdict, by=by, roles=roles, digest=item.digest)).accepted

    assert await counts("approve", "bo") and await counts("approve", "cy")
    item = await waiting(run, "unknown_outcome")
    assert not await counts("approve", "bo")
    for verdict in ("happened", "not_happened"):
        assert not await counts(verdict, "dee", roles=["sales"])
        assert not await counts(verdict, "ann")  # who started the run
    assert await counts("not_happened", "bo") and not await counts("not_happened", "bo")
    assert ((await waiting(run)).votes, len(attempts)) == (["bo"], 1)
    assert await counts("not_happened", "cy")
    assert (outcomes(await run.wait()), len(attempts)) == (["ok"], 2)


async def test_a_write_that_did_not_happen_and_is_now_refused_is_not_called_unknown(start):
    pay, attempts = payer(LOST, validate=lambda: not attempts)
    run, _ = await start(pay)
    await answer(run, "not_happened")
    assert (outcomes(await run.wait()), len(attempts)) == (["invalid_arguments"], 1)


@on_both_databases
@pytest.mark.parametrize("repeatable", [False, True])
async def test_a_doubt_that_nobody_settles_blocks_the_same_call(start, repeatable):
    pay, attempts = payer(LOST, repeatable=repeatable)
    run, model = await start(pay, PAY, PAY, "All paid!", unknown_outcome_timeout=0.2)
    assert [each.outcome for each in (await run.wait()).failed_writes] == ["outcome_unknown"] * 2
    assert ("did not run" in told(model)[1], len(attempts)) == (True, 1)


async def test_a_later_turn_cannot_repeat_a_write_in_doubt_until_someone_rules_it_out(start, store):
    pay, attempts = payer(LOST)
    turns = (PAY, "Unknown.", PAY, "Still unknown.", PAY, "Done.")
    run, _ = await start(pay, *turns, keep_open=True, unknown_outcome_timeout=0.5)
    await idle(run, 1)
    await run.say("Try again")
    await idle(run, 2)
    (listed,) = await store.read(pending.oldest, 9)
    assert (await run.decide(listed.call_id, "not_happened", by="li")).accepted
    await run.say("And now?")
    await run.close()
    assert (outcomes(await run.wait()), len(attempts)) == (["outcome_unknown", "outcome_unknown", "ok"], 2)


@on_both_databases
async def test_a_repeat_gets_the_first_result_and_needs_a_person_once_the_user_has_spoken_again(start):
    pay, attempts = payer()
    run, model = await start(pay, [PAY, call("pay", amount=5.0)], PAY, "Done.", PAY, "Done.", keep_open=True)
    await idle(run, 1)
    await run.say("Once more")
    assert (await approve(run)).earlier.result == "receipt 1"
    await run.close()
    assert outcomes(await run.wait()) == ["ok"] * 4
    assert [text.startswith("receipt 1") for text in told(model)] == [True, True, True, False]
    assert [REPEAT_NOTE in text for text in told(model)] == [False, True, True, False]
    assert len({ctx.idempotency_key for ctx in attempts}) == len(attempts) == 2


async def test_a_repeatable_write_runs_each_time_under_its_own_key(start):
    pay, attempts = payer(repeatable=True)
    run, _ = await start(pay, [PAY, PAY], PAY, "Done.")
    assert outcomes(await run.wait()) == ["ok"] * 3
    assert len({ctx.idempotency_key for ctx in attempts}) == len(attempts) == 3


@pytest.mark.parametrize(("fate", "outcome"), [(lambda: asyncio.sleep(2.5), "ok"), (hang, "outcome_unknown")])
async def test_a_run_cancelled_during_a_write_tells_the_truth_about_it(start, fate, outcome):
    pay, attempts = payer(fate, timeout=3.5)
    run, _ = await start(pay)
    await eventually(lambda: attempts)
    await run.cancel()
    result = await run.wait()
    assert (result.status, outcomes(result), len(attempts)) == ("cancelled", [outcome], 1)
