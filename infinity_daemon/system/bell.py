"""`Bell`: wakes the one task that waits for news. Every turn needs two, so it is lighter than `asyncio.Event`."""

import asyncio
from collections.abc import Awaitable


class Bell:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._rung: asyncio.Future[None] = self._loop.create_future()

    def ring(self) -> None:
        if not self._rung.done():
            self._rung.set_result(None)

    def wait(self) -> Awaitable[None]:
        """Return what ends once the bell has rung since the last `reset`."""
        return self._rung

    def reset(self) -> None:
        self._rung = self._loop.create_future()
