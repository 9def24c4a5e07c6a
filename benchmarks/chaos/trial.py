"""One trial: customers keep coming while things break, and the oracle then judges the evidence."""

import asyncio
import contextlib
import dataclasses
import itertools
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from unittest import mock

import psycopg
import temporalio.client
from psycopg.rows import dict_row
from temporalio.runtime import Runtime, TelemetryConfig

from benchmarks.chaos import oracle
from benchmarks.chaos.agent import CALLBACK_SECONDS, NAME
from benchmarks.chaos.approvers import SCENES, Approvers, answer_all
from benchmarks.chaos.cluster import WORKERS, Cluster
from benchmarks.chaos.customers import WAYS, Customers
from benchmarks.chaos.interruptions import INTERRUPTIONS
from benchmarks.chaos.model import HABITS, HostileModel
from benchmarks.chaos.payments import BEHAVIOURS, Payments
from benchmarks.chaos.runs import LOST_AFTER_SECONDS, persist
from surecall import Client
from surecall.admin.sweeping import Sweep
from surecall.store.database import Store
from surecall.store.tenants import TenantStore
from surecall.testing.serving import in_a_new_namespace
from tests.standins.providers import Provider

EVERY_FAULT = (
    *("kill", "kill_after_payment", "freeze", "freeze_after_payment"),
    *("restart_temporal", "restart_database", "interrupt_model"),
)
_SETTLING_SECONDS = 180
_UNSETTLED = """SELECT 1 FROM surecall_writes WHERE state IN ('running', 'deferred', 'in_doubt')
    UNION ALL SELECT 1 FROM surecall_pending"""
_TABLES = {"journal": "run_id, seq", "runs": "id", "writes": "id", "pending": "call_id", "limit_totals": "scope"}


@dataclass(frozen=True)
class Setting:
    """New customers come until there have been that many payments and that many customers, and every fault."""

    payments: int = 0
    customers: int = 0
    at_once: int = 3
    orders_each: int = 60
    workers: int = WORKERS
    faults: tuple = EVERY_FAULT
    payments_between_faults: int = 0
    ways: tuple = WAYS
    interruptions: tuple = tuple(INTERRUPTIONS)
    share_undone: float = 0.2
    habits: tuple = tuple(HABITS)
    scenes: tuple = tuple(SCENES)
    behaviours: dict = dataclasses.field(default_factory=BEHAVIOURS.copy)
    guard_off: str = ""


