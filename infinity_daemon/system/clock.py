"""Wall-clock time, which tests replace."""

import asyncio
import time
from collections.abc import Awaitable, Callable

RECHECK_SECONDS = 30


class Clock:
    def now(self) -> float:
        return time.time()

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        """Call back once that time has come. Returns a function that cancels."""
        loop = asyncio.get_running_loop()
        timer: asyncio.Handle

        def look() -> None:
            nonlocal timer
            if (left := when - self.now()) <= 0:
                callback()
            else:  # The loop's own clock stands still while the machine is suspended.
                timer = loop.call_later(min(left, RECHECK_SECONDS), look)

        timer = loop.call_soon(look)
        return lambda: timer.cancel()

    async def sleep(self, seconds: float) -> None:
        over = asyncio.Event()
        cancel = self.call_at(self.now() + seconds, over.set)
        try:
            await over.wait()
        finally:
            cancel()

    def follow(self, settle: Callable[[float], Awaitable[None]]) -> None:
        """A system says how to wait for it. Only a fake clock waits."""


class Timer:
    """Calls back at the earliest of the times that it has been given since it last did."""

    def __init__(self, clock: Clock, callback: Callable[[], object]) -> None:
        self._clock, self._callback = clock, callback
        self._set: tuple[float, Callable[[], object]] | None = None

    def no_later_than(self, when: float | None) -> None:
        if when is not None and (self._set is None or when < self._set[0]):
            self.cancel()
            self._set = when, self._clock.call_at(when, self._ring)

    def cancel(self) -> None:
        if self._set:
            self._set[1]()
            self._set = None

    def _ring(self) -> None:
        self._set = None
        self._callback()
