"""Declaring an agent."""

import contextlib
import inspect
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel
from tzlocal import get_localzone_name

from surecall.guards.rate_limit import RateLimit, as_rate_limit
from surecall.models.types import Model
from surecall.protocol.context import EndedCall, ProposedCall, ToolContext
from surecall.protocol.errors import DeclarationError
from surecall.protocol.option_checks import Duration, require_count, require_number, seconds
from surecall.protocol.payloads import RunEnded, Waiting
from surecall.routing import Router
from surecall.routing.types import USUAL_TOOLS
from surecall.tools.declaration import AnyTool, BatchTool, Tool, ToolMethod, ToolSource
from surecall.tools.delegation import Delegate
from surecall.tools.options import Approval
from surecall.tools.parameter_paths import require_consistent_limits

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


TIMEOUTS = (
    "model_timeout",
    "idle_timeout",
    "approval_timeout",
    "unknown_outcome_timeout",
    "question_timeout",
    "outage_timeout",
)
BUILT_IN_TOOLS = ("read_result", "search_tools", "final_answer")


@dataclass(frozen=True, kw_only=True, eq=False)
class Agent:
    """A model, its tools and their limits. Its runs are served on the task queue of its name."""

    name: str
    model: "str | Model | BaseChatModel | None" = None  # None reads SURECALL_MODEL
    tools: Sequence[AnyTool | ToolSource] = ()  # tools, `MCPServers`, `OpenAPI`, and other agents' `as_tool(…)`
    instructions: str | Callable[[ToolContext], str | Awaitable[str]] = ""  # the start of the system prompt
    fallbacks: "Sequence[str | Model | BaseChatModel]" = ()  # the models to try when the first one fails
    output: type[BaseModel] | None = None  # the type of a typed answer
    timezone: str = field(default_factory=lambda: get_localzone_name() or "UTC")  # an IANA name
    max_tools: int | None = None  # None gives a request more places as it has more parts
    router: Router = field(default_factory=Router)  # chooses which tools to offer, when there are many
    rate_limits: Mapping[str, str | RateLimit] = field(default_factory=dict)  # for each `api`, as "10/s"
    max_steps: int = 50  # replies of the model, in each turn
    max_tool_calls: int | None = None  # calls that the model proposes
    max_tokens: int | None = None  # input and output together
    max_cost: float | None = None  # in US dollars
    max_time: Duration | None = None  # since the start, with all waits
    context_tokens: int | None = None  # None takes the model's
    model_timeout: Duration = 300  # of one request to the model
    idle_timeout: Duration = 86400  # how long a conversation stays open with no message
    approval_timeout: Duration = 7 * 86400  # of an approval with no `expires`
    unknown_outcome_timeout: Duration = 86400  # how long a call waits for a verdict on its write
    question_timeout: Duration = 86400  # how long the user has to answer `ask_user`
    outage_timeout: Duration = 900  # how long a run waits while every model is unavailable
    # One rule over all calls.
    policy: Callable[[ToolContext, ProposedCall], Approval | Awaitable[Approval | None] | None] | None = None
    # Is given each answer before it leaves.
    check_answer: Callable[[ToolContext, str, Sequence[EndedCall]], str | Awaitable[str]] | None = None
    notify: Sequence[Callable[[Waiting], Any]] = ()  # called when a call waits for a decision
    on_end: Sequence[Callable[[RunEnded], Any]] = ()  # called when a run ends
    lifespan: Callable[[], AbstractAsyncContextManager[Any]] | None = None  # what it yields is `ctx.deps`
    dry_run: bool = False  # makes a trial of every run

    def __post_init__(self) -> None:
        named = {item.name for item in self.tools if isinstance(item, Tool)}
        if implied := [each.item for each in self.tools if isinstance(each, BatchTool) and each.item.name not in named]:
            object.__setattr__(self, "tools", [*self.tools, *implied])
        try:
            if not isinstance(self.dry_run, bool):  # such as the text "false" from the environment
                raise DeclarationError(f"dry_run={self.dry_run!r}: give True or False")
            self._require_sound_tools()
            self._require_sound_settings()
        except DeclarationError as error:
            raise DeclarationError(f"agent {self.name}: {error}") from None

    def as_tool(self, description: str, *, name: str | None = None, share: float = 0.5) -> AnyTool:
        """Let another agent hand this one a request, with at most `share` of the budget that it has left."""
        return Delegate(self, name or self.name, description, share)

    def _require_sound_tools(self) -> None:
        for item in self.tools:
            if isinstance(item, ToolMethod):
                raise DeclarationError(
                    f"{cast(Any, item).__qualname__} is a method: take it from an object, as in [shop.refund]"
                )
            if not isinstance(item, Tool | ToolSource):
                raise DeclarationError(
                    f'{getattr(item, "__name__", item)!r} is not a tool: put @tool(effect="…") on a function, '
                    "or wrap a LangChain tool with from_langchain()"
                )
        declared = [item for item in self.tools if isinstance(item, Tool)]
        _require_distinct_names([item.name for item in declared])
        require_consistent_limits((item.name, item.policy) for item in declared)
        if len(declared) < len(self.tools):
            return  # the other checks need the tools of the sources, which are not open yet
        names, apis = {item.name for item in declared}, {item.policy.api for item in declared}
        for item in declared:
            if missing := sorted(set(item.policy.routing.needs) - names):
                raise DeclarationError(f"tool {item.name} needs {missing[0]}: add that to tools")
        if unused := sorted(self.rate_limits.keys() - apis):
            raise DeclarationError(
                f'rate_limits names "{unused[0]}", which limits nothing: give a tool api="{unused[0]}"'
            )

    def _require_sound_settings(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w.-]{1,100}", self.name):
            raise DeclarationError("the name is also the task queue: use 1 to 100 letters, digits, _, . and -")
        if not isinstance(self.instructions, str):
            _require_function("instructions", self.instructions, "a text, or a function of the context", 1)
        for name, wanted, arguments in (
            ("policy", "a function of the context and the call", 2),
            ("check_answer", "a function of the context, the answer and the calls", 3),
            ("lifespan", "a function under @asynccontextmanager, without calling it", 0),
        ):
            if (function := getattr(self, name)) is not None:
                _require_function(name, function, wanted, arguments)
        if isinstance(self.fallbacks, str):
            raise DeclarationError(f"give a list: fallbacks=[{self.fallbacks!r}]")
        if self.output is not None and not (isinstance(self.output, type) and issubclass(self.output, BaseModel)):
            raise DeclarationError("output must be a pydantic model class")
        if self.max_tools is not None:
            require_count("max_tools", self.max_tools, 1, 120)
        require_count("max_steps", self.max_steps, 1)
        for name in ("max_tool_calls", "max_tokens", "context_tokens"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), 1)
        if self.max_cost is not None:
            require_number("max_cost", self.max_cost, 0.000001, 10**9)
        for name in [*TIMEOUTS, *(["max_time"] if self.max_time is not None else [])]:
            seconds(name, getattr(self, name))
        if not isinstance(self.on_end, Sequence) or not all(map(callable, self.on_end)):
            raise DeclarationError("give a list of functions: on_end=[tell_the_service]")
        for limit in self.rate_limits.values():
            as_rate_limit(limit)
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, TypeError):
            raise DeclarationError(f'timezone={self.timezone!r}: give an IANA name, such as "Asia/Shanghai"') from None


