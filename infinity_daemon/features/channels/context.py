"""`ChannelContext`: what the parts of one running channel share."""

import asyncio
import logging
from dataclasses import dataclass, field

from infinity_daemon.core.spend import day_of
from infinity_daemon.features.channels.host import ChannelHost
from infinity_daemon.features.channels.service import Service, Trouble, Update
from infinity_daemon.features.channels.settings import ChannelSettings
from infinity_daemon.features.channels.state import ChannelState, Owed
from infinity_daemon.system.base import System

logger = logging.getLogger(__name__)
LONGEST_BACKOFF_SECONDS = 60
EPISODE_SECONDS = 3_600
"""Trouble that returns after this long is news again."""


def backoff_seconds(failures: int, trouble: Exception | None) -> float:
    """Return how long to wait after that many failures in a row."""
    asked = trouble.wait_seconds if isinstance(trouble, Trouble) else 0
    return asked or min(2.0 ** min(failures - 2, 10), LONGEST_BACKOFF_SECONDS)


@dataclass(slots=True, kw_only=True)
class ChannelContext:
    system: System
    host: ChannelHost
    settings: ChannelSettings
    state: ChannelState
    service: Service
    problems: dict[str, str] = field(default_factory=dict)
    """What is wrong just now, by the part that it is wrong with."""
    has_work: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when there may be something to send or to mark."""
    sending: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held from the start of a send until what it was about has been stored."""
    _reported_at: dict[str, float] = field(default_factory=dict)

    async def admits(self, user: str, sent_at: float | None = None) -> bool:
        return await self.state.admits(self.settings.users, user, sent_at)

    async def everyone(self) -> list[str]:
        return list(dict.fromkeys([*self.settings.users, *(person.user for person in await self.state.people.all())]))

    async def tell(self, update: Update, text: str, topic: str = "answer") -> None:
        """Answer an update in words of our own."""
        now = self.system.clock.now()
        await self.state.owe(Owed(id=f"{topic} {update.id}", user=update.user, place=update.place, text=text, at=now))
        self.has_work.set()

    async def report(self, part: str, error: Exception) -> None:
        """Show a problem until it is over. It is logged once, and one that needs the user is also notified once."""
        text = f"{self.service.title}: {error}"
        self.problems[part] = text
        now = self.system.clock.now()
        recent = {said: at for said, at in self._reported_at.items() if now - at < EPISODE_SECONDS}
        self._reported_at = recent | {text: now}
        if text in recent:
            return
        logger.warning("%s", text)
        if isinstance(error, Trouble) and error.needs_user:
            self.system.start_task(self._notify(text, f"{text} {day_of(now)}"))

    async def _notify(self, text: str, notice_id: str) -> None:
        await self.system.notify("failed", text, id=notice_id)
