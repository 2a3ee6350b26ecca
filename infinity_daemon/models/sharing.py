"""A bound on the requests to one provider, shared so that a busy session cannot starve the others."""

import asyncio
from collections import Counter
from collections.abc import Callable

from infinity_daemon.core.compaction import SYSTEM
from infinity_daemon.core.ids import session_of
from infinity_daemon.models.base import Delta, ModelProvider, ModelRequest, ProviderWrapper, Reply


class SharedProvider(ProviderWrapper):
    """A free place goes to a request that answers a person, and otherwise to the session that holds the fewest.

    No session takes the last place if it has one already, so that another can start at once.
    """

    def __init__(self, provider: ModelProvider, max_requests: int) -> None:
        self.provider, self.max_requests = provider, max_requests
        self._running: Counter[str] = Counter()
        self._waiting: dict[asyncio.Event, tuple[bool, str]] = {}

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        session, admitted = session_of(request.thread_id), asyncio.Event()
        self._waiting[admitted] = request.messages[-1].role == "user" and request.system != SYSTEM, session
        try:
            self._admit()
            await admitted.wait()
            return await self.provider.complete(request, on_delta)
        finally:
            if self._waiting.pop(admitted, None) is None:
                self._running -= Counter([session])
            self._admit()

    def _admit(self) -> None:
        while self._waiting and (free := self.max_requests - self._running.total()) > 0:
            ranks = {
                waiter: (not typed, self._running[session])
                for waiter, (typed, session) in self._waiting.items()
                if free > 1 or typed or not self._running[session]
            }
            if not ranks:
                return
            chosen = min(ranks, key=ranks.__getitem__)
            self._running[self._waiting.pop(chosen)[1]] += 1
            chosen.set()
