"""`Slack`: Socket Mode, and the Web API through slack_sdk.

The socket is read here and not by the SDK's client, which reconnects by itself and hides why. Slack keeps no backlog
for an app that is away, so each new connection reads what it has missed from the conversations' histories.
"""

import html
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse
from yarl import URL

from infinity_daemon.features.channels.service import (
    DOWNLOAD_SECONDS,
    Button,
    Door,
    File,
    Place,
    Posted,
    ReadVariable,
    Refused,
    Span,
    Trouble,
    Update,
    as_trouble,
    read_download,
    token_from,
)
from infinity_daemon.features.channels.settings import SlackSettings
from infinity_daemon.features.channels.slack_backlog import Backlog
from infinity_daemon.net.proxies import proxy_for

PING_SECONDS = 30
WORKING_SIGN = "eyes"
TOKEN_ERRORS = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive")
PLACE_ERRORS = ("channel_not_found", "not_in_channel", "is_archived", "messages_tab_disabled", "restricted_action")
PASSING_ERRORS = ("internal_error", "fatal_error", "service_unavailable", "request_timeout")
MESSAGE_SUBTYPES = (None, "file_share", "thread_broadcast")
"""The kinds of message that a person has written. Edits, joins and the like are others."""


class Slack:
    title = "Slack"
    command_prefix = "!"
    """Slack keeps what starts with a slash for itself."""
    longest_message = 3000

    def __init__(self, settings: SlackSettings, read_variable: ReadVariable, http: aiohttp.ClientSession) -> None:
        self._settings = settings
        self._read_variable = read_variable
        self._http = http
        self._bot_user = ""
        self._marked: set[str] = set()
        """The updates that have the sign that the agent is working."""

    async def _call(self, method: str, *, as_app: bool = False, **fields: Any) -> dict[str, Any]:
        settings = self._settings
        variable = settings.app_token_env if as_app else settings.bot_token_env
        token = token_from(self._read_variable, variable)
        # With no retries of its own, which could post a message twice.
        client = AsyncWebClient(token, settings.base_url, session=self._http, retry_handlers=[])
        client.proxy = proxy_for(settings.base_url)
        try:
            with as_trouble():
                if method.startswith("chat."):
                    response = await client.api_call(method, json=fields)
                else:  # The methods that only read take no JSON.
                    response = await client.api_call(method, params=fields)
        except SlackApiError as error:
            raise _error_for(error.response, variable) from None
        assert isinstance(response.data, dict)
        return response.data

    async def identity(self) -> str:
        await self._call("apps.connections.open", as_app=True)
        return f"@{(await self._call('auth.test'))['user']}"

    # Receiving

    async def receive(self, door: Door) -> None:
        self._bot_user = (await self._call("auth.test"))["user_id"]
        backlog = Backlog(self._call, await door.heard_until())
        # Most of it is read before connecting: Slack waits only three seconds for an envelope to be confirmed.
        await self._catch_up(backlog, door)
        url = (await self._call("apps.connections.open", as_app=True))["url"]
        with as_trouble():
            async with self._http.ws_connect(url, heartbeat=PING_SECONDS, proxy=proxy_for(url)) as socket:
                async for envelope in _envelopes(socket):
                    if envelope.get("type") == "hello":
                        door.works()
                        await self._catch_up(backlog, door)
                        await _check_alone(envelope, door)
                    elif envelope.get("type") == "disconnect":
                        _check_routine(envelope)
                        return
                    elif "envelope_id" in envelope:
                        if update := self._read_envelope(envelope):
                            await door.take(update)
                        await socket.send_json({"envelope_id": envelope["envelope_id"]})
        raise Trouble("Its connection broke, and is made again.")

    async def _catch_up(self, backlog: Backlog, door: Door) -> None:
        started = time.time()
        try:
            messages = await backlog.read(started)
        except Trouble as trouble:
            if not trouble.needs_user:
                raise
            await door.report(trouble)  # As for a scope that is missing. New messages can still be heard.
            return
        for message in messages:
            if update := self._read_message(message):
                await door.take(update)
        await door.caught_up(started)

    def _read_envelope(self, envelope: dict[str, Any]) -> Update | None:
        with suppress(LookupError, TypeError, ValueError):
            payload = envelope["payload"]
            if envelope["type"] == "events_api":
                return self._read_message(payload["event"])
            if payload["type"] == "block_actions":
                return _read_press(payload)
        return None

    def _read_message(self, message: dict[str, Any]) -> Update | None:
        """Return a direct message or a mention. In a channel, each mention that is in no thread begins one."""
        if "bot_id" in message or message.get("subtype") not in MESSAGE_SUBTYPES or "user" not in message:
            return None
        mention = f"<@{self._bot_user}>"
        text = message.get("text", "")
        is_direct = message.get("channel_type") == "im"
        if message["user"] == self._bot_user or not (is_direct or mention in text):
            return None
        thread = message.get("thread_ts", "")
        if thread == message["ts"]:  # A history says so of a message that has had replies since.
            thread = ""
        return Update(
            id=f"{message['channel']}-{message['ts']}",
            user=message["user"],
            place=Place(chat=message["channel"], thread=thread or ("" if is_direct else message["ts"])),
            message=message["ts"],
            text=_as_typed(text.replace(mention, "")).strip(),
            files=tuple(map(_read_file, message.get("files", ()))),
            reply_to=thread or None,
            sent_at=float(message["ts"]),
        )

    # Sending

    async def send(self, place: Place, spans: Sequence[Span], buttons: Sequence[Button]) -> Posted:
        fields = _content_of(spans, buttons) | {"unfurl_links": False, "unfurl_media": False, "mrkdwn": False}
        if place.thread:
            fields["thread_ts"] = place.thread
        answer = await self._call("chat.postMessage", channel=place.chat, **fields)
        return Posted(chat=answer["channel"], message=answer["ts"])

    async def replace(self, posted: Posted, spans: Sequence[Span]) -> None:
        await self._call("chat.update", channel=posted.chat, ts=posted.message, **_content_of(spans, ()))

    async def confirm_press(self, update: Update, text: str) -> None:
        return  # Its envelope has been confirmed, which is all that Slack wants.

    async def show_working(self, update: Update, is_working: bool) -> None:
        if is_working == (update.id in self._marked):
            return
        self._marked ^= {update.id}
        method = "reactions.add" if is_working else "reactions.remove"
        await self._call(method, channel=update.place.chat, timestamp=update.message, name=WORKING_SIGN)

    async def download(self, file: File) -> bytes:
        url = URL(file.reference)
        is_slacks = url.scheme == "https" and f".{url.host}".endswith(".slack.com")
        if not is_slacks and not (url.absolute and url.origin() == URL(self._settings.base_url).origin()):
            raise Refused(f"{file.name} is not stored in Slack. Upload the file itself.")  # The token stays with Slack.
        with as_trouble():
            async with self._http.get(
                url,
                headers={"Authorization": f"Bearer {token_from(self._read_variable, self._settings.bot_token_env)}"},
                timeout=aiohttp.ClientTimeout(DOWNLOAD_SECONDS),
                proxy=proxy_for(file.reference),
                allow_redirects=False,
            ) as response:
                return await read_download(response, file)


