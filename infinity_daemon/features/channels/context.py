"""`ChannelContext`: what the parts of one running channel share."""

import asyncio
import logging
from dataclasses import dataclass, field

from infinity_daemon.features.channels.host import ChannelHost
from infinity_daemon.features.channels.service import Service, Trouble, Update
from infinity_daemon.features.channels.settings import ChannelSettings
from infinity_daemon.features.channels.state import ChannelState, Owed
from infinity_daemon.system.base import System

logger = logging.getLogger(__name__)
LONGEST_BACKOFF_SECONDS = 60
REMEMBERED_PROBLEMS = 100


def backoff_seconds(failures: int, trouble: Exception) -> float:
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
    _logged: set[str] = field(default_factory=set)

    async def admits(self, user: str, sent_at: float | None = None) -> bool:
        if user in self.settings.users:
            return True
        person = await self.state.people.get(user)
        return person is not None and (sent_at is None or sent_at > (person.since or 0))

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
        if text in self._logged:
            return
        if len(self._logged) > REMEMBERED_PROBLEMS:
            self._logged.clear()
        self._logged.add(text)
        logger.warning("%s", text)
        if isinstance(error, Trouble) and error.needs_user:
            self.system.start_task(self._notify(text))

    async def _notify(self, text: str) -> None:
        await self.system.notify("failed", text, id=text)
