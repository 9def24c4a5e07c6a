"""A parent's view of a child agent: its pending calls, and the decisions that are being forwarded to it."""

import asyncio
import contextlib

from temporalio import workflow
from temporalio.exceptions import FailureError

from surecall.protocol.packing import pack
from surecall.protocol.payloads import DecisionReply, Pending
from surecall.protocol.signals import (
    ANSWER_SIGNAL,
    CHILD_DECISIONS_SIGNAL,
    Answer,
    ChildDecisions,
    ChildPending,
    Forwarded,
)


class Child:
    def __init__(self, workflow_id: str, call_id: str) -> None:
        self.workflow_id, self.call_id = workflow_id, call_id
        self.is_held = 0  # how many of its approved writes wait for a message to be read
        self.pending: list[Pending] = []
        self.waiting_for: list[str] = []
        self.calls: set[str] = set()  # every call that has waited, since its approval can still be withdrawn
        self.has_ended = False
        self._answered: set[str] = set()
        self._number = 0
        self._replies: dict[str, DecisionReply] = {}
        self._outbox: list[Forwarded] = []
        self._sending = asyncio.Lock()

    @property
    def has_news(self) -> bool:
        return self._number > 0

    def hear(self, news: ChildPending) -> None:
        self._replies |= news.replies
        self.calls |= {item.call_id for item in news.pending}
        if news.number >= self._number:
            self.waiting_for = news.waiting_for
            self._number, self.pending = (
                news.number,
                [item for item in news.pending if item.call_id not in self._answered],
            )

    async def pass_answer(self, answer: Answer) -> None:
        """Forwards an answer.

        The question is hidden at once, so that the user's next message is not taken for a second answer.
        """
        self._answered.add(answer.call_id)
        self.pending = [item for item in self.pending if item.call_id != answer.call_id]
        with contextlib.suppress(FailureError):  # the child has ended
            await workflow.get_external_workflow_handle(self.workflow_id).signal(ANSWER_SIGNAL, pack(answer))

    async def forward(self, item: Forwarded) -> DecisionReply:
        """Forwards a decision. Those that arrive together are sent in one signal, which keeps their order."""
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
