"""Strict stand-ins for Telegram's Bot API and for Slack, on loopback, with one interface for the tests.

They keep each service's documented limits, errors and redelivery. A request that breaks a rule gets the service's own
error, and is added to `broken_rules`.
"""

import asyncio
import itertools
import json
import re
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

from aiohttp import web

from tests.world import until

TOKENS = {"TELEGRAM_BOT_TOKEN": "42:dummy-telegram", "SLACK_APP_TOKEN": "xapp-dummy", "SLACK_BOT_TOKEN": "xoxb-dummy"}


@dataclass
class Post:
    """A message of the bot."""

    chat: str
    id: str
    thread: str | None
    text: str = ""
    styled: list = field(default_factory=list)
    buttons: dict = field(default_factory=dict)


class StandIn:
    def __init__(self):
        self.posts, self.broken_rules, self.signs, self.files = [], [], [], {}
        self.failures = deque()
        """What the next messages meet: "down", "slow down" or "markup"."""
        self.blocked, self.is_revoked, self.ids = set(), False, itertools.count(1)
        self.on_post = lambda post: None

    async def __aenter__(self):
        app = web.Application()
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def settings(self, folder, is_listed=True):
        users = json.dumps([self.owner] if is_listed else [])
        return f'[channels.{self.name}]\nfolder = "{folder}"\nbase_url = "{self.url}"\nusers = {users}\n'

    @property
    def texts(self):
        return [post.text for post in self.posts]

    async def shows(self, text):
        try:
            return await until(lambda: next((post for post in self.posts if text in post.text), None), 15)
        except TimeoutError:
            raise AssertionError(f"{text!r} is not in {self.texts}") from None

    def add_post(self, chat, message_id, thread, content):
        self.posts.append(post := Post(chat, message_id, thread, *content))
        self.on_post(post)


class Telegram(StandIn):
    name, owner, stranger, prefix, limit = "telegram", 1001, 2002, "/", 4096

    def __init__(self):
        super().__init__()
        self.unconfirmed, self.has_rival, self.polls, self.conflicts = [], False, 0, 0
        self._news, self._poll = asyncio.Event(), None

    def routes(self):
        return [web.post("/bot{token}/{method}", self._serve), web.get("/file/bot{token}/{path:.*}", self._download)]

    def chat_of(self, user):
        return str(user)

    def _deliver(self, **update):
        self.unconfirmed.append({"update_id": next(self.ids), **update})
        self._news.set()
        return self.unconfirmed[-1]

    async def say(self, text, user=None, reply_to=None, file=None, in_group=False):
        user = user or self.owner
        chat = {"id": -5, "type": "group"} if in_group else {"id": user, "type": "private"}
        message = {"message_id": next(self.ids), "from": {"id": user, "first_name": "Test"}, "chat": chat, "date": 1}
        message["caption" if file else "text"] = text
        if reply_to:
            message["reply_to_message"] = {"message_id": int(reply_to.id), "chat": chat}
        if file:
            self.files[file.name] = file.data
            sent = {"file_id": file.name, "file_size": len(file.data)}
            if file.type == "image/jpeg":
                message["photo"] = [{"file_id": "thumbnail", "file_size": 1}, sent]
            else:
                message["document"] = sent | {"file_name": file.name, "mime_type": file.type}
        return self._deliver(message=message)

    async def deliver_again(self, update):
        self.unconfirmed.insert(0, update)

    async def press(self, post, data, user=None):
        message = {"message_id": int(post.id), "chat": {"id": int(post.chat), "type": "private"}}
        press = {"id": str(next(self.ids)), "from": {"id": user or self.owner}, "message": message, "data": data}
        self._deliver(callback_query=press)

    def _error(self, status, description, **parameters):
        body = {"ok": False, "error_code": status, "description": description, "parameters": parameters}
        return web.json_response(body, status=status)

    async def _serve(self, request):
        if self.is_revoked or request.match_info["token"] != TOKENS["TELEGRAM_BOT_TOKEN"]:
            return self._error(401, "Unauthorized")
        try:
            result = await getattr(self, request.match_info["method"])(**await request.json())
        except (AssertionError, TypeError, AttributeError) as error:
            self.broken_rules.append(repr(error))
            return self._error(400, f"Bad Request: {error}")
        return result if isinstance(result, web.Response) else web.json_response({"ok": True, "result": result})

    async def _download(self, request):
        return web.Response(body=self.files[request.match_info["path"]])

    async def getMe(self):
        return {"id": 42, "is_bot": True, "username": "test_bot"}

    async def getUpdates(self, timeout, allowed_updates, offset=0):
        self.polls += 1
        self.unconfirmed = [update for update in self.unconfirmed if update["update_id"] >= offset]
        self._poll = mine = object()
        self._news.set()
        await asyncio.sleep(0)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not self.unconfirmed and self._poll is mine and not self.has_rival:
                    self._news.clear()
                    await self._news.wait()
        if self._poll is not mine or self.has_rival:
            self.conflicts += 1
            return self._error(409, "Conflict: terminated by other getUpdates request")
        return self.unconfirmed[:100]

    def _content(self, text, link_preview_options, entities=(), reply_markup=None):
        units = text.encode("utf-16-le")
        assert text.strip(), "message text is empty"
        assert len(units) <= 2 * self.limit, "message is too long"
        assert link_preview_options["is_disabled"], "it would fetch a link"
        styled = []
        for entity in entities:
            start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
            assert start < end <= len(units), "an entity lies outside the text"
            style = {"pre": "block", "strikethrough": "strike"}.get(entity["type"], entity["type"])
            styled.append((style, units[start:end].decode("utf-16-le")))
        rows = (reply_markup or {}).get("inline_keyboard", ())
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        assert all(0 < len(data.encode()) <= 64 for data in buttons.values()), "BUTTON_DATA_INVALID"
        return text, styled, buttons

    async def sendMessage(self, chat_id, **content):
        if chat_id in self.blocked:
            return self._error(403, "Forbidden: bot was blocked by the user")
        match self.failures.popleft() if self.failures else None:
            case "down":
                return web.Response(status=502, text="<html>Bad Gateway</html>")
            case "slow down":
                return self._error(429, "Too Many Requests: retry after 40", retry_after=40)
            case "markup":
                return self._error(400, "Bad Request: can't parse entities")
        self.add_post(str(chat_id), str(message_id := next(self.ids)), None, self._content(**content))
        return {"message_id": message_id, "chat": {"id": chat_id}}

    async def editMessageText(self, chat_id, message_id, **content):
        (post,) = [post for post in self.posts if (post.chat, post.id) == (str(chat_id), str(message_id))]
        post.text, post.styled, post.buttons = self._content(**content)
        return True

    async def answerCallbackQuery(self, callback_query_id, text):
        assert len(text) <= 200, "MESSAGE_TOO_LONG"
        return True

    async def sendChatAction(self, chat_id, action):
        self.signs.append(action)
        return True

    async def getFile(self, file_id):
        if len(self.files[file_id]) > 20 * 2**20:
            return self._error(400, "Bad Request: file is too big")
        return {"file_id": file_id, "file_path": file_id}


