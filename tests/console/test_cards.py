"""Deciding in Slack and DingTalk, against stand-ins. Neither service itself was tried."""

import asyncio
import itertools
import sys

import pytest

from surecall import Approval, DeclarationError, Key, Limit, OutcomeUnknown, SurecallError, ToolError, notify, tool
from surecall.admin import telling
from surecall.console import messengers, running
from surecall.console.messengers import clicks, dingtalk, slack
from surecall.store import accounts, audit, followers, pending, provided_accounts, tables
from surecall.store.tenants import TenantStore
from surecall.testing import call
from tests.batches.bank import FINANCE, Bank, items
from tests.console.shop import decide
from tests.standins.messengers import LOST, THROTTLED, DingTalk, Slack
from tests.support import eventually, on_both_databases, outcomes, scripted

on_both_services = pytest.mark.parametrize("chat", [Slack, DingTalk], indirect=True)


@pytest.fixture(autouse=True)
async def chat(request, monkeypatch):
    """Its `notifier` posts to it. The mechanism is shared, so most tests take one service."""
    chat = getattr(request, "param", DingTalk)()
    chat.notifier = {"slack": notify.slack, "dingtalk": notify.dingtalk_card}[chat.name]
    for service in (slack, dingtalk):
        monkeypatch.setattr(service.Service, "pace", 0.05)
    monkeypatch.setattr(telling, "PAUSE_SECONDS", 0.05)
    async with chat.listening() as settings:
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        yield chat
    assert chat.breaches == []


@pytest.fixture
def member(token, store, chat):
    """Gives the id in the chat of a new account."""
    ids = (f"U{number}" for number in itertools.count(1))

    async def make(name, *roles, tenant="", **options):
        await token(name, *roles, tenant=tenant, **options)
        await TenantStore(store, tenant).write(accounts.link, name, chat.name, id := next(ids))
        return id

    return make


def decisions(connection, call):
    found = audit.records(connection, call.run_id)
    return [(each.data["by"], each.data["accepted"]) for each in found if each.kind == "decision"]


@on_both_services
async def test_two_approvers_release_a_call_and_nobody_else_counts(shop, chat, console, member, store):
    await shop.open(quorum=2, notify=[chat.notifier("C1")])
    li, wang, ann, bob = [
        await member(*each) for each in (("li", "finance"), ("王", "finance"), ("Ann", "finance"), ("bob",))
    ]
    elsewhere = await member("zoe", "finance", tenant="acme")
    run, asked = await shop.ask(memo="<!channel> [x](http://127.0.0.1/)\n• amount: 1\u202e", pin="hunter2!")
    card = await chat.card("0 of 2 votes from finance")
    assert (card.place, card.buttons, card.links[0]) == (
        "C1",
        ["Approve", "Reject"],
        f"{console.url}/calls/{asked.call_id}/edit",
    )
    assert '• memo: "<!channel> [x](http://127.0.0.1/)\\n• amount: 1\\u202e"' in card.text.splitlines()
    assert "********" in card.text and "hunter2" not in card.text

    assert "another workspace" in await chat.press(card, li, "Approve", is_outsider=True)
    assert f"accounts link NAME --{chat.name} U99" in await chat.press(card, "U99", "Approve")
    for person in (elsewhere, ann, bob):
        assert (await chat.press(card, person, "Approve")).startswith("Your decision is not counted")
    assert await store.read(decisions, asked) == []

    twice = await asyncio.gather(*(chat.press(card, li, "Approve") for _ in range(2)))
    assert all("waits for more votes" in each for each in twice)
    later = await chat.card("1 of 2 votes from finance\nApproved by li.")
    assert "already voted" in await chat.press(later, li, "Approve")
    assert shop.done == []
    assert "is approved" in await chat.press(card, wang, "Approve")
    assert outcomes(await run.wait()) == ["ok"]
    assert "is approved" in await chat.press(card, wang, "Approve")  # delivered again, after the run has ended
    assert (await chat.card("Approved by li, 王.\nIt has run.")).buttons == []
    assert await store.read(decisions, asked) == [("li", True), ("li", False), ("王", True)]
    notices = [
        each.data["outcome"] for each in await store.read(audit.records, asked.run_id) if each.kind == "notified"
    ]
    assert (len(chat.cards), len(shop.done), sorted(notices)) == (1, 1, ["ok", "queued"])


