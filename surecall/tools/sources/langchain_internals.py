"""All that Surecall reads of LangChain's private names. It has no public way to ask these."""

from langchain_core.tools import BaseTool, StructuredTool, Tool


def injected_names(tool: BaseTool) -> frozenset[str]:
    """With an args_schema of its own, a tool may name injected arguments in its function's signature alone."""
    return tool._injected_args_keys


def is_async(tool: BaseTool) -> bool:
    return bool(tool.coroutine) if isinstance(tool, StructuredTool | Tool) else type(tool)._arun is not BaseTool._arun
