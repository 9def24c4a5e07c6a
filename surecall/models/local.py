"""A small open model on this machine, which needs no key."""

import asyncio
import os
import re
from dataclasses import replace
from typing import Any

import httpx2

from surecall.local.ollama import OllamaServer
from surecall.models.adapter import Adapter, encode, token_count
from surecall.models.chat_completions import mean_probability
from surecall.models.constrained import answer_so_far, chat_messages, read_output, reply_schema
from surecall.models.failures import ProviderError
from surecall.models.hosted import parse_body
from surecall.models.settings import DEFAULTS, ModelSettings
from surecall.models.types import ModelRequest, Reply
from surecall.protocol.errors import SurecallError

DEFAULT_REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
CONTEXT_TOKENS = 8192
OUTPUT_TOKENS = 400
OPTIONS = {
    "repeat_penalty": 1,  # a penalty would keep the model from copying dates and figures
    "num_ctx": CONTEXT_TOKENS,
    # Ollama's threads spin while they wait for each other: on all cores, any other work slows it many times over.
    "num_thread": min(8, max(1, (os.cpu_count() or 1) // 2)),
}


class LocalModel(Adapter):
    def __init__(self, provider: str = "local", repository: str = "", settings: ModelSettings = DEFAULTS) -> None:
        if repository and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository, re.ASCII):
            raise SurecallError(f"{repository!r} does not name a Hugging Face model. Use local or local:ORG/NAME.")
        if settings.reasoning_effort not in (None, "none") or (settings.max_output_tokens or 0) > CONTEXT_TOKENS // 2:
            raise SurecallError(f"A local model does no reasoning, and writes at most {CONTEXT_TOKENS // 2} tokens.")
        super().__init__(
            f"{provider}:{repository}" if repository else provider, replace(settings, price=settings.price or (0, 0))
        )
        output_tokens = settings.max_output_tokens or OUTPUT_TOKENS
        self.context_tokens = CONTEXT_TOKENS - output_tokens
        self._options = OPTIONS | {"temperature": settings.temperature or 0, "num_predict": output_tokens}
        self._repository = repository or DEFAULT_REPOSITORY
        self._server = OllamaServer()
        self._opening = asyncio.Lock()
        self._model = ""

    async def open(self) -> None:
        async with self._opening:
            if not self._server.running:  # also after a crash
                self._model = await self._server.serve(self._repository)

    async def close(self) -> None:
        self._server.stop()

    async def _ask(self, request: ModelRequest) -> Reply:
        body = {
            "model": self._model,
            "messages": chat_messages(request),
            "format": reply_schema(request),
            "logprobs": True,
            "truncate": False,  # or Ollama would drop the oldest messages without a word
            "options": self._options,
        }
        output, shown = "", 0
        logprobs: list[Any] = []
        async with (
            httpx2.AsyncClient(base_url=self._server.url, trust_env=False, timeout=None) as client,
            client.stream("POST", "/api/chat", content=encode(body)) as response,
        ):
            if response.is_error:
                raise ProviderError((await response.aread()).decode(errors="replace"), response.status_code)
            async for line in response.aiter_lines():
                part = parse_body(line, response.headers)
                output += part["message"]["content"]
                logprobs += part.get("logprobs") or ()
                if request.on_text and (fresh := answer_so_far(output)[shown:]):
                    shown += len(fresh)
                    await request.on_text(fresh)
                if part["done"]:
                    return Reply(
                        read_output(output, f"call_{len(request.messages)}"),
                        cut_off=part.get("done_reason") != "stop",
                        input_tokens=token_count(part, "prompt_eval_count"),
                        output_tokens=token_count(part, "eval_count"),
                        confidence=mean_probability(logprobs),
                    )
        if not output:
            raise ValueError("the stream ended before the reply began")
        # Ollama ends the stream without a word when a model keeps repeating one token.
        return Reply(read_output(output, f"call_{len(request.messages)}"), cut_off=True)
