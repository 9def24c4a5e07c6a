"""Serving an agent's runs."""

import asyncio
import contextlib
import logging
import signal
from datetime import timedelta
from typing import Any, Self, cast

import temporalio.client
import temporalio.worker

from surecall.activities.calls.sources import require_sources_work
from surecall.activities.deployment import Deployment
from surecall.activities.dispatch import Activities
from surecall.activities.notify import wants_ended
from surecall.activities.runtime import Runtime
from surecall.activities.watchdog import Watchdog
from surecall.admin.sweeping import WriteSweep, in_background
from surecall.admin.telling import of_endings
from surecall.agent import Agent
from surecall.codec.connection import for_worker
from surecall.protocol.errors import DeclarationError
from surecall.store.behind import Guard
from surecall.store.tenants import TenantStore
from surecall.telemetry.observer import Observer
from surecall.tools.parameter_paths import require_consistent_limits
from surecall.workflows.served import WORKFLOWS

logger = logging.getLogger("surecall")


class _SignalsBeforeUpdates(temporalio.worker.UnsandboxedWorkflowRunner):
    """After a reset, the SDK delivers old signals and updates as they had come, but it replays the signals first."""

    def create_instance(self, det: temporalio.worker.WorkflowInstanceDetails) -> temporalio.worker.WorkflowInstance:
        instance: Any = super().create_instance(det)
        activate = instance.activate

        def in_the_order_of_a_replay(activation: Any) -> Any:
            activation.jobs.sort(key=lambda job: job.HasField("do_update"))
            return activate(activation)

        instance.activate = in_the_order_of_a_replay
        return cast(temporalio.worker.WorkflowInstance, instance)


_OPTIONS: dict[str, Any] = {
    "unsandboxed_workflow_runner": _SignalsBeforeUpdates(),
    "graceful_shutdown_timeout": timedelta(seconds=30),
    # After a crash, a run waits this long for the dead worker's own queue.
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=2),
    "max_heartbeat_throttle_interval": timedelta(seconds=1),
    # Activities mostly wait, and a slow API must not take the places of all others.
    "max_concurrent_activities": 2000,
}


class _NotEagerWhenBehind(temporalio.worker.Interceptor):
    """Temporal would give an activity that this worker has handed back straight to this worker again."""

    def __init__(self, deployments: list[Deployment]) -> None:
        class Outbound(temporalio.worker.WorkflowOutboundInterceptor):
            def start_activity(self, input: temporalio.worker.StartActivityInput) -> Any:
                input.disable_eager_execution |= any(each.may_hand_back for each in deployments)  # is not replayed
                return super().start_activity(input)

        class Inbound(temporalio.worker.WorkflowInboundInterceptor):
            def init(self, outbound: temporalio.worker.WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

        self._inbound = Inbound

    def workflow_interceptor_class(self, input: Any) -> type[temporalio.worker.WorkflowInboundInterceptor]:
        return self._inbound


class Worker:
    """Serves an agent, and the agents that it has as tools, each on the task queue of its name.

    `options` go to each `temporalio.worker.Worker`.
    """

    _is_for_tests = False

    def __init__(
        self, temporal: temporalio.client.Client, agent: Agent, *, database_url: str | None = None, **options: Any
    ) -> None:
        self._temporal, self._agent, self._database_url = for_worker(temporal), agent, database_url
        self._options = {**_OPTIONS, **options}
        self._cleanup = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as cleanup:
            family: dict[str, Runtime] = {}
            tool_names: dict[str, set[str]] = {}
            observer = Observer(self._database_url, tool_names, is_durable=not self._is_for_tests)
            self._store = store = await cleanup.enter_async_context(observer.store())
            watchdog = cleanup.enter_context(Watchdog(store))
            agents = [self._agent]
            for agent in agents:
                if agent.name not in family:
                    family[agent.name] = Runtime(agent, store, family, watchdog)
                    family[agent.name].skips_time = self._is_for_tests
                    await family[agent.name].open(cleanup, observer.model)
                    tool_names[agent.name] = family[agent.name].tool_names
                    agents += family[agent.name].children
                elif family[agent.name].agent is not agent:
                    raise DeclarationError(f"two different agents are named {agent.name}: rename one")
            tools = [tool for runtime in family.values() for tool in runtime.tools.values()]
            require_sources_work(tools)
            require_consistent_limits((tool.name, tool.policy) for tool in tools)
            if not self._is_for_tests:  # whose store is as new as its Temporal, and so cannot be behind
                guard = Guard(store, self._temporal, list(family))
                await guard.check()
                await cleanup.enter_async_context(in_background(guard.run_forever()))
                for runtime in family.values():
                    runtime.guard = guard
            # The Temporal in memory brings a worker of its own.
            sdk_worker = getattr(self._temporal.service_client, "worker", temporalio.worker.Worker)
            deployments = [runtime.deployment for runtime in family.values()]
            identity = self._options.get("identity") or self._temporal.identity
            beats = await cleanup.enter_async_context(contextlib.AsyncExitStack())
            for deployment in deployments:
                await deployment.prepare()
            for deployment in deployments:
                await beats.enter_async_context(deployment.joined(identity))
                await beats.enter_async_context(in_background(deployment.run_forever()))
            await asyncio.gather(*(deployment.others_have_heard() for deployment in deployments))
            cleanup.enter_context(observer.reporting(deployments))
            interceptors = [*self._options.get("interceptors", ()), observer, _NotEagerWhenBehind(deployments)]
            options, workers = {**self._options, "interceptors": interceptors}, []
            for name, runtime in family.items():
                worker = sdk_worker(
                    self._temporal,
                    task_queue=name,
                    workflows=WORKFLOWS,
                    activities=[Activities(runtime).dispatch],
                    **options,
                )
                workers.append(await cleanup.enter_async_context(worker))
            await cleanup.enter_async_context(
                in_background(WriteSweep(self._temporal, TenantStore(store, None)).run_forever())
            )
            for agent in (each.agent for each in family.values() if any(map(wants_ended, each.agent.notify))):
                teller = of_endings(TenantStore(store, None), agent)
                await cleanup.enter_async_context(in_background(teller.run_forever()))
            # All at once, or a parent's queue would go on taking work while its child's drains.
            cleanup.push_async_callback(lambda: asyncio.gather(*(each.shutdown() for each in workers)))
            # A worker that drains takes no calls, so it keeps no release current.
            cleanup.push_async_callback(beats.aclose)
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        """Takes no more work, and lets what is running finish."""
        await self._cleanup.__aexit__(*exception)

    async def run(self) -> None:
        """Serves until Ctrl-C or SIGTERM, then drains. A second signal ends the process at once."""
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        async with self:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
            logger.info("serving %s", self._agent.name)
            await stop.wait()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            logger.info("draining: calls that are running will finish")
