"""One step of the model: ask, check what it proposes, and store it all."""

import dataclasses
import functools
import time
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection
from temporalio import activity
from temporalio.exceptions import ApplicationError

from surecall._utils.text import abridged, clip, encodable
from surecall.activities.built_ins import BUILT_INS
from surecall.activities.calls.checks.candidate import Checking
from surecall.activities.calls.planning import plan
from surecall.activities.calls.report import with_writes
from surecall.activities.conversation import show_to_approvers
from surecall.activities.model import replies
from surecall.activities.model.answering import RefusedAnswer, final_answer
from surecall.activities.model.instructions import instructions_for
from surecall.activities.model.prompt import shared_start, system_prompt
from surecall.activities.model.replies import FINAL_ANSWER, Answer, UnusableReply
from surecall.activities.model.streaming import ChunkWriter
from surecall.activities.runtime import Runtime, activity_error
from surecall.activities.window import Window, estimate_tokens, result_text
from surecall.agent import usual_tools
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub, scrub_credentials
from surecall.models.types import AssistantMessage, ModelError, ModelRequest, Reply, ToolSchema
from surecall.protocol import records
from surecall.protocol.calls import ANSWER_NOTE, WITHDRAW_TOOL, Call
from surecall.protocol.errors import MODEL_FAILED, SurecallError
from surecall.protocol.limits import INLINE_ANSWER_BYTES, INLINE_ARGUMENT_BYTES, INLINE_REPLY_BYTES, MAX_FAILED_WRITES
from surecall.protocol.messages import (
    CHECKS_SECONDS,
    Answered,
    AskModel,
    Closed,
    ModelFailure,
    ModelReply,
    Proposed,
    Unusable,
)
from surecall.protocol.option_checks import seconds
from surecall.protocol.reasons import reason
from surecall.store import journal, runs
from surecall.store.database import patience
from surecall.store.transcript import HISTORY_NOTE
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.schema.json_schema import tidy

_LONGEST_RETRY_AFTER = 600
_SQUEEZES = 6
_KEEP_REPLY_SECONDS = 20  # while the store is down. After that, the model is asked again
_STREAMED_ATTEMPTS = 2


async def ask_model(runtime: Runtime, request: AskModel) -> Answered | Proposed | Unusable:
    await runtime.require_current(request.run)
    return await _Step(runtime, request).run()


