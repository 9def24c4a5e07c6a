"""The guard against repeats and the rule for failures, on every way in."""

import uuid
from datetime import datetime
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr

from surecall import Approval, Grounded, Key, ToolError, tool
from surecall.store import pending
from surecall.store.tables import reservations
from surecall.testing import approve, call
from tests.defaults.ways import Player
from tests.support import idle, on_both_databases, outcomes, scripted, waiting

VOUCHER = call("send", what="voucher")
in_turns = pytest.mark.parametrize("player", ["loop", "child", "session"], indirect=True)
in_the_loop = pytest.mark.parametrize("player", ["loop"], indirect=True)


@pytest.fixture
def sent():
    return []


@pytest.fixture
def tools(sent):
    def make(effect="write", **options):
        @tool(effect=effect, **options)
        def send(what: str, copies: int = 1, pin: SecretStr | None = None) -> str:
            """Send something."""
            if what == "refused":
                raise ToolError("No.")
            sent.append(what)
            return {}["id"] if what == "bug" else "sent"

        return [send]

    return make


def send(what, **more):
    return call("send", what=what, **more)


async def test_a_repeat_gets_the_result_unless_another_write_came_between(player, tools, sent):
    turn = [send("eco"), send("eco", copies=1), send("refused"), send("eco"), send("boost"), send("eco")]
    player.verdict = "approve"
    assert await player.play(tools(), turn) == ["ok", "repeat", "failed", "repeat", "ok", "ok"]
    (asked,) = player.asked
    assert (sent, asked.confirmer, asked.earlier.result) == (["eco", "boost", "eco"], "li", "sent")


@in_turns
async def test_a_repeat_after_the_users_thanks_needs_a_person(player, tools, sent):
    assert await player.play(tools(), [VOUCHER], [VOUCHER]) == ["ok", "rejected"]
    assert sent == ["voucher"] and player.asked[0].earlier.arguments["what"] == "voucher"


@pytest.mark.slow
async def test_a_repeat_in_another_run_needs_a_person_if_it_is_the_same_users(player, tools, sent):
    others = [{"user": "li"}, {"user": "LI"}, {"user": "wang"}, {"tenant": "acme"}]
    assert [await player.play(tools(), [VOUCHER], **who) for who in others] == [["ok"], ["rejected"], ["ok"], ["ok"]]
    assert len(sent) == 3


@pytest.mark.parametrize("player", ["loop", "child"], indirect=True)
async def test_with_nobody_there_to_ask_a_repeat_is_a_duplicate(player, tools, sent):
    turn = [send("eco"), send("boost"), send("eco")]
    assert await player.play(tools(), turn, keep_open=False) == ["ok", "ok", "duplicate"]
    assert await player.play(tools(), [send("boost")], keep_open=False) == ["duplicate"]
    assert (sent, player.asked) == (["eco", "boost"], [])


@in_the_loop
async def test_an_agent_does_not_repeat_as_a_child_what_it_did_by_itself(player, tools, sent):
    assert await player.play(tools(), [VOUCHER]) == ["ok"]
    player.way = "child"
    assert await player.play(tools(), [VOUCHER]) == ["rejected"]


@in_the_loop
async def test_a_repeat_goes_to_its_usual_approvers_once(player, tools, sent):
    player.verdict, declared = "approve", tools("dangerous", approval=Approval(approvers=["finance"]))
    for _ in range(2):
        assert await player.play(declared, [VOUCHER], keep_open=False) == ["ok"]
    assert [(each.approvers, each.confirmer, bool(each.earlier)) for each in player.asked] == [
        (["finance"], "", False),
        (["finance"], "", True),
    ]


async def test_a_reply_that_is_sent_again_whole_gets_the_earlier_results(player, tools, sent):
    reply = [send("a"), send("b")]
    assert await player.play(tools(), [reply, reply]) == ["ok", "ok", "repeat", "repeat"]
    assert sorted(sent) == ["a", "b"]


@in_turns
async def test_of_two_equal_calls_in_one_reply_the_second_is_told_that_it_did_not_run(player, tools, sent):
    assert sorted(await player.play(tools(), [[VOUCHER, VOUCHER]])) == ["ok", "repeat"]
    assert sent == ["voucher"]


async def test_repeatable_lifts_the_guard_but_not_after_a_doubt(player, tools, sent):
    declared = tools(repeatable=True)
    assert await player.play(declared, [VOUCHER, VOUCHER, send("bug")]) == ["ok", "ok", "outcome_unknown"]
    assert await player.play(declared, [VOUCHER, send("bug")]) == ["ok", "outcome_unknown"]
    assert (sent, player.asked) == (["voucher", "voucher", "bug", "voucher"], [])


@pytest.mark.parametrize("key", [None, Key("what")], ids=["no key", "key"])
async def test_a_bug_after_paying_ends_the_call_at_once_and_stays_in_the_inbox(player, store, tools, sent, key):
    for _ in range(2):
        assert await player.play(tools(key=key, idempotent=True), [send("bug")]) == ["outcome_unknown"]
    (left,) = await store.read(pending.oldest, 9)
    assert (sent, player.asked, left.kind) == (["bug"], [], "unknown_outcome")


