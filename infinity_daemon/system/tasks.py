"""An owner for background tasks."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

logger = logging.getLogger(__name__)


class Tasks(set[asyncio.Task[None]]):
    """The tasks that are still running. One that fails is logged, and does not disturb the others."""

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.add(task)
        task.add_done_callback(self._done)
        return task

    def cut_off(self, task: asyncio.Task[None]) -> None:
        """Cancel a task that had another owner, and own it until it has ended."""
        if task.cancel():
            self.add(task)
            task.add_done_callback(self._done)

    def _done(self, task: asyncio.Task[None]) -> None:
        self.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("A background task failed", exc_info=error)

    async def cancel(self) -> None:
        while running := [task for task in self if not task.done()]:
            for task in running:
                task.cancel()
            await asyncio.wait(running, timeout=1)
