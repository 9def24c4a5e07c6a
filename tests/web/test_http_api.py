"""The HTTP API in a service's own app, which has Temporal and no database."""

import asyncio
import contextlib
import json

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from surecall import Agent, Key, Limit, ToolContext, tool
from surecall.store import pending
from surecall.testing import ScriptedModel, approve, call
from surecall.tools import ask_user
from surecall.web import User, agent_api
from tests.conversations.shop import FINANCE, REFUND, refunds, withdraw
from tests.support import on_both_databases, scripted, unique, waiting
from tests.web.streams import WORDS, events_in, slow_speaker


class Chat:
    """A page that follows one conversation."""

    def __init__(self, shop, run, updates):
        self._shop, self.run, self._updates, self.seen = shop, run, updates, []

    def post(self, action, **body):
        return self._shop.http.post(f"/runs/{self._shop.name}/{action}", json=body)

    async def next(self, **fields):
        async for update in self._updates:
            self.seen.append(update)
            if fields.items() <= update.items():
                return update
        raise AssertionError(f"no update has {fields}: {self.seen}")

    async def answer_to(self, message, **more):
        (await self.post("say", message=message, **more)).raise_for_status()
        return await self.answer()

    async def answer(self):
        return (await self.next(kind="answer"))["text"]


@contextlib.asynccontextmanager
async def chat_with(shop, message="Refund ORD7"):
    started = await shop.http.post(
        "/runs", json={"agent": shop.name, "id": shop.name, "message": message, "keep_open": True}
    )
    async with shop.http.stream("GET", f"/runs/{shop.name}/updates") as response:
        yield Chat(shop, shop.client.run(started.raise_for_status().json()["id"]), events_in(response))


@on_both_databases
async def test_a_refund_waits_for_finance_and_then_for_the_bank(service, store, database_url):
    limit = Limit("house limit", most=9000, sum="amount")
    refund, paid = refunds(later=True, lock="order", key=Key("order", "amount"), limits=[limit], preview=lambda: "risk")
    more = call("refund", order="ORD7", amount=5)
    shop = await service([refund], REFUND, "At nine.", "On its way.", more, "That too.", "It has arrived.", "Unsure.")
    async with chat_with(shop) as chat:
        assert (await chat.next(kind="write"))["text"] == "Your request has been passed on for approval."
        assert await chat.answer_to("When do you open?") == "At nine."
        assert (await shop.http.get(f"/runs/{shop.name}")).json()["state"] == "waiting"
        assert (await store.read(pending.oldest, 9))[0].said_since == ["When do you open?"]

        await approve(chat.run, by="approver-li")
        assert (await chat.next(state="accepted"))["text"] == "Your request is on its way."
        assert await chat.answer() == "On its way."
        await chat.post("say", message="And five more")
        await approve(chat.run, by="approver-li")
        assert (await chat.answer(), paid) == ("That too.", [("ORD7", 80), ("ORD7", 5)])

        await shop.client.complete("re_1", "secret receipt")
        await chat.next(state="done")
        assert await chat.answer() == "It has arrived."
        await shop.client.complete("re_1", error="Returned.")
        await chat.next(state="unknown")
        assert (await chat.answer()).startswith("Unsure.\n\n")
        await chat.post("close")
        await chat.next(kind="end")
    result = (await shop.http.get(f"/runs/{shop.name}/result")).json()
    assert (result["status"], {each["state"] for each in result["writes"]}) == ("completed", {"unknown", "accepted"})
    everything = json.dumps([chat.seen, result])
    assert [
        word for word in ("approver-li", "finance", "house", "risk", "receipt", "Submitted") if word in everything
    ] == []
    await shop.client.complete("re_2", "receipt", wait=30)
    assert sorted(each.state for each in await shop.client.writes(database_url=database_url)) == [
        "happened",
        "in_doubt",
    ]


@pytest.mark.parametrize("how", ["in words", "with a button"])
@pytest.mark.parametrize("delegated", [False, True], ids=["own", "of a child agent"])
async def test_a_refund_is_taken_back(service, store, how, delegated):
    refund, paid = refunds()
    clerk = Agent(name=unique(), tools=[refund], model=ScriptedModel(REFUND, "No."))
    tools, first = (
        ([clerk.as_tool("Refunds.", name="clerk")], call("clerk", request="Go")) if delegated else ([refund], REFUND)
    )
    shop = await service(tools, first, *[withdraw] * (how == "in words"), "All right.", "Ok.")
    async with chat_with(shop) as chat:
        id = (await chat.next(state="waiting"))["call_id"]
        if how == "in words":
            await chat.post("say", message="Never mind")
        else:
            assert (await chat.post(f"calls/{id}/decision", verdict="reject")).json()["state"] == "counted"
        await chat.next(call_id=id, state="not_done")
        assert (await chat.answer()).startswith("All right.")
    assert (await store.read(pending.oldest, 9), paid) == ([], [])


