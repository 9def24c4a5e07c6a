from datetime import timedelta

import pytest
import temporalio.client
import temporalio.worker
from temporalio.api.history.v1 import History
from temporalio.common import RawValue
from temporalio.converter import DataConverter

from surecall import Client, RunFailed, ToolError, Worker, tool
from surecall.activities.dispatch import Activities
from surecall.activities.runtime import Runtime
from surecall.admin.verification import verify
from surecall.codec import AESGCMCodec, UnreadablePayload, with_codec
from surecall.codec.connection import for_worker
from surecall.models import ModelError
from surecall.protocol.errors import SurecallError
from surecall.store import runs
from surecall.telemetry import logs, settings
from surecall.testing import call
from tests.codec.keys import KEY, NEW, OLD, WRONG
from tests.support import eventually, history, idle, outcomes, scripted, waiting

WORDS = ("REQUEST", "SAID", "USER", "ARGUMENT", "EDITED", "REASON", "RESULT", "TOOLFAULT", "HANDED", "ANSWER", "DOWN")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(effect="dangerous")
    def refund(order: str) -> str:
        """Refund an order."""
        paid.append(order)
        return "zqRESULT"

    return refund


@tool(effect="read", retries=1)
def look_up(order: str) -> str:
    """Look an order up."""
    raise ToolError("zqTOOLFAULT", retryable=True)


@pytest.fixture
def working(temporal, database_url):
    def working(agent, **options):
        return Worker(temporal, agent, database_url=database_url, graceful_shutdown_timeout=timedelta(0), **options)

    return working


async def start_impatiently(temporal, agent, workflow, **request):
    """A task that fails twice waits out its timeout, which is otherwise ten seconds."""
    options = {"id": agent.name, "task_queue": agent.name, "task_timeout": timedelta(seconds=2)}
    await with_codec(temporal).start_workflow(workflow, request, **options)
    return Client(temporal, agent.name).run(agent.name)


async def stored_by_temporal(temporal, workflow_id):
    """Every byte that the server gives out about an execution."""
    handle = temporal.get_workflow_handle(workflow_id)
    events = History(events=(await handle.fetch_history()).events)
    return events.SerializeToString() + (await handle.describe()).raw_description.SerializeToString()


@pytest.mark.parametrize("keys", [NEW, None], ids=["encrypted", "plain"])
async def test_no_word_of_a_run_stands_in_an_encrypted_history(encrypting, keys, serve, temporal, store, refund, paid):
    encrypting(keys)
    child = scripted([refund], call("refund", order="zqARGUMENT"), "zqANSWER")
    turns = call("look_up", order="zqARGUMENT"), call("billing", request="zqHANDED"), "zqANSWER"
    tools = [look_up, child.as_tool("Handles billing.", name="billing")]
    client = await serve(scripted(tools, *turns, ModelError("zqDOWN", "permanent")))
    run = await client.start("退款 zqREQUEST", user="zqUSER", keep_open=True)
    item = await waiting(run)
    details = await temporal.get_workflow_handle(run.id).query("__temporal_workflow_metadata", result_type=RawValue)
    reply = await run.decide(item.call_id, "approve", by="zqUSER", reason="zqREASON", arguments={"order": "zqEDITED"})
    assert reply.accepted
    await idle(run, 1)
    await run.say("zqSAID")
    with pytest.raises(RunFailed, match="zqDOWN") as failure:
        await run.wait()
    assert outcomes(failure.value.report) == ["unavailable", "ok"]
    assert paid == ["zqEDITED"]
    findings = await verify(with_codec(temporal), store, await store.read(runs.find, run.id))
    assert findings and not any(each.problem for each in findings)

    seen = await stored_by_temporal(temporal, run.id) + await stored_by_temporal(temporal, item.workflow_id)
    assert [word for word in WORDS if f"zq{word}".encode() in seen] == ([] if keys else list(WORDS))
    assert ("退款".encode() in seen) == (not keys)
    assert (b"zqREQUEST" in details.payload.data) == (not keys)
    assert (b"/surecall/" in seen) == (not keys), "a stack trace"


@pytest.mark.parametrize("keys", [NEW, None], ids=["and-the-setting", "alone"])
async def test_a_clients_own_codec_encodes_once(encrypting, keys, server, database_url):
    encrypting(keys)
    codec = AESGCMCodec({"new": KEY})
    own = await temporalio.client.Client.connect(server.address, data_converter=DataConverter(payload_codec=codec))
    agent = scripted([], ModelError("zqDOWN", "permanent"))
    async with Worker(with_codec(own), agent, database_url=database_url):
        run = await Client(own, agent.name).start("zqREQUEST")
        with pytest.raises(RunFailed, match="zqDOWN"):
            await run.wait()
    started = (await history(own, run)).events[0].workflow_execution_started_event_attributes
    assert b"zqREQUEST" in (await codec.decode(started.input.payloads))[0].data
    assert b"zqDOWN" not in await stored_by_temporal(own, run.id)


async def test_two_different_codecs_are_refused(encrypting, server):
    class Other(AESGCMCodec):
        pass

    own = await temporalio.client.Client.connect(server.address, data_converter=DataConverter(payload_codec=Other()))
    with pytest.raises(SurecallError, match="has the codec Other, but SURECALL_CODEC names AESGCMCodec"):
        Client(own, "shop")


