"""The ways in which a notification is sent: a command, and a URL."""

import asyncio
import html
import json

import aiohttp
from yarl import URL

from infinity_daemon.core.values import Frozen
from infinity_daemon.errors import InfinityError
from infinity_daemon.features.notifications.settings import NotifySettings
from infinity_daemon.net.addresses import is_loopback
from infinity_daemon.processes.supervisor import Supervisor

SEND_SECONDS = 20


class Refused(InfinityError):
    """The way of sending works, and did not take this notification."""


class Notification(Frozen):
    id: str
    about: str
    session: str
    title: str
    text: str
    at: float


async def send(supervisor: Supervisor, way: str, notification: Notification, settings: NotifySettings) -> None:
    async with asyncio.timeout(SEND_SECONDS):
        if way == "command":
            await _run_command(supervisor, notification, settings)
        elif settings.url:
            await _post(notification, settings.url, settings)


async def _run_command(supervisor: Supervisor, notification: Notification, settings: NotifySettings) -> None:
    title = _printable(notification.title)
    text = _printable(notification.text)
    # Only a whole argument is replaced, so that the text can never become part of a script or an option.
    placeholders = {"{title}": title, "{text}": f" {text}" if text.startswith("-") else text}
    command = [placeholders.get(word, word) for word in settings.command]
    variables = {"INFINITY_TITLE": title, "INFINITY_TEXT": text, "INFINITY_SESSION": notification.session}
    async with supervisor.run("notify", command, env=variables) as child:
        child.write(notification.model_dump_json().encode() + b"\n", last=True)
        ending = await child.ending()
        if child.status:
            raise Refused(ending)


def _printable(text: str) -> str:
    return "".join(character for character in text if character == "\n" or character.isprintable())


async def _post(notification: Notification, url: str, settings: NotifySettings) -> None:
    media_type, body = _body_of(notification, settings.format or _format_for(url))
    headers = {"Content-Type": media_type, "Idempotency-Key": notification.id, **settings.headers}
    async with (
        aiohttp.ClientSession(trust_env=not is_loopback(url)) as http,
        http.post(url, data=body.encode(), headers=headers, allow_redirects=False) as response,
    ):
        problem = f"It answered with status {response.status}."
        if response.status >= 500 or response.status == 429:
            raise InfinityError(problem)
        if response.status >= 300:
            raise Refused(problem)


def _format_for(url: str) -> str:
    host = URL(url).host or ""
    if "ntfy" in host:
        return "text"
    if host.endswith("slack.com"):
        return "slack"
    return "json"


def _body_of(notification: Notification, format: str) -> tuple[str, str]:
    """Return the media type and the text of a request's body."""
    words = f"{notification.title}\n{notification.text}"
    if format == "text":
        return "text/plain; charset=utf-8", words
    if format == "slack":
        message = {"text": html.escape(words, quote=False), "mrkdwn": False, "unfurl_links": False}
        return "application/json", json.dumps(message)
    return "application/json", notification.model_dump_json()
