"""All that one agent's activities share within a worker."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from surecall.activities.built_ins import built_in_tools
from surecall.activities.context import CallContext
from surecall.activities.window import Windows, estimate_tokens
from surecall.agent import Agent, as_rate_limit, open_tools
from surecall.errors import DeclarationError, SurecallError
from surecall.models import Model, load_model
from surecall.settings import Settings
from surecall.store.database import Store
from surecall.tools.declaration import AnyTool
from surecall.tools.delegation import Delegate
from surecall.tools.options import seconds
from surecall.tools.undoing import undo_tool
from surecall.wire import Budget, Policy, RunRef

if TYPE_CHECKING:
    from surecall.routing.graph import CompiledRouter


class Runtime:
    def __init__(self, agent: Agent, store: Store, family: Mapping[str, "Runtime"]) -> None:
        self.agent, self.store, self.family = agent, store, family
        self.timezone = ZoneInfo(agent.timezone)
        self.limits = {api: as_rate_limit(limit) for api, limit in agent.rate_limits.items()}
        self.api_queues = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self.tools: dict[str, AnyTool] = {}
        self.built_ins = built_in_tools(self)
        self.models: list[Model] = []
        self.router: CompiledRouter | None = None
        self.windows = Windows(store)
        self._undo_tools: dict[str, AnyTool] = {}
        self._schema_tokens: dict[str, int] = {}
        self._background: set[asyncio.Task[None]] = set()

    async def open(self, cleanup: contextlib.AsyncExitStack, observed: Callable[[Model], Model] = lambda m: m) -> None:
        agent = self.agent
        if named := agent.model or Settings().model:
            self.models = [load_model(each) for each in (named, *agent.fallbacks)]
        for model in self.models:
            cleanup.push_async_callback(model.close)
            await model.open()
        self.models = list(map(observed, self.models))
        self.tools = await cleanup.enter_async_context(open_tools(agent))
        tools = self.tools.values()
        self._undo_tools = {f"{tool.name}.undo": undo_tool(tool) for tool in tools if tool.policy.undo}
        if unused := sorted(self.limits.keys() - {tool.policy.api for tool in tools}):
            raise DeclarationError(f'rate_limits names "{unused[0]}", but no tool has api="{unused[0]}"')
        if len(tools) > agent.max_tools:
            self.router = await agent.router.compile([tool.card for tool in tools], next(iter(self.models), None))

    @property
    def children(self) -> list[Agent]:
        return [tool.agent for tool in self.tools.values() if isinstance(tool, Delegate)]

    @property
    def policy(self) -> Policy:
        agent = self.agent
        max_time = None if agent.max_time is None else seconds("max_time", agent.max_time)
        return Policy(
            budget=Budget(
                steps=agent.max_steps, tool_calls=agent.max_tool_calls, tokens=agent.max_tokens, seconds=max_time
            ),
            routes=self.router is not None,
            models=len(self.models),
            model_timeout=seconds("model_timeout", agent.model_timeout),
            idle_timeout=seconds("idle_timeout", agent.idle_timeout),
            unknown_outcome_timeout=seconds("unknown_outcome_timeout", agent.unknown_outcome_timeout),
            notifiers=len(agent.notify),
        )

    def model(self, index: int) -> Model:
        if not self.models:
            raise SurecallError(f"agent {self.agent.name} has no model: give Agent(model=…), or set SURECALL_MODEL")
        return self.models[min(index, len(self.models) - 1)]

    def find(self, name: str, *, undo: bool = False) -> AnyTool | None:
        return self._undo_tools.get(name) if undo else self.tools.get(name) or self.built_ins.get(name)

    def permitted(self, run: RunRef) -> list[str]:
        return [name for name, tool in self.tools.items() if not tool.forbidden_to(run.roles, run.read_only)]

    def schema_tokens(self, name: str) -> int:
        if name not in self._schema_tokens:
            self._schema_tokens[name] = estimate_tokens(str(self.tools[name].schema))
        return self._schema_tokens[name]

    def context(self, run: RunRef, call_id: str) -> CallContext:
        return CallContext(run.user, tuple(run.roles), run.id, call_id, timezone=self.timezone, run=run)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """For what outlives its activity. The event loop alone would let the task be collected."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
