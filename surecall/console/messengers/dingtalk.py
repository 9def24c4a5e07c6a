"""Cards in DingTalk, through its HTTP API and Stream mode. Its SDK blocks the event loop, and logs the ticket."""

import asyncio
import contextlib
import json
import logging
import time
import uuid
from typing import Annotated, Any

import httpx2
from pydantic import AfterValidator, Field
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

from surecall._utils.settings import Variables
from surecall._utils.text import clip, dumps
from surecall.console import settings
from surecall.console.messengers.messenger import Click, DoesNotFit, Face, Take
from surecall.protocol.errors import OutcomeUnknown, ToolError
from surecall.store.followers import DIRECT
from surecall.toolkit.web import LOOPBACK, exchange, quoted, require_url

ANSWER_SECONDS = 1  # DingTalk waits about two for the answer to a click
PARTS = 8  # the template joins this many variables into the card's text
_PART_BYTES = 1000
_THROTTLED_SECONDS = 5
_TOPIC = "/v1.0/card/instances/callback"
_CARDS = "/v1.0/card/instances"
_BY_KEY = {"cardUpdateOptions": {"updateCardDataByKey": True, "updatePrivateDataByKey": True}}

_log = logging.getLogger(__name__)
_socket_log = logging.Logger("websockets", logging.WARNING)  # below that, it logs the ticket


class _Settings(Variables):
    dingtalk_client_id: str
    dingtalk_client_secret: str = Field(repr=False)
    dingtalk_corp_id: str
    dingtalk_template_id: str
    dingtalk_url: Annotated[str, AfterValidator(require_url)] = "https://api.dingtalk.com"