class _Step:
    _window: Window
    _seconds: float
    _read: list[str]
    _chunks: ChunkWriter
    _instructions = ""

    def __init__(self, runtime: Runtime, request: AskModel) -> None:
        self._runtime, self._request, self._run = runtime, request, request.run
        self._model = runtime.model(request.model)
        if isinstance(runtime.agent.instructions, str):
            self._instructions = runtime.agent.instructions
        self._work, self._said = self._new_work(), dict[str, list[str]]()

    def _new_work(self) -> UnitOfWork:
        return UnitOfWork(self._run, self._runtime.agent.name, execution=activity.info().workflow_run_id or "")

    async def run(self) -> Answered | Proposed | Unusable:
        await self._load()
        began = time.monotonic()
        asked, reply = await self._ask()
        self._seconds = round(time.monotonic() - began, 4)
        with patience(_KEEP_REPLY_SECONDS):
            return await self._take(asked, reply)

    async def _take(self, asked: ModelRequest, reply: Reply) -> Answered | Proposed | Unusable:
        runtime = self._runtime
        tokens = (reply.input_tokens, reply.output_tokens)
        billed = ModelReply(tokens=tokens, cached_tokens=reply.cached_tokens, cost=reply.cost)
        try:
            if answer := replies.judge(reply, asked, runtime.agent.output):
                answer = await final_answer(runtime, self._run, self._window, answer)
        except UnusableReply as problem:
            self._log_reply(reply, unusable=str(problem))
            await runtime.commit(self._run, self._work.save)
            told = f"{self._model.name} {problem}" if reply.refused else str(problem)
            told, is_checked = scrub(told, self._window.secrets), isinstance(problem, RefusedAnswer)
            return Unusable(problem=told, refused=reply.refused, failed_check=is_checked, **dict(billed))
        if answer is not None:
            return await self._answer(reply, answer, billed)
        window, room = self._window, min(INLINE_ARGUMENT_BYTES, INLINE_REPLY_BYTES // len(reply.message.calls))
        checking = Checking(
            runtime, self._work, room, window.request, {*window.secrets}, occurrences=window.occurrences.copy()
        )
        checking.step, checking.deadline = window.depth + 1, time.monotonic() + CHECKS_SECONDS
        checking.waiting = self._request.waiting
        self._log_reply(reply)
        calls = await self._plan(checking, reply)
        self._window.secrets, found = checking.secrets, checking.secrets - self._window.secrets
        self._work.hide(found)
        message = replies.sendable(reply.message, calls, keep_arguments=not replies.blanket_refusal(reply, True))
        last_step, _ = await self._save(message, secrets=sorted(found), repeatable=checking.repeatable)
        return Proposed(last_step=last_step, calls=calls, **{**dict(billed), "said": self._said})

    async def _load(self) -> None:
        request = self._request
        self._window, new_messages = await self._runtime.windows.take(
            self._run.id, request.last_step, request.new_messages, self._budget
        )
        self._instructions = await instructions_for(self._runtime, self._run, self._window)
        self._window.add_messages(new_messages, request.correction, request.repeating)
        self._window.fit(self._budget)
        self._read = [each.id for each in new_messages if each.role == "user" and each.note != HISTORY_NOTE]
        for message in new_messages:
            if message.role == "tool" and not request.correction:
                call = Call(id=message.call_id, tool=message.tool)
                is_answer = message.note.startswith(ANSWER_NOTE)  # which of its words are secret is not known yet
                self._work.record(
                    records.Told(text=ANSWER_NOTE if is_answer else result_text(message, request.repeating)), call
                )

    @property
    def _budget(self) -> int:
        agent = self._runtime.agent
        context = agent.context_tokens or self._model.context_tokens
        fixed = estimate_tokens(self._instructions) + sum(map(self._runtime.schema_tokens, self._own_tools))
        return max(context - fixed - min(8000, context // 5), context // 4)

    @functools.cached_property
    def _own_tools(self) -> list[str]:
        runtime, offered = self._runtime, self._request.offered
        permitted = runtime.permitted(self._run) if offered is None else runtime.own_names(offered)
        return [name for name in permitted[: 120 if offered else usual_tools(runtime.agent)] if name in runtime.tools]

    def _model_request(self) -> ModelRequest:
        runtime, choice, agent = self._runtime, self._request.tool_choice, self._runtime.agent
        tools = [runtime.tools[name].schema for name in self._own_tools]
        if self._request.offered is not None and usual_tools(agent) > 1:
            tools.insert(0, BUILT_INS["search_tools"].schema)
        # From the first step where that can be foreseen, since a new tool costs the prompt's cached start.
        if (
            self._request.may_wait
            and (runtime.has_waits or self._window.has_waited)
            and WITHDRAW_TOOL not in runtime.tools
        ):
            tools.insert(0, BUILT_INS[WITHDRAW_TOOL].schema)
        if self._window.has_handles:
            tools.append(BUILT_INS["read_result"].schema)
        forced = None if choice in ("auto", "none", "required") else [*runtime.own_names([choice]), choice][0]
        if forced is not None:
            if forced not in runtime.permitted(self._run):
                raise SurecallError(
                    f"tool_choice is {forced!r}: give auto, none, required, or a tool that this run may use"
                )
            tools = [runtime.tools[forced].schema]  # not every provider can force a choice
        elif choice == "required" and not tools:
            raise SurecallError("tool_choice is required, but this run may use no tool")
        if agent.output and choice == "none":
            tools, choice = [_answer_schema(agent.output)], "auto"
        elif agent.output and choice == "auto":
            tools.insert(0, _answer_schema(agent.output))
        return ModelRequest(
            system_prompt(
                self._instructions, self._request.asked_at, runtime.timezone, self._run.user, self._window.has_gaps
            ),
            self._window.messages,
            tools,
            "auto" if choice == "auto" else "none" if choice == "none" else "required",
            forced,
            seconds("model_timeout", agent.model_timeout),
            shared_chars=len(shared_start(self._instructions)),
        )

    async def _ask(self) -> tuple[ModelRequest, Reply]:
        for squeezes_left in range(_SQUEEZES, -1, -1):
            asked, self._chunks = (
                self._model_request(),
                ChunkWriter(self._runtime.store, self._run.id, self._request.turn),
            )
            is_held_back = self._window.secrets or self._runtime.agent.check_answer
            try:
                # A secret could be split across pieces. And a server may fail only at streaming.
                if not self._request.stream or is_held_back or activity.info().attempt > _STREAMED_ATTEMPTS:
                    return asked, await self._model.complete(asked)
                async with self._chunks as on_text:
                    return asked, await self._model.complete(dataclasses.replace(asked, on_text=on_text))
            except ModelError as error:
                if error.kind != "overflow" or not squeezes_left or not self._window.squeeze():
                    raise await self._failure(error) from None
        raise AssertionError("the last pass returns or raises")

    async def _failure(self, error: ModelError) -> ApplicationError:
        message, attempt = clip(scrub_credentials(str(error)), 1000), activity.info().attempt
        work = self._new_work()
        work.record(records.ModelFailed(model=self._model.name, attempt=attempt, message=message))
        await self._runtime.commit(self._run, work.save)
        wait = error.retry_after
        final = not error.transient or attempt >= self._request.attempts or (wait or 0) > _LONGEST_RETRY_AFTER
        delay = timedelta(seconds=wait) if wait and not final else None
        failure = ModelFailure(outage=error.transient, retry_after=wait).model_dump()
        return activity_error(message, failure, type=MODEL_FAILED, non_retryable=final, next_retry_delay=delay)

    async def _plan(self, checking: Checking, reply: Reply) -> list[Call]:
        blanket, left = replies.blanket_refusal(reply, self._request.tool_choice != "none"), self._request.calls_left
        calls = []
        for index, raw in enumerate(reply.message.calls):
            refusal = blanket
            if left is not None and index >= left:
                refusal = Refusal("failed", reason("calls_spent"))
            elif raw.name == FINAL_ANSWER and self._runtime.agent.output:
                refusal = blanket or Refusal("invalid_arguments", f"Call {FINAL_ANSWER} alone, once all else is done.")
            calls.append(await plan(checking, "proposal", raw.name, raw.arguments, refusal))
            is_built_in = raw.name == WITHDRAW_TOOL and raw.name not in self._runtime.tools
            calls[-1].withdraws = is_built_in and self._request.may_wait
            if settled := calls[-1].settled:
                settled.result = abridged(settled.result)
        return calls

    async def _answer(self, reply: Reply, answer: Answer, billed: ModelReply) -> Answered:
        ending = answer.closing_line and f"\n\n{answer.closing_line}"
        text = scrub(answer.text, self._window.secrets) + ending
        if self._request.stream and (ending or self._runtime.agent.check_answer):
            await self._chunks.end_with(text)
        self._log_reply(reply, text="")
        output, made_good = scrub(answer.output, self._window.secrets), list(answer.made_good[:MAX_FAILED_WRITES])
        self._work.record(records.Answered(answer=text, output=output, made_good=made_good or None))
        is_as_sent = not reply.message.calls and answer.text == encodable(reply.message.text)
        if usage := self._request.closes:
            usage.add(billed.usage)
            self._work.record(records.Ended(status="completed", reason="", usage=usage.model_dump()))
        # The model is not shown the closing line, or it would learn to write one itself.
        message = AssistantMessage(answer.text, (), reply.message.extra if is_as_sent else {})
        last_step, seal = await self._save(message, closes=usage is not None)
        if len(text.encode()) > INLINE_ANSWER_BYTES:
            start = text.encode()[: INLINE_ANSWER_BYTES // 2].decode(errors="ignore")
            text = f"{start}… [cut from {len(text)} characters; the audit has the whole answer]{ending}"
        billed.said = self._said
        return Answered(last_step=last_step, answer=text, output=output, seal=seal, made_good=made_good, **dict(billed))

    def _log_reply(self, reply: Reply, **changes: Any) -> None:
        text = "" if self._runtime.agent.check_answer else reply.message.text  # front ends show what is recorded
        data: dict[str, Any] = {
            "model": self._model.name,
            "text": clip(scrub(encodable(text), self._window.secrets), 100_000),
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "cached_tokens": reply.cached_tokens,
            "cost": reply.cost,
            "confidence": reply.confidence,
            "attempt": activity.info().attempt,
            "seconds": self._seconds,
            "read": self._read,
        }
        self._work.record(records.Replied(**{**data, **changes}))

    async def _save(
        self, message: AssistantMessage, closes: bool = False, **more: list[str]
    ) -> tuple[str, Closed | None]:
        request, window = self._request, self._window
        calls = [{"id": c.id, "name": c.name, "arguments": c.arguments, "extra": c.extra} for c in message.calls]
        body = {
            "messages": request.new_messages,
            "correction": request.correction,
            "repeating": request.repeating,
            "reply": {"text": message.text, "calls": calls, "extra": message.extra},
            **{name: values for name, values in more.items() if values},
        }
        last_step = self._work.entry(request.last_step, window.depth + 1, body)

        def save(connection: Connection) -> Closed | None:
            if secrets := more.get("secrets"):
                runs.hide_in_request(connection, self._run.id, secrets)
            if request.waiting:
                self._said = show_to_approvers(connection, self._run.id, request.waiting, window.secrets)
            self._work.save(connection)
            if not closes:
                return None
            seal = journal.seal(connection, self._run.id)
            runs.end(connection, self._run.id, "completed", activity.info().workflow_run_id or "")
            return with_writes(connection, self._run, seal)

        seal = await self._runtime.commit(self._run, save)
        if not closes:
            window.add_reply(last_step, body)
            self._runtime.windows.keep(self._run.id, window)
        return last_step, seal


@functools.cache
def _answer_schema(output: type[BaseModel]) -> ToolSchema:
    description = "Give your final answer. Call this alone, once all else is done, instead of answering in words."
    return ToolSchema(FINAL_ANSWER, description, tidy(output.model_json_schema()))
