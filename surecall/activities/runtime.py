"""All that one agent's activities share within a worker."""

import asyncio
import contextlib
import copy
import functools
import itertools
import time
import weakref
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar
from zoneinfo import ZoneInfo

from sqlalchemy import Connection
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from surecall._utils.settings import Settings
from surecall.activities.built_ins import BUILT_INS
from surecall.activities.context import CallContext
from surecall.activities.deployment import Deployment
from surecall.activities.ended_calls import EndedCalls
from surecall.activities.watchdog import Watchdog
from surecall.activities.window import Windows, estimate_tokens
from surecall.agent import TIMEOUTS, Agent, open_tools, usual_tools
from surecall.guards.permissions import forbidden
from surecall.guards.rate_limit import as_rate_limit
from surecall.guards.secrets import scrub_credentials
from surecall.models import Model, load_model
from surecall.protocol import records
from surecall.protocol.errors import DeclarationError, HandedBack, SurecallError
from surecall.protocol.option_checks import seconds
from surecall.protocol.runs import Budget, RunRef, RunSettings
from surecall.releases.describing import Describer
from surecall.routing import RouteQuery
from surecall.store import journal, runs
from surecall.store.behind import Guard
from surecall.store.database import Store
from surecall.store.executions import is_awaited
from surecall.store.journal import RunClosed
from surecall.tools.compensation import undo_tool
from surecall.tools.declaration import AnyTool, BatchTool, Tool, ToolSource
from surecall.tools.delegation import Delegate

if TYPE_CHECKING:
    from surecall.routing.graph import CompiledRouter

T = TypeVar("T")
_FOUND_AT_ONCE = 5
_RECORDED_WRITES = 200  # tool names, in each run's history

# The audit has these failures, so the SDK need not log a traceback for each.
activity_error = functools.partial(ApplicationError, category=ApplicationErrorCategory.BENIGN)


