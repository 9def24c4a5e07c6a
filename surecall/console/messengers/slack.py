"""Cards in Slack, through its SDK and Socket Mode."""

import asyncio
import json
import logging
from typing import Any

from pydantic import Field, field_validator
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.http_retry.builtin_handlers import RateLimitErrorRetryHandler
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from surecall._utils.retry_after import retry_after
from surecall._utils.settings import Variables
from surecall._utils.text import clip
from surecall.console import settings
from surecall.console.messengers.messenger import Click, DoesNotFit, Face, Take
from surecall.protocol.errors import OutcomeUnknown, ToolError
from surecall.store.followers import DIRECT

_SECTION_BYTES = 3000
_CARD_BYTES = 12_000
_TOO_LARGE = ("invalid_blocks", "msg_too_long", "msg_blocks_too_long")
_ADVICE = {
    **dict.fromkeys(("not_in_channel", "channel_not_found"), " Invite the app to the channel."),
    **dict.fromkeys(("invalid_auth", "not_allowed_token_type"), " Check SURECALL_SLACK_BOT_TOKEN and _APP_TOKEN."),
}

_log = logging.getLogger(__name__)


class _Settings(Variables):
    slack_bot_token: str = Field(repr=False)
    slack_app_token: str = Field(repr=False)  # with the scope connections:write
    slack_url: str = WebClient.BASE_URL

    @field_validator("slack_app_token")
    @classmethod
    def _is_an_app_s(cls, token: str) -> str:
        if not token.startswith("xapp-"):
            raise ValueError("give the app-level token, which starts with xapp-")
        return token


class Service:
    pace = 1.2  # Slack takes 50 updates a minute, and a post a second in each channel

    def __init__(self) -> None:
        self._settings = settings.read(_Settings)
        self._web = self._client()  # it does not send again by itself, since that could post twice

    def _client(self, *retries: Any) -> WebClient:
        token, url = self._settings.slack_bot_token, self._settings.slack_url
        return WebClient(token, url, timeout=10, retry_handlers=list(retries))

    async def check(self) -> str:
        me = await _call(self._web.auth_test)
        if "chat:write" not in _headers(me).get("x-oauth-scopes", "").replace(" ", "").split(","):
            raise ToolError("The Slack app lacks the scope chat:write. Make it from `surecall manifest slack`.")
        await _call(self._web.apps_connections_open, app_token=self._settings.slack_app_token)
        return f"{me['user']} in the workspace {me['team']}"

    async def post(self, place: str, face: Face) -> str:
        quiet = {"unfurl_links": False, "unfurl_media": False}
        posted = await _call(self._web.chat_postMessage, channel=place.removeprefix(DIRECT), **_message(face), **quiet)
        return f"{posted['channel']} {posted['ts']}"

    async def update(self, posted_as: str, face: Face) -> None:
        channel, ts = posted_as.split()
        await _call(self._web.chat_update, channel=channel, ts=ts, **_message(face))

    async def listen(self, take: Take) -> None:
        """The SDK has threads of its own, in which it acknowledges and also reconnects."""
        team, loop = (await _call(self._web.auth_test))["team_id"], asyncio.get_running_loop()
        web = self._client(RateLimitErrorRetryHandler(max_retry_count=2))

        def receive(socket: BaseSocketModeClient, request: SocketModeRequest) -> None:
            socket.send_socket_mode_response({"envelope_id": request.envelope_id})
            try:
                if request.type == "interactive" and (click := _click(web, team, request.payload)):
                    asyncio.run_coroutine_threadsafe(tell(click), loop)
            except (SlackClientError, OSError) as error:
                _log.warning("Slack did not open the form for a reason: %s", type(error).__name__)

        async def tell(click: Click) -> None:
            said, channel = await take(click), click.posted_as.split()[0]
            try:
                message = {"text": _escaped(said), "blocks": [_section(clip(said, 1000))]}
                await _call(web.chat_postEphemeral, channel=channel, user=click.member, **message)
            except (ToolError, OutcomeUnknown) as error:
                _log.warning("Someone who clicked in Slack was not told what came of it: %s", error)

        socket = SocketModeClient(self._settings.slack_app_token, web_client=web)
        socket.socket_mode_request_listeners.append(receive)
        try:
            await _call(socket.connect)
            await asyncio.Event().wait()
        finally:
            await asyncio.to_thread(socket.close)


