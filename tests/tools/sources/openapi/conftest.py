from dataclasses import dataclass, field

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse

from surecall import OpenAPI
from tests.standins.asgi import served


@dataclass
class Api:
    """Keeps each request, and gives the `answers` in turn."""

    url: str = ""
    answers: list = field(default_factory=list)
    seen: list = field(default_factory=list)

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        request.content = await request.body()
        request.target = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode()
        self.seen.append(request)
        await (self.answers.pop(0) if self.answers else JSONResponse({"ok": True}))(scope, receive, send)


@pytest.fixture
async def api():
    recorder = Api()
    async with served(recorder, lifespan="off", interface="asgi3") as port:
        recorder.url = f"http://127.0.0.1:{port}"
        yield recorder


@pytest.fixture
async def tools_of():
    """Opens a document and gives its tools, by their names without `api__`."""
    sources = []

    async def open_document(document, base_url="http://api.test", **options):
        sources.append(OpenAPI("api", document, base_url=base_url, **options))
        return {tool.name.removeprefix("api__"): tool for tool in await sources[-1].open()}

    yield open_document
    for source in sources:
        await source.close()
