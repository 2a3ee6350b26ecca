"""Notifications: each is stored as a file, and sent through the settings' command and URL until they take it."""

import asyncio
import hashlib
import logging
import os
from contextlib import suppress
from functools import partial
from typing import Annotated

import aiohttp
from pydantic import Field

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.notices import LONGEST_NOTICE
from infinity_daemon.core.records import Notice
from infinity_daemon.core.values import clip
from infinity_daemon.daemon.channels import Notification, Refused, send
from infinity_daemon.daemon.settings import Settings
from infinity_daemon.daemon.shapes import Session
from infinity_daemon.daemon.user_files import UserFile
from infinity_daemon.errors import Damaged, InfinityError, Unavailable
from infinity_daemon.hosts.supervisor import Supervisor
from infinity_daemon.stores.disk import Disk
from infinity_daemon.system.base import System
from infinity_daemon.system.clock import Timer
from infinity_daemon.system.hub import Listener
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import Tool, ToolContext, ToolError, new_id
from infinity_daemon.tools.function import tool

log = logging.getLogger(__name__)
REMIND_SECONDS = 5
KEEP_SECONDS = 7 * 86_400
LONGEST_BACKOFF_SECONDS = 1_800
HEADLINES = {
    "finished": "has finished",
    "failed": "has failed",
    "paused": "is paused",
    "needs_input": "needs an answer",
}


class Notifier(Listener):
    """A file `<id>.<channel>` is waiting, and once it is sent it is renamed, so that a repeat is known for one."""

    system: System

    def __init__(self, folder: str, settings: UserFile[Settings], supervisor: Supervisor) -> None:
        self._folder, self._settings, self._supervisor, self._disk = folder, settings, supervisor, Disk()
        self._tasks, self._sending = Tasks(), asyncio.Lock()
        self._timer: Timer | None = None
        self._failures = 0
        self.trouble: str | None = None

    @property
    def is_on(self) -> bool:
        return bool(self._settings.get().notify.channels)

    async def __aenter__(self) -> None:
        """Enter it before the system."""
        self._timer = Timer(self.system.parts.clock, lambda: self._tasks.start(self._send_all()))
        self._timer.no_later_than(0)

    def watched(self, session_id: str, is_watched: bool) -> None:
        if not is_watched and self.is_on:
            self._tasks.start(self._remind(session_id))

    async def _remind(self, session_id: str) -> None:
        """The last watcher has gone, perhaps with a prompt still open."""
        await self.system.parts.clock.sleep(REMIND_SECONDS)
        with suppress(InfinityError):
            if not self.system.engine.hub.is_watched(session_id):
                for prompt in (await (await self.system.thread(session_id)).status()).prompts:
                    notice = Notice(about="needs_input", text=clip(prompt.text, LONGEST_NOTICE), id=prompt.id)
                    await self.store(session_id, notice)

    async def __aexit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        await self._tasks.cancel()

    async def store(self, thread_id: str, notice: Notice) -> None:
        settings, session = self._settings.get().notify, session_of(thread_id)
        if notice.about != "message" and notice.about not in settings.on:
            return
        name = ""
        with suppress(Damaged):
            name = Session.of(await (await self.system.thread(session)).status(), []).title
        title = f"infinity: {clip(name, 60)} ({session[:8]}) {HEADLINES.get(notice.about, '')}".strip()
        await self._store(notice, session, title)

    async def store_for_daemon(self, notice: Notice) -> None:
        """Store a notification that concerns no session."""
        if notice.about in self._settings.get().notify.on:
            await self._store(notice, "", "infinity needs your attention")

    async def _store(self, notice: Notice, session: str, title: str) -> None:
        settings = self._settings.get().notify
        id, now = hashlib.sha256(notice.id.encode()).hexdigest()[:24], self.system.parts.clock.now()
        data = Notification(id=id, about=notice.about, session=session, title=title, text=notice.text, at=now)

        def store() -> None:
            self._disk.add_folder(self._folder)
            for path in (f"{self._folder}/{id}.{channel}" for channel in settings.channels):
                if not self._disk.exists(f"{path}.sent") and not self._disk.exists(path):
                    self._disk.replace(path, data.model_dump_json().encode())

        try:
            await self._disk.run(self._folder, store)
        except OSError as error:
            raise Unavailable(f"A notification cannot be stored: {error.strerror}.") from None
        if self._timer:
            self._timer.no_later_than(0)

    def tool(self) -> Tool:
        @tool
        async def notify_user(message: Annotated[str, Field(min_length=1)], context: ToolContext) -> str:
            """Send the user a short notification, wherever they are. Use it only for what they would want to hear."""
            if not self.is_on:
                raise ToolError("The user has not set up notifications. Say it in your answer or your report.")
            await self.store(
                context.thread_id, Notice(about="message", text=clip(message, LONGEST_NOTICE), id=new_id())
            )
            return "It will be sent."

        return notify_user

    async def _send_all(self) -> None:
        async with self._sending:
            troubles, down, now = dict[str, str](), set[str](), self.system.parts.clock.now()
            for path, notification in await self._disk.run(self._folder, lambda: self._waiting(now)):
                if (channel := path.rpartition(".")[2]) not in down:
                    try:
                        await send(self._supervisor, channel, notification, self._settings.get().notify)
                        await self._disk.run(self._folder, partial(self._mark_sent, path))
                    except (InfinityError, OSError, TimeoutError, aiohttp.ClientError) as error:
                        troubles[channel] = str(error) if isinstance(error, InfinityError) else type(error).__name__
                        down |= set() if isinstance(error, Refused) else {channel}
            self._failures = self._failures + 1 if troubles else 0
            causes = " ".join(f"notify.{channel}: {cause}" for channel, cause in troubles.items())
            self.trouble = f"Notifications are waiting, and will be tried again. {causes}" if troubles else None
            if self.trouble and self._timer:
                log.warning("%s", self.trouble)
                self._timer.no_later_than(now + min(2 ** min(self._failures, 20), LONGEST_BACKOFF_SECONDS))

    def _waiting(self, now: float) -> list[tuple[str, Notification]]:
        waiting = []
        for path in (f"{self._folder}/{name}" for name in self._disk.names(self._folder)):
            with suppress(OSError, ValueError):
                if path.endswith((".command", ".url")):
                    notification = Notification.model_validate_json(self._disk.read(path))
                    waiting += [(path, notification)] if now - notification.at < KEEP_SECONDS else []
                if now - os.path.getmtime(path) > KEEP_SECONDS and path not in dict(waiting[-1:]):
                    self._disk.remove(path)
        return sorted(waiting, key=lambda item: item[1].at)

    def _mark_sent(self, path: str) -> None:
        self._disk.rename(path, f"{path}.sent")
        os.utime(f"{path}.sent", (now := self.system.parts.clock.now(), now))
        self._disk.sync_folder(self._folder)
