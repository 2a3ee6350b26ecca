"""The ways in which a notification is sent: a command, and a URL."""

import asyncio
import html
import json

import aiohttp
from yarl import URL

from infinity_daemon.core.values import Frozen
from infinity_daemon.daemon.settings import NotifySettings
from infinity_daemon.errors import InfinityError
from infinity_daemon.hosts.supervisor import Supervisor
from infinity_daemon.rap.client import is_loopback

SEND_SECONDS = 20


class Refused(InfinityError):
    """The channel works, and did not take this notification."""


class Notification(Frozen):
    id: str
    about: str
    session: str
    title: str
    text: str
    at: float


async def send(supervisor: Supervisor, channel: str, notification: Notification, settings: NotifySettings) -> None:
    async with asyncio.timeout(SEND_SECONDS):
        if channel == "command" and settings.command:
            await _run(supervisor, notification, settings)
        elif channel == "url" and settings.url:
            await _post(notification, settings.url, settings)


async def _run(supervisor: Supervisor, notification: Notification, settings: NotifySettings) -> None:
    title, text = (
        "".join(c for c in s if c == "\n" or c.isprintable()) for s in (notification.title, notification.text)
    )
    # Only a whole argument is replaced, so that the text can never become part of a script or an option.
    values = {"{title}": title, "{text}": f" {text}" if text.startswith("-") else text}
    env = {"INFINITY_TITLE": title, "INFINITY_TEXT": text, "INFINITY_SESSION": notification.session}
    async with supervisor.run("notify", [values.get(w, w) for w in settings.command], env=env) as child:
        child.write(notification.model_dump_json().encode() + b"\n", last=True)
        ending = await child.ending()
        if child.status:
            raise Refused(ending)


async def _post(notification: Notification, url: str, settings: NotifySettings) -> None:
    host, words = URL(url).host or "", f"{notification.title}\n{notification.text}"
    form = settings.format or ("text" if "ntfy" in host else "slack" if host.endswith("slack.com") else "json")
    bodies = {
        "text": words,
        "slack": json.dumps({"text": html.escape(words, quote=False), "mrkdwn": False, "unfurl_links": False}),
        "json": notification.model_dump_json(),
    }
    kind = "text/plain; charset=utf-8" if form == "text" else "application/json"
    headers = {"Content-Type": kind, "Idempotency-Key": notification.id, **settings.headers}
    async with (
        aiohttp.ClientSession(trust_env=not is_loopback(url)) as http,
        http.post(url, data=bodies[form].encode(), headers=headers, allow_redirects=False) as response,
    ):
        if response.status >= 300:
            kind_of_error = Refused if response.status < 500 and response.status != 429 else InfinityError
            raise kind_of_error(f"It answered with status {response.status}.")
