"""The store, the sweep and the inbox of one scenario."""

import contextlib
import json
from types import SimpleNamespace

from benchmarks.simulator.world import Surroundings
from surecall.admin.sweeping import WriteSweep
from surecall.protocol.payloads import Decision, DecisionReply
from surecall.protocol.reasons import reason
from surecall.store import ledger
from surecall.store.journal import RunNotFound


class _Sweep(WriteSweep):
    def __init__(self, world):
        async def signal(id, ended):
            if execution := world.running.get(id):
                await execution.hear_of_end(json.loads(ended.payload.data)["call_id"])

        def handle(id):
            return SimpleNamespace(signal=lambda _, ended: signal(id, ended))

        super().__init__(SimpleNamespace(get_workflow_handle=handle), world.store)
        self._running = world.running

    async def _is_open(self, caller):
        return caller.workflow_id in self._running and self._running[caller.workflow_id].is_open(caller.call_id)


class World(Surroundings):
    def __init__(self, seed, loop, database):
        super().__init__(seed, loop, database)
        self.running = {}  # the open execution of each run
        self._tasks = set()
        self.spawn(_Sweep(self).run_forever())

    def spawn(self, work):
        def forget(task):
            self._tasks.remove(task)
            if not task.cancelled() and task.exception():
                self.note("bug", error=task.exception())

        self._tasks.add(task := self.loop.create_task(work))
        task.add_done_callback(forget)
        return task

    def record_late(self, write, event):
        with contextlib.suppress(RunNotFound):
            self.store.write_now(ledger.apply, write, event)

    def inbox(self):
        found = super().inbox()
        for run_id, execution in self.running.items():
            where = {"run_id": run_id, "agent": "shop", "user": execution.run.user, "request": ""}
            found |= {id: body | where for id, body in execution.shown.items()}
        return found

    async def decide(self, item, verdict, **given):
        decision, execution = Decision(call_id=item.call_id, verdict=verdict, **given), self.running.get(item.run_id)
        if execution and execution.is_open(item.call_id):
            return await execution.decide(decision) or DecisionReply(accepted=False, state="queued")
        reply = self.store.write_now(ledger.settle_write, decision) if item.kind == "unknown_outcome" else None
        return reply or DecisionReply.refused(reason("run_gone"))