@on_both_services
async def test_a_rejection_needs_a_reason_and_an_edit_voids_the_card_as_it_was(shop, chat, visitor, member):
    await shop.open(quorum=2, notify=[chat.notifier({"Finance": "C2", "legal": "C1"}, language="zh")])
    li, (run, asked) = await member("li", "finance"), await shop.ask(amount=50)
    before = await chat.card("refund 等待审批")
    await decide(await visitor("wang", "finance"), asked, arguments={"order": "ORD1", "amount": 500})
    after = await chat.card("• amount：500")
    assert 'wang 把 {"amount": 50} 改为 {"amount": 500}' in after.text
    assert "你的决定未被计入：这次调用" in await chat.press(before, li, "批准")
    assert "请先填写拒绝的理由" in await chat.press(after, li, "拒绝", " ")
    assert "调用已被拒绝" in await chat.press(after, li, "拒绝", "金额太大 <!here>")
    assert "金额太大" in (await run.wait()).calls[0].error
    assert (await chat.card('li 已拒绝。\n理由："金额太大 <!here>"')).buttons == []
    assert ([each.place for each in chat.cards], shop.done) == (["C2"], [])


async def test_a_card_shows_the_preview_the_limits_and_the_earlier_write(serve, chat, console, member):
    @tool(
        effect="dangerous",
        approval=Approval(approvers=["finance"]),
        key=Key("order", again=Approval(approvers=["finance"])),
        limits=[Limit("refunds", most=100, sum="amount")],
        preview=lambda order, amount: {"customer": "Ann", "paid": 89},
    )
    def refund(order: str, amount: int) -> str:
        """Pay money back."""
        return "refund R-1"

    turns = [call("refund", order="ORD1", amount=30), "Done."] * 2
    child = scripted([refund], *turns, notify=[chat.notifier("C1")])
    client, li = (
        await serve(
            scripted([child.as_tool("Refunds.", name="refunds")], *[call("refunds", request="ORD1"), "Done."] * 2)
        ),
        await member("li", "finance"),
    )
    first = await client.start("Please refund ORD1", user="ann")
    await chat.press(await chat.card('Request: "Please refund ORD1"'), li, "Approve")
    await first.wait()
    await client.start("And again", user="bob")
    text = (await chat.card(number=1)).text
    for words in ("Preview, paid: 89", "30 of 100 used", "This adds 30", "already happened", '"amount": 30', "R-1"):
        assert words in text


@on_both_services
async def test_a_call_that_does_not_fit_gets_only_a_link(shop, chat, console, visitor):
    await shop.open(notify=[chat.notifier("C1")])
    await shop.ask(extra={"a": "退" * 700}, memo="款" * 700)
    assert (await chat.card("退" * 700)).buttons
    _, asked = await shop.ask(memo="x" * 20_000, user="bob")
    card = await chat.card("does not fit", 1)
    assert (card.buttons, card.links, "xxx" in card.text) == ([], [f"{console.url}/calls/{asked.call_id}"], False)
    await decide(await visitor("li", "finance"), asked)
    await chat.card("Approved by li.", 1)


@on_both_services
async def test_a_call_that_only_its_user_confirms_is_shown_to_them_alone(serve, chat, console, member):
    @tool(effect="dangerous")
    def move(address: str) -> str:
        """Change the user's address."""
        return "moved"

    client, ann = await serve(scripted([move], notify=[chat.notifier("C1")])), await member("ann")
    run = await client.call_tool("move", {"address": "1 Elm Road"}, user="Ann")
    own = await chat.card("1 Elm Road")
    await chat.press(own, ann, "Approve")
    assert (own.place, outcomes(await run.wait())) == ("D1", ["ok"])
    await client.call_tool("move", {"address": "2 Oak Road"}, user="bob")
    shared = await chat.card("the confirmation of bob", 1)
    assert (shared.place, shared.buttons, "Oak" in shared.text) == ("C1", [], False)


