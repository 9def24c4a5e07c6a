"""What becomes of the model's answer before it leaves: the agent's `check_answer`, and then the closing line."""

import functools
from dataclasses import replace

from surecall._utils.text import clip
from surecall.activities.ended_calls import StoredCall
from surecall.activities.model.closing_line import closing_line
from surecall.activities.model.instructions import text_from_hook
from surecall.activities.model.replies import Answer, UnusableReply, typed_answer
from surecall.activities.runtime import Runtime
from surecall.activities.window import Window
from surecall.guards.secrets import scrub
from surecall.protocol.errors import SurecallError
from surecall.protocol.runs import RunRef
from surecall.store import ledger
from surecall.tools.declaration import ChildRunTool


class RefusedAnswer(UnusableReply):
    """`check_answer` raised `ValueError`."""


async def final_answer(runtime: Runtime, run: RunRef, window: Window, answer: Answer) -> Answer:
    """A child agent's answer gets no line, since it goes to a model. Its writes are in the line of the top agent."""
    needs_line = not run.via and any(
        outcome != "ok" or isinstance(runtime.find(tool), ChildRunTool) for tool, outcome in window.unanswered.values()
    )
    calls = await _calls_of_turn(runtime, run, window) if needs_line or runtime.agent.check_answer else []
    answer = await _checked(runtime, run, window, answer, calls)
    if not needs_line:
        return answer
    ids, writes = {each.id for each in calls}, await runtime.store.read(ledger.all_of, run.id)
    writes = [each for each in writes if each.call.id in ids or window.unanswered.keys() & each.call.via]
    line, made_good = closing_line(runtime, calls, writes, "zh" if window.is_chinese else "en")
    return replace(answer, closing_line=line, made_good=made_good)


async def _calls_of_turn(runtime: Runtime, run: RunRef, window: Window) -> list[StoredCall]:
    ended = await runtime.ended_calls.of_family(run.root_id) if window.unanswered else []
    own = [each for each in ended if each.id in window.unanswered]
    if run.via or not own:
        return own
    began = min(each.asked_at for each in own)
    return [each for each in ended if each.id in window.unanswered or (each.run_id != run.id and each.at >= began)]


async def _checked(runtime: Runtime, run: RunRef, window: Window, answer: Answer, calls: list[StoredCall]) -> Answer:
    agent, shown = runtime.agent, scrub(answer.text, window.secrets)
    if agent.check_answer is None:
        return answer
    name = f"check_answer of agent {agent.name}"
    hook = functools.partial(agent.check_answer, runtime.context(run, ""), shown, [each.call for each in calls])
    try:
        text = await text_from_hook(name, hook, passes=(ValueError,))
    except ValueError as error:
        raise RefusedAnswer(clip(scrub(str(error), window.secrets), 1000).rstrip(".") or "it was refused") from None
    if not text.strip():
        raise SurecallError(f"{name} returned an empty text: return the text to send, or raise ValueError")
    if text == shown or agent.output is None:
        return answer if text == shown else Answer(text)
    try:
        return typed_answer(text, agent.output)
    except UnusableReply:
        raise SurecallError(f"{name} must return JSON that fits {agent.output.__name__}") from None
