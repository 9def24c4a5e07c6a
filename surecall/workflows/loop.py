"""The steps of a turn, with no I/O. The workflow and the evaluation both drive this."""

from collections.abc import Sequence

from surecall._utils.text import id_key
from surecall.protocol.messages import (
    REFUSED_ANSWERS,
    UNUSABLE_REPLIES,
    Answered,
    AskModel,
    Offered,
    Proposed,
    Route,
    Unusable,
)
from surecall.workflows import budget
from surecall.workflows.state import Ending, OpenCall, Queued, RunState, Turn

_KEPT_ANSWERS, _KEPT_CHARS = 20, 50_000
_KEPT_IDS = 400


def note_message(state: RunState, id: str, attempt: str) -> None:
    new = [key for key in (id_key(id), id_key(attempt)) if key and key not in state.said]
    if attempt and id_key(id) in new:
        state.thread = dict([*state.thread.items(), (id_key(id), state.turns)][-_KEPT_IDS // 2 :])
    state.said = [*state.said, *new][-_KEPT_IDS:]


def note_answer_begins(state: RunState) -> None:
    state.before_answer = (state.last_step, [*state.new_messages]) if state.thread else None


def answer_anew(state: RunState, id: str, attempt: str, at: int) -> None:
    """Takes back only the last answer. The model still sees the turn's results, so it has no write to repeat."""
    is_asked = id_key(attempt) not in state.said and [id_key(id)] == [*state.thread][-1:]
    note_message(state, id, attempt)
    if is_asked and state.before_answer and state.keep_open and not (state.turn or state.queued or state.ending):
        (state.last_step, state.new_messages), state.answers[-1] = state.before_answer, ""
        begin_follow_up(state, [], at)


def begin_turn(state: RunState, message: Queued, before: Sequence[str] = ()) -> Turn:
    """A turn may begin before the last was answered, so `new_messages` may hold that one's results."""
    if state.parent is None:
        state.run.turn = max(state.turns, state.run.turn if state.last_step or state.new_messages else 0) + 1
    state.turn = Turn(asked_at=state.parent.asked_at if state.parent else message.at, tool_choice=message.tool_choice)
    state.new_messages += [*before, *message.history, message.message_id]
    state.chinese, state.idle_until = message.chinese, None
    _renew_steps(state)
    return state.turn


def begin_follow_up(state: RunState, results: Sequence[str], at: int) -> None:
    """The model answers again, since a call that had been set aside has ended."""
    offered = state.offered if state.settings.routes else None
    state.turn = state.turn or Turn(asked_at=at, has_message=False, routed=True, offered=offered)
    state.new_messages, state.idle_until = [*state.new_messages, *results], None
    if not state.turn.has_message:
        _renew_steps(state)


def _renew_steps(state: RunState) -> None:
    if state.settings.hears_user and state.run.is_conversation:
        state.steps_before = state.usage.steps


def end_turn(state: RunState, answer: str) -> None:
    state.turn, state.turns, state.answer = None, state.turns + 1, answer
    state.answers = [*state.answers, answer][-_KEPT_ANSWERS:]
    while len(state.answers) > 1 and sum(map(len, state.answers)) > _KEPT_CHARS:
        del state.answers[0]


def next_step(state: RunState, turn: Turn) -> Ending | Route | AskModel:
    if ending := budget.reached(state, turn):
        return ending
    if state.settings.routes and not turn.routed:
        return Route(run=state.run, last_step=state.last_step, new_messages=state.new_messages, offered=state.offered)
    most_calls = state.settings.budget.tool_calls
    request = AskModel(
        run=state.run,
        asked_at=turn.asked_at,
        last_step=state.last_step,
        new_messages=state.new_messages,
        offered=turn.offered,
        tool_choice=turn.tool_choice,
        model=turn.model,
        correction=turn.correction,
        repeating=turn.stale >= 2,
        calls_left=None if most_calls is None else most_calls - state.usage.tool_calls,
        stream=state.stream,
        closes=None if state.keep_open or state.queued or state.open_calls or state.results else state.usage,
        may_wait=state.settings.hears_user and state.run.is_conversation and state.parent is None,
        turn=state.turns + 1 if state.stream else 0,
    )
    if turn.outage and turn.outage.tries:  # during an outage, each model is tried once a round
        request.attempts = 1
    return request


def take_offer(state: RunState, turn: Turn, offered: Offered) -> None:
    turn.routed, turn.offered = True, offered.tools
    state.usage.add(offered.usage)


def take_reply(state: RunState, turn: Turn, reply: Answered | Proposed | Unusable) -> Ending | None:
    """An answer ends the turn, and proposals become the run's open calls."""
    state.usage.add(reply.usage)
    for each in state.open_calls:
        each.said_since = reply.said.get(each.call.id, each.said_since)
    if isinstance(reply, Unusable):
        if reply.refused:
            return fall_back(state, turn, reply.problem)
        turn.refused_answers += reply.failed_check
        if turn.refused_answers >= REFUSED_ANSWERS:
            return Ending(status="failed", reason=f"check_answer refused {REFUSED_ANSWERS} answers: {reply.problem}")
        turn.unusable, turn.correction = turn.unusable + (not reply.failed_check), reply.correction
        if turn.unusable < UNUSABLE_REPLIES:
            return None
        return fall_back(state, turn, f"{turn.unusable} replies in a row could not be used ({reply.problem})")
    note_answer_begins(state)
    state.last_step, state.new_messages, turn.unusable, turn.correction, turn.outage = reply.last_step, [], 0, "", None
    if isinstance(reply, Answered):
        state.seal, state.offered = reply.seal, turn.offered or []
        state.records.mark_made_good(reply.made_good)
        state.output = reply.output
        end_turn(state, reply.answer)
    else:
        turn.tool_choice = "none" if turn.tool_choice == "none" else "auto"  # a forced choice lasts one step
        state.propose(reply.calls)
    return None


def fall_back(state: RunState, turn: Turn, failure: str) -> Ending | None:
    """Moves on to the next model. After the last, the run has failed."""
    turn.model, turn.unusable = turn.model + 1, 0
    turn.model_failures.append(failure)
    if turn.model < state.settings.models:
        return None
    return Ending(status="failed", reason="The model failed: " + " Then: ".join(turn.model_failures))


def take_results(state: RunState, turn: Turn, calls: Sequence[OpenCall]) -> None:
    state.new_messages = [each.settled.message_id for each in calls if each.settled]
    budget.watch_progress(turn, calls)
    if turn.offered is not None:  # the list only grows, in a stable order, which keeps prompt caches warm
        for each in calls:
            if each.settled and each.call.effect and each.settled.outcome != "permission":
                turn.offered += [name for name in (each.call.tool, *each.settled.loaded) if name not in turn.offered]
