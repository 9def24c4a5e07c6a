import os
from contextlib import AsyncExitStack

import pytest

from surecall.models import load_model
from tests.standins.providers import Provider


@pytest.fixture(autouse=True)
def no_real_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(
            (
                "OPENAI_",
                "ANTHROPIC_",
                "DEEPSEEK_",
                "OLLAMA_",
                "GEMINI_",
                "GOOGLE_",
                "AZURE_",
                "QWEN_",
                "DASHSCOPE_",
                "LANGSMITH_",
                "LANGCHAIN_",
            )
        ):
            monkeypatch.delenv(name)


@pytest.fixture
async def serve(monkeypatch):
    """Starts a stand-in with these turns, and returns it with a model that talks to it.

    `model` is a model's name, or a function from the stand-in to a LangChain model.
    """
    async with AsyncExitStack() as stack:

        async def start(*turns, dialect="openai", model=None, **settings):
            provider = stack.enter_context(Provider(*turns, dialect=dialect))
            for name, value in provider.environment.items():
                monkeypatch.setenv(name, value)
            loaded = load_model(model(provider) if callable(model) else model or provider.model, **settings)
            stack.push_async_callback(loaded.close)
            await loaded.open()
            return provider, loaded

        yield start