class Trial:
    def __init__(self, server, postgres, name, seed, setting):
        self.counts = Counter()
        self._server, self._postgres, self._name, self._seed, self._setting = server, postgres, name, seed, setting
        self._dice, self._faults_left = random.Random(seed), len(setting.faults)

    async def run(self):
        """The violations of each of the oracle's rules."""
        quiet, setting = Runtime(telemetry=TelemetryConfig(logging=None)), self._setting
        namespace = (await in_a_new_namespace(self._server.address)).namespace  # or its new store would be behind
        self._temporal = await temporalio.client.Client.connect(
            self._server.address, namespace=namespace, runtime=quiet
        )
        self._client, self._payments = Client(self._temporal, NAME), Payments(self._seed, setting.behaviours)
        self._customers = Customers(self._client, self._temporal, self._payments, self._name, self._seed, setting)
        self._model = HostileModel(self._customers.visits)
        with (
            self._payments,
            Provider(self._model, repeat=True) as provider,
            mock.patch.dict(
                os.environ, provider.environment, SURECALL_MODEL=provider.model, TEMPORAL_NAMESPACE=namespace
            ),
        ):
            agent = ("benchmarks.chaos.guards:shop_without", setting.guard_off)
            self._cluster = Cluster(self._server, self._postgres, self._payments, agent, self._dice, setting.workers)
            self._approvers = Approvers(self._client, self._cluster, self._customers.visits, self._seed, setting.scenes)
            async with self._cluster, Store(self._cluster.database_url) as store:
                await self._play(store)
        return self._judge(self._evidence())

    async def _play(self, store):
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as group:
            background = {group.create_task(answer_all(store, self._approvers.answer))}
            if not self._setting.guard_off:  # as a console does
                background.add(group.create_task(Sweep(self._temporal, TenantStore(store, None)).run_forever()))

            def call_back(*news):
                background.add(group.create_task(self._call_back(*news)))

            self._payments.webhook = lambda *news: loop.call_soon_threadsafe(call_back, *news)
            await asyncio.gather(self._do_harm(), *(self._serve() for _ in range(self._setting.at_once)))
            await self._cluster.settle_down()
            with contextlib.suppress(TimeoutError):  # the oracle names what is left
                async with asyncio.timeout(_SETTLING_SECONDS / (10 if self._setting.guard_off else 1)):
                    while await store.read(lambda connection: connection.exec_driver_sql(_UNSETTLED).first()):
                        await asyncio.sleep(0.5)
            for task in background:
                task.cancel()

    @property
    def _is_over(self):
        has_paid = self._payments.count >= self._setting.payments
        is_done = has_paid and self.counts["customers"] >= self._setting.customers and not self._faults_left
        return is_done or any(visit.failure for visit in self._customers.visits.values())

    async def _serve(self):
        while not self._is_over:
            self.counts["customers"] += 1
            await self._customers.serve_next()

    async def _do_harm(self):
        setting, began = self._setting, time.monotonic()
        rounds = (self._dice.sample(setting.faults, len(setting.faults)) for _ in itertools.count())
        for fault in itertools.chain.from_iterable(rounds) if setting.faults else ():
            due = self._payments.count + setting.payments_between_faults
            async with asyncio.timeout(LOST_AFTER_SECONDS):
                while self._payments.count < due and not self._is_over:
                    await asyncio.sleep(0.1)
            if self._is_over:
                return
            await (self._interrupt_model() if fault == "interrupt_model" else getattr(self._cluster, fault)())
            self._faults_left = max(self._faults_left - 1, 0)
            print(f"  {time.monotonic() - began:4.0f} s {self._payments.count:6} paid  {fault}")

    async def _interrupt_model(self):
        self._model.is_down = True
        await asyncio.sleep(self._dice.uniform(3, 8))
        self._model.is_down = False
        self._cluster.suffered["outages of the model"] += 1

    async def _call_back(self, request, id, receipt):
        """Twice. The first may come before the tool has returned, or after the call has stopped waiting."""
        dice = random.Random(f"{self._seed} {request['tenant']} {id}")
        first = dice.choices([0, 1, CALLBACK_SECONDS + 1], [5, 5, 1])[0]
        outcome = {"result": receipt} if receipt else {"error": "The transfer was declined."}
        for pause in (first, dice.random()):
            await asyncio.sleep(pause)
            await persist(self._client.complete, id, **outcome, tenant=request["tenant"])
            self.counts["callbacks"] += 1

    def _evidence(self):
        with psycopg.connect(self._cluster.database_url, row_factory=dict_row) as database:
            tables = {
                name: database.execute(f"SELECT * FROM surecall_{name} ORDER BY {order}").fetchall()
                for name, order in _TABLES.items()
            }
        visits, decisions = self._customers.visits, self._approvers.decisions
        payments = [payment for each in self._payments.books.values() for payment in each]
        self.counts.update(self._cluster.suffered + self._customers.suffered, payments=len(payments))
        self.counts.update({f"service: {behaviour}": count for behaviour, count in self._payments.met.items()})
        self.counts.update(f"decisions: {each['verdict']}, {each['answer']}" for each in decisions)
        self.counts.update("decisions: with an edit" for each in decisions if each["edit"])
        self.counts.update(f"payments: {each['tool']}" for each in payments)
        self.counts.update(f"payments: through {visits[each['visit']].way}" for each in payments)
        for visit in visits.values():
            self.counts.update({"runs": 1, "calls": len(visit.told)})
            self.counts.update(f"calls: {told['outcome']}" for told in visit.told.values())
        plain_visits = {id: vars(visit) for id, visit in visits.items()}
        return {"payments": payments, "visits": plain_visits, "decisions": decisions, **tables}

    def _judge(self, evidence):
        path = self._server.folder / f"{self._name}.json"
        path.write_text(json.dumps(evidence), encoding="utf-8")
        # With -I and -S, neither this checkout nor any installed package can be imported.
        return json.loads(subprocess.check_output([sys.executable, "-I", "-S", oracle.__file__, path]))
