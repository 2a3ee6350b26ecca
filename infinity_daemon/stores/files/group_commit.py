"""Group commit: work on many files that shares its syncs. `run_batch` is all of it, and needs no thread.

A piece of work is a generator. It yields a descriptor or a folder that must be synced before it goes on, and a failure
of that sync is raised there.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
SyncTarget = int | str
"""An open file's descriptor, or a folder's path."""
Syncing = Generator[SyncTarget, None, T]
SMALLEST_SHARED_SYNC = 3


class Syncer(Protocol):
    def sync_one(self, target: SyncTarget) -> None: ...

    def sync_together(self, targets: Sequence[SyncTarget]) -> bool:
        """Sync all at once, or return False if that cannot be done. Raises OSError if none can be taken for synced."""


@dataclass(slots=True, eq=False)
class Job:
    """A piece of work, and how it has ended."""

    work: Syncing[Any]
    syncer: Syncer
    result: Any = None
    error: Exception | None = None
    """What the work has raised or, while it runs, the failure of its latest sync."""


JobType = TypeVar("JobType", bound=Job)


def run_batch(jobs: Sequence[JobType], on_done: Callable[[JobType], None]) -> bool:
    """Take all jobs to their next sync, do those syncs, and so on. Returns False if a shared sync was refused."""
    could_share = True
    while jobs:
        waiting: dict[JobType, SyncTarget] = {}
        for job in jobs:
            target = _advance(job)
            if target is None:
                on_done(job)
            else:
                waiting[job] = target
        could_share &= _sync(waiting)
        jobs = list(waiting)
    return could_share


def run_alone(work: Syncing[T], syncer: Syncer) -> T:
    """Run one piece of work to its end, with a sync of its own for each thing that it yields."""
    job = Job(work, syncer)
    run_batch([job], lambda _: None)
    if job.error:
        raise job.error
    result: T = job.result
    return result


def _advance(job: Job) -> SyncTarget | None:
    """Run a job up to its next sync, and return what that is of. None means that the job has ended."""
    failed_sync = job.error
    job.error = None
    try:
        return job.work.throw(failed_sync) if failed_sync else next(job.work)
    except StopIteration as end:
        job.result = end.value
    except Exception as error:
        job.error = error
    return None


def _sync(waiting: dict[JobType, SyncTarget]) -> bool:
    """Sync what the jobs wait for, and give each its failure, if any. Returns False if a shared sync was refused."""
    if len(waiting) < SMALLEST_SHARED_SYNC:
        _sync_each(waiting)
        return True
    # Descriptors come first, since a shared sync reports failures through the first target.
    targets = sorted(dict.fromkeys(waiting.values()), key=lambda target: isinstance(target, str))
    if len(targets) < SMALLEST_SHARED_SYNC:
        _sync_each(waiting)
        return True
    try:
        if next(iter(waiting)).syncer.sync_together(targets):
            return True
    except OSError as error:
        for job in waiting:
            job.error = error
        return True
    _sync_each(waiting)
    return False


def _sync_each(waiting: dict[JobType, SyncTarget]) -> None:
    failures: dict[SyncTarget, OSError | None] = {}
    for job, target in waiting.items():
        if target not in failures:
            failures[target] = None
            try:
                job.syncer.sync_one(target)
            except OSError as error:
                failures[target] = error
        job.error = failures[target]