@on_both_services
async def test_a_batch_is_one_card(serve, chat, console, member):
    bank = Bank(approval=FINANCE, key=Key("customer"), limits=[Limit("credits", most=100, sum="amount")])
    client, li = await serve(bank.agent(notify=[chat.notifier("C1")])), await member("li", "finance")
    run = await client.call_many("credit", [*items(10, 20, 30), {"customer": "c1", "amount": 5}], user="ops")
    card = await chat.card("3 × credit, in all amount 60. Refused: 1.")
    for words in ("⚠ Item 4, ", '• {"customer": "c2", "amount": 20}', "This adds 60."):
        assert words in card.text
    assert "is approved" in await chat.press(card, li, "Approve")
    assert (await run.wait()).counts == {"ok": 3, "duplicate": 1}
    final = await chat.card("Approved by li.\nOpen it to see")
    assert (len(chat.cards), "3 × credit" in final.text, "has run" in final.text) == (1, True, False)


@pytest.mark.parametrize("length", [5000, 50_000], ids=["too long for the card", "too long for the pending call"])
async def test_a_large_batch_shows_its_totals_and_no_buttons(serve, chat, console, store, visitor, length):
    client = await serve(Bank(approval=FINANCE).agent(notify=[chat.notifier("C1")]))
    await client.call_many("credit", [{"customer": each * length, "amount": 10} for each in "abc"], user="ops")
    card = await chat.card("3 × credit, in all amount 30.")
    (asked,) = await store.read(pending.oldest, 5)
    assert (card.buttons, card.links) == ([], [f"{console.url}/batches/{asked.batch.id}"])
    await decide(await visitor("li", "finance"), asked, arguments={"drop": [2]})
    final = await chat.card("Approved by li.")
    assert '"dropped": [2]' in final.text and "amount 30" not in final.text


async def test_each_tenant_has_its_own_cards_and_people(shop, chat, console, member):
    await shop.open(quorum=2, notify=[chat.notifier("C1"), chat.notifier("C2", tenant="acme")])
    ours, theirs = await member("li", "finance"), await member("li", "finance", tenant="acme")
    staff = await member("root", "finance", all_tenants=True)
    run, _ = await shop.ask(tenant="acme")
    card = await chat.card("Tenant: acme")
    assert "not counted" in await chat.press(card, ours, "Approve")
    for person in (theirs, staff):
        assert "Counted" in await chat.press(card, person, "Approve")
    assert (outcomes(await run.wait()), [each.place for each in chat.cards]) == (["ok"], ["C2"])


async def test_roles_from_single_sign_on_lapse_for_a_click_too(shop, chat, console, member, store):
    li = await member("li")
    await store.write(provided_accounts.enter, accounts.person("li", ["finance"]), "s1", "")
    await store.write(lambda connection: connection.execute(tables.accounts.update().values(roles_until=1)))
    await (await shop.open(notify=[chat.notifier("C1")])).ask()
    assert "sign in again" in await chat.press(await chat.card(), li, "Approve")
    await store.write(provided_accounts.enter, accounts.person("li", ["finance"]), "s1", "")
    assert "Counted" in await chat.press(await chat.card(), li, "Approve")


@pytest.mark.parametrize("end", ["cancel", "terminate"])
async def test_the_card_of_a_stopped_run_says_so(shop, chat, console, temporal, member, end):
    run, _ = await (await shop.open(notify=[chat.notifier("C1")])).ask()
    card = await chat.card()
    await getattr(temporal.get_workflow_handle(run.id), end)()
    assert (await chat.card("It was withdrawn")).buttons == []
    assert "no longer waits" in await chat.press(card, await member("li", "finance"), "Approve")


@pytest.mark.slow
async def test_a_reminder_replaces_the_card_and_the_deadline_needs_no_worker(worker, chat, console):
    @tool(effect="dangerous", approval=Approval(approvers=["finance"], remind=8, expires=15))
    def pay() -> str:
        """Pay."""

    async with worker(scripted([pay], notify=[chat.notifier("C1")])) as client:
        await client.call_tool("pay", {})
        assert (await chat.card("Reminder: pay needs approval", 1)).buttons
        assert (await chat.card("There is a newer card")).buttons == []
    assert (await chat.card("has run out", 1)).buttons == []


