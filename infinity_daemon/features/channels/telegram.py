"""`Telegram`: the Bot API, by long polling. Only private chats count, since all of a group would read the replies."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import aiohttp

from infinity_daemon.features.channels.markup import utf16_length
from infinity_daemon.features.channels.service import (
    DOWNLOAD_SECONDS,
    REQUEST_SECONDS,
    Button,
    Door,
    File,
    Place,
    Posted,
    ReadVariable,
    Refused,
    Span,
    Style,
    Trouble,
    Update,
    as_trouble,
    read_download,
    token_from,
)
from infinity_daemon.features.channels.settings import TelegramSettings
from infinity_daemon.net.proxies import proxy_for

POLL_SECONDS = 50
SHORTEST_POLL_SECONDS = 0.2
"""A server that answers at once, where it should wait, is not asked more often than this."""
ENTITIES: dict[Style, str] = {
    "bold": "bold",
    "italic": "italic",
    "strike": "strikethrough",
    "code": "code",
    "block": "pre",
}
OTHER_MEDIA = ("voice", "audio", "video", "video_note", "animation", "sticker")


class Telegram:
    title = "Telegram"
    command_prefix = "/"
    longest_message = 4096

    def __init__(self, settings: TelegramSettings, read_variable: ReadVariable, http: aiohttp.ClientSession) -> None:
        self._settings = settings
        self._read_variable = read_variable
        self._http = http
        self._base_url = settings.base_url.rstrip("/")

    @property
    def _token(self) -> str:
        return token_from(self._read_variable, self._settings.token_env)

    async def _call(self, method: str, seconds: float = REQUEST_SECONDS, **fields: object) -> Any:
        token = self._token
        with as_trouble():
            async with self._http.post(
                f"{self._base_url}/bot{token}/{method}",
                json=fields,
                timeout=aiohttp.ClientTimeout(seconds),
                proxy=proxy_for(self._base_url),
                allow_redirects=False,
            ) as response:
                answer = await response.json(content_type=None)
        if not isinstance(answer, dict):
            raise Trouble(f"It answered with status {response.status}, and is tried again.")
        if answer.get("ok"):
            return answer.get("result")
        said = str(answer.get("description", "")).replace(token, "…")[:200]
        raise self._error_for(answer.get("error_code", response.status), said, answer.get("parameters") or {})

    def _error_for(self, status: int, said: str, parameters: dict[str, Any]) -> Trouble | Refused:
        if status in (401, 404):
            cure = "Get a new one from @BotFather, and put it in environment.toml."
            return Trouble(f"The token in {self._settings.token_env} is wrong or revoked. {cure}", needs_user=True)
        if status == 409 and "webhook" in said:
            return Trouble("The bot has a webhook. Remove it with deleteWebhook, or make another bot.", needs_user=True)
        if status == 409:
            return Trouble("Another program polls this bot. Stop that one, or make another bot.", needs_user=True)
        if status == 403 or "chat not found" in said:
            cure = "Open its chat, unblock it, and press Start."
            return Trouble(f"The user has blocked the bot, or never started it. {cure}", needs_user=True)
        if status == 429:
            return Trouble("It has asked us to slow down.", wait_seconds=float(parameters.get("retry_after", 0)))
        if status in (400, 413):
            return Refused(f"Telegram said: {said}")
        return Trouble(f"It answered with status {status}, and is tried again.")

    async def identity(self) -> str:
        return f"@{(await self._call('getMe'))['username']}"

    async def receive(self, door: Door) -> None:
        # A request confirms all updates below its offset. None is kept beyond that, since the numbers start anew
        # after a quiet week, and an old offset could then confirm updates that nobody has seen.
        confirming: dict[str, int] = {}
        wait_seconds = 0
        while True:
            bot_id, _, _ = self._token.partition(":")
            started = time.monotonic()
            updates = await self._call(
                "getUpdates",
                POLL_SECONDS + REQUEST_SECONDS,
                timeout=wait_seconds,
                allowed_updates=["message", "callback_query"],
                **confirming,
            )
            for fields in updates:
                if update := _read_update(bot_id, fields):
                    await door.take(update)
            door.works()
            await door.caught_up()
            confirming = {"offset": updates[-1]["update_id"] + 1} if updates else {}
            if wait_seconds and not updates:
                await asyncio.sleep(SHORTEST_POLL_SECONDS - (time.monotonic() - started))
            wait_seconds = POLL_SECONDS

    async def send(self, place: Place, spans: Sequence[Span], buttons: Sequence[Button]) -> Posted:
        fields = _content_of(spans)
        if buttons:
            rows = [[{"text": button.label, "callback_data": button.data}] for button in buttons]
            fields["reply_markup"] = {"inline_keyboard": rows}
        message = await self._call("sendMessage", chat_id=int(place.chat), **fields)
        return Posted(chat=place.chat, message=str(message["message_id"]))

    async def replace(self, posted: Posted, spans: Sequence[Span]) -> None:
        fields: dict[str, Any] = _content_of(spans) | {"reply_markup": {"inline_keyboard": []}}
        await self._call("editMessageText", chat_id=int(posted.chat), message_id=int(posted.message), **fields)

    async def confirm_press(self, update: Update, text: str) -> None:
        await self._call("answerCallbackQuery", callback_query_id=update.press, text=text[:200])

    async def show_working(self, update: Update, is_working: bool) -> None:
        if is_working:  # It ends by itself, with the next message or after five seconds.
            await self._call("sendChatAction", chat_id=int(update.place.chat), action="typing")

    async def download(self, file: File) -> bytes:
        path = (await self._call("getFile", file_id=file.reference))["file_path"]
        with as_trouble():
            async with self._http.get(
                f"{self._base_url}/file/bot{self._token}/{path}",
                timeout=aiohttp.ClientTimeout(DOWNLOAD_SECONDS),
                proxy=proxy_for(self._base_url),
                allow_redirects=False,
            ) as response:
                return await read_download(response, file)


def _content_of(spans: Sequence[Span]) -> dict[str, Any]:
    """Return a message's text, with its styles beside it. So no character needs escaping, and none is markup."""
    entities = []
    offset = 0
    for span in spans:
        length = utf16_length(span.text)
        entities += [{"type": ENTITIES[style], "offset": offset, "length": length} for style in sorted(span.styles)]
        offset += length
    content = {"text": "".join(span.text for span in spans), "link_preview_options": {"is_disabled": True}}
    return content | {"entities": entities} if entities else content