class Runtime:
    def __init__(
        self, agent: Agent, store: Store, family: Mapping[str, "Runtime"], watchdog: Watchdog | None = None
    ) -> None:
        self.watchdog = watchdog or Watchdog(store)
        self.agent, self.store, self.family = agent, store, family
        self.guard = Guard(store)
        self.timezone = ZoneInfo(agent.timezone)
        self.limits = {api: as_rate_limit(limit) for api, limit in agent.rate_limits.items()}
        self.api_queues = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self.deps: Any = None
        self.skips_time = False
        self.tools: dict[str, AnyTool] = {}
        self.models: list[Model] = []
        self.router: CompiledRouter | None = None
        self.windows = Windows(store)
        self.ended_calls = EndedCalls(store)
        self.describer = Describer()
        self._origins: dict[str, object] = {}
        self._undo_tools: dict[str, AnyTool] = {}
        self._schema_tokens: dict[str, int] = {}
        self._background: set[asyncio.Task[None]] = set()

    async def open(self, cleanup: contextlib.AsyncExitStack, observed: Callable[[Model], Model] = lambda m: m) -> None:
        agent = self.agent
        await self.open_tools(cleanup)
        if named := agent.model or Settings().model:
            self.models = [load_model(each) for each in (named, *agent.fallbacks)]
        for model in self.models:
            cleanup.push_async_callback(model.close)
            await model.open()
            if agent.max_cost is not None and not model.has_price:
                raise DeclarationError(
                    f"agent {agent.name} has a max_cost, but the price of {model.name} is not known: "
                    "give it, as in load_model(…, price=(2.5, 10))"
                )
        self.models = list(map(observed, self.models))
        if len(self.tools) > usual_tools(agent):
            cards = [tool.card for tool in self.tools.values()]
            self.router = await agent.router.compile(cards, next(iter(self.models), None))

    async def open_tools(self, cleanup: contextlib.AsyncExitStack) -> None:
        """Opens all that is needed to check a call."""
        # Its hooks are seen before the lifespan has changed anything, as `surecall describe` sees them.
        self.describer.agent(self.agent, [each for each in self.agent.tools if isinstance(each, Tool)])
        await self._enter_lifespan(cleanup)
        self.tools = await cleanup.enter_async_context(open_tools(self.agent, self._origins))
        tools = self.tools.values()
        self._undo_tools = {f"{tool.name}.undo": undo_tool(tool) for tool in tools if tool.policy.undo}
        if unused := sorted(self.limits.keys() - {tool.policy.api for tool in tools}):
            raise DeclarationError(f'rate_limits names "{unused[0]}", but no tool has api="{unused[0]}"')

    async def _enter_lifespan(self, cleanup: contextlib.AsyncExitStack) -> None:
        """Agents that name the same lifespan share what it yields, and a child that names none has its parent's."""
        lifespan, others = self.agent.lifespan, [each for each in self.family.values() if each is not self]
        sharing = (
            each for each in others if (each.agent.lifespan == lifespan if lifespan else self.agent in each.children)
        )
        if (other := next(sharing, None)) is not None:
            self.deps = other.deps
        elif lifespan is not None:
            try:
                self.deps = await cleanup.enter_async_context(lifespan())
            except Exception as error:
                cause = scrub_credentials(f"{type(error).__name__}: {error}")
                raise SurecallError(f"the lifespan of agent {self.agent.name} failed: {cause}") from error

    @property
    def children(self) -> list[Agent]:
        return [tool.agent for tool in self.tools.values() if isinstance(tool, Delegate)]

    @functools.cached_property
    def has_waits(self) -> bool:
        """Whether its declarations say that a call may wait for people."""
        policies = (tool.policy for tool in self.tools.values())
        asks = any(each.effect == "dangerous" or each.approval for each in policies)
        return asks or bool(self.agent.policy) or any(self.family[each.name].has_waits for each in self.children)

    @functools.cached_property
    def deployment(self) -> Deployment:
        """Only once all the agents of the family are open."""
        children = [self.family[each.name].deployment.description for each in self.children if each.name in self.family]
        absent = [name for each in self.agent.tools if isinstance(each, ToolSource) for name in each.absent]
        return Deployment(self.store, self.describer.agent(self.agent, self.tools.values(), children), absent)

    def parents(self, run: RunRef) -> list["Runtime"]:
        return [self.family[name] for name in run.agents if name in self.family]

    async def require_current(self, run: RunRef, tool: str | None = None) -> None:
        """Hands the work back, unless this worker has the current rules for the tool, or else for every tool."""
        await self.deployment.require_current(tool)
        for parent in (each.deployment for each in self.parents(run)):
            if (await parent.look()).description.shared_rules != parent.description.shared_rules:
                raise HandedBack

    def trial(self, run: RunRef) -> str:
        """The scope in which a run's writes count if they are only tried, and otherwise empty."""
        scopes = (each.deployment.current.trial for each in (*self.parents(run), self))
        return run.trial or next(filter(None, scopes), run.root_id if run.dry_run else "")

    @property
    def tool_names(self) -> set[str]:
        own = {*self.tools, *self._undo_tools}
        return {*own, *BUILT_INS, *(f"{name}_many" for name in own)}  # with the calls that stand for batches

    @property
    def settings(self) -> RunSettings:
        agent = self.agent
        max_time = None if agent.max_time is None else seconds("max_time", agent.max_time)
        writes = ((name, tool.policy.effect) for name, tool in self.tools.items() if tool.policy.effect != "read")
        return RunSettings(
            budget=Budget(
                steps=agent.max_steps,
                tool_calls=agent.max_tool_calls,
                tokens=agent.max_tokens,
                seconds=max_time,
                cost=agent.max_cost,
            ),
            routes=self.router is not None,
            models=len(self.models),
            hears_user=True,
            skips_time=self.skips_time,
            notifiers=len(agent.notify),
            end_hooks=len(agent.on_end),
            writes=dict(itertools.islice(writes, _RECORDED_WRITES)),
        ).model_copy(update={name: seconds(name, getattr(agent, name)) for name in TIMEOUTS})

    def model(self, index: int) -> Model:
        if not self.models:
            raise SurecallError(f"agent {self.agent.name} has no model: give Agent(model=…), or set SURECALL_MODEL")
        return self.models[min(index, len(self.models) - 1)]

    def find(self, name: str, *, undo: bool = False) -> AnyTool | None:
        """A tool is also found by a name that it has in another release."""
        if found := self._undo_tools.get(name) if undo else self.tools.get(name) or BUILT_INS.get(name):
            return found
        own = self.deployment.lineage.resolve(name.removesuffix(".undo") if undo else name, self.tools) or ""
        return self._undo_tools.get(f"{own}.undo") if undo else self.tools.get(own)

    def own_names(self, names: Iterable[str]) -> list[str]:
        """Of those tools that this release still has."""
        return list(dict.fromkeys(filter(None, (self.deployment.lineage.resolve(name, self.tools) for name in names))))

    def relatives(self, tool: str) -> list[str]:
        return self.deployment.lineage.relatives(tool.removesuffix(".undo"))

    def owner_of(self, name: str, run: RunRef) -> str:
        """Names the agent that a tool's writes belong to.

        Agents with the same function or source share one, and the top agent's name is empty.
        """
        if not run.agents:
            return ""
        origin = self._origins.get(name)
        sharing = [agent for agent, other in self.family.items() if other._origins.get(name) == origin]
        return "" if run.agents[0] in sharing else min(sharing, default=self.agent.name)

    def hook_count(self, tool: AnyTool, run: RunRef) -> int:
        """Counts the user's functions that one attempt may have to wait for, each up to its time limit."""
        policy = tool.policy
        hooks = [policy.validate, policy.approval_hook, policy.check, policy.check]  # before the attempt, and after it
        more = [
            policy.preview,
            *(it for limit in policy.limits for it in (limit.most, limit.sum)),
            *self.policies(run).values(),
        ]
        return tool.parameters.runs_user_code + sum(map(callable, [*hooks, *more]))

    def policies(self, run: RunRef) -> dict[str, Callable[..., Any]]:
        """Returns the policies of this agent and of its parents in the run, by agent."""
        lineage = [*(self.family[name].agent for name in run.agents if name in self.family), self.agent]
        return {agent.name: agent.policy for agent in lineage if agent.policy}

    def permitted(self, run: RunRef) -> list[str]:
        policies = {name: (it.item if isinstance(it, BatchTool) else it).policy for name, it in self.tools.items()}
        return [name for name, policy in policies.items() if not forbidden(name, policy.effect, policy.roles, run)]

    async def _find_tools(self, run: RunRef, query: str) -> list[AnyTool]:
        names = self.permitted(run)
        if self.router is not None:
            routed = await self.router.route(RouteQuery(query, _FOUND_AT_ONCE, allowed=set(names)))
            names = [offer.tool for offer in routed.offers]
        return [self.tools[name] for name in names]

    def schema_tokens(self, name: str) -> int:
        if name not in self._schema_tokens:
            self._schema_tokens[name] = estimate_tokens(str(self.tools[name].schema))
        return self._schema_tokens[name]

    def context(self, run: RunRef, call_id: str) -> CallContext:
        lineage = [self, *(self.family[name] for name in reversed(run.agents) if name in self.family)]
        return CallContext(
            run.user,
            tuple(run.roles),
            run.id,
            call_id,
            timezone=self.timezone,
            tenant=run.tenant,
            context=copy.deepcopy(run.context),
            deps=next((each for each in lineage if each.agent.lifespan), self).deps,
            run=run,
            store=self.store,
            find_tools=functools.partial(self._find_tools, run),
        )

    async def commit(self, run: RunRef, transaction: Callable[[Connection], T]) -> T:
        """The store follows Temporal: a run that has recorded its end may have been reset, or its end refused."""
        try:
            return await self.store.write(transaction)
        except RunClosed as closed:
            if closed.was_stopped or not await is_awaited(activity.client(), activity.info()):
                raise

        def reopen(connection: Connection) -> T:
            if runs.reopen(connection, run.id):
                journal.add(connection, run.id, records.Reopened(), time.time())
            return transaction(connection)

        return await self.store.write(reopen)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Starts a task that outlives its activity, and keeps a reference so that it is not garbage-collected."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
