"""The application that a service mounts in its own."""

import inspect
from collections.abc import Awaitable, Callable, Sequence

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.types import ASGIApp
from temporalio.client import Client

from surecall.codec.connection import with_codec
from surecall.web.conversations import Caller, Progress, User
from surecall.web.errors import new_app
from surecall.web.routes import run_routes

SignIn = Callable[[Request], User | Awaitable[User | None] | None]


def agent_api(temporal: Client, agents: Sequence[str], sign_in: SignIn) -> ASGIApp:
    """Lets each user talk to `agents`, and reach only their own runs.

    `sign_in` is called for every request. It returns the `User`, or None if nobody is signed in.
    """
    temporal, names = with_codec(temporal), [agents] if isinstance(agents, str) else list(agents)

    async def signed_in(request: Request, response: Response) -> Caller:
        is_json = request.headers.get("content-type", "").startswith("application/json")
        if request.method == "POST" and not is_json:  # another site's form would come with the user's cookies
            raise HTTPException(415, "Send this with the header Content-Type: application/json.")
        user = sign_in(request) if inspect.iscoroutinefunction(sign_in) else await run_in_threadpool(sign_in, request)
        if (user := await user if inspect.isawaitable(user) else user) is None:
            raise HTTPException(401, "Sign in first.")
        if not isinstance(user, User):
            raise TypeError(f"sign_in must return a surecall.web.User or None, not {type(user).__name__}")
        response.headers["Cache-Control"] = "no-store"
        return Caller(temporal, names, user)

    app = new_app("Surecall", "Talk to an agent, in the name of the user who is signed in.")
    app.routes.extend(run_routes(signed_in, Progress, Progress).routes)
    return app