class Slack(StandIn):
    """What is said while no socket is open is only in the history."""

    name, owner, stranger, prefix, limit = "slack", "U1001", "U2002", "!", 4000

    def __init__(self):
        super().__init__()
        self.history, self.sockets, self.unconfirmed = [], [], {}

    def routes(self):
        return [
            web.get("/socket", self._socket),
            web.get("/files/{name}", self._download),
            web.post("/{method}", self._serve),
        ]

    def chat_of(self, user):
        return f"D{user[1:]}" if user.startswith("U") else user

    def _ts(self):
        return f"{time.time() + next(self.ids) / 1e6:.6f}"

    async def _deliver(self, kind, payload):
        envelope = {"type": kind, "envelope_id": f"e{next(self.ids)}", "payload": payload}
        if self.sockets:
            self.unconfirmed[envelope["envelope_id"]] = envelope
            with suppress(ConnectionError):
                await self.sockets[-1].send_json(envelope)
        return envelope

    async def say(self, text, user=None, reply_to=None, file=None, in_group=False):
        user = user or self.owner
        escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@bot", "<@UBOT>")
        message = {"type": "message", "user": user, "ts": self._ts(), "text": escaped}
        channel = "C7" if in_group else self.chat_of(user)
        if reply_to:
            message["thread_ts"] = reply_to.thread or reply_to.id
        if file:
            self.files[file.name] = file.data
            sent = {"name": file.name, "mimetype": file.type, "size": len(file.data)}
            message |= {"subtype": "file_share", "files": [sent | {"url_private": f"{self.url}/files/{file.name}"}]}
        self.history.append((channel, message))
        if in_group and "<@UBOT>" not in escaped:
            return None
        event = message | {"channel": channel} | ({"type": "app_mention"} if in_group else {"channel_type": "im"})
        return await self._deliver("events_api", {"type": "event_callback", "event": event})

    async def deliver_again(self, envelope):
        await until(lambda: self.sockets)
        await self._deliver("events_api", envelope["payload"])

    async def press(self, post, data, user=None):
        await until(lambda: self.sockets)
        payload = {
            "type": "block_actions",
            "user": {"id": user or self.owner},
            "channel": {"id": post.chat},
            "message": {"ts": post.id} | ({"thread_ts": post.thread} if post.thread else {}),
            "actions": [{"action_id": data, "value": data, "action_ts": self._ts()}],
        }
        await self._deliver("interactive", payload)

    async def _socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.sockets.append(socket)
        try:
            await socket.send_json({"type": "hello", "num_connections": len(self.sockets)})
            async for frame in socket:
                self.unconfirmed.pop(frame.json()["envelope_id"], None)
        finally:
            self.sockets.remove(socket)
        return socket

    async def _download(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKENS['SLACK_BOT_TOKEN']}":
            raise web.HTTPFound("/sign-in")
        return web.Response(body=self.files[request.match_info["name"]])

    async def _serve(self, request):
        method = request.match_info["method"]
        token = TOKENS["SLACK_APP_TOKEN" if method.startswith("apps.") else "SLACK_BOT_TOKEN"]
        if self.is_revoked or request.headers.get("Authorization") != f"Bearer {token}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        fields = await request.json() if request.content_type == "application/json" else {**request.query}
        try:
            result = getattr(self, method.replace(".", "_"))(**fields)
        except (AssertionError, TypeError, AttributeError) as error:
            self.broken_rules.append(repr(error))
            result = {"ok": False, "error": "invalid_blocks"}
        return result if isinstance(result, web.Response) else web.json_response({"ok": True} | result)

    def auth_test(self):
        return {"user": "test_bot", "user_id": "UBOT"}

    def apps_connections_open(self):
        return {"url": f"{self.url.replace('http', 'ws')}/socket"}

    def _page(self, key, items, cursor):
        """A page may have fewer than its limit."""
        end = int(cursor or 0) + 20
        return {key: items[end - 20 : end], "response_metadata": {"next_cursor": str(end) if end < len(items) else ""}}

    def users_conversations(self, types, limit, cursor=""):
        channels = dict.fromkeys(["DGONE", *(channel for channel, _ in self.history)])
        return self._page("channels", [{"id": id, "is_im": id.startswith("D")} for id in channels], cursor)

    def conversations_history(self, channel, oldest, limit, cursor=""):
        if channel == "DGONE":
            return {"ok": False, "error": "channel_not_found"}
        here = [message for place, message in self.history if place == channel]
        latest = {message["thread_ts"]: message["ts"] for message in here if "thread_ts" in message}
        tops = [it for it in reversed(here) if "thread_ts" not in it and float(it["ts"]) > float(oldest)]
        parents = [it | {"thread_ts": it["ts"], "latest_reply": latest[it["ts"]]} for it in tops if it["ts"] in latest]
        return self._page("messages", [it for it in tops if it["ts"] not in latest] + parents, cursor)

    def conversations_replies(self, channel, ts, limit, cursor=""):
        thread = [it | {"thread_ts": ts} for _, it in self.history if ts in (it["ts"], it.get("thread_ts"))]
        return self._page("messages", thread, cursor)

    def _content(self, text, blocks, parse):
        assert not re.search("[<>]", text), "the summary could mention someone"
        rich_text, *actions = blocks
        styled, whole = [], ""
        for section in rich_text["elements"]:
            assert section["elements"], "a section is empty"
            for element in section["elements"]:
                piece = element[{"text": "text", "link": "url"}[element["type"]]]
                assert piece, "an element is empty"
                whole += piece
                is_block = section["type"] == "rich_text_preformatted"
                styled += [(style, piece) for style in (["block"] if is_block else element.get("style", ()))]
        assert len(whole) <= self.limit, "msg_too_long"
        elements = [element for block in actions for element in block["elements"]]
        assert len({element["action_id"] for element in elements}) == len(elements) <= 25, "too many or like actions"
        assert all(0 < len(element["text"]["text"]) <= 75 for element in elements), "a label is too long"
        return whole, styled, {element["text"]["text"]: element["value"] for element in elements}

    def chat_postMessage(self, channel, unfurl_links, unfurl_media, mrkdwn, thread_ts=None, **content):
        assert not unfurl_links, "it would fetch a link"
        assert not unfurl_media, "it would fetch a link"
        channel = self.chat_of(channel)
        if channel in map(self.chat_of, self.blocked):
            return {"ok": False, "error": "channel_not_found"}
        match self.failures.popleft() if self.failures else None:
            case "down":
                return web.Response(status=503, text="<html>Unavailable</html>", content_type="text/html")
            case "slow down":
                body = {"ok": False, "error": "ratelimited"}
                return web.json_response(body, status=429, headers={"Retry-After": "40"})
            case "markup":
                return {"ok": False, "error": "invalid_blocks"}
        self.add_post(channel, ts := self._ts(), thread_ts, self._content(**content))
        message = {"user": "UBOT", "bot_id": "B1", "ts": ts, "text": content["text"]}
        self.history.append((channel, message | ({"thread_ts": thread_ts} if thread_ts else {})))
        return {"channel": channel, "ts": ts}

    def chat_update(self, channel, ts, **content):
        (post,) = [post for post in self.posts if (post.chat, post.id) == (channel, ts)]
        post.text, post.styled, post.buttons = self._content(**content)
        return {}

    def reactions_add(self, channel, timestamp, name):
        self.signs.append(name)
        return {}

    def reactions_remove(self, channel, timestamp, name):
        return {}


def file(name, media_type, data):
    return SimpleNamespace(name=name, type=media_type, data=data)
