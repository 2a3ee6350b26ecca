"""A clock that moves only when it is told to."""

import asyncio
import heapq
import itertools
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

from infinity_daemon.core.thread import CLOCK_SLACK_SECONDS
from infinity_daemon.system.clock import Clock

PATIENCE_SECONDS = 0.3


class FakeClock(Clock):
    """Give it to the builder's `clock`. It starts on Monday 2030-01-07 at 00:00 UTC unless told otherwise."""

    def __init__(self, start: datetime = datetime(2030, 1, 7, tzinfo=UTC), timezone: str = "UTC") -> None:
        self.timezone = timezone
        self._now = start.timestamp()
        self._order = itertools.count()
        self._times: list[tuple[float, int]] = []
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._systems: list[Callable[[float], Awaitable[None]]] = []

    def now(self) -> float:
        return self._now

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        self._callbacks[key := next(self._order)] = callback
        heapq.heappush(self._times, (when, key))
        if when <= self._now:
            asyncio.get_running_loop().call_soon(self._ring, key)
        return lambda: self._callbacks.pop(key, None)

    def follow(self, settle: Callable[[float], Awaitable[None]]) -> None:
        self._systems.append(settle)

    async def advance(self, seconds: float = 0, **more: float) -> None:
        """Let that time pass (`minutes=`, `hours=`, `days=`). Systems finish their work first, and at each timer."""
        end = self._now + timedelta(seconds=seconds, **more).total_seconds()
        await self._settle()
        while self._times and self._times[0][0] <= end:
            when, key = heapq.heappop(self._times)
            self._now = max(self._now, when)
            self._ring(key)
            await self._settle()
        self._now = end

    def jump(self, seconds: float = 0, **more: float) -> None:
        """Move the time with no timer going off on the way, as when a machine is suspended or its clock is set."""
        moved = timedelta(seconds=seconds, **more).total_seconds()
        self._now += moved
        if moved < -CLOCK_SLACK_SECONDS:  # As on the real clock, every timer then goes off early.
            self._times = sorted((self._now, key) for _, key in self._times)

    def _ring(self, key: int) -> None:
        if callback := self._callbacks.pop(key, None):
            callback()

    async def _settle(self) -> None:
        for _ in range(5):  # What was just woken gets as far as sending its input.
            await asyncio.sleep(0)
        for settle in self._systems:
            await settle(PATIENCE_SECONDS)
