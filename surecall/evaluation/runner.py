"""Running the cases on one model, with or without routing."""

import asyncio
import contextlib
import copy
import functools
import inspect
import random
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from surecall._utils.text import digest
from surecall.activities.runtime import Runtime
from surecall.agent import Agent, usual_tools
from surecall.evaluation.cases import Case
from surecall.evaluation.metering import Metered, case_usage
from surecall.evaluation.results import CaseUsage, Result, ResultLog, label
from surecall.evaluation.trial import ModelFailed, Trial
from surecall.guards.rate_limit import RateLimit
from surecall.models import Model
from surecall.models.adapter import Adapter
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import HOOK_SECONDS
from surecall.routing import Router
from surecall.store.database import Store
from surecall.tools.declaration import AnyTool
from surecall.tools.invoking import invoke

MOST_TOOLS = 120  # in one request
FAILURES_IN_A_ROW = 3


@dataclass
class Runner:
    agent: Agent
    tools: Mapping[str, AnyTool]
    cases: Sequence[Case]
    log: ResultLog
    progress: Callable[[str], None]
    rate: RateLimit = field(default_factory=RateLimit)
    jobs: int = 1

    def __post_init__(self) -> None:
        self._failures: dict[tuple[str, str], str] = {}  # by the model's label, and the case
        agent, router = self.agent, self.agent.router
        instructions = agent.instructions if isinstance(agent.instructions, str) else _source_of(agent.instructions)
        settings = [repr(agent.model.settings)] if isinstance(agent.model, Adapter) else []
        self._digest = digest(
            [instructions, agent.timezone, agent.max_tools, agent.max_steps, agent.context_tokens],
            [router.embeddings is None, router.restate, router.choose_groups, router.choose_tools],
            [[repr(tool.schema), repr(tool.card)] for tool in self.tools.values()],
            *settings,
        )

    def finished(self, model: Model, routing: bool) -> list[Result]:
        return [result for case in self.cases if (result := self._logged(label(model.name, routing), case))]

    def why_unscored(self, name: str) -> dict[str, str]:
        unscored = (case.id for case in self.cases if not self._logged(name, case))
        return {case: self._failures.get((name, case), "the evaluation stopped first") for case in unscored}

    def _logged(self, name: str, case: Case) -> Result | None:
        return self.log.find(name, case.digest, self._digest)

    async def run(self, model: Model, routing: bool) -> None:
        """A case that gets no reply is left unscored. After a few in a row, so are the rest."""
        name = label(model.name, routing)
        waiting = [case for case in reversed(self.cases) if not self._logged(name, case)]
        done, failures = len(self.cases) - len(waiting), 0

        async def work(runtime: Runtime) -> None:
            nonlocal done, failures
            while waiting and failures < FAILURES_IN_A_ROW:
                case = waiting.pop()
                try:
                    result = await self._play(runtime, case, routing)
                except ModelFailed as error:
                    failures, said = failures + 1, f"not scored: {error}"
                    self._failures[name, case.id] = str(error)
                else:
                    self.log.add(result)
                    failures, said = 0, "right" if result.whole_case else f"miss ({result.blame}): {result.why}"
                done += 1
                self.progress(f"[{done}/{len(self.cases)}] {name}, {case.id}: {said}")

        if not waiting:
            return
        try:
            async with self._runtime(model, routing) as runtime:
                workers = [asyncio.create_task(work(runtime)) for _ in range(self.jobs)]
                try:
                    await asyncio.gather(*workers)
                finally:
                    for worker in workers:
                        worker.cancel()
                    await asyncio.wait(workers)
        except SurecallError as error:  # such as a key that is not set
            self._failures |= {(name, case.id): str(error) for case in waiting}
            raise
        skipped = f"skipped, after {FAILURES_IN_A_ROW} cases in a row got no reply"
        self._failures |= {(name, case.id): skipped for case in waiting}

    @contextlib.asynccontextmanager
    async def _runtime(self, model: Model, routing: bool) -> AsyncIterator[Runtime]:
        agent = replace(self.agent, model=Metered(model, self.rate), fallbacks=(), tools=list(self.tools.values()))
        agent = replace(agent, max_cost=None)  # the models that are compared need not have a price
        if not routing:
            agent = replace(agent, max_tools=MOST_TOOLS, router=Router(embeddings=None))
        async with contextlib.AsyncExitStack() as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="surecall-eval-"))
            runtime = Runtime(agent, await cleanup.enter_async_context(Store(f"sqlite:///{folder}/eval.db")), {})
            await runtime.open(cleanup)
            yield runtime

    async def _play(self, shared: Runtime, case: Case, routing: bool) -> Result:
        runtime, usage = copy.copy(shared), CaseUsage()
        if case.instructions:
            runtime.agent = replace(shared.agent, instructions=_extended(shared.agent.instructions, case.instructions))
        if not routing and len(self.tools) > MOST_TOOLS:
            runtime.tools, runtime.router = self._hand_picked(case), None
        case_usage.set(usage)
        trial = Trial(runtime, case)
        verdict = await trial.play()
        return Result(
            **dict(verdict),
            **dict(usage),
            model=shared.model(0).name,
            routing=routing,
            case=case.id,
            kind=case.kind,
            case_digest=case.digest,
            agent_digest=self._digest,
            turns=trial.played,
        )

    def _hand_picked(self, case: Case) -> dict[str, AnyTool]:
        """Where all tools cannot fit: those that the case needs, among others drawn by its id."""
        dice, needed = random.Random(case.id), case.needed_tools
        others = [name for name in self.tools if name not in needed]
        names = needed + dice.sample(others, max(0, usual_tools(self.agent) - len(needed)))
        dice.shuffle(names)
        return {name: self.tools[name] for name in names}


def _extended(instructions: str | Callable[[ToolContext], Any], more: str) -> str | Callable[[ToolContext], Any]:
    if isinstance(instructions, str):
        return f"{instructions}\n\n{more}"

    async def extended(ctx: ToolContext) -> Any:
        text = await invoke(functools.partial(instructions, ctx), HOOK_SECONDS)
        return f"{text}\n\n{more}" if isinstance(text, str) else text

    return extended


def _source_of(function: Callable[..., Any]) -> str:
    """So that a resumed run notices a change to it."""
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return str(getattr(function, "__qualname__", type(function).__qualname__))
