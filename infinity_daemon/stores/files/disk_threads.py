"""The threads that do blocking file work for all event loops of the process. `run_in_order` hands work to them.

One thread gathers brief work, such as appends, into batches that share their syncs. Other work is spread over a few
lanes, so that a long read holds up little else. Work with no key has a thread of its own.
"""

import asyncio
import os
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from infinity_daemon.stores.files.group_commit import Job, Syncer, Syncing, run_batch

T = TypeVar("T")
LANES = 8
LARGEST_BATCH = 128
UNBATCHED_SECONDS = 5
SLOW_WORK = "slow work"
"""The key for work that can take seconds. It has a thread of its own, so that no log waits behind it."""


@dataclass(slots=True, eq=False, kw_only=True)
class _QueuedJob(Job):
    key: str | None
    future: asyncio.Future[Any]
    caller: "_Caller"


class _Caller:
    """One event loop's jobs. The loop is woken once for all that have finished."""

    def __init__(self) -> None:
        self.latest: dict[str | None, tuple[_Worker, _QueuedJob]] = {}
        """For each key, its latest job that has not finished, and the worker that has it."""
        self._finished: deque[_QueuedJob] = deque()
        self._is_woken = False

    def finish(self, job: _QueuedJob) -> None:
        """Hand a job back to its loop. This is called on a worker's thread."""
        loop = job.future.get_loop()
        self._finished.append(job)
        if not self._is_woken:
            self._is_woken = True
            with suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(self._settle_futures)

    def _settle_futures(self) -> None:
        self._is_woken = False
        while self._finished:
            job = self._finished.popleft()
            _, latest_job = self.latest[job.key]
            if latest_job is job:
                del self.latest[job.key]
            if job.future.done():
                pass  # Its caller has been cancelled.
            elif job.error:
                job.future.set_exception(job.error)
            else:
                job.future.set_result(job.result)
            del job.future, job.error  # An error's traceback leads back to its job, and cycles are slow to free.


class _Worker:
    def __init__(self, largest_batch: int) -> None:
        self.queue: SimpleQueue[_QueuedJob] = SimpleQueue()
        self.unbatched_until = 0.0
        """Until this time, batching is skipped: a shared sync was refused, so syncs are quicker side by side."""
        self._largest_batch = largest_batch
        self._held_back: _QueuedJob | None = None
        threading.Thread(target=self._serve, name="infinity-disk", daemon=True).start()

    def _serve(self) -> None:
        while True:
            could_share = run_batch(self._gather(), lambda job: job.caller.finish(job))
            if not could_share:
                self.unbatched_until = time.monotonic() + UNBATCHED_SECONDS

    def _gather(self) -> list[_QueuedJob]:
        """Return all that is queued, up to a second job with the same key, which must wait for the first."""
        first = self._held_back or self.queue.get()
        self._held_back = None
        batch = {first.key: first}
        while len(batch) < self._largest_batch and not self.queue.empty():
            job = self.queue.get()
            if job.key in batch:
                self._held_back = job
                break
            batch[job.key] = job
        return list(batch.values())


class _Workers(NamedTuple):
    batching: _Worker
    keyless: _Worker
    lanes: list[_Worker]


@cache
def _workers() -> _Workers:
    return _Workers(_Worker(LARGEST_BATCH), _Worker(1), [_Worker(1) for _ in range(LANES)])


@cache
def _slow_worker() -> _Worker:
    return _Worker(1)


os.register_at_fork(after_in_child=_workers.cache_clear)
os.register_at_fork(after_in_child=_slow_worker.cache_clear)
_callers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Caller] = WeakKeyDictionary()


def run_in_order(key: str | None, work: Syncing[T], syncer: Syncer, *, is_brief: bool) -> asyncio.Future[T]:
    """Run work on a thread, after all earlier work with that key."""
    loop = asyncio.get_running_loop()
    caller = _callers.get(loop)
    if caller is None:
        caller = _callers[loop] = _Caller()
    worker = _choose_worker(caller, key, is_brief)
    job = _QueuedJob(work, syncer, key=key, future=loop.create_future(), caller=caller)
    caller.latest[key] = (worker, job)
    worker.queue.put(job)
    return job.future


def _choose_worker(caller: _Caller, key: str | None, is_brief: bool) -> _Worker:
    if key in caller.latest:
        worker, _ = caller.latest[key]
        return worker  # A worker keeps its jobs in order.
    if key == SLOW_WORK:
        return _slow_worker()
    workers = _workers()
    if is_brief and time.monotonic() >= workers.batching.unbatched_until:
        return workers.batching
    if key is None:
        return workers.keyless
    return workers.lanes[hash(key) % LANES]
