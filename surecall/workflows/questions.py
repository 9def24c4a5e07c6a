"""Bringing the user's answer to the call that asked, in this run or in a child agent."""

from surecall.protocol.payloads import Pending
from surecall.protocol.signals import Answer
from surecall.workflows.scheduler import Scheduler


def open_question(pending: list[Pending], call_id: str = "") -> Pending | None:
    return next((item for item in pending if item.kind == "question" and call_id in ("", item.call_id)), None)


async def deliver(scheduler: Scheduler, answer: Answer) -> None:
    for each in scheduler.state.open_calls:
        if each.call.id == answer.call_id and each.question and each.question.kind == "question":
            each.question, each.answer = None, answer.message_id
    for child in list(scheduler.children.values()):
        if answer.call_id in child.calls:
            await child.pass_answer(answer)
