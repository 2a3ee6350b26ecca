"""`Outbox`: the notifications that wait to be sent, and those that have been, so that a repeat is known for one."""

from contextlib import suppress
from typing import NamedTuple

from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.features.notifications.sending import SEND_SECONDS, Notification
from infinity_daemon.stores.values import take_lease
from infinity_daemon.system.base import System

KEEP_SECONDS = 7 * DAY_SECONDS
CLAIM_SECONDS = 3 * SEND_SECONDS


class Waiting(NamedTuple):
    """A notification, for one way of sending it."""

    notification: Notification
    way: str

    @property
    def key(self) -> str:
        return f"{self.notification.id}.{self.way}"


class Outbox:
    """Every method may raise Unavailable."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._waiting = system.values("notices")
        self._sent = system.values("notices-sent")
        """When each was sent."""
        self._claims = system.values("notices-claims")
        """Which node is sending each, and until when."""
        self._swept_at = 0.0

    async def add(self, waiting: Waiting) -> None:
        if await self._sent.get(waiting.key) is None:
            await self._waiting.get_or_create(waiting.key, waiting.notification.model_dump_json().encode())

    async def waiting(self) -> list[Waiting]:
        """Return those that wait, oldest first. One that has waited for a week is given up."""
        now = self._system.clock.now()
        await self._forget_old_ones(now)
        found = []
        for key, value in (await self._waiting.items()).items():
            with suppress(ValueError):
                notification = Notification.model_validate_json(value)
                if now - notification.at < KEEP_SECONDS and await self._sent.get(key) is None:
                    found.append(Waiting(notification, key.partition(".")[2]))
                    continue
            await self._waiting.delete(key)
        return sorted(found, key=lambda waiting: waiting.notification.at)

    async def claim(self, waiting: Waiting) -> bool:
        """Return whether this node is the one to send it now."""
        node = self._system.node
        if node is None:
            return True
        is_ours = await take_lease(self._claims, waiting.key, node, self._system.clock.now(), CLAIM_SECONDS)
        # Another node may have sent it, and dropped its claim, since it was listed.
        return is_ours and await self._still_waits(waiting)

    async def mark_sent(self, waiting: Waiting) -> None:
        await self._sent.set(waiting.key, b"%f" % self._system.clock.now())
        await self._waiting.delete(waiting.key)

    async def _still_waits(self, waiting: Waiting) -> bool:
        return await self._waiting.get(waiting.key) is not None

    async def _forget_old_ones(self, now: float) -> None:
        if abs(now - self._swept_at) < DAY_SECONDS:
            return
        for values in (self._sent, self._claims):
            for key, value in (await values.items()).items():
                if now - _time_in(value) > KEEP_SECONDS:
                    await values.delete(key)
        self._swept_at = now


def _time_in(value: bytes) -> float:
    with suppress(ValueError):
        return float(value.partition(b" ")[0])
    return 0