@pytest.mark.parametrize("head_start", [-0.3, 0, 0.3])
async def test_of_taking_back_and_approving_only_one_takes_effect(service, head_start):
    refund, paid = refunds()
    async with chat_with(await service([refund], REFUND, "So it is.")) as chat:
        id = (await chat.next(state="waiting"))["call_id"]

        async def after(seconds, request):
            await asyncio.sleep(max(seconds, 0))
            return await request

        hers, theirs = await asyncio.gather(
            after(-head_start, chat.post(f"calls/{id}/decision", verdict="reject")),
            after(head_start, chat.run.decide(id, "approve", **FINANCE)),
        )
        await chat.next(state="not_done" if hers.is_success else "done")
    assert (hers.status_code, len(paid)) in ((200, 0), (409, 1))
    assert theirs.accepted or (theirs.cause.code, paid) == ("was_withdrawn", [])  # a counted vote can be overtaken
    assert '"li"' not in hers.text


async def test_a_user_confirms_and_answers_for_themselves_and_never_as_an_approver(service, users):
    users["ann"] = User(name="ann", roles=["finance"], context={"shop": "east"})
    (refund, paid), deleted = refunds(), []

    @tool(effect="dangerous")
    def delete(ctx: ToolContext, name: str) -> str:
        """Delete."""
        deleted.append((name, ctx.user, ctx.context))
        return "gone"

    shop = await service(
        [refund, delete, ask_user], call("ask_user", question="Which?"), call("delete", name="a"), REFUND
    )
    async with chat_with(shop) as chat:
        await chat.post("say", message="a", call_id=(await chat.next(kind="question"))["call_id"])
        asked = await chat.next(kind="confirmation")
        path, edit = f"calls/{asked['call_id']}/decision", {"verdict": "approve", "arguments": {"name": "b"}}
        tries = [edit, edit | {"digest": "old"}, edit | {"digest": asked["digest"], "by": "li"}]
        assert [(await chat.post(path, **each)).status_code for each in tries] == [422, 409, 422]
        assert (await chat.post(path, **edit, digest=asked["digest"])).status_code == 200
        await chat.next(state="waiting")
        item = await waiting(chat.run)
        refused = await chat.post(f"calls/{item.call_id}/decision", verdict="approve", digest=item.digest)
    assert (refused.status_code, "finance" in refused.text) == (409, False)
    assert (deleted, paid) == ([("b", "ann", {"shop": "east"})], [])


async def test_a_message_counts_once_also_after_the_run_has_ended(service):
    shop = await service([], "Hello.", "At nine.")
    async with chat_with(shop, "Hi") as chat:
        await chat.answer()
        sent = await asyncio.gather(*(chat.post("say", message="When?", id="m2") for _ in range(3)))
        await chat.post("close")
        await chat.next(kind="end")
        late = [await chat.post("say", message="When?", id=id) for id in ("m2", "m3")]
    assert [each.status_code for each in [*sent, *late]] == [200, 200, 200, 200, 409]
    shop.model.assert_finished()


async def test_a_turn_is_stopped_and_the_conversation_goes_on(service, store):
    refund, paid = refunds()
    async with chat_with(await service([refund], REFUND, "Hello.")) as chat:
        await chat.next(state="waiting")
        await chat.post("stop")
        assert (await chat.answer()).startswith("Stopped.")
        assert (await chat.answer_to("Hi")).startswith("Hello.")
    assert (await store.read(pending.oldest, 9), paid) == ([], [])


async def test_each_word_arrives_before_the_next_is_written(service, monkeypatch):
    with slow_speaker(monkeypatch) as (agent, go_on):
        async with chat_with(await service(agent), "Count") as chat:
            for word in WORDS:
                assert (await chat.next(kind="text"))["text"] == word
                go_on()
            go_on(9)
            assert await chat.answer() == "".join(WORDS)


async def test_a_new_connection_repeats_no_answer(service):
    shop = await service([], "Hello.", "At nine.")
    async with chat_with(shop, "Hi") as chat:
        last = (await chat.next(kind="answer"))["last_event_id"]
    await chat.post("say", message="When?")
    await chat.post("close")
    async with shop.http.stream("GET", f"/runs/{shop.name}/updates", headers={"Last-Event-ID": last}) as response:
        rest = [each async for each in events_in(response)]
    assert [(each["kind"], each["text"]) for each in rest if each["kind"] != "text"] == [
        ("answer", "At nine."),
        ("end", ""),
    ]


