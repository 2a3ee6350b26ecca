"""`OnDemand`: a process or connection that is opened when it is needed, and again after it has closed or died."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

from infinity_daemon.processes.supervisor import BootFailed, Child

logger = logging.getLogger(__name__)
T = TypeVar("T")
BOOT_SECONDS = 60

WaitForDeath = Callable[[], Awaitable[str]]
"""Waits until a resource has died, and returns a sentence on the cause."""


class OnDemand(Generic[T]):
    """Holds at most one open resource.

    One task owns the resource from its opening to its closing, since the MCP SDK cannot be closed from another.
    """

    def __init__(
        self,
        open: Callable[[], AbstractAsyncContextManager[tuple[T, WaitForDeath]]],
        on_death: Callable[[T, str], Awaitable[None]] | None = None,
    ) -> None:
        """`open` yields the resource and a way to wait for its death. `on_death` gets the resource and the cause."""
        self._open = open
        self._on_death = on_death
        self._owner: asyncio.Task[None] | None = None
        self._opening: asyncio.Future[T | Exception] | None = None
        """The outcome of the present attempt to open it. None means that the next `get` makes a new attempt."""
        self._close_requested = asyncio.Event()
        self.current: T | None = None
        """The resource, while it is open."""

    @property
    def is_up(self) -> bool:
        """Whether the resource is open or being opened."""
        return self._opening is not None

    async def get(self) -> T:
        """Return the resource, and open it if need be. Callers that come together share one attempt."""
        if self._opening is None:
            self._opening = asyncio.get_running_loop().create_future()
            self._close_requested = asyncio.Event()
            self._owner = asyncio.create_task(self._own(self._owner, self._opening, self._close_requested))
        outcome = await asyncio.shield(self._opening)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def close(self) -> None:
        """Close the resource, or give up opening it, and wait until that is done."""
        owner = self._owner
        if owner is None:
            return
        if self._opening and not self._opening.done():
            self._opening.set_result(BootFailed("It was stopped while it started."))
            owner.cancel()
        self._forget(self._opening)
        self._close_requested.set()
        await asyncio.wait([owner])

    async def _own(
        self,
        previous_owner: asyncio.Task[None] | None,
        opening: asyncio.Future[T | Exception],
        close_requested: asyncio.Event,
    ) -> None:
        try:
            if previous_owner:  # The old process must be gone before a new one takes its files and ports.
                await asyncio.wait([previous_owner])
            async with self._open() as (resource, wait_for_death):
                self.current = resource
                opening.set_result(resource)
                cause = await first_to_finish(wait_for_death(), close_requested.wait())
                self._forget(opening)
                if isinstance(cause, str):
                    logger.warning("%s", cause)
                    if self._on_death:
                        await self._on_death(resource, cause)
        except Exception as error:
            if opening.done():
                logger.warning("A server did not close cleanly: %r", error)
            else:
                opening.set_result(error)
        finally:
            self._forget(opening)

    def _forget(self, opening: asyncio.Future[T | Exception] | None) -> None:
        """Let the next `get` start anew, unless a later attempt has begun already."""
        if self._opening is opening:
            self._opening = None
            self.current = None


async def first_to_finish(*awaitables: Awaitable[object]) -> object:
    """Return the outcome of whichever ends first, and cancel the others."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()


async def booted(child: Child, ready: Awaitable[T], seconds: float = BOOT_SECONDS) -> T:
    """Return the result of `ready`. Raises BootFailed, with the child's last output, if it exits or takes too long."""
    readiness = asyncio.ensure_future(ready)
    ending = await first_to_finish(readiness, child.ending(), asyncio.sleep(seconds))
    if readiness.done() and not readiness.cancelled():
        return readiness.result()
    if ending:
        raise BootFailed(str(ending))
    raise BootFailed(f"{child.name} was not ready after {seconds:g} s.{child.last_words()}")