async def _envelopes(socket: aiohttp.ClientWebSocketResponse[bool]) -> AsyncIterator[dict[str, Any]]:
    async for frame in socket:
        if frame.type == aiohttp.WSMsgType.TEXT:
            yield frame.json()


def _check_routine(disconnect: dict[str, Any]) -> None:
    """Raise Trouble unless Slack only wants the connection renewed, as it does every few hours."""
    reason = str(disconnect.get("reason"))[:100]
    if reason not in ("warning", "refresh_requested"):
        cure = "See that Socket Mode is on, and that no other program uses this app."
        raise Trouble(f"It has closed the connection ({reason}). {cure}", needs_user=True)


async def _check_alone(hello: dict[str, Any], door: Door) -> None:
    # Our own last connection may still be counted.
    if hello.get("num_connections", 1) > 2:
        cause = "Other programs are connected as this app, and get some of its messages."
        await door.report(Trouble(f"{cause} Stop them, or make another app.", needs_user=True))


def _error_for(response: object, variable: str) -> Trouble | Refused:
    if not isinstance(response, AsyncSlackResponse):
        return Trouble("Its answer could not be read, and it is tried again.")
    if response.status_code == 429:
        return Trouble("It has asked us to slow down.", wait_seconds=float(response.headers.get("Retry-After", 0)))
    data = response.data if isinstance(response.data, dict) else {}
    code = str(data.get("error", ""))[:100]
    if code in TOKEN_ERRORS or code == "not_allowed_token_type":
        cure = "Copy it from the app's settings into environment.toml."
        return Trouble(f"The token in {variable} is wrong or revoked ({code}). {cure}", needs_user=True)
    if code == "missing_scope":
        needed = str(data.get("needed", ""))[:100]
        return Trouble(f"The app lacks the scope {needed}. Add it, and install the app again.", needs_user=True)
    if code in PLACE_ERRORS:
        return Trouble(
            f"The bot cannot use that conversation ({code}). Invite it, or turn on its Messages tab.", needs_user=True
        )
    if not code or code in PASSING_ERRORS or response.status_code >= 500:
        return Trouble(f"It answered with status {response.status_code}, and is tried again.")
    return Refused(f"Slack said: {code}")


