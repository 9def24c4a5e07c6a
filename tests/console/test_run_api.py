"""The API for runs, as a service with only an HTTP client uses it."""

import asyncio
import json
import os

import pytest

from surecall.console.events import DISCARDED, Translator
from surecall.models import ModelError
from surecall.store.audit import Record
from surecall.store.stream_chunks import Chunk
from surecall.testing import call
from surecall.tools import ask_user
from tests.console.shop import events, words
from tests.support import on_both_databases, unique
from tests.test_docs import ROOT, blocks


@on_both_databases
async def test_a_run_is_started_once_followed_and_steered(shop, visitor, open_agent):
    ann, eve = await visitor("ann", "buyer", tenant="acme"), await visitor("eve", "auditor", tenant="acme")
    namesake, id = await visitor("ann"), unique()
    new = {"agent": open_agent, "id": id, "message": "Close it", "keep_open": True}
    started = (await ann.post("/api/runs", json=new)).json()
    assert started["state"] == "queued" and (await ann.post("/api/runs", json=new)).json() == started
    refused = [{"message": "Other"}, {"dry_run": True}, {"agent": "closed"}, {"context": {"a": 1}}, {"user": "bob"}]
    statuses = [(await ann.post("/api/runs", json=new | change)).status_code for change in refused]
    assert statuses == [409, 409, 403, 403, 422]
    for name in (id, started["id"], started["run_id"], "%00"):
        assert (await namesake.get(f"/api/runs/{name}")).status_code == 404

    await shop.open(call("close_account"), "It is closed now.", "You are welcome.", name=open_agent)
    first = await events(ann, id, until="STATE_SNAPSHOT")
    (waiting,) = first.pop()[1]["snapshot"]["pending"]
    assert (waiting["user"], waiting["tenant"]) == ("ann", "acme")
    assert (await ann.get(f"/api/runs/{id}/result")).json()["state"] == "waiting"
    for action in ("say", "close", "cancel"):
        assert (await eve.post(f"/api/runs/{started['id']}/{action}", json={"message": "Hi"})).status_code == 403
    await ann.post(
        f"/api/calls/{waiting['call_id']}/decision", json={"verdict": "approve", "digest": waiting["digest"]}
    )
    for _ in range(2):
        await ann.post(f"/api/runs/{id}/say", json={"message": "Thanks", "id": "m-2"})
    await ann.post(f"/api/runs/{id}/close", json={})
    rest = await events(ann, id, after=first[-1][0])
    result = (await ann.get(f"/api/runs/{id}/result?wait=30")).json()
    assert (result["status"], result["answer"], len(result["writes"])) == ("completed", "You are welcome.", 1)

    whole = await events(ann, id)
    assert [each for each in first + rest if each[0]] == whole
    assert [event["type"] for _, event in whole].count("RUN_FINISHED") == 2
    for seen in (whole, await events(eve, started["run_id"])):
        text = "".join(event["delta"] for _, event in seen if event["type"] == "TEXT_MESSAGE_CONTENT")
        assert text == "Close itIt is closed now.ThanksYou are welcome."
    assert (await ann.post(f"/api/runs/{id}/say", json={"message": "More"})).status_code == 409
    assert (await namesake.post("/api/runs", json=new)).json()["run_id"] != started["run_id"]


async def test_a_run_that_fails_is_cancelled_or_is_terminated_says_so(shop, visitor, open_agent, temporal):
    await shop.open(ModelError("a bad key", "permanent"), "Back.", *[call("close_account")] * 2, name=open_agent)
    ann = await visitor("ann", "service", "admin")

    async def start(id):
        new = {"agent": open_agent, "id": id, "message": "Hi", "context": {"shop": "east"}}
        return (await ann.post("/api/runs", json=new)).json()["id"]

    await start("failing")
    result = (await ann.get("/api/runs/failing/result?wait=30")).json()
    assert result["status"] == "failed" and "a bad key" in result["answer"]
    assert (await events(ann, "failing"))[-1][1]["code"] == "failed"
    await ann.post(f"/runs/{result['run_id']}/resume")
    await shop.client.run(f"resume-{result['run_id']}").wait()
    assert (await ann.get("/api/runs/failing/result")).json()["answer"] == "Back."
    ends = [event["type"] for _, event in await events(ann, "failing") if event["type"].startswith("RUN_")]
    assert ends == ["RUN_STARTED", "RUN_ERROR", "RUN_STARTED", "RUN_FINISHED"]

    await shop.listed(shop.client.run(await start("cancelled")))
    assert (await ann.post("/api/runs/cancelled/say", json={"message": "More"})).status_code == 409
    await ann.post("/api/runs/cancelled/cancel", json={})
    assert (await events(ann, "cancelled"))[-1][1]["outcome"] == {"type": "cancelled"}

    await shop.listed(shop.client.run(id := await start("terminated")))
    await temporal.get_workflow_handle(id).terminate()
    assert (await events(ann, "terminated"))[-1][1]["code"] == "gone"
    assert (await ann.get("/api/runs/terminated")).json()["status"] == "gone"
    assert (await ann.get("/api/runs/terminated/result")).status_code == 409