@on_both_databases
async def test_twelve_hours_end_the_guard_but_not_in_a_conversation_or_after_a_doubt(serve, store, tools, sent):
    turns = [VOUCHER, "Sent.", VOUCHER, "No.", VOUCHER, "Sent.", VOUCHER, "No.", send("bug"), "No."]
    client = await serve(scripted(tools(), *turns))
    talk = await client.start("Go", user="li", keep_open=True)
    await idle(talk, 1)
    await (await client.call_tool("send", {"what": "bug"}, user="li")).wait()

    async def age(hours):
        def move(connection):
            connection.execute(
                reservations.update().where(reservations.c.at < 1e12).values(at=reservations.c.at - hours * 3600)
            )

        await store.write(move)

    await age(11.9)
    assert outcomes(await (await client.start("Go", user="li")).wait()) == ["duplicate"]
    await age(0.2)
    assert outcomes(await (await client.start("Go", user="li")).wait()) == ["ok"]
    await age(1000)
    await talk.say("Thanks")
    await talk.decide((await waiting(talk)).call_id, "reject", by="li")
    await idle(talk, 2)
    assert outcomes(await (await client.start("Go", user="li")).wait()) == ["outcome_unknown"]


async def test_a_direct_call_means_what_it_says_and_a_model_does_not_repeat_it(serve, tools, sent):
    client = await serve(scripted(tools(), *[VOUCHER, "Done."] * 2))
    for what, ends in (("voucher", ["ok", "ok"]), ("bug", ["outcome_unknown"] * 2)):
        assert [outcomes(await (await client.call_tool("send", {"what": what})).wait())[0] for _ in ends] == ends
    assert outcomes(await (await client.start("Go")).wait()) == ["duplicate"]
    assert outcomes(await (await client.start("Go", context={"shop": "east"})).wait()) == ["ok"]
    assert sent == ["voucher", "voucher", "bug", "voucher"]


@on_both_databases
async def test_of_equal_writes_in_runs_that_start_together_one_runs(serve, tools, sent):
    def propose_once(request):
        return "Done." if len(request.messages) > 1 else VOUCHER

    client = await serve(scripted(tools(), *[propose_once] * 8))
    runs = [await client.start("Go", user="li") for _ in range(4)]
    assert sorted([outcomes(await run.wait())[0] for run in runs]) == ["duplicate"] * 3 + ["ok"]
    assert sent == ["voucher"]


@in_the_loop
async def test_secrets_are_compared_and_never_shown(player, tools, sent):
    for pin, end in (("12x34", "ok"), ("98x76", "ok"), ("12x34", "rejected")):
        assert await player.play(tools(), [send("card", pin=pin)]) == [end]
    assert "12x34" not in player.asked[0].model_dump_json(include={"arguments", "earlier"})


async def test_it_is_the_edited_write_that_is_guarded(serve, tools, sent):
    client = await serve(scripted(tools("dangerous"), send("a"), "Done.", send("b"), send("a"), "Done."))
    first = await client.start("Go", user="li")
    await approve(first, arguments={"what": "b"})
    await first.wait()
    second = await client.start("Go", user="li")
    assert (await approve(second, arguments={"what": "c"})).earlier.arguments["what"] == "b"
    item = await waiting(second)
    assert item.earlier is None
    await second.decide(item.call_id, "approve", by="li", arguments={"what": "b"})
    again = await waiting(second)  # its editor had not been shown the earlier write
    assert (again.earlier.arguments["what"], sent) == ("b", ["b", "c"])


class Stamp(BaseModel):
    text: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


async def test_a_default_that_is_new_each_time_is_not_compared(player, sent):
    @tool(effect="write")
    def note(stamp: Stamp, at: Annotated[datetime, Field(default_factory=datetime.now)]) -> None:
        """Note."""
        sent.append(stamp.text)

    proposed = call("note", stamp={"text": "a"})
    assert await player.play([note], [proposed, proposed]) == ["ok", "repeat"]
    assert await player.play([note], [proposed]) == ["rejected"]


SPELLINGS = {
    "respelt": ([], ["ORD7", "#ord7"], ["ok", "repeat"]),
    "both listed": (["aB3x", "Ab3X"], ["aB3x", "Ab3X", "aB3x"], ["ok", "ok", "rejected"]),
    "listed in one case each": (["ab3x", "AB3X"], ["ab3x", "AB3X"], ["ok", "ok"]),
    "nobody can tell": (["aB3x"], ["aB3x", "Ab3X"], ["ok", "rejected"]),
}


@pytest.mark.parametrize("declared", ["nothing", "grounded", "key"])
@pytest.mark.parametrize(("listed", "names", "ends"), SPELLINGS.values(), ids=SPELLINGS)
async def test_spellings(worker, store, sent, declared, listed, names, ends):
    @tool(effect="read")
    def files() -> list[dict]:
        """List the files."""
        return [{"id": each} for each in listed]

    kind = Annotated[str, Grounded()] if declared == "grounded" else str

    @tool(effect="write", key=Key("id") if declared == "key" else None)
    def delete(id: kind) -> None:
        """Delete a file."""
        sent.append(id)

    turn = [call("files"), *(call("delete", id=name) for name in names)]
    got = (await Player("loop", worker, store).play([files, delete], turn))[1:]
    if declared != "grounded" and "repeat" in ends:
        ends = ["ok", "duplicate" if declared == "key" else "rejected"]
    assert got == ([*ends[:2], "duplicate"] if declared == "key" and len(ends) == 3 else ends)


@in_the_loop
async def test_words_that_differ_in_case_are_two_writes(player, tools, sent):
    assert await player.play(tools(), [send("hello"), send("Hello"), send("room 7"), send("Room 7")]) == ["ok"] * 4
