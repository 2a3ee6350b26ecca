"""Wall-clock time and the user's time zone, which tests replace."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import cached_property

from infinity_daemon.core.thread import CLOCK_SLACK_SECONDS

logger = logging.getLogger(__name__)
RECHECK_SECONDS = 30


class Clock:
    def now(self) -> float:
        return time.time()

    @cached_property
    def timezone(self) -> str:
        """The IANA name of the user's time zone: that of `TZ`, or else the machine's."""
        import tzlocal

        try:
            return tzlocal.get_localzone_name() or "UTC"
        except (LookupError, ValueError) as error:
            logger.warning("The time zone is taken to be UTC. Set TZ to a name such as Europe/Paris. %s", error)
            return "UTC"

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        """Call back once that time has come, and return a function that cancels.

        The call comes early if the clock is set far back, since `when` was then worked out from a wrong time.
        """
        loop = asyncio.get_running_loop()
        earliest = self.now() - CLOCK_SLACK_SECONDS
        handle: asyncio.Handle

        def look() -> None:
            nonlocal handle
            now = self.now()
            if now >= when or now < earliest:
                callback()
            else:  # The loop's own clock stands still while the machine is suspended, so one long wait would be late.
                handle = loop.call_later(min(when - now, RECHECK_SECONDS), look)

        handle = loop.call_soon(look)
        return lambda: handle.cancel()

    async def sleep(self, seconds: float) -> None:
        is_over = asyncio.Event()
        cancel = self.call_at(self.now() + seconds, is_over.set)
        try:
            await is_over.wait()
        finally:
            cancel()

    def follow(self, settle: Callable[[float], Awaitable[None]]) -> None:
        """Take a function that waits until a system has done its work. Only a fake clock uses it."""


class Timer:
    """Calls back at the earliest of the times that it has been given since it last did."""

    def __init__(self, clock: Clock, callback: Callable[[], object]) -> None:
        self._clock = clock
        self._callback = callback
        self._when: float | None = None
        self._cancel: Callable[[], object] = lambda: None

    def no_later_than(self, when: float | None) -> None:
        if when is not None and (self._when is None or when < self._when):
            self.cancel()
            self._when = when
            self._cancel = self._clock.call_at(when, self._ring)

    def cancel(self) -> None:
        if self._when is not None:
            self._cancel()
            self._when = None

    def _ring(self) -> None:
        self._when = None
        self._callback()
