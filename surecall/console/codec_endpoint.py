"""A codec server, through which Temporal's web UI and CLI show encrypted runs."""

from typing import Literal

from fastapi import APIRouter, HTTPException, Request, Response
from google.protobuf import json_format
from pydantic import HttpUrl, ValidationError
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send
from temporalio.api.common.v1 import Payloads

from surecall.codec.connection import codec_of
from surecall.console.access import SignedIn, has_role, require_person
from surecall.console.site import Site
from surecall.protocol.errors import UnreadablePayload
from surecall.protocol.packing import CAME_UNENCODED
from surecall.store.recipients import ADMIN

PREFIX = "/api/codec/"

router = APIRouter(include_in_schema=False)


@router.post(PREFIX + "{direction}")
async def transcode(visit: SignedIn, request: Request, direction: Literal["decode", "encode"]) -> Response:
    """A payload does not say whose it is, so this is only for those who may read every tenant's."""
    require_person(person := visit.person)
    if not (person.all_tenants and has_role(person, ADMIN)):
        raise HTTPException(403, "Only an admin of all tenants may use the codec.")
    if (codec := codec_of(visit.site.temporal)) is None:
        raise HTTPException(503, "This console has no codec: set SURECALL_CODEC as the other processes have it.")
    try:
        body = json_format.Parse(await request.body(), Payloads(), ignore_unknown_fields=True)
        payloads = await (codec.decode if direction == "decode" else codec.encode)(body.payloads)
    except (json_format.ParseError, ValueError):
        raise HTTPException(400, 'Send {"payloads": [...]}, in the JSON form of Temporal\'s Payloads.') from None
    except UnreadablePayload as error:
        raise HTTPException(400, str(error)) from None
    for payload in payloads:
        payload.metadata.pop(CAME_UNENCODED, None)  # a mark for workers
    return Response(json_format.MessageToJson(Payloads(payloads=payloads), indent=None), media_type="application/json")


def allowed_origins(site: Site, path: str) -> list[str]:
    """The other sites whose pages may call `path`: for the codec, Temporal's web UI."""
    if not path.startswith(PREFIX):
        return []
    try:
        url = HttpUrl(site.settings.temporal_ui_url or "")
    except ValidationError:
        return []
    return ["/".join(str(url).split("/")[:3])]


class CodecCors:
    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app = app
        self._with_cors = CORSMiddleware(
            app,
            allow_origins=allowed_origins(site, PREFIX),
            allow_methods=["POST"],
            allow_headers=["Authorization", "Authorization-Extras", "X-Namespace"],
            allow_credentials=True,  # the web UI cannot send a console's token, but it can send the console's cookie
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._with_cors if scope["path"].startswith(PREFIX) else self._app)(scope, receive, send)
