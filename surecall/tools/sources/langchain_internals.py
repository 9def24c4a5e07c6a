"""All that Surecall reads of LangChain's private names. It has no public way to ask these."""

import inspect
from typing import Any, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool


def injected_names(tool: BaseTool) -> frozenset[str]:
    """With an args_schema of its own, a tool may name injected arguments in its function's signature alone."""
    return tool._injected_args_keys


def is_async(tool: BaseTool) -> bool:
    return bool(tool.coroutine) if isinstance(tool, StructuredTool | Tool) else type(tool)._arun is not BaseTool._arun


def reserved_names(tool: BaseTool) -> set[str]:
    """The arguments that LangChain would keep for itself, or replace with its own, on their way to the tool."""
    if isinstance(tool, Tool):  # its one argument goes by position
        return set()
    if isinstance(tool, StructuredTool):
        return {"self", "config", "run_manager", "callbacks", *_configs(tool.coroutine or tool.func)}
    method = tool._arun if is_async(tool) else tool._run
    return {"run_manager"} & inspect.signature(method).parameters.keys() | _configs(method)


def _configs(function: Any) -> set[str]:
    try:
        return {name for name, hint in get_type_hints(function).items() if hint is RunnableConfig}
    except (NameError, TypeError):  # LangChain then finds none either
        return set()
