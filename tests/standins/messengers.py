"""Slack and DingTalk on loopback, with their HTTP and WebSocket protocols. They refuse what the services refuse.

A breach that a service would not answer, such as a late acknowledgement, is listed in `breaches`.
"""

import asyncio
import contextlib
import copy
import json
import random
import re
import secrets
import time
from dataclasses import dataclass, field
from importlib.resources import files
from urllib.parse import parse_qs, urlsplit

import yaml
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from websockets.asyncio.server import serve

from tests.standins.asgi import served
from tests.support import eventually

LOST = "do it, and answer 502"
THROTTLED = "answer that there are too many requests"


def shipped(name):
    return yaml.safe_load(files("surecall.console.messengers").joinpath(f"{name}.yaml").read_text("utf-8"))


@dataclass
class Card:
    id: str
    place: str
    content: object = None
    text: str = ""
    buttons: list = field(default_factory=list)  # the labels of those that decide
    links: list = field(default_factory=list)


class StandIn:
    """Each request that sends a card takes the next of `faults`, if there is one."""

    def __init__(self):
        self.cards, self.sent_at, self.faults, self.breaches, self.sockets = [], [], [], [], []
        self.places, self.app, self._tickets, self._answers, self._private = {"C1", "C2"}, FastAPI(), set(), {}, {}

    @contextlib.asynccontextmanager
    async def listening(self):
        """Gives the settings that point to it."""
        async with served(self.app) as port, serve(self._connected, "127.0.0.1", 0, ping_interval=None) as server:
            self._endpoint = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/connect"
            yield self._settings(f"http://127.0.0.1:{port}")

    def _ticket(self):
        self._tickets.add(ticket := secrets.token_hex())
        return ticket

    async def _connected(self, socket):
        self._tickets.remove(parse_qs(urlsplit(socket.request.path).query)["ticket"][0])
        await self._greet(socket)
        self.sockets.append(socket)
        try:
            async for text in socket:
                answer = json.loads(text)
                self._answers[self._id_of(answer)] = answer
        finally:
            self.sockets.remove(socket)

    async def _push(self, id, frame, seconds):
        """To one connection, at random."""
        self._answers.pop(id, None)
        socket, began = random.choice(await eventually(lambda: self.sockets)), time.monotonic()
        await socket.send(json.dumps(frame))
        answer = await eventually(lambda: self._answers.get(id))
        self.breaches += ["a late acknowledgement"] * (time.monotonic() - began > seconds)
        return answer

    async def drop_connections(self):
        for socket in list(await eventually(lambda: self.sockets)):
            socket.transport.abort()
            await socket.wait_closed()

    async def card(self, words="", number=0):
        """That card, once it says these words."""
        found = await eventually(lambda: len(self.cards) > number and self.cards[number])
        try:
            await eventually(lambda: words in found.text)
        except AssertionError:
            raise AssertionError(f"{words!r} is not in {found.text!r}") from None
        return copy.deepcopy(found)

    async def _told(self, member):
        return (await eventually(lambda: self._private.get(member))).pop(0)


