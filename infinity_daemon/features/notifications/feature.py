"""`Notifications`: stores each notice, and sends it through the user's command and URL until they take it."""

import asyncio
import hashlib
import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated

import aiohttp
from pydantic import Field

from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.inputs import Notified
from infinity_daemon.core.notices import LONGEST_NOTICE
from infinity_daemon.core.records import Notice
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.core.values import clip
from infinity_daemon.errors import InfinityError, Unavailable
from infinity_daemon.features.notifications.outbox import CLAIM_SECONDS, Outbox, Waiting
from infinity_daemon.features.notifications.sending import Notification, Refused, send
from infinity_daemon.features.notifications.settings import NotifySettings
from infinity_daemon.features.notifications.titles import notice_title
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.system.base import System
from infinity_daemon.system.clock import Timer
from infinity_daemon.system.events.bus import Listener
from infinity_daemon.system.features import Check, Feature
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import Tool, ToolContext, ToolError, addressed
from infinity_daemon.tools.function import tool

logger = logging.getLogger(__name__)
REMIND_SECONDS = 5
KEEP_ORDER_SECONDS = 300
LONGEST_BACKOFF_SECONDS = 1_800


class Notifications(Feature, Listener):
    name = "notifications"

    def __init__(
        self,
        system: System,
        settings: Callable[[], NotifySettings],
        supervisor: Supervisor,
        link_to: Callable[[str], str | None] = lambda thread_id: None,
    ) -> None:
        """`settings` returns the settings as they are now. `supervisor` runs their command.

        `link_to` returns the address of a thread's page, if one can be reached from elsewhere.
        """
        self._link_to = link_to
        self._system = system
        self._settings = settings
        self._supervisor = supervisor
        self._outbox = Outbox(system)
        self._tools = [self.notify_user]
        self._tasks = Tasks()
        self._sending = asyncio.Lock()
        self._timer = Timer(system.clock, lambda: self._tasks.start(self._send_all()))
        self._latest_time = 0.0
        self._failures = 0
        self._problem: str | None = None

    def tools(self, session: SessionInfo) -> Sequence[Tool]:
        return self._tools

    @tool
    async def notify_user(self, message: Annotated[str, Field(min_length=1)], context: ToolContext) -> str:
        """Send the user a short notification, wherever they are. Use it only for what they would want to hear."""
        is_sent = await self._system.notify("message", message, thread_id=context.thread_id)
        if parent_id := parent_of(context.thread_id):
            notified = Notified(sender=context.thread_id, text=clip(message, LONGEST_NOTICE))
            await self._system.send(addressed(parent_id, notified))
        elif not is_sent:
            raise ToolError("The user has not set up notifications. Say it in your answer.")
        return (
            "It will be sent." if is_sent else "The user has not set up notifications, and will find it in the session."
        )

    async def run(self) -> None:
        self._timer.no_later_than(0)
        with self._system.listening(self):
            await asyncio.Future()

    async def aclose(self) -> None:
        self._timer.cancel()
        await self._tasks.cancel()

    def warnings(self) -> Sequence[str]:
        return [self._problem] if self._problem else []

    async def checks(self, folder: str | None) -> Sequence[Check]:
        command = self._settings().command
        if command and not shutil.which(command[0]):
            detail = f"{command[0]} is not on the daemon's PATH. Correct notify.command."
            return [Check(name=self.name, ok=False, detail=detail)]
        return await super().checks(folder)

    # Storing

    @property
    def takes_notices(self) -> bool:
        return bool(self._settings().ways)

    async def on_notice(self, thread_id: str | None, notice: Notice) -> None:
        settings = self._settings()
        if notice.about != "message" and notice.about not in settings.on:
            return
        session_id = session_of(thread_id) if thread_id else ""
        link = self._link_to(thread_id) if thread_id else None
        notification = Notification(
            id=hashlib.sha256(notice.id.encode()).hexdigest()[:24],
            about=notice.about,
            session=session_id,
            title=await notice_title(self._system, session_id, notice),
            text=f"{notice.text}\n{link}" if link else notice.text,
            at=self._next_time(),
        )
        for way in settings.ways:
            await self._outbox.add(Waiting(notification, way))
        self._timer.no_later_than(0)

    def _next_time(self) -> float:
        """Return the time, made to differ from the last, since it is what keeps notifications in order."""
        now = self._system.clock.now()
        is_too_soon = 0 <= self._latest_time - now < 1
        self._latest_time = self._latest_time + 0.001 if is_too_soon else now
        return self._latest_time

    def watching_changed(self, session_id: str, is_watched: bool) -> None:
        if not is_watched and self._system.has_notice_takers:
            self._tasks.start(self._remind(session_id))

    async def _remind(self, session_id: str) -> None:
        """Tell of the prompts that were left open by a session's last watcher. They gave no notice when they opened."""
        await self._system.clock.sleep(REMIND_SECONDS)
        if self._system.is_watched(session_id):
            return
        with suppress(InfinityError):
            for prompt in (await self._system.status(session_id)).prompts:
                await self._system.notify("needs_input", prompt.text, thread_id=session_id, id=prompt.id)

    # Sending

    async def _send_all(self) -> None:
        async with self._sending:
            try:
                causes = await self._try_each()
            except Unavailable as error:
                causes = [str(error)]
            now = self._system.clock.now()
            if causes:
                self._failures += 1
                self._problem = f"Notifications are waiting, and will be tried again. {' '.join(causes)}"
                logger.warning("%s", self._problem)
                self._timer.no_later_than(now + min(2 ** min(self._failures, 20), LONGEST_BACKOFF_SECONDS))
            else:
                self._failures = 0
                self._problem = None
                if self._system.node is not None:  # Another node may die with some of its own unsent.
                    self._timer.no_later_than(now + CLAIM_SECONDS)

    async def _try_each(self) -> list[str]:
        """Try to send all that wait, and return why some could not be."""
        settings = self._settings()
        causes: dict[str, str] = {}
        ways_down = set()
        held_up = set()
        for waiting in await self._outbox.waiting():
            queue = (waiting.way, waiting.notification.session)
            if waiting.way in ways_down or waiting.way not in settings.ways or queue in held_up:
                continue
            if not await self._outbox.claim(waiting):
                continue
            try:
                await send(self._supervisor, waiting.way, waiting.notification, settings)
            except Refused as error:
                causes[waiting.way] = str(error)
                # "It works again" must not overtake "it fails". But one that is always refused may not block for long.
                if self._system.clock.now() - waiting.notification.at < KEEP_ORDER_SECONDS:
                    held_up.add(queue)
            except (InfinityError, OSError, TimeoutError, aiohttp.ClientError) as error:
                # Other errors' messages may quote the URL, which is often a secret.
                causes[waiting.way] = str(error) if isinstance(error, InfinityError) else type(error).__name__
                ways_down.add(waiting.way)
            else:
                await self._outbox.mark_sent(waiting)
        return [f"notify.{way}: {cause}" for way, cause in causes.items()]