async def test_a_user_reaches_only_their_own_runs(service, users):
    users["ann"] = User(name="ann", roles=["vip"])
    shop = await service([], "Hello.", "Hello.")
    new = {"agent": shop.name, "id": shop.name, "message": "Hi", "keep_open": True}
    id = (await shop.http.post("/runs", json=new)).json()["id"]
    for user, status in (("bob", 404), ("ann of acme", 404), ("nobody", 401)):
        headers, paths = {"user": user}, [f"/runs/{name}" for name in (id, shop.name)]
        replies = [
            await shop.http.get(path + end, headers=headers) for path in paths for end in ("", "/result", "/updates")
        ]
        for action in ("say", "stop", "close", "cancel"):
            replies.append(await shop.http.post(f"/runs/{id}/{action}", json={"message": "Hi"}, headers=headers))
        assert {each.status_code for each in replies} == {status}
    changes = [{}, {"message": "Other"}, {"agent": "other"}, {"context": {"a": 1}}, {"dry_run": True}, {"user": "bob"}]
    statuses = [(await shop.http.post("/runs", json=new | each)).status_code for each in changes]
    assert statuses == [200, 409, 403, 403, 403, 422]
    assert (await shop.http.post(f"/runs/{shop.name}/cancel", data={"a": "form"})).status_code == 415
    users["ann"] = User(name="ann")
    assert "no longer have" in (await shop.http.post(f"/runs/{shop.name}/say", json={"message": "Hi"})).json()["detail"]


async def test_starlette_mounts_it_with_a_sign_in_that_awaits(temporal, serve):
    async def sign_in(request):
        return User(name=request.cookies["user"])

    await serve(agent := scripted([], "Hello."))
    app = Starlette(routes=[Mount("/help", agent_api(temporal, [agent.name], sign_in))])
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(app), base_url="http://shop/help", cookies={"user": "7"}
    ) as http:
        await http.post("/api/runs", json={"agent": agent.name, "id": agent.name, "message": "Hi"})
        assert (await http.get(f"/api/runs/{agent.name}/result?wait=30")).json()["answer"] == "Hello."
        assert "/api/runs/{run}/updates" in (await http.get("/openapi.json")).json()["paths"]


async def test_each_word_of_ag_ui_arrives_before_the_next_is_written(service, monkeypatch):
    with slow_speaker(monkeypatch) as (agent, go_on):
        shop, words = await service(agent), []
        body = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Count"}]}
        async with shop.http.stream("POST", shop.ag_ui, json=body) as response:
            async for event in events_in(response):
                if event["type"] == "TEXT_MESSAGE_CONTENT":
                    words.append(event["delta"])
                    go_on(9 if words == WORDS else 1)
        assert (words, event["type"]) == (WORDS, "RUN_FINISHED")


async def test_ag_ui_takes_an_edit_with_no_messages_and_a_message_with_no_history(service):
    refund, paid = refunds(approval=None)
    shop = await service([refund], REFUND, "Refunded.", "Bye.")

    async def send(**body):
        body = {"threadId": "t", "runId": unique(), "messages": [], **body}
        async with shop.http.stream("POST", shop.ag_ui, json=body) as response:
            return [each async for each in events_in(response)][-1]

    (asked,) = (await send(messages=[{"id": "1", "role": "user", "content": "Refund"}]))["outcome"]["interrupts"]
    assert "default" not in asked["responseSchema"]["properties"]["editedArgs"]
    edit = {"approved": True, "editedArgs": {"order": "ORD7", "amount": 8}}
    last = await send(resume=[{"interruptId": asked["id"], "status": "resolved", "payload": edit}])
    assert (last["result"], paid) == ("Refunded.", [("ORD7", 8)])
    assert (await send(messages=[{"id": "2", "role": "user", "content": "Thanks"}]))["result"] == "Bye."
    assert shop.model.requests[-1].messages[0].text == "Refund"


@pytest.mark.parametrize("way", ["runs", "ag-ui"])
async def test_a_request_waits_for_a_worker(temporal, serve, way):
    agent = scripted([], "Hello.")
    app = agent_api(temporal, [agent.name], lambda _: User(name="ann"))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://shop/api") as http:
        if way == "runs":
            started = await http.post("/runs", json={"agent": agent.name, "id": agent.name, "message": "Hi"})
            assert (started.json()["state"], started.json()["answer"]) == ("queued", None)
            reply = asyncio.create_task(http.get(f"/runs/{agent.name}/updates"))
        else:
            body = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}]}
            reply = asyncio.create_task(http.post(f"/agents/{agent.name}/ag-ui", json=body))
        await asyncio.sleep(0.3)
        await serve(agent)
        assert "Hello." in (await reply).text
