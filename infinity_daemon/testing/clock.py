"""`FakeClock`: a clock that moves only when it is told to."""

import asyncio
import heapq
import itertools
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

from infinity_daemon.core.thread import CLOCK_SLACK_SECONDS
from infinity_daemon.system.clock import Clock

PATIENCE_SECONDS = 0.3
"""How long, in real time, a system may be without progress before the clock moves on all the same."""


class FakeClock(Clock):
    """A clock for the builder's `clock`. It starts on Monday 2030-01-07 at 00:00 UTC unless told otherwise."""

    def __init__(self, start: datetime = datetime(2030, 1, 7, tzinfo=UTC), timezone: str = "UTC") -> None:
        self.timezone = timezone
        self._now = start.timestamp()
        self._timer_ids = itertools.count()
        self._timers: list[tuple[float, int]] = []
        """A heap of each timer's time and id. Timers for one time go off in the order in which they were set."""
        self._callbacks: dict[int, Callable[[], object]] = {}
        """The callbacks of the timers that have neither gone off nor been cancelled, by id."""
        self._settlers: list[Callable[[float], Awaitable[None]]] = []
        """For each system on this clock, the function that waits until it has finished its work."""

    def now(self) -> float:
        return self._now

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        timer_id = next(self._timer_ids)
        self._callbacks[timer_id] = callback
        heapq.heappush(self._timers, (when, timer_id))
        if when <= self._now:
            asyncio.get_running_loop().call_soon(self._fire, timer_id)
        return lambda: self._callbacks.pop(timer_id, None)

    def follow(self, settle: Callable[[float], Awaitable[None]]) -> None:
        self._settlers.append(settle)

    async def advance(self, seconds: float = 0, **more: float) -> None:
        """Let that time pass (`minutes=`, `hours=`, `days=`). Systems finish their work first, and at each timer."""
        end = self._now + timedelta(seconds=seconds, **more).total_seconds()
        await self._settle()
        while self._timers and self._timers[0][0] <= end:
            when, timer_id = heapq.heappop(self._timers)
            self._now = max(self._now, when)
            self._fire(timer_id)
            await self._settle()
        self._now = end

    def jump(self, seconds: float = 0, **more: float) -> None:
        """Move the time with no timer going off on the way, as when a machine is suspended or its clock is set."""
        moved = timedelta(seconds=seconds, **more).total_seconds()
        self._now += moved
        if moved < -CLOCK_SLACK_SECONDS:  # As on the real clock, every timer then goes off early.
            self._timers = sorted((self._now, timer_id) for _, timer_id in self._timers)

    def _fire(self, timer_id: int) -> None:
        if callback := self._callbacks.pop(timer_id, None):
            callback()

    async def _settle(self) -> None:
        for _ in range(5):  # What was just woken gets as far as sending its input.
            await asyncio.sleep(0)
        for settle in self._settlers:
            await settle(PATIENCE_SECONDS)