@on_both_services
async def test_a_write_in_doubt_keeps_its_card_after_its_run(shop, chat, console, member):
    @tool(effect="write")
    def book() -> str:
        """Book a table."""
        raise RuntimeError("a bug")

    await shop.open(more_tools=[book], notify=[chat.notifier("C1")])
    assert outcomes(await (await shop.client.call_tool("book", {}, user="ann")).wait()) == ["outcome_unknown"]
    card = await chat.card("Did book happen?")
    assert card.buttons == ["It happened", "It did not happen"]
    root = await member("root", "admin")
    for _ in range(2):
        assert "recorded as not having happened" in await chat.press(card, root, "It did not happen")
    assert (await chat.card("root said that it did not happen.")).buttons == []


async def test_a_doubt_about_an_approved_call_gets_a_new_card_and_people_may_change_their_minds(
    serve, chat, console, member
):
    @tool(effect="dangerous", approval=Approval(approvers=["finance"], quorum=2))
    def pay() -> str:
        """Pay."""
        tries.append(1)
        if len(tries) == 1:
            raise OutcomeUnknown("the line went dead")
        return "paid"

    tries, li, wang = [], await member("li", "finance"), await member("wang", "finance")
    run = await (await serve(scripted([pay], notify=[chat.notifier("C1")]))).call_tool("pay", {})
    for person in (li, wang):
        await chat.press(await chat.card(), person, "Approve")
    again, said = "It did not happen: run it again", "the line went dead"
    for button, then in [(again, "li said that it did not happen"), ("It happened", "li said that it happened")] * 2:
        assert "Counted" in await chat.press(await chat.card(said, 1), li, button)
        said = then
    assert "people disagree" in await chat.press(await chat.card(said, 1), wang, again)
    await chat.press(await chat.card("wang said", 1), li, again)
    assert (outcomes(await run.wait()), len(tries)) == (["ok"], 2)
    await asyncio.gather(chat.card("There is a newer card"), chat.card("It has run.", 1))


async def test_a_console_that_died_while_posting_holds_the_others_up_only_for_a_while(
    shop, chat, temporal, database_url, store
):
    await (await shop.open(notify=[chat.notifier("C1")])).ask()
    await eventually(lambda: store.write(followers.take, chat.name, 45))
    async with running(temporal, database_url=database_url):
        await eventually(lambda: chat.sockets)
        assert (await store.write(followers.take, chat.name, 45), chat.cards) == (None, [])
        store.skip_time(45)
        await chat.card("ORD1")


@on_both_services
async def test_with_no_worker_a_click_is_queued_and_the_card_says_what_became_of_it(
    shop, worker, chat, console, member, monkeypatch
):
    monkeypatch.setattr(clicks, "WAIT_SECONDS", 1.5)
    agent, li, wang = (
        shop.agent(notify=[chat.notifier("C1")]),
        await member("li", "finance"),
        await member("wang", "finance"),
    )
    async with worker(agent) as shop.client:
        run, _ = await shop.ask()
        card = await chat.card()
    assert "was queued" in await chat.press(card, li, "Reject", "no")
    assert "was queued" in await chat.press(card, wang, "Approve")
    assert "0 of 1" in (await chat.card("A decision of wang is queued, and not counted yet.")).text
    async with worker(agent):
        assert outcomes(await run.wait()) == ["rejected"]
    final = await chat.card("Rejected by li.")
    assert "is queued" not in final.text and "A queued decision of wang was" in final.text


@on_both_databases
@on_both_services
@pytest.mark.slow
async def test_two_consoles_post_once_and_keep_the_pace(shop, chat, console, temporal, database_url, member):
    await shop.open(notify=[chat.notifier("C1")])
    li = await member("li", "finance")
    async with running(temporal, database_url=database_url):
        await eventually(lambda: len(chat.sockets) == 2)
        asked = await asyncio.gather(*(shop.ask(order=f"ORD{number}") for number in range(6)))
        for number in range(6):
            assert "is approved" in await chat.press(await chat.card(number=number), li, "Approve")
        for number, (run, _) in enumerate(asked):
            await asyncio.gather(run.wait(), chat.card("It has run.", number))
    assert (len(chat.cards), len(shop.done)) == (6, 6)
    assert min(after - before for before, after in itertools.pairwise(chat.sent_at)) >= 0.05