async def _call(method: Any, **arguments: Any) -> Any:
    try:
        return await asyncio.to_thread(method, **arguments)
    except SlackApiError as error:
        status = error.response.status_code
        code = error.response.data.get("error") if isinstance(error.response.data, dict) else None
        if status == 429:
            raise ToolError(
                "Slack asks for a pause.", retry_after=retry_after(_headers(error.response)) or 60
            ) from None
        if code in _TOO_LARGE:
            raise DoesNotFit from None
        if status >= 500:
            raise OutcomeUnknown(f"Slack failed (HTTP {status}).") from None
        raise ToolError(f"Slack refused ({clip(str(code), 100)}).{_ADVICE.get(str(code), '')}") from None
    except (SlackClientError, OSError) as error:
        raise OutcomeUnknown(f"Slack gave no reply ({type(error).__name__}).") from None


def _headers(response: Any) -> dict[str, str]:
    return {name.lower(): value for name, value in response.headers.items()}


def _click(web: WebClient, team: str, payload: dict[str, Any]) -> Click | None:
    """A rejection first opens a form for its reason, and becomes a click when that is sent."""
    user = payload["user"]
    is_outsider = user.get("team_id") != team or (payload.get("team") or {}).get("id") != team
    if payload["type"] == "view_submission":
        posted_as, value = json.loads(payload["view"]["private_metadata"])
        why = payload["view"]["state"]["values"]["reason"]["reason"]["value"]
        return Click(user["id"], is_outsider, posted_as, value, is_yes=False, reason=why or "")
    action = payload["actions"][0] if payload["type"] == "block_actions" else {}
    if action.get("action_id") not in ("yes", "no"):  # a link
        return None
    posted_as = "{channel_id} {message_ts}".format_map(payload["container"])
    value, _, question = action["value"].partition(" ")
    if not question or is_outsider:
        return Click(user["id"], is_outsider, posted_as, value, is_yes=action["action_id"] == "yes")
    label, box = _plain(action["text"]["text"].rstrip("…")), {"type": "plain_text_input", "max_length": 1000}
    asked = {
        "type": "input",
        "block_id": "reason",
        "label": _plain(question),
        "element": {**box, "action_id": "reason"},
    }
    form = {"type": "modal", "title": label, "submit": label, "blocks": [asked]}
    web.views_open(trigger_id=payload["trigger_id"], view={**form, "private_metadata": json.dumps([posted_as, value])})
    return None


def _message(face: Face) -> dict[str, Any]:
    sizes = [len(line.encode()) + 1 for line in (*face.lines, *face.status)]
    if sum(sizes) > _CARD_BYTES or max(sizes, default=0) > _SECTION_BYTES:
        raise DoesNotFit
    buttons = [_button(label, f"link-{place}", url=url) for place, (label, url) in enumerate(face.links)]
    if face.yes:
        no = _button(face.no + "…" * bool(face.why), "no", value=f"{face.value} {face.why}".strip(), style="danger")
        buttons = [_button(face.yes, "yes", value=face.value, style="primary"), no, *buttons]
    header = {"type": "header", "text": _plain(clip(face.title, 150))}
    blocks = [header, *_sections(face.lines), {"type": "divider"}, *_sections(face.status)]
    return {
        "text": _escaped(face.title),
        "parse": "none",
        "blocks": [*blocks, {"type": "actions", "elements": buttons}],
    }


def _sections(lines: list[str]) -> list[dict[str, Any]]:
    texts: list[str] = []
    for line in lines:
        if texts and len(f"{texts[-1]}\n{line}".encode()) <= _SECTION_BYTES:
            texts[-1] += f"\n{line}"
        else:
            texts.append(line)
    return [_section(text) for text in texts]


def _section(text: str) -> dict[str, Any]:
    return {"type": "section", "text": _plain(text)}


def _button(label: str, action_id: str, **fields: str) -> dict[str, Any]:
    return {"type": "button", "text": _plain(label), "action_id": action_id, **fields}


def _plain(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}


def _escaped(text: str) -> str:
    """For a notification's text, in which Slack reads its own markup."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