class Slack(StandIn):
    name, TEAM = "slack", "T1"

    def __init__(self):
        super().__init__()
        self.scopes, self._triggers, self._forms = shipped("slack")["oauth_config"]["scopes"]["bot"], {}, {}
        self.app.post("/api/{method}")(self._call)

    def _settings(self, url):
        tokens = {"SURECALL_SLACK_BOT_TOKEN": "xoxb-bot", "SURECALL_SLACK_APP_TOKEN": "xapp-app"}
        return {**tokens, "SURECALL_SLACK_URL": f"{url}/api/"}

    async def _call(self, method, request: Request):
        is_json = "json" in request.headers.get("content-type", "")
        given = await request.json() if is_json else dict(await request.form())
        token = "xapp-app" if method == "apps.connections.open" else "xoxb-bot"
        if request.headers.get("authorization") != f"Bearer {token}":
            return {"ok": False, "error": "invalid_auth"}
        sends = method in ("chat.postMessage", "chat.update")
        self.sent_at += [time.monotonic()] * sends
        if (fault := self.faults.pop(0) if sends and self.faults else None) is THROTTLED:
            return JSONResponse({"ok": False, "error": "ratelimited"}, 429, {"Retry-After": "2"})
        try:
            reply = {"ok": True, **getattr(self, "_" + method.replace(".", "_"))(given)}
        except AssertionError as error:
            reply = {"ok": False, "error": str(error).split()[0]}
        return JSONResponse(reply, 502 if fault is LOST else 200, {"X-OAuth-Scopes": ",".join(self.scopes)})

    def _auth_test(self, given):
        return {"team_id": self.TEAM, "team": "Shop", "user": "surecall"}

    def _apps_connections_open(self, given):
        return {"url": f"{self._endpoint}?ticket={self._ticket()}"}

    def _chat_postMessage(self, given):
        assert given["channel"] in self.places or given["channel"].startswith("U"), "not_in_channel"
        card = self._drawn(Card(f"{time.time():.6f}", re.sub("^U", "D", given["channel"])), given)
        self.cards.append(card)
        return {"channel": card.place, "ts": card.id}

    def _chat_update(self, given):
        found = [each for each in self.cards if (each.place, each.id) == (given["channel"], given["ts"])]
        assert found, "message_not_found"
        self._drawn(found[0], given)
        return {}

    def _chat_postEphemeral(self, given):
        self._private.setdefault(given["user"], []).append(self._drawn(Card("", ""), given).text)
        return {}

    def _views_open(self, given):
        assert time.monotonic() - self._triggers.pop(given["trigger_id"], 0) < 3, "expired_trigger_id"
        assert all(0 < len(given["view"][part]["text"]) <= 24 for part in ("title", "submit")), "invalid_arguments"
        self._forms[given["trigger_id"]] = given["view"]
        return {}

    def _drawn(self, card, message):
        blocks = message["blocks"]
        texts = [(each["text"], {"header": 150, "section": 3000}[each["type"]]) for each in blocks if "text" in each]
        buttons = [button for each in blocks for button in each.get("elements", ())]
        texts_and_labels = [*texts, *((each["text"], 75) for each in buttons)]
        assert all(0 < len(text["text"]) <= most for text, most in texts_and_labels), "invalid_blocks"
        assert len(blocks) <= 50 and len({each["action_id"] for each in buttons}) == len(buttons), "invalid_blocks"
        assert all(len(each.get("value", "")) <= 2000 for each in buttons), "invalid_blocks"
        assert sum(len(text["text"]) for text, _ in texts) <= 13_000, "msg_blocks_too_long"
        is_markup = "<" in message["text"] or any(text["type"] != "plain_text" for text, _ in texts)
        self.breaches += ["text that Slack reads as markup"] * is_markup
        card.content, card.text = buttons, "\n".join(text["text"] for text, _ in texts)
        card.buttons = [each["text"]["text"].rstrip("…") for each in buttons if "value" in each]
        card.links = [each["url"] for each in buttons if "url" in each]
        return card

    async def _greet(self, socket):
        await socket.send(json.dumps({"type": "hello", "num_connections": len(self.sockets) + 1}))

    def _id_of(self, answer):
        return answer["envelope_id"]

    async def ask_to_reconnect(self):
        socket = (await eventually(lambda: self.sockets))[0]
        await socket.send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))
        await eventually(lambda: set(self.sockets) - {socket} and socket not in self.sockets)

    async def _interact(self, payload):
        id = secrets.token_hex()
        await self._push(id, {"type": "interactive", "envelope_id": id, "payload": payload}, 3)

    async def press(self, card, member, button, reason="", is_outsider=False):
        """On the card as it was given. Returns what the member is told in private."""
        who = {"user": {"id": member, "team_id": "T2" if is_outsider else self.TEAM}, "team": {"id": self.TEAM}}
        self._triggers[trigger := secrets.token_hex()] = time.monotonic()
        action = next(each for each in card.content if each["text"]["text"].rstrip("…") == button)
        where = {"container": {"channel_id": card.place, "message_ts": card.id}, "trigger_id": trigger}
        await self._interact({"type": "block_actions", **who, **where, "actions": [action]})
        if action["text"]["text"].endswith("…") and not is_outsider:
            form = await eventually(lambda: self._forms.get(trigger))
            (box,) = form["blocks"]
            typed = {box["block_id"]: {box["element"]["action_id"]: {"type": "plain_text_input", "value": reason}}}
            await self._interact({"type": "view_submission", **who, "view": {**form, "state": {"values": typed}}})
        return await self._told(member)


