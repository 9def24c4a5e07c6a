import json
from datetime import timedelta

import pytest
import temporalio.client
from opentelemetry import trace
from pydantic import SecretStr
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.contrib.opentelemetry import OpenTelemetryPlugin, TracingInterceptor, create_tracer_provider
from temporalio.worker import Replayer

from surecall import Client, RunFailed, ToolError, Worker, tool
from surecall.models import AssistantMessage, ModelError, Reply
from surecall.telemetry.observer import Observer
from surecall.testing import call
from surecall.workflows.served import WORKFLOWS
from tests.support import history, scripted, unique, waiting


@tool(effect="read")
def look_up(order: str) -> str:
    """Look up an order."""
    with trace.get_tracer("shop").start_as_current_span("SELECT"):
        return f"{order} is shipped"


@tool(effect="dangerous")
async def refund(order: str) -> str:
    """Refund an order."""
    with trace.get_tracer("shop").start_as_current_span("POST"):
        return "paid"


def request():
    return trace.get_tracer("service").start_as_current_span("request")


async def test_one_trace_from_the_caller_to_each_call_though_every_step_is_replayed(export, collector, serve, temporal):
    export(OTEL_SERVICE_NAME="shop")
    answer = Reply(AssistantMessage("done"), input_tokens=11, output_tokens=3, cached_tokens=8, cost=0.25)
    agent = scripted([look_up, refund], call("look_up", order="A1"), call("refund", order="A1"), answer)
    client = await serve(agent, max_cached_workflows=0)
    with request():
        run = await client.start("refund A1")
    await run.decide((await waiting(run)).call_id, "approve", by="li")
    result = await run.wait()
    invoke = f"invoke_agent {agent.name}"
    shape = {
        (None, "request"): 1,
        ("request", invoke): 1,
        (invoke, "chat scripted"): 3,
        (invoke, "execute_tool look_up"): 1,
        ("execute_tool look_up", "SELECT"): 1,
        (invoke, "asked refund"): 1,
        (invoke, "decision refund"): 1,
        (invoke, "execute_tool refund"): 1,
        ("execute_tool refund", "POST"): 1,
    }
    assert collector.shape() == shape
    (whole,), (paid,), chats = map(collector.named, (invoke, "execute_tool refund", "chat scripted"))
    assert whole.start <= chats[0].start < chats[-1].end <= whole.end
    assert paid.attributes == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.agent.name": agent.name,
        "gen_ai.conversation.id": run.id,
        "gen_ai.tool.name": "refund",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": result.calls[1].call_id,
        "surecall.run.id": result.run_id,
        "surecall.attempt": 1,
        "surecall.outcome": "ok",
    }
    assert [chats[-1].attributes[f"gen_ai.usage.{kind}_tokens"] for kind in ("input", "output")] == [11, 3]
    assert chats[-1].attributes["gen_ai.usage.cache_read.input_tokens"] == 8
    assert chats[-1].attributes["surecall.usage.cost"] == 0.25
    assert {pair.key: pair.value.string_value for pair in collector.resources[0].resource.attributes}[
        "service.name"
    ] == "shop"

    recorded = await history(temporal, run)
    await Replayer(workflows=WORKFLOWS).replay_workflow(recorded)  # by a worker that does not trace
    assert collector.shape() == shape


async def test_switching_it_on_does_not_break_a_run_that_began_without(export, collector, serve, temporal):
    agent = scripted([look_up], call("look_up", order="A1"), "done")
    run = await (await serve(agent)).start("where is A1?")
    await run.wait()
    export()
    await Replayer(workflows=WORKFLOWS, interceptors=[Observer(None, {})]).replay_workflow(await history(temporal, run))
    assert collector.spans == []


async def test_children_and_continued_runs_stay_in_a_trace_that_no_caller_began(
    export, collector, serve, temporal, monkeypatch
):
    def is_long(info):
        return not (info.parent or info.continued_run_id) and info.get_current_history_length() > 8

    monkeypatch.setattr(workflow.Info, "is_continue_as_new_suggested", is_long)
    export()
    child = scripted([look_up], call("look_up", order="A1"), "shipped")
    parent = scripted([child.as_tool("Knows orders.", name="orders")], call("orders", request="A1?"), "done")
    run = await (await serve(parent)).start("where is A1?")
    await run.wait()
    assert (
        (await history(temporal, run)).events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    )
    top, below = f"invoke_agent {parent.name}", f"invoke_agent {child.name}"
    assert collector.shape() == {
        (None, top): 1,
        (top, "chat scripted"): 2,
        (top, "execute_tool orders"): 1,
        (top, below): 1,
        (below, "chat scripted"): 2,
        (below, "execute_tool look_up"): 1,
        ("execute_tool look_up", "SELECT"): 1,
    }