@pytest.mark.slow
async def test_an_open_run_goes_on_through_switching_on_and_rotating(encrypting, working, temporal, refund, paid):
    agent = scripted([refund], *(call("refund", order=order) for order in "ABC"), "Done.")
    for keys in (None, OLD, f"{NEW},{OLD}"):
        encrypting(keys)
        async with working(agent, max_cached_workflows=0):
            run = await Client(temporal, agent.name).start("refund A, B and C", id=agent.name)
            await run.decide((await waiting(run)).call_id, "approve", by="li")
            await (run.wait() if keys and NEW in keys else waiting(run))
    assert paid == ["A", "B", "C"]


async def test_workers_with_a_key_refuse_a_request_in_the_clear(encrypting, serve, temporal, refund, paid):
    agent = scripted([refund], "Hello.")
    client = await serve(agent)
    encrypting(None)
    blind, cause = Client(temporal, agent.name), "sent it in the clear. Give that client their SURECALL_CODEC"
    for run in (await blind.start("Hi", id=agent.name), await blind.call_tool("refund", {"order": "A"})):
        with pytest.raises(RunFailed, match=cause):
            await run.wait()
    with pytest.raises(SurecallError, match=cause):
        await (await blind.session()).call("refund", {"order": "A"})
    assert (await (await client.start("Hi", id=agent.name)).wait()).answer == "Hello."


async def test_a_client_without_the_codec_says_so_and_sends_nothing(encrypting, serve, temporal, refund, paid):
    agent = scripted([refund], call("refund", order="A"), "Done.")
    client = await serve(agent)
    run = await client.start("refund A")
    item = await waiting(run)
    encrypting(None)
    blind = Client(temporal, agent.name).run(run.id)
    for attempt in (blind.status, lambda: blind.say("zqSAID"), lambda: blind.decide(item.call_id, "approve", by="li")):
        with pytest.raises(UnreadablePayload, match=r"^[^\n]*no codec for that: set SURECALL_CODEC[^\n]*$"):
            await attempt()
    assert b"zqSAID" not in await stored_by_temporal(temporal, run.id)
    assert (await run.decide(item.call_id, "reject", by="li")).accepted
    assert outcomes(await run.wait()) == ["rejected"]
    with pytest.raises(UnreadablePayload):
        await blind.wait()


@pytest.mark.parametrize("keys", [None, WRONG], ids=["no-codec", "wrong-key"])
async def test_a_worker_that_cannot_read_a_run_says_so_and_leaves_it_whole(
    encrypting, keys, working, temporal, refund, paid, capsys
):
    agent = scripted([refund], call("refund", order="A"), "Done.")
    run = await start_impatiently(temporal, agent, "AgentRun", message="refund A")
    encrypting(keys)
    with logs.to_stderr(settings.load()):
        async with working(agent):
            await eventually(lambda: failed_tasks(temporal, run))
    said = capsys.readouterr().err
    assert "SURECALL_CODEC" in said
    assert "Traceback" not in said
    encrypting(NEW)
    async with working(agent):
        await run.decide((await waiting(run)).call_id, "approve", by="li")
        assert outcomes(await run.wait()) == ["ok"]
    assert paid == ["A"]


async def failed_tasks(temporal, run, kind="workflow"):
    return [
        each for each in (await history(temporal, run)).events if each.HasField(f"{kind}_task_failed_event_attributes")
    ]


@pytest.mark.parametrize(("keys", "effect"), [(None, "read"), (WRONG, "write")], ids=["no-codec", "wrong-key"])
async def test_a_call_outwaits_a_worker_that_cannot_read_it(encrypting, keys, effect, working, temporal):
    @tool(effect=effect, retries=0)
    def count() -> int:
        """Count the orders."""
        return 7

    agent = scripted([count])
    async with working(agent, no_remote_activities=True):
        run = await start_impatiently(temporal, agent, "ToolRun", tool="count")
        encrypting(keys)
        async with activity_worker(for_worker(temporal), agent.name):
            await eventually(lambda: failed_tasks(temporal, run, "activity"))
    encrypting(NEW)
    async with working(agent):
        assert (await run.wait()).output == 7


def activity_worker(temporal, queue):
    """It never gets as far as needing a tool or the store."""
    activities = Activities(Runtime(scripted([]), store=None, family={}))
    return temporalio.worker.Worker(temporal, task_queue=queue, activities=[activities.dispatch])


async def test_an_encrypted_decision_is_not_lost_on_a_worker_without_the_codec(encrypting, working, temporal, refund):
    agent = scripted([refund], call("refund", order="A"), "Done.")
    sender = with_codec(temporal)
    encrypting(None)
    async with working(agent):
        run = await start_impatiently(temporal, agent, "AgentRun", message="refund A")
        decision = {"call_id": (await waiting(run)).call_id, "verdict": "approve", "by": "li"}
        await sender.get_workflow_handle(run.id).signal("decide", decision)
        await eventually(lambda: failed_tasks(temporal, run))
    encrypting(NEW)
    async with working(agent):
        assert outcomes(await Client(temporal, agent.name).run(run.id).wait()) == ["ok"]