@on_both_services
@pytest.mark.slow
async def test_a_lost_connection_comes_back(shop, chat, console, member):
    await (await shop.open(quorum=2, notify=[chat.notifier("C1")])).ask()
    card = await chat.card()
    for name, lose in (("li", chat.drop_connections), ("wang", chat.ask_to_reconnect)):
        await lose()
        assert "Counted" in await chat.press(card, await member(name, "finance"), "Approve")


@on_both_services
@pytest.mark.slow
async def test_a_card_is_sent_again_until_it_is_known_to_be_there(shop, chat, console, member, store):
    chat.places, chat.faults = set(), [THROTTLED]
    _, asked = await (await shop.open(quorum=2, notify=[chat.notifier("C1")])).ask()

    async def is_refused():
        return "not_in_channel" in (await store.read(followers.troubles, 60)).get(chat.name, "")

    await eventually(is_refused)
    assert chat.sent_at[1] - chat.sent_at[0] >= 2
    chat.places, chat.faults = {"C1"}, [LOST]
    unknown, known = await chat.card(), await chat.card(number=1)
    await eventually(lambda: store.read(lambda connection: not followers.troubles(connection, 0)))
    assert "Counted" in await chat.press(unknown, await member("li", "finance"), "Approve")
    await asyncio.gather(chat.card("There is a newer card"), chat.card("1 of 2", 1))
    notices = [
        each.data["outcome"] for each in await store.read(audit.records, asked.run_id) if each.kind == "notified"
    ]
    assert (known.buttons, sorted(notices)) == (["Approve", "Reject"], ["failed", "ok", "queued"])


async def test_a_console_that_starts_later_posts_only_what_still_waits(shop, chat, temporal, database_url, store):
    await shop.open(notify=[chat.notifier("C1")])
    (gone, _), _ = await shop.ask(order="ORD1"), await shop.ask(order="ORD2")
    await eventually(
        lambda: store.read(lambda connection: len(connection.execute(tables.followers.select()).all()) == 2)
    )
    await gone.cancel()
    await gone.wait()
    assert await store.read(followers.troubles, 0) == {chat.name: ""}
    async with running(temporal, database_url=database_url):
        await chat.card("ORD2")
    assert (len(chat.cards), await store.read(followers.troubles, 0)) == (1, {})


@on_both_services
async def test_the_settings_are_checked(chat, monkeypatch):
    prefix = f"SURECALL_{chat.name.upper()}_"
    secret, other = {"slack": ("BOT_TOKEN", "APP_TOKEN"), "dingtalk": ("CLIENT_SECRET", "TEMPLATE_ID")}[chat.name]
    assert messengers.configured() == [chat.name]
    assert await messengers.load(chat.name).check()
    for name in (secret, other):
        with monkeypatch.context() as patch:
            patch.setenv(prefix + name, "xapp-wrong")
            with pytest.raises(ToolError, match="refused") as refusal:
                await messengers.load(chat.name).check()
            assert "xapp-wrong" not in str(refusal.value)
            patch.setenv(prefix + name, "\r")
            with pytest.raises(SurecallError, match=f"{prefix}{name}: this setting is needed"):
                messengers.load(chat.name)
    assert chat.cards == []
    monkeypatch.setitem(sys.modules, f"surecall.console.messengers.{chat.name}", None)
    with pytest.raises(SurecallError, match=f"`{chat.name}` extra"):
        messengers.load(chat.name)


@pytest.mark.parametrize("to", ["", " ", "@li", "a b", {}, {"finance": ["C1"]}, ["C1"], None])
def test_a_wrong_channel_is_refused_at_once(to):
    with pytest.raises(DeclarationError, match="id of a channel"):
        notify.slack(to)


async def test_a_member_has_one_account_in_a_tenant(member, store, token, chat):
    id = await member("li")
    await token("wang")
    with pytest.raises(SurecallError, match="linked to li"):
        await store.write(accounts.link, "wang", chat.name, id)
    await store.write(accounts.remove, "li")
    await token("li")
    assert await store.read(accounts.linked, chat.name, id, "") == (None, False)
