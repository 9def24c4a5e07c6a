"""These fail when LangChain moves a private name."""

from typing import Annotated

from langchain_core.tools import BaseTool, InjectedToolArg, tool
from pydantic import create_model

from surecall.tools.sources.langchain_internals import injected_names, is_async


def test_an_injected_argument_that_only_the_signature_names_is_found():
    @tool(args_schema=create_model("Search", words=str))
    def search(words: str, user: Annotated[str, InjectedToolArg]) -> str:
        """Search."""

    assert injected_names(search) == {"user"}


def test_a_subclass_is_async_only_if_it_overrides_the_async_method():
    class Blocking(BaseTool):
        def _run(self): ...

    class Awaiting(Blocking):
        async def _arun(self): ...

    assert not is_async(Blocking(name="a", description=""))
    assert is_async(Awaiting(name="a", description=""))
