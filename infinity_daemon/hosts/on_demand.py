"""Something that is opened when it is needed, and opened again after it has been closed or has died."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

from infinity_daemon.hosts.supervisor import BootFailed, Child

log = logging.getLogger(__name__)
T = TypeVar("T")
BOOT_SECONDS = 60


class OnDemand(Generic[T]):
    """One task owns the thing from start to end. `open` yields it with a function that waits for its death."""

    def __init__(
        self,
        open: Callable[[], AbstractAsyncContextManager[tuple[T, Callable[[], Awaitable[str]]]]],
        on_death: Callable[[T, str], Awaitable[None]] | None = None,
    ) -> None:
        self._open, self._on_death = open, on_death
        self._owner: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[T | Exception] | None = None
        self._closing = asyncio.Event()
        self.current: T | None = None

    @property
    def is_up(self) -> bool:
        """Also while it starts."""
        return self._ready is not None

    async def get(self) -> T:
        """Callers that come together share one attempt."""
        if self._ready is None:
            self._ready, self._closing = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._owner = asyncio.create_task(self._own(self._owner, self._ready, self._closing))
        found = await asyncio.shield(self._ready)
        if isinstance(found, Exception):
            raise found
        return found

    async def close(self) -> None:
        if owner := self._owner:
            if self._ready and not self._ready.done():
                self._ready.set_result(BootFailed("It was stopped while it started."))
                owner.cancel()
            self._ready = self.current = None
            self._closing.set()
            await asyncio.wait([owner])

    async def _own(
        self, before: asyncio.Task[None] | None, ready: asyncio.Future[T | Exception], closing: asyncio.Event
    ) -> None:
        def give_up() -> None:
            if self._ready is ready:
                self._ready = self.current = None

        try:
            if before:
                await asyncio.wait([before])
            async with self._open() as (thing, death):
                self.current = thing
                ready.set_result(thing)
                cause = await first(death(), closing.wait())
                give_up()
                if isinstance(cause, str):
                    log.warning("%s", cause)
                    if self._on_death:
                        await self._on_death(thing, cause)
        except Exception as error:
            if not ready.done():
                ready.set_result(error)
            else:
                log.warning("A server did not close cleanly: %r", error)
        finally:
            give_up()


async def first(*works: Awaitable[object]) -> object:
    """The outcome of whichever ends first. The others are cancelled."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()


async def booted(child: Child, ready: Awaitable[T], seconds: float = BOOT_SECONDS) -> T:
    """Wait for a child to get ready. If it exits or takes too long, the error has the end of its output."""
    waiting = asyncio.ensure_future(ready)
    ending = await first(waiting, child.ending(), asyncio.sleep(seconds))
    if waiting.done() and not waiting.cancelled():
        return waiting.result()
    raise BootFailed(str(ending or f"{child.name} was not ready after {seconds:g} s.{child.last_words()}"))