async def test_the_sdk_s_interceptor_joins_the_trace_and_doubles_nothing(export, collector, server, database_url):
    export()
    temporal = await temporalio.client.Client.connect(server.address, interceptors=[TracingInterceptor()])
    agent = scripted([look_up], call("look_up", order="A1"), "done", "again")
    async with Worker(temporal, agent, database_url=database_url, graceful_shutdown_timeout=timedelta(0)):
        with request():
            await temporal.execute_workflow("AgentRun", {"message": "A1?"}, id=unique(), task_queue=agent.name)
            await (await Client(temporal, agent.name).start("again")).wait()
    shape, invoke = collector.shape(), f"invoke_agent {agent.name}"
    assert shape["request", "StartWorkflow:AgentRun"] == shape["StartWorkflow:AgentRun", invoke] == 2
    assert shape[invoke, "chat scripted"] == len(collector.named("chat scripted")) == 3
    assert len(collector.named("execute_tool look_up")) == len(collector.named("RunActivity:look_up")) == 1


async def test_the_sdk_s_plugin_with_its_own_provider_gets_one_trace(configure, collector, server, database_url):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    provider = create_tracer_provider(shutdown_on_exit=False)
    assert provider.get_tracer("any")._tracer.sampler, "RunSpan reaches the SDK's tracer by this private name"
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{collector.url}/v1/traces")))
    trace.set_tracer_provider(provider)
    temporal = await temporalio.client.Client.connect(server.address, plugins=[OpenTelemetryPlugin()])
    agent = scripted([look_up])
    async with Worker(temporal, agent, database_url=database_url, graceful_shutdown_timeout=timedelta(0)):
        with request():
            await (await Client(temporal, agent.name).call_tool("look_up", {"order": "A1"})).wait()
    assert set(collector.shape()) == {
        (None, "request"),
        ("request", "invoke_workflow ToolRun"),
        ("invoke_workflow ToolRun", "execute_tool look_up"),
        ("execute_tool look_up", "SELECT"),
    }


@pytest.mark.parametrize("header", [b"[1]", b"\xff", b'{"traceparent": "00-%s-%s-01"}' % (b"0" * 32, b"1" * 16)])
async def test_a_broken_header_starts_a_trace_of_its_own(export, collector, serve, server, header):
    class Outbound(temporalio.client.OutboundInterceptor):
        async def start_workflow(self, input):
            input.headers = {"_tracer-data": Payload(data=header)}
            return await super().start_workflow(input)

    class Sends(temporalio.client.Interceptor):
        def intercept_client(self, next):
            return Outbound(next)

    export()
    agent = scripted([], "hello")
    await serve(agent)
    temporal = await temporalio.client.Client.connect(server.address, interceptors=[Sends()])
    await (await Client(temporal, agent.name).start("hi")).wait()
    assert collector.shape()[None, f"invoke_agent {agent.name}"] == 1


async def test_a_run_that_is_not_sampled_has_no_span_at_all(export, collector, serve):
    export(OTEL_TRACES_SAMPLER="parentbased_always_off")
    client = await serve(scripted([look_up], call("look_up", order="A1"), "done"))
    await (await client.start("A1?")).wait()
    assert collector.spans == []


async def troubled_run(serve):
    @tool(effect="read")
    def sign_in(user: str, password: SecretStr) -> str:
        """Sign in."""
        if user == "PRIVATE-nobody":
            raise ToolError(f"PRIVATE-error for {password.get_secret_value()} at postgres://me:hunter3@db")
        return f"PRIVATE-result {password.get_secret_value()}"

    calls = [call("sign_in", user=user, password="hunter2") for user in ("PRIVATE-li", "PRIVATE-nobody", 5)]
    agent = scripted([sign_in], [*calls, call("PRIVATE-invention")], ModelError("PRIVATE-refusal", "final"))
    run = await (await serve(agent)).start("PRIVATE-request: my password is hunter2")
    with pytest.raises(RunFailed):
        await run.wait()
    return agent


async def test_failures_name_their_stage_and_no_content_leaves(export, collector, serve, capsys):
    export()
    agent = await troubled_run(serve)
    failures = [
        (span.name, span.attributes["error.type"], span.attributes.get("surecall.stage"))
        for span in collector.spans
        if span.failed
    ]
    assert sorted(failures) == [
        ("chat scripted", "final", None),
        ("execute_tool (unknown)", "unknown_tool", "validated"),
        ("execute_tool sign_in", "failed", "returned"),
        ("execute_tool sign_in", "invalid_arguments", "validated"),
        (f"invoke_agent {agent.name}", "failed", None),
    ]
    emitted = b"".join(collector.bodies) + capsys.readouterr().err.encode()
    assert b"PRIVATE" not in emitted and b"hunter" not in emitted


async def test_content_that_is_switched_on_has_no_secret(export, collector, serve, capsys):
    export(SURECALL_TELEMETRY_CONTENT="true")
    agent = await troubled_run(serve)
    (whole,) = collector.named(f"invoke_agent {agent.name}")
    assert json.loads(whole.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "PRIVATE-request: my password is ********"}]}
    ]
    (reply,) = json.loads(collector.named("chat scripted")[0].attributes["gen_ai.output.messages"])
    assert [part["name"] for part in reply["parts"]] == ["sign_in"] * 3 + ["(unknown)"]
    exported, logged = b"".join(collector.bodies), capsys.readouterr().err
    assert all(f"PRIVATE-{word}".encode() in exported for word in ("li", "result", "error", "refusal"))
    assert "PRIVATE-error" in logged
    assert b"hunter" not in exported + logged.encode()
