"""The client for code that has no event loop. Each method runs the async client's own, and blocks until that ends."""

import asyncio
import functools
import inspect
import itertools
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from surecall.client import Client, Run, Session
from surecall.client.background import Background
from surecall.client.connection import configured, reach
from surecall.protocol.limits import MAX_BATCH_ITEMS
from surecall.protocol.payloads import Pending, RunResult

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A")

_LISTS = ("items", "roles", "history", "attachments")
_END: Any = object()


class _Blocking(Generic[A]):
    """Stands for an async object. That is made at first use, and again in each forked process."""

    def __init__(self, make: Callable[[], Awaitable[A]]) -> None:
        self._make = make
        self._made: dict[Background, asyncio.Future[A]] = {}

    async def _inner(self) -> A:
        """It runs on the background loop alone, so it needs no lock."""
        made = self._made.get(here := Background.of_this_process())
        if made is None or (made.done() and made.exception()):
            made = self._made[here] = asyncio.ensure_future(self._make())
        return await asyncio.shield(made)

    def _call(self, method: Callable[[A], Awaitable[T]], timeout: float | None = None) -> T:
        async def call() -> T:
            return await method(await self._inner())

        return Background.of_this_process().run(call(), timeout)


def _applied(method: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[Any], T]:
    """Lazy lists are read here, in the caller's thread: Django allows a query nowhere else."""
    bound = inspect.signature(method).bind(None, *args, **kwargs)
    for name in bound.arguments.keys() & _LISTS:
        if not isinstance(given := bound.arguments[name], str | bytes | dict | list | None):
            bound.arguments[name] = list(itertools.islice(given, MAX_BATCH_ITEMS + 1))
    return lambda inner: getattr(inner, method.__name__)(*bound.args[1:], **bound.kwargs)


def _blocking(method: Callable[Concatenate[A, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: _Blocking[A], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._call(_applied(method, args, kwargs))

    return call


def _iterating(method: Callable[Concatenate[A, P], AsyncIterable[T]]) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @functools.wraps(method)
    def call(self: _Blocking[A], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        async def begin(inner: A) -> Any:
            return aiter(_applied(method, args, kwargs)(inner))

        source = self._call(begin)  # if it is left unfinished, its loop closes it
        while (item := self._call(lambda _: anext(source, _END))) is not _END:
            yield item

    return call


def _starting(method: Callable[Concatenate[Client, P], Awaitable[Run]]) -> Callable[Concatenate[Any, P], "SyncRun"]:
    @functools.wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> SyncRun:
        return self._run(self._call(_applied(method, args, kwargs)).id, None)

    return call


def _opening(
    method: Callable[Concatenate[Client, P], Awaitable[Session]],
) -> Callable[Concatenate[Any, P], "SyncSession"]:
    @functools.wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> SyncSession:
        opened = self._call(_applied(method, args, kwargs))

        async def make() -> Session:
            return opened._on((await self._inner())._temporal)

        return SyncSession(opened.id, make)

    return call


R = TypeVar("R", bound=Run)


class _BlockingRun(_Blocking[R]):
    def __init__(self, id: str, make: Callable[[], Awaitable[R]]) -> None:
        super().__init__(make)
        self.id = id

    def wait(self, timeout: float | None = None) -> RunResult:
        """Waits for the run's result. After `timeout` seconds it raises `TimeoutError`, and the run goes on."""
        return self._call(lambda run: run.wait(), timeout)

    def next_pending(self, timeout: float | None = None) -> Pending | None:
        """Waits until a call is pending, or returns None once the run has ended. `timeout` is as for `wait`."""
        return self._call(lambda run: run.next_pending(), timeout)

    tenant = _blocking(Run.tenant)
    status = _blocking(Run.status)
    decide = _blocking(Run.decide)
    say = _blocking(Run.say)
    close = _blocking(Run.close)
    pause = _blocking(Run.pause)
    unpause = _blocking(Run.unpause)
    cancel = _blocking(Run.cancel)
    stop = _blocking(Run.stop)
    items = _iterating(Run.items)
    updates = _iterating(Run.updates)
    follow = _iterating(Run.follow)


class SyncRun(_BlockingRun[Run]):
    """A `Run` whose methods block. `wait` and `next_pending` take a `timeout` in seconds, and raise `TimeoutError`."""


class SyncSession(_BlockingRun[Session]):
    """A `Session` whose methods block. It has no `langchain_tools`, since those are async."""

    open = _blocking(Session.open)
    call = _blocking(Session.call)
    tools = _blocking(Session.tools)


class SyncClient(_Blocking[Client]):
    """A `Client` whose methods block. One serves all threads, and the processes that are forked from this one.

    It connects at first use, as the `TEMPORAL_*` variables say. `options` are those of Temporal's `Client.connect`,
    and take precedence.
    """

    def __init__(self, agent: str, **options: Any) -> None:
        async def connect() -> Client:
            runtime = Background.of_this_process().runtime
            return Client(await reach(**{"runtime": runtime, **configured(), **options}), agent)

        super().__init__(connect)

    start = _starting(Client.start)
    call_tool = _starting(Client.call_tool)
    call_many = _starting(Client.call_many)
    undo = _starting(Client.undo)
    resume = _starting(Client.resume)
    session = _opening(Client.session)
    complete = _blocking(Client.complete)
    forget = _blocking(Client.forget)
    writes = _iterating(Client.writes)

    def run(self, id: str, *, tenant: str = "") -> SyncRun:
        """Returns a run that was started earlier. Another tenant's behaves as if it did not exist."""
        return self._run(id, tenant or "")

    def _run(self, id: str, tenant: str | None) -> SyncRun:
        async def make() -> Run:
            return Run((await self._inner())._temporal, id, tenant)

        return SyncRun(id, make)