class Service:
    pace = 0.2

    def __init__(self) -> None:
        self._settings = settings.read(_Settings)
        self._token, self._token_until = "", 0.0
        self._answers: set[asyncio.Task[None]] = set()

    async def check(self) -> str:
        await self._request(_CARDS, self._instance(Face("surecall doctor", [], [], [])))  # it is delivered to nobody
        await self._ticket()
        return f"the app {self._settings.dingtalk_client_id} can make cards from its template"

    async def post(self, place: str, face: Face) -> str:
        shown = {"supportForward": False, "lastMessageI18n": dict.fromkeys(("ZH_CN", "EN_US"), face.title)}
        if place.startswith(DIRECT):
            space, deliver = f"IM_ROBOT.{place.removeprefix(DIRECT)}", {"spaceType": "IM_ROBOT"}
            where = {"imRobotOpenSpaceModel": shown, "imRobotOpenDeliverModel": deliver}
        else:
            space, deliver = f"IM_GROUP.{place}", {"robotCode": self._settings.dingtalk_client_id}
            where = {"imGroupOpenSpaceModel": shown, "imGroupOpenDeliverModel": deliver}
        card = {**self._instance(face), "openSpaceId": f"dtv1.card//{space}", **where}
        reply = await self._request(f"{_CARDS}/createAndDeliver", card)
        for delivery in (reply.get("result") or {}).get("deliverResults") or ():
            if not delivery.get("success"):
                raise ToolError(f"DingTalk did not deliver the card: {quoted(delivery.get('errorMsg'))}")
        return str(card["outTrackId"])

    async def update(self, posted_as: str, face: Face) -> None:
        await self._request(_CARDS, {"outTrackId": posted_as, "cardData": _variables(face), **_BY_KEY}, "PUT")

    async def listen(self, take: Take) -> None:
        opened = await self._ticket()
        url = httpx2.URL(opened["endpoint"]).copy_merge_params({"ticket": opened["ticket"]})
        async with connect(str(url), proxy=None if url.host in LOOPBACK else True, logger=_socket_log) as socket:
            async for text in socket:
                frame = json.loads(text)
                if (topic := frame["headers"]["topic"]) == "disconnect":
                    return
                if topic == _TOPIC:
                    self._answers.add(task := asyncio.create_task(self._answer(socket, frame, take)))
                    task.add_done_callback(self._answers.discard)
                else:  # a ping wants its own data back
                    await socket.send(_reply(frame, frame["data"]))

    async def _answer(self, socket: ClientConnection, frame: dict[str, Any], take: Take) -> None:
        """The person is told in the answer if the run is quick, and else by an update that only they see."""
        event = json.loads(frame["data"])
        given = json.loads(event["content"])["cardPrivateData"].get("params", {})
        is_outsider = event.get("corpId") != self._settings.dingtalk_corp_id
        value = str(given.get("value")) if given.get("answer") in ("yes", "no") else ""  # a template can be edited
        why = str(given.get("reason") or "")
        click = Click(event["userId"], is_outsider, event["outTrackId"], value, given.get("answer") == "yes", why)
        taking = asyncio.ensure_future(take(click))
        is_told = bool((await asyncio.wait([taking], timeout=ANSWER_SECONDS))[0])
        response = {"userPrivateData": _private(taking.result() if is_told else "…"), **_BY_KEY}
        with contextlib.suppress(ConnectionClosed):
            await socket.send(_reply(frame, dumps({"response": response})))
            if is_told:
                return
        private = {"privateData": {click.member: _private(await taking)}, "userIdType": 1}
        try:
            await self._request(_CARDS, {"outTrackId": click.posted_as, **private, **_BY_KEY}, "PUT")
        except (ToolError, OutcomeUnknown) as error:
            _log.warning("Someone who clicked in DingTalk was not told what came of it: %s", error)

    def _instance(self, face: Face) -> dict[str, Any]:
        card = {"cardTemplateId": self._settings.dingtalk_template_id, "outTrackId": uuid.uuid4().hex}
        return {**card, "callbackType": "STREAM", "userIdType": 1, "cardData": _variables(face)}

    async def _ticket(self) -> dict[str, Any]:
        app = {"clientId": self._settings.dingtalk_client_id, "clientSecret": self._settings.dingtalk_client_secret}
        topics = [{"type": "CALLBACK", "topic": _TOPIC}]
        return await self._send("/v1.0/gateway/connections/open", {**app, "subscriptions": topics})

    async def _request(self, path: str, body: dict[str, Any], method: str = "POST") -> dict[str, Any]:
        if time.monotonic() >= self._token_until:
            app = {"appKey": self._settings.dingtalk_client_id, "appSecret": self._settings.dingtalk_client_secret}
            issued = await self._send("/v1.0/oauth2/accessToken", app)
            self._token, self._token_until = issued["accessToken"], time.monotonic() + issued["expireIn"] / 2
        return await self._send(path, body, method, {"x-acs-dingtalk-access-token": self._token})

    async def _send(
        self, path: str, body: dict[str, Any], method: str = "POST", headers: dict[str, str] | None = None
    ) -> dict[str, Any]:
        url, post = self._settings.dingtalk_url.rstrip("/") + path, dumps(body).encode()
        status, reply = await exchange("DingTalk", url, {}, timeout=10, post=post, headers=headers, method=method)
        code = str(reply.get("code", ""))
        if status == 429 or "QpsLimit" in code:
            raise ToolError("DingTalk asks for a pause.", retry_after=_THROTTLED_SECONDS)
        if status >= 500 or (status == 200 and not reply):
            raise OutcomeUnknown(f"DingTalk's reply (HTTP {status}) does not say what it did.")
        if status != 200 or reply.get("success") is False:
            said = quoted(f"{code} {reply.get('message', '')}", self._settings.dingtalk_client_secret, self._token)
            self._token_until = 0  # it may have been revoked
            raise ToolError(f"DingTalk refused (HTTP {status}): {said}")
        return reply


def _reply(frame: dict[str, Any], data: str) -> str:
    headers = {"messageId": frame["headers"]["messageId"], "contentType": "application/json"}
    return dumps({"code": 200, "headers": headers, "message": "OK", "data": data})


def _private(said: str) -> dict[str, Any]:
    return {"cardParamMap": {"reply": clip(said, _PART_BYTES // 4)}}


def _variables(face: Face) -> dict[str, Any]:
    """All of them every time, since an update keeps those that it does not name."""
    rest, parts = "\n".join([*face.lines, "", *face.status]).strip().encode(), {}
    for number in range(1, PARTS + 1):
        parts[f"text{number}"] = part = rest[:_PART_BYTES].decode(errors="ignore")
        rest = rest[len(part.encode()) :]
    if rest:
        raise DoesNotFit
    label, url = face.links[0] if face.links else ("", "")
    texts = {"title": clip(face.title, 150), "yes": face.yes, "no": face.no, "why": face.why, "value": face.value}
    flags = {"is_open": dumps(bool(face.yes)), "asks_why": dumps(bool(face.why))}
    return {"cardParamMap": {**texts, **parts, **flags, "link": label, "url": url}}
