"""Turning how a run stands into what is new for its user. It needs Temporal alone."""

from collections.abc import Iterator

from temporalio.client import WorkflowExecutionDescription
from temporalio.converter import DataConverter

from surecall.protocol.messages import ACTIVITY_NAMES, AskModel
from surecall.protocol.updates import Draft, Update, View


class Changes:
    def __init__(self, after_turn: int) -> None:
        self.view, self._answered = View(), after_turn
        self._draft = Draft(attempt="", text="")

    def of_view(self, view: View) -> Iterator[Update]:
        before, self.view = self.view.updates, view
        for update in view.updates:
            if update.kind == "answer" and update.turn > self._answered:
                yield from self.of_draft(Draft(attempt=self._draft.attempt, text=update.text, turn=update.turn))
                self._answered, self._draft = update.turn, Draft(attempt="", text="")
                yield update
            elif update.kind != "answer" and update not in before:
                yield update

    def of_draft(self, draft: Draft) -> Iterator[Update]:
        """The pieces of `text` since the last that `restarts` always add up to the answer."""
        sent = self._draft
        goes_on = draft.text.startswith(sent.text) and (draft.attempt == sent.attempt or not sent.text)
        if draft.turn > self._answered and (text := draft.text[len(sent.text) :] if goes_on else draft.text):
            self._draft = draft
            yield Update(kind="text", text=text, turn=draft.turn, restarts=not goes_on)


async def draft_in(run: WorkflowExecutionDescription, converter: DataConverter) -> Draft | None:
    for each in run.raw_description.pending_activities:
        if each.activity_type.name == ACTIVITY_NAMES[AskModel] and (details := each.heartbeat_details.payloads):
            return Draft.model_validate((await converter.decode(details))[0])
    return None


def is_asking_model(run: WorkflowExecutionDescription) -> bool:
    return any(each.activity_type.name == ACTIVITY_NAMES[AskModel] for each in run.raw_description.pending_activities)