def _read_update(bot_id: str, fields: dict[str, Any]) -> Update | None:
    """Return an update, or None for one that is of another kind or from another kind of chat."""
    with suppress(KeyError, TypeError, ValueError):
        press = fields.get("callback_query")
        message = press["message"] if press else fields["message"]
        sender = (press or message)["from"]
        if message["chat"].get("type", "private") != "private":
            return None
        update = Update(
            id=f"{bot_id}-{fields['update_id']}",
            user=str(sender["id"]),
            name=sender.get("username") or sender.get("first_name", ""),
            place=Place(chat=str(message["chat"]["id"])),
            message=str(message.get("message_id", "")),
            text="" if press else message.get("text") or message.get("caption", ""),
            files=() if press else _files_of(message),
            reply_to=None if press else _id_of(message.get("reply_to_message")),
            button=press["data"] if press else None,
            press=str(press["id"]) if press else "",
        )
        is_housekeeping = "pinned_message" in message or "message_auto_delete_timer_changed" in message
        return None if is_housekeeping else update
    return None


def _id_of(message: dict[str, Any] | None) -> str | None:
    return str(message["message_id"]) if message else None


def _files_of(message: dict[str, Any]) -> tuple[File, ...]:
    if photo := message.get("photo"):  # It comes in several sizes, the largest last.
        found = photo[-1] | {"file_name": "photo.jpg", "mime_type": "image/jpeg"}
    elif kind := next((kind for kind in ("document", *OTHER_MEDIA) if kind in message), None):
        found = {"file_name": kind, "mime_type": "" if kind == "document" else "video/*"} | message[kind]
    else:
        return ()
    file = File(
        reference=found["file_id"],
        name=found["file_name"],
        media_type=found["mime_type"],
        size=found.get("file_size", 0),
    )
    return (file,)
