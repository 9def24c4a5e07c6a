"""A session's tools, as LangChain's."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, NoReturn

from langchain_core.tools import BaseTool, ToolException

from surecall._utils.text import digest
from surecall.protocol.payloads import NO_ERROR
from surecall.protocol.sessions import CallReply, ListedTool

_TOOL_CALL_ID = ContextVar[str | None]("tool_call_id", default=None)


class SessionTool(BaseTool):
    """`_run` and `_arun` are the methods that LangChain documents for a subclass to write."""

    make_call: Callable[..., Awaitable[CallReply]]
    writes: bool

    async def arun(self, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        _TOOL_CALL_ID.set(tool_call_id)
        return await super().arun(*args, tool_call_id=tool_call_id, **kwargs)

    async def _arun(self, /, **arguments: Any) -> str:
        # Some models number their calls anew in each reply, so their id alone does not name a call.
        models_id = _TOOL_CALL_ID.get() if self.writes else None
        reply = await self.make_call(
            self.name, arguments, id=digest(models_id, self.name, arguments) if models_id else ""
        )
        if reply.outcome not in NO_ERROR:
            raise ToolException(reply.text)
        return reply.text

    def _run(self, /, **arguments: Any) -> NoReturn:
        raise NotImplementedError("A session's tools are asynchronous: use ainvoke or astream.")


def as_langchain_tool(tool: ListedTool, make_call: Callable[..., Awaitable[CallReply]]) -> BaseTool:
    return SessionTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.parameters,
        handle_tool_error=True,
        make_call=make_call,
        writes=tool.effect != "read",
    )
