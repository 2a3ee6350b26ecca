"""Threads for blocking work. An executor would do, but its futures and locks cost as much as a commit's own code."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
WORKERS = 8


class _Finished(deque[tuple[asyncio.Future[Any], Any, Exception | None]]):
    """Outcomes on their way to one event loop, which is woken once for all that are ready."""

    loop_is_woken = False

    def hand_over(self) -> None:
        self.loop_is_woken = False
        while self:
            future, result, error = self.popleft()
            if not future.done():
                future.set_result(result) if error is None else future.set_exception(error)


_finished: WeakKeyDictionary[asyncio.AbstractEventLoop, _Finished] = WeakKeyDictionary()


def run_in_order(key: str | None, work: Callable[[], T]) -> asyncio.Future[T]:
    """After all earlier work with that key. Work with no key has a thread to itself."""
    loop = asyncio.get_running_loop()
    if (finished := _finished.get(loop)) is None:
        finished = _finished[loop] = _Finished()
    future = loop.create_future()
    _queues()[WORKERS if key is None else hash(key) % WORKERS].put(partial(_do, work, future, finished))
    return future


def _do(work: Callable[[], Any], future: asyncio.Future[Any], finished: _Finished) -> None:
    try:
        finished.append((future, work(), None))
    except Exception as error:
        finished.append((future, None, error))
    if not finished.loop_is_woken:
        finished.loop_is_woken = True
        with suppress(RuntimeError):  # The loop has been closed.
            future.get_loop().call_soon_threadsafe(finished.hand_over)


@cache
def _queues() -> list[SimpleQueue[Callable[[], None]]]:
    def serve(queue: SimpleQueue[Callable[[], None]]) -> None:
        while True:
            queue.get()()

    queues = [SimpleQueue[Callable[[], None]]() for _ in range(WORKERS + 1)]
    for queue in queues:
        threading.Thread(target=serve, args=(queue,), name="infinity-disk", daemon=True).start()
    return queues


os.register_at_fork(after_in_child=_queues.cache_clear)
