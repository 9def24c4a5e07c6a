import contextlib
import types

import httpx
import pytest
from fastapi import FastAPI

from surecall._utils.web_server import listen, serving_app, url_of
from surecall.web import User, agent_api
from tests.memory import temporal as temporal
from tests.support import scripted


@pytest.fixture
def users():
    """The service's own accounts, by the header that its sign-in reads."""
    return {"ann": User(name="ann"), "bob": User(name="bob"), "ann of acme": User(name="ann", tenant="acme")}


@pytest.fixture
async def service(serve, temporal, users):
    """Serves an agent, and an app that mounts the API. It takes an agent, or the arguments of `scripted`."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(agent, *turns, **options):
            agent = scripted(agent, *turns, **options) if isinstance(agent, list) else agent
            app, listener = FastAPI(), stack.enter_context(listen("the service", "127.0.0.1", 0))
            app.mount(
                "/help", agent_api(temporal, [agent.name], lambda request: users.get(request.headers.get("user")))
            )
            url, client = f"{url_of('127.0.0.1', listener)}/help/api", await serve(agent)
            await stack.enter_async_context(serving_app(app, listener))
            http = httpx.AsyncClient(base_url=url, headers={"user": "ann"}, verify=False, trust_env=False, timeout=30)
            ag_ui = f"{url}/agents/{agent.name}/ag-ui"
            await stack.enter_async_context(http)
            return types.SimpleNamespace(name=agent.name, model=agent.model, client=client, http=http, ag_ui=ag_ui)

        yield start