@contextlib.asynccontextmanager
async def open_tools(agent: Agent, origins: dict[str, object] | None = None) -> AsyncIterator[dict[str, AnyTool]]:
    """All of an agent's tools by name, with its sources connected. `origins` gets the function or source of each."""
    async with contextlib.AsyncExitStack() as cleanup:
        tools: list[AnyTool] = []
        for item in agent.tools:
            opened = await item.open() if isinstance(item, ToolSource) else [item]
            if isinstance(item, ToolSource):
                cleanup.push_async_callback(item.close)
            tools += opened
            if origins is not None:
                origins |= {tool.name: getattr(item, "__wrapped__", item) for tool in opened}
        _require_distinct_names([tool.name for tool in tools])
        for name, count in Counter(name for tool in tools for name in set(tool.policy.was or ())).items():
            if count > 1:
                raise DeclarationError(f"several tools say that they were {name}: only one can take over its calls")
        yield {tool.name: tool for tool in tools}


def _require_distinct_names(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1 or name in BUILT_IN_TOOLS:
            other = "another tool" if count > 1 else "a built-in tool"
            raise DeclarationError(f'{name} is also the name of {other}: rename it, or give name="…"')


def usual_tools(agent: Agent) -> int:
    """How many tools a request of one part is offered. An agent with no more than that needs no router."""
    return agent.max_tools or USUAL_TOOLS


def _require_function(option: str, function: Any, wanted: str, arguments: int) -> None:
    try:
        inspect.signature(function).bind(*range(arguments))
    except (TypeError, ValueError):
        raise DeclarationError(f"{option}: give {wanted}") from None
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise DeclarationError(f"{option} is a generator: give {wanted}")
