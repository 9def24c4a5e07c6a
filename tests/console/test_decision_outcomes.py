"""What people are told of their decisions, while workers and Temporal come and go."""

import asyncio
import contextlib
from datetime import timedelta

import pytest
import temporalio.client
from playwright.async_api import expect

from surecall import Client, Worker
from surecall.console import inbox_pages, running
from tests.console.shop import button, decide, words
from tests.support import outcomes

QUEUED = "Your decision is queued"


class Relay:
    """Stands between the console and Temporal, so that the line can be cut."""

    def __init__(self, address):
        self._target, self._writers = address.split(":"), []
        self.port = 0

    async def open(self):
        self._listener = await asyncio.start_server(self._connect, "127.0.0.1", self.port)
        self.port = self._listener.sockets[0].getsockname()[1]

    def cut(self):
        self._listener.close()
        for writer in self._writers:
            writer.close()

    async def _connect(self, reader, writer):
        async def copy(source, sink):
            self._writers.append(sink)
            with contextlib.suppress(OSError):
                while data := await source.read(65536):
                    sink.write(data)

        answers, onward = await asyncio.open_connection(*self._target)
        await asyncio.gather(copy(reader, onward), copy(answers, writer))


@pytest.fixture
async def relay(server):
    relay = Relay(server.address)
    await relay.open()
    yield relay
    relay.cut()


@pytest.fixture
async def console(relay, store, database_url, monkeypatch):
    monkeypatch.setattr(inbox_pages, "_WAIT_SECONDS", 1)
    temporal = await temporalio.client.Client.connect(f"127.0.0.1:{relay.port}")
    async with running(temporal, database_url=database_url) as console:
        yield console


@pytest.fixture
async def stranded(shop, temporal, database_url):
    """A run and its call, whose worker has stopped, and a way to start one again."""
    agent = shop.agent()
    shop.client = Client(temporal, agent.name)

    def worker():
        options = {"graceful_shutdown_timeout": timedelta(0), "max_cached_workflows": 0}
        return Worker(temporal, agent, database_url=database_url, **options)

    async with worker():
        run, call = await shop.ask(amount=500)
    return run, call, worker


@pytest.mark.slow
async def test_a_queued_approval_can_still_be_rejected(shop, stranded, tab):
    run, _, worker = stranded
    page = await tab("li", "finance")
    await button(page, "Approve").click()
    await expect(page.locator("#decision-outcome")).to_contain_text(QUEUED)
    await button(page, "Reject…").click()
    async with page.expect_navigation():
        await page.keyboard.type("wrong order\n")
    await expect(page.locator("#decision-outcome")).to_contain_text(QUEUED)
    async with worker():
        assert outcomes(await run.wait()) == ["rejected"]
    await expect(page.locator("#decision-outcome")).to_contain_text(
        "Rejected. The call will not run."
    )  # with no reload
    assert shop.done == []


async def test_a_queued_approval_shows_to_others_and_its_page_tells_that_it_was_overruled(shop, stranded, tab, visitor):
    run, call, worker = stranded
    page, wang = await tab("li", "finance"), await visitor("wang", "finance")
    await button(page, "Approve").click()
    await expect(page.locator("#decision-outcome")).to_contain_text(QUEUED)
    assert "Queued, and not counted yet: li approved" in await words(wang, "/")
    await decide(wang, call, "reject", reason="wrong order", params={"wait": 0})
    await expect(page.locator("article")).to_contain_text("li approved · wang rejected")
    async with worker():
        await run.wait()
    await expect(page.locator("#decision-outcome")).to_contain_text("Nothing was changed: it was rejected. wang")
    assert ("released to run" in await page.content(), shop.done) == (False, [])


@pytest.mark.slow
async def test_a_queued_approval_can_still_be_edited_in_chinese(shop, stranded, tab):
    run, _, worker = stranded
    page = await tab("li", "finance", locale="zh-CN")
    await button(page, "批准").click()
    await expect(page.locator("#decision-outcome")).to_contain_text("已排队")
    await page.get_by_role("link", name="修改").click()
    await page.get_by_label("amount").fill("50")
    await button(page, "保存并批准").click()
    await expect(page.locator("#decision-outcome")).to_contain_text("已排队")
    await expect(page.get_by_label("amount")).to_have_value("50")
    async with worker():
        await run.wait()
    await expect(page.locator("#decision-outcome")).to_contain_text("已批准")
    assert [each["amount"] for each in shop.done] == [50]


@pytest.mark.slow
async def test_a_queued_edit_that_is_then_refused_keeps_what_was_typed(stranded, tab):
    _, call, worker = stranded
    page = await tab("li", "finance", path=f"/calls/{call.call_id}/edit")
    await page.get_by_label("amount").fill("-1")
    await button(page, "Save and approve").click()
    await expect(page.locator("#decision-outcome")).to_contain_text(QUEUED)
    async with worker():
        await expect(page.locator("#decision-outcome")).to_contain_text("greater than 0")
    await expect(page.get_by_label("amount")).to_have_value("-1")


async def test_a_queued_decision_whose_run_is_terminated_is_not_left_as_queued(stranded, temporal, visitor):
    run, call, _ = stranded
    li = await visitor("li", "finance")
    sent = await li.post(f"/calls/{call.call_id}", data={"verdict": "approve", "digest": call.digest})
    assert QUEUED in (await li.get(sent.headers["location"])).text
    await temporal.get_workflow_handle(run.id).terminate()
    assert inbox_pages.ENDED_FIRST in (await li.get(sent.headers["location"])).text


async def test_the_api_says_queued_counted_and_refused(shop, stranded, visitor):
    run, call, worker = stranded
    li = await visitor("li", "finance")
    queued = await decide(li, call, arguments={"order": "ORD1", "amount": -1}, params={"wait": 0})
    assert queued.status_code == 202
    assert queued.json()["state"] == "queued"
    async with worker():
        counted = await decide(li, call)
        assert counted.status_code == 200
        assert counted.json()["follows"] == "approved"
        await run.wait()
        for verdict in ("approve", "reject"):
            late = await decide(li, call, verdict)
            assert late.status_code == 409
            assert late.json()["state"] == "refused"
    assert len(shop.done) == 1


@pytest.mark.slow
async def test_with_temporal_down_nothing_is_sent_and_nothing_typed_is_lost(shop, relay, tab, visitor):
    run, call = await (await shop.open()).ask()
    rejecting = await tab("li", "finance")
    editing = await tab("wang", "finance", path=f"/calls/{call.call_id}/edit", locale="zh-CN")
    relay.cut()
    await button(rejecting, "Reject…").click()
    await editing.get_by_label("memo").fill("很长的说明")
    answer, *_ = await asyncio.gather(
        decide(await visitor("zhao", "finance"), call),
        rejecting.keyboard.type("wrong order\n"),
        button(editing, "保存并批准").click(),
    )
    assert answer.status_code == 503
    assert answer.json()["state"] == "not_sent"
    await expect(rejecting.locator("#decision-outcome")).to_contain_text("was not sent")
    await expect(rejecting.get_by_label("Why do you reject it?")).to_have_value("wrong order")
    await expect(editing.locator("#decision-outcome")).to_contain_text("没有发出")
    await expect(editing.get_by_label("memo")).to_have_value("很长的说明")
    assert len((await run.status()).pending) == 1

    await relay.open()
    await button(rejecting, "Reject call").click()
    assert "wrong order" in (await run.wait()).calls[0].error
