"""Turning what went wrong into a status and a sentence."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from temporalio.service import RPCError

from surecall.client.run import NoWorker
from surecall.protocol.errors import InvalidRequest, NotSent, SurecallError, UnreadablePayload
from surecall.protocol.limits import MAX_REQUEST_BYTES

MAX_BODY_BYTES = 4 * MAX_REQUEST_BYTES  # a form spells one byte as three

NOT_FOUND = "There is nothing here, or it is not yours to see."
HAS_ENDED = "This run has already ended."
UNREACHABLE = "Temporal did not answer, so it is not known whether it got this."

_MEANINGS = {
    401: "No valid login.",
    403: "This person may not do that.",
    404: "There is no such thing, or none that this person may see.",
    409: "It has changed or ended, or the run refused it.",
    422: "The request is malformed.",
    503: "It was not sent to Temporal, or it is not known whether it was.",
}


class Problem(BaseModel):
    detail: str


def problems(*statuses: int, model: type[Problem] = Problem) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": model, "description": _MEANINGS[status]} for status in statuses}


async def as_json(_: Request, error: HTTPException) -> Response:
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)


def new_app(
    title: str, description: str, refuse: Callable[[Request, HTTPException], Awaitable[Response]] = as_json
) -> FastAPI:
    async def handle(request: Request, error: Exception) -> Response:
        return await refuse(request, _as_refusal(error))

    app = FastAPI(
        title=title,
        version="1",
        description=description,
        docs_url=None,  # FastAPI's own pages load scripts from other hosts
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError, RPCError, SurecallError), handle),
    )
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    return app


def _as_refusal(error: Exception) -> HTTPException:
    match error:
        case HTTPException():
            return error
        case RequestValidationError():  # without the values, which may be secret
            found = ((".".join(map(str, item["loc"])), item["msg"]) for item in error.errors()[:10])
            return HTTPException(422, "; ".join(f"{at}: {why.removeprefix('Value error, ')}" for at, why in found))
        case RPCError():
            return HTTPException(503, UNREACHABLE)
        case UnreadablePayload() | NotSent() | NoWorker():
            return HTTPException(503, str(error))
        case _:
            return HTTPException(422 if isinstance(error, InvalidRequest) else 409, str(error))
