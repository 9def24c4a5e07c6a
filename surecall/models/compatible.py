"""OpenAI, and the providers that speak its protocol."""

import os
import re
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from surecall.models import responses
from surecall.models.attachments import PDF, as_url
from surecall.models.chat_completions import ChatCompletions
from surecall.models.failures import ProviderError
from surecall.models.hosted import Json
from surecall.models.settings import Effort
from surecall.models.types import ModelError, ModelRequest, Reply
from surecall.protocol.attachments import Attachment
from surecall.protocol.errors import SurecallError


class OpenAI(ChatCompletions):
    """OpenAI itself gets the Responses API. Another server gets it only once it has refused chat completions."""

    default_url = "https://api.openai.com/v1"

    async def open(self) -> None:
        if not self._client and not os.environ.get(self._address()[0], "").strip():
            self.quirks = replace(self.quirks, needs_responses=True)
        await super().open()

    async def _ask(self, request: ModelRequest) -> Reply:
        if not self.quirks.needs_responses:
            return await super()._ask(request)
        origin = f"responses:{self._origin}"
        try:
            return await self._respond(request, origin, origin)
        except Exception as error:
            refusal = ProviderError.within(error)
            if not refusal or not re.search(responses.STALE_REASONING, refusal.text, re.IGNORECASE):
                raise
        return await self._respond(request, "", origin)  # the reasoning was another account's, or another model's

    async def _respond(self, request: ModelRequest, sent_back: str, origin: str) -> Reply:
        body = {"model": self.model, **responses.request_body(request, self.settings, self.quirks, sent_back)}
        read = partial(responses.read_reply, origin=origin)
        return await self._post("/responses", body, request.on_text, read, responses.assemble)


class Azure(OpenAI):
    """The v1 API of Azure OpenAI. The model's name is the deployment's."""

    default_url = ""
    url_variables = ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_BASE_URL")
    key_variables = ("AZURE_OPENAI_API_KEY",)

    def _address(self) -> tuple[str, str]:
        variable, url = super()._address()
        if not url:
            raise SurecallError(f"{self.name} needs {variable}, such as https://NAME.openai.azure.com.")
        return variable, re.sub(r"(/openai(/.*)?|/v1)?/*$", "", url, count=1) + "/openai/v1"

    def _needs_key(self, url: str) -> bool:
        return (urlsplit(url).hostname or "").endswith(".azure.com")

    def _connect(self, url: str, key: str, **options: Any) -> Any:
        client = super()._connect(url, key, **options)
        client.default_headers = {**client.default_headers, "api-key": key}  # which its gateways look for
        return client


class Gemini(ChatCompletions):
    default_url = "https://generativelanguage.googleapis.com/v1beta/openai"
    key_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")

    def _part(self, attachment: Attachment) -> Json:
        if attachment.media_type == PDF:
            return {"type": "image_url", "image_url": {"url": as_url(attachment)}}
        return super()._part(attachment)


class Qwen(ChatCompletions):
    """Alibaba Cloud's Model Studio, which is also called DashScope."""

    default_url = "https://dashscope.aliyuncs.com/compatible-mode/v1"
    url_variables = ("DASHSCOPE_BASE_URL",)
    key_variables = ("DASHSCOPE_API_KEY",)

    def _effort(self, effort: Effort) -> Json:
        return {"enable_thinking": effort != "none"}

    def _explain(self, error: Exception, request: ModelRequest) -> ModelError:
        if refusal := ProviderError.within(error):
            return refusal.as_error(self.name, self._secrets, quota_is_a_rate=True)
        return super()._explain(error, request)


class DeepSeek(ChatCompletions):
    default_url = "https://api.deepseek.com"

    def _effort(self, effort: Effort) -> Json:
        return {"thinking": {"type": "disabled"}} if effort == "none" else super()._effort(effort)


class Ollama(ChatCompletions):
    """An Ollama server that the user runs, found by Ollama's own variables."""

    default_url = ""
    facts = None

    async def open(self) -> None:
        length = os.environ.get("OLLAMA_CONTEXT_LENGTH", "").strip() or "0"
        if not length.isdecimal():
            raise SurecallError(f"OLLAMA_CONTEXT_LENGTH is {length!r}. Set it to a number of tokens, such as 32768.")
        self.context_tokens = int(length) or self.context_tokens
        await super().open()

    def _address(self) -> tuple[str, str]:
        host = os.environ.get("OLLAMA_HOST", "").strip().rstrip("/").removesuffix("/v1") or "127.0.0.1"
        if "://" not in host:
            host = "127.0.0.1" + host if host.startswith(":") else host
            host = f"http://{host}" if ":" in host.rpartition("]")[2] else f"http://{host}:11434"
        return "OLLAMA_HOST", f"{host}/v1"