class DingTalk(StandIn):
    """It draws each card from the template that Surecall ships, and its buttons send what the template says."""

    name, TOPIC = "dingtalk", "/v1.0/card/instances/callback"

    def __init__(self):
        super().__init__()
        self.template, self.tokens, self._instances = shipped("dingtalk"), set(), {}
        self.app.api_route("/v1.0/{path:path}", methods=["POST", "PUT"])(self._call)

    def _settings(self, url):
        given = {"CLIENT_ID": "ding1", "CLIENT_SECRET": "app-secret", "CORP_ID": "corp1", "TEMPLATE_ID": "t.schema"}
        return {f"SURECALL_DINGTALK_{name}": value for name, value in {**given, "URL": url}.items()}

    async def _call(self, path, request: Request):
        given, fault = await request.json(), None
        try:
            if path.startswith("card/"):
                assert request.headers.get("x-acs-dingtalk-access-token") in self.tokens, "InvalidAuthentication"
                self.sent_at += [time.monotonic()] * ("cardData" in given)
                if (fault := self.faults.pop(0) if self.faults else None) is THROTTLED:
                    return JSONResponse({"code": "Forbidden.AccessDenied.QpsLimitForApi"}, 403)
            reply = getattr(self, f"_{request.method}_{path.rpartition('/')[2]}")(given)
        except AssertionError as error:
            return JSONResponse({"code": str(error).split()[0], "message": "refused"}, 400)
        return JSONResponse(reply, 502 if fault is LOST else 200)

    def _POST_accessToken(self, given):
        assert given == {"appKey": "ding1", "appSecret": "app-secret"}, "invalidClientIdOrSecret"
        self.tokens.add(token := secrets.token_hex())
        return {"accessToken": token, "expireIn": 7200}

    def _POST_open(self, given):
        assert (given["clientId"], given["clientSecret"]) == ("ding1", "app-secret"), "authFailed"
        assert given["subscriptions"] == [{"type": "CALLBACK", "topic": self.TOPIC}], "invalidSubscription"
        return {"endpoint": self._endpoint, "ticket": self._ticket()}

    def _POST_instances(self, given):
        assert (given["cardTemplateId"], given["callbackType"]) == ("t.schema", "STREAM"), "param.templateNotExist"
        assert given["outTrackId"] not in self._instances, "param.outTrackIdExists"
        self._instances[given["outTrackId"]] = self._drawn(Card(given["outTrackId"], "", {}), given["cardData"])
        return {"success": True, "result": given["outTrackId"]}

    def _POST_createAndDeliver(self, given):
        kind, place = re.fullmatch(r"dtv1\.card//IM_(GROUP|ROBOT)\.(.+)", given["openSpaceId"]).groups()
        wanted = {"robotCode": "ding1"} if kind == "GROUP" else {"spaceType": "IM_ROBOT"}
        assert given[f"im{kind.title()}OpenDeliverModel"] == wanted, "param.deliverModel"
        assert given[f"im{kind.title()}OpenSpaceModel"]["supportForward"] is False, "param.spaceModel"
        self._POST_instances(given)
        card, is_delivered = self._instances[given["outTrackId"]], kind == "ROBOT" or place in self.places
        card.place = re.sub("^U", "D", place)
        self.cards += [card] * is_delivered
        delivery = {"success": is_delivered, "errorMsg": "" if is_delivered else "not_in_channel"}
        return {"success": True, "result": {"outTrackId": card.id, "deliverResults": [delivery]}}

    def _PUT_instances(self, given):
        assert given["outTrackId"] in self._instances, "param.cardNotExist"
        self._drawn(self._instances[given["outTrackId"]], given.get("cardData", {"cardParamMap": {}}))
        for member, data in given.get("privateData", {}).items():
            self._private.setdefault(member, []).append(data["cardParamMap"]["reply"])
        return {"success": True, "result": True}

    def _drawn(self, card, data):
        given, known = data["cardParamMap"], {each["name"] for each in self.template["variableList"]}
        assert all(isinstance(value, str) and len(value.encode()) <= 1024 for value in given.values()), "param.value"
        self.breaches += [f"the template has no variable {name}" for name in given.keys() - known]
        card.content |= given
        parts = self.template["schema"]["componentsTree"][0]["children"]
        card.text = "\n".join(
            self._filled(card, each["props"]) for each in parts if each["componentName"] == "BaseText"
        )
        card.buttons = [self._filled(card, each) for each in self._buttons(card) if each["actionType"] == "request"]
        card.links = [card.content[each["url"]["variable"]] for each in self._buttons(card) if "url" in each]
        return card

    def _filled(self, card, part):
        return re.sub(r"\$\{(\w+)}", lambda name: card.content.get(name[1], ""), part["text"]["content"])

    def _buttons(self, card):
        for button in self.template["schema"]["componentsTree"][0]["children"][-1]["props"]["buttons"]["list"]:
            conditions = button["visible"]["condition"]["conditions"] if "visible" in button else ()
            if all(card.content[each["variable"]] == "true" for each in conditions):
                yield button

    async def _greet(self, socket):
        await socket.send(json.dumps(self._frame("SYSTEM", "ping", {"opaque": "123"})))
        self.breaches += ["a wrong pong"] * (json.loads(json.loads(await socket.recv())["data"]) != {"opaque": "123"})

    def _frame(self, kind, topic, data):
        return {"type": kind, "headers": {"topic": topic, "messageId": secrets.token_hex()}, "data": json.dumps(data)}

    def _id_of(self, answer):
        return answer["headers"]["messageId"]

    async def ask_to_reconnect(self):
        socket = (await eventually(lambda: self.sockets))[0]
        await socket.send(json.dumps(self._frame("SYSTEM", "disconnect", {"reason": "connection is expired"})))
        await asyncio.wait_for(socket.wait_closed(), 10)
        await eventually(lambda: socket not in self.sockets)

    async def press(self, card, member, button, reason="", is_outsider=False):
        pressed = next(each for each in self._buttons(card) if self._filled(card, each) == button)
        variables = {**card.content, "reason": reason}
        params = {each["name"]: each.get("value") or variables[each["variable"]] for each in pressed["params"]}
        who = {"userId": member, "corpId": "corp2" if is_outsider else "corp1", "outTrackId": card.id}
        frame = self._frame(
            "CALLBACK", self.TOPIC, {**who, "content": json.dumps({"cardPrivateData": {"params": params}})}
        )
        answer = await self._push(self._id_of(frame), frame, 2)
        said = json.loads(answer["data"])["response"]["userPrivateData"]["cardParamMap"]["reply"]
        return await self._told(member) if said == "…" else said