async def test_every_front_end_shows_the_closing_line(shop, visitor, open_agent):
    await shop.open(*[call("refund", order="ORD9"), "Refunded."] * 2, name=open_agent)
    ann, whole = await visitor("ann"), "Refunded.\n\n[System note: 1 action did not happen (refund).]"
    await ann.post("/api/runs", json={"agent": open_agent, "id": "told", "message": "Hi"})
    said = [event["delta"] for _, event in await events(ann, "told") if event["type"] == "TEXT_MESSAGE_CONTENT"]
    assert "".join(said) == f"Hi{whole}"
    assert (await ann.get("/api/runs/told/result")).json()["answer"] == whole
    assert " ".join(whole.split()) in await words(ann, "/chat/told")
    turn = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}]}
    stream = await ann.post(
        f"/api/agents/{open_agent}/ag-ui", json=turn | {"tools": [], "context": [], "forwardedProps": {}}
    )
    sent = [json.loads(line[6:]) for line in stream.text.splitlines() if line.startswith("data: ")]
    assert "".join(event["delta"] for event in sent if event["type"] == "TEXT_MESSAGE_CONTENT") == whole


async def test_an_edit_over_http_is_not_rounded(shop, visitor):
    run, item = await (await shop.open()).ask()
    body = f'{{"verdict": "approve", "digest": "{item.digest}", "arguments": {{"order": "A", "amount": 1.{"1" * 20}}}}}'
    fay, sent = await visitor("fay", "finance"), {"Content-Type": "application/json"}
    assert (
        "would be rounded" in (await fay.post(f"/api/calls/{item.call_id}/decision", content=body, headers=sent)).text
    )
    assert (await run.status()).pending[0].digest == item.digest


async def test_the_manuals_commands_work_as_written(shop, console, token, open_agent):
    await shop.open("On its way.", name=open_agent)
    script = blocks(ROOT / "docs/http-api.md", "sh")[1].replace('"shop"', f'"{open_agent}"')
    settings = {"PATH": os.environ["PATH"], "URL": console.url, "TOKEN": await token("ann")}
    process = await asyncio.create_subprocess_exec("sh", "-ec", script, env=settings, stdout=-1)
    printed = (await process.communicate())[0].decode()
    assert process.returncode == 0 and "RUN_FINISHED" in printed
    assert json.loads(printed.splitlines()[-1])["answer"] == "On its way."


def test_the_text_of_a_failed_attempt_is_discarded():
    def record(kind, **data):
        return Record(1, 0, kind, "", "", data, "hash")

    translator, steps = Translator("t"), [record("message"), Chunk(0, "a", "Hel"), record("model_failed")]
    steps += [Chunk(0, "b", "Good"), record("answered", answer="Good day")]
    made = [event for step in steps for event in translator.take(step)]
    assert [event.value for event in made if getattr(event, "name", "") == DISCARDED] == [{"messageId": "a"}]
    assert [(each.message_id, each.delta) for each in made if hasattr(each, "delta")][1:] == [
        ("b", "Good"),
        ("b", " day"),
    ]


@pytest.mark.slow
async def test_the_official_client_holds_a_conversation(shop, serve, console, token, open_agent, npm_project):
    turns = (call("ask_user", question="Which account?"), call("close_account"), "It is closed.", "You are welcome.")
    agent = shop.agent(*turns, name=open_agent, more_tools=[ask_user])
    await serve(agent)
    script, url = npm_project / "front_end.mjs", f"{console.url}/api/agents/{open_agent}/ag-ui"
    process = await asyncio.create_subprocess_exec("node", script, url, await token("ann"), stdout=-1, stderr=-1)
    printed, errors = await process.communicate()
    assert (process.returncode, errors) == (0, b"")
    seen = json.loads(printed)
    assert seen["asked"] == ["Which account?", "Confirm close_account?"]
    said = [each["content"] for each in seen["messages"] if each["role"] != "tool" and each.get("content")]
    assert said == ["Close my account", "It is closed.", "Thanks", "You are welcome."]
    assert [json.loads(each["content"])["outcome"] for each in seen["messages"] if each["role"] == "tool"] == ["ok"] * 2
    assert [each.text for each in agent.model.requests[-1].messages][-2:] == said[1:3]
