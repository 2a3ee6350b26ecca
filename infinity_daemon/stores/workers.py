"""Threads for blocking work, which share syncs among the jobs that reach them together.

A job is a generator. It yields a descriptor or a folder that must be synced before it goes on, and a failure of that
sync is raised there. It yields None before it waits for a lock, and then goes on alone.
"""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from infinity_daemon.stores.volume import sync_volume

T = TypeVar("T")
Need = int | str | None
Syncing = Generator[Need, None, T]
Sync = Callable[[int | str], None]
LANES = 8
LARGEST_BATCH = 128
SMALLEST_SHARED_SYNC = 3
APART_SECONDS = 5


def drive(work: Syncing[T], sync: Sync) -> T:
    """Run a job to its end, with a sync for each thing that it yields."""
    failure = None
    while True:
        try:
            need = work.throw(failure) if failure else next(work)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        failure = _failure_of(sync, need)


def _failure_of(sync: Sync, need: Need) -> OSError | None:
    try:
        if need is not None:
            sync(need)
    except OSError as error:
        return error
    return None


@dataclass(slots=True)
class _Job:
    key: str | None
    work: Syncing[Any]
    sync: Sync
    future: asyncio.Future[Any]
    caller: "_Caller"
    result: Any = None
    failure: BaseException | None = None


class _Caller:
    """One event loop's jobs. The loop is woken once for all that have finished."""

    def __init__(self) -> None:
        self.pending: dict[str | None, tuple[_Worker, _Job]] = {}
        """For each key, its latest job that has not finished."""
        self._finished: deque[_Job] = deque()
        self._woken = False

    def finish(self, job: _Job) -> None:
        loop = job.future.get_loop()
        self._finished.append(job)
        if not self._woken:
            self._woken = True
            with suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(self._hand_over)

    def _hand_over(self) -> None:
        self._woken = False
        while self._finished:
            job = self._finished.popleft()
            if self.pending[job.key][1] is job:
                del self.pending[job.key]
            if not job.future.done():
                job.future.set_exception(job.failure) if job.failure else job.future.set_result(job.result)
            del job.future, job.failure  # A failure's traceback leads back to its job, and cycles are slow to free.


class _Worker:
    def __init__(self, *, shares: bool) -> None:
        self.queue: SimpleQueue[_Job] = SimpleQueue()
        self.apart_until = 0.0
        """Syncs could not be shared just now, so they are better done side by side, in the lanes."""
        self._largest = LARGEST_BATCH if shares else 1
        self._following: _Job | None = None
        threading.Thread(target=self._serve, name="infinity-disk", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._run(self._gather())

    def _gather(self) -> list[_Job]:
        """All that is queued, up to a second job with the same key."""
        first, self._following = self._following or self.queue.get(), None
        batch = {first.key: first}
        while len(batch) < self._largest and not self._following and not self.queue.empty():
            if batch.setdefault((job := self.queue.get()).key, job) is not job:
                self._following = job
        return list(batch.values())

    def _run(self, jobs: list[_Job]) -> None:
        """Take all to their next sync, do those syncs, and so on."""
        alone: list[_Job] = []
        while jobs:
            waiting: list[tuple[_Job, int | str]] = []
            for job in jobs:
                failure, job.failure = job.failure, None
                try:
                    need = job.work.throw(failure) if failure else next(job.work)
                except StopIteration as end:
                    job.result = end.value
                except Exception as error:
                    job.failure = error
                else:
                    alone.append(job) if need is None else waiting.append((job, need))
                    continue
                job.caller.finish(job)
            self._sync(waiting)
            jobs = [job for job, _ in waiting]
        for job in alone:
            try:
                job.result = drive(job.work, job.sync)
            except Exception as error:
                job.failure = error
            job.caller.finish(job)

    def _sync(self, waiting: list[tuple[_Job, int | str]]) -> None:
        needs = sorted(dict.fromkeys(need for _, need in waiting), key=lambda need: isinstance(need, str))
        if len(needs) >= SMALLEST_SHARED_SYNC:
            try:
                if sync_volume(needs):
                    return
            except OSError as error:
                for job, _ in waiting:
                    job.failure = error
                return
            self.apart_until = time.monotonic() + APART_SECONDS
        failures: dict[int | str, OSError | None] = {}
        for job, need in waiting:
            if need not in failures:
                failures[need] = _failure_of(job.sync, need)
            job.failure = failures[need]


@cache
def _workers() -> tuple[_Worker, _Worker, list[_Worker]]:
    return _Worker(shares=True), _Worker(shares=False), [_Worker(shares=False) for _ in range(LANES)]


os.register_at_fork(after_in_child=_workers.cache_clear)
_callers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Caller] = WeakKeyDictionary()


def run_in_order(key: str | None, work: Syncing[T], sync: Sync, *, brief: bool) -> asyncio.Future[T]:
    """After all earlier jobs with that key. `brief` ones are gathered on one thread; those with no key have theirs."""
    loop, (sharing, keyless, lanes) = asyncio.get_running_loop(), _workers()
    if (caller := _callers.get(loop)) is None:
        caller = _callers[loop] = _Caller()
    if key in caller.pending:
        worker = caller.pending[key][0]
    elif brief and time.monotonic() >= sharing.apart_until:
        worker = sharing
    else:
        worker = keyless if key is None else lanes[hash(key) % LANES]
    job = _Job(key, work, sync, loop.create_future(), caller)
    caller.pending[key] = worker, job
    worker.queue.put(job)
    return job.future
