"""A child agent as its parent knows it: what waits there, and the decisions on their way to it."""

import asyncio

from temporalio import workflow
from temporalio.exceptions import FailureError

from surecall.protocol.messages import CHILD_DECISIONS_SIGNAL, ChildDecisions, ChildPending, Forwarded
from surecall.protocol.packing import pack
from surecall.protocol.payloads import DecisionReply, Pending


class Child:
    def __init__(self, workflow_id: str) -> None:
        self.workflow_id = workflow_id
        self.pending: list[Pending] = []
        self.calls: set[str] = set()  # all that have waited: an approval can still be withdrawn
        self.has_ended = False
        self._number = 0
        self._replies: dict[str, DecisionReply] = {}
        self._outbox: list[Forwarded] = []
        self._sending = asyncio.Lock()

    def hear(self, news: ChildPending) -> None:
        self._replies |= news.replies
        self.calls |= {item.call_id for item in news.pending}
        if news.number >= self._number:
            self._number, self.pending = news.number, news.pending

    async def forward(self, item: Forwarded) -> DecisionReply:
        """Decisions that arrive together travel together, so that none overtakes or trails another."""
        id = item.decision.id
        self._outbox.append(item)
        await asyncio.sleep(0)
        async with self._sending:
            batch, self._outbox = self._outbox, []
            try:
                if batch:
                    handle = workflow.get_external_workflow_handle(self.workflow_id)
                    await handle.signal(CHILD_DECISIONS_SIGNAL, pack(ChildDecisions(decisions=batch)))
            except FailureError:
                self.has_ended = True
        await workflow.wait_condition(lambda: id in self._replies or self.has_ended)
        return self._replies.pop(id, None) or DecisionReply(
            accepted=False, reason="the agent that made this call has ended"
        )