def _read_press(payload: dict[str, Any]) -> Update:
    (action,) = payload["actions"]
    message = payload["message"]
    return Update(
        id=f"{payload['user']['id']}-{action['action_ts']}",
        user=payload["user"]["id"],
        place=Place(chat=payload["channel"]["id"], thread=message.get("thread_ts", "")),
        message=message["ts"],
        button=action["value"],
    )


def _read_file(fields: dict[str, Any]) -> File:
    return File(
        reference=fields.get("url_private_download") or fields.get("url_private", ""),
        name=fields.get("name") or "file",
        media_type=fields.get("mimetype", ""),
        size=fields.get("size", 0),
    )


def _as_typed(text: str) -> str:
    """Undo what Slack makes of addresses and of three characters."""

    def address_of(link: re.Match[str]) -> str:
        address, label = link.groups(default="")
        return label if label and address.removesuffix(label) in ("http://", "mailto:") else address

    text = re.sub(r"<((?:https?://|mailto:)[^|<>]*)(?:\|([^<>]*))?>", address_of, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _content_of(spans: Sequence[Span], buttons: Sequence[Button]) -> dict[str, Any]:
    """Return a message as rich text, whose elements are never read as markup, and so can mention nobody."""
    sections = []
    for is_block, group in groupby(spans, lambda span: "block" in span.styles):
        elements = [element for span in group for element in _elements_of(span)]
        sections.append({"type": "rich_text_preformatted" if is_block else "rich_text_section", "elements": elements})
    blocks: list[dict[str, Any]] = [{"type": "rich_text", "elements": sections}]
    if buttons:
        blocks.append({"type": "actions", "elements": list(map(_button, buttons))})
    # This is what a notification shows. It is read as markup, so it is escaped.
    summary = html.escape("".join(span.text for span in spans)[:300], quote=False)
    return {"text": summary, "blocks": blocks, "parse": "none"}


def _elements_of(span: Span) -> list[dict[str, Any]]:
    if "block" in span.styles:
        return [{"type": "text", "text": span.text}]
    style = {"style": dict.fromkeys(sorted(span.styles), True)} if span.styles else {}
    # An address can be pressed only as an element of its own. Every second part is one.
    parts = re.split(r"(https?://[^\s<>()]*[^\s<>().,;:!?'\"])", span.text)
    return [
        ({"type": "link", "url": part} if index % 2 else {"type": "text", "text": part}) | style
        for index, part in enumerate(parts)
        if part
    ]


def _button(button: Button) -> dict[str, Any]:
    text = {"type": "plain_text", "text": button.label, "emoji": False}
    return {"type": "button", "text": text, "action_id": button.data, "value": button.data}
