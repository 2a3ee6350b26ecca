"""Which threads have work, which have a deadline, and which sessions there are: all as the names of empty files."""

import math
import re
import threading
from collections.abc import Iterator

from infinity_daemon.core.ids import THREAD_ID, is_thread_id
from infinity_daemon.stores.base import Due
from infinity_daemon.stores.disk import Disk
from infinity_daemon.stores.workers import Syncing

BUCKET_SECONDS = 600
_ENTRY = re.compile(rf"\d{{14}}_{THREAD_ID}")


class Timeline:
    """Ids by time, in a folder for each ten minutes, so that either end is read without the rest."""

    def __init__(self, disk: Disk, path: str) -> None:
        self.disk, self.path = disk, path
        self.latest_bucket: str | None = None
        """Known to be durable."""

    @staticmethod
    def entry(at: float, id: str) -> str:
        return f"{min(max(math.floor(at * 1000), 0), 10**14 - 1):014d}_{id}"

    @staticmethod
    def id_of(entry: str) -> str:
        return entry.partition("_")[2]

    @staticmethod
    def bucket(entry: str) -> str:
        return f"{int(entry[:14]) // 1000 // BUCKET_SECONDS * BUCKET_SECONDS:011d}"

    def add(self, entry: str) -> Syncing[None]:
        bucket = self.bucket(entry)
        if bucket != self.latest_bucket:
            self.disk.add_folder(f"{self.path}/{bucket}")
            self.latest_bucket = bucket
        self.disk.touch(f"{self.path}/{bucket}/{entry}")
        yield f"{self.path}/{bucket}"

    def has(self, entry: str) -> bool:
        return self.disk.exists(f"{self.path}/{self.bucket(entry)}/{entry}")

    def remove(self, entry: str) -> None:
        self.disk.remove(f"{self.path}/{self.bucket(entry)}/{entry}")

    def buckets(self) -> list[str]:
        return sorted(filter(str.isdecimal, self.disk.names(self.path)))

    def entries(self, bucket: str) -> list[str]:
        return sorted(self.disk.names(f"{self.path}/{bucket}"))

    def newest_first(self, before: str | None) -> Iterator[str]:
        if before is not None and not _ENTRY.fullmatch(before):
            return
        for bucket in reversed(self.buckets()):
            if before is None or bucket <= self.bucket(before):
                entries = reversed(self.entries(bucket))
                yield from (e for e in entries if (before is None or e < before) and _ENTRY.fullmatch(e))


def _due_entry(thread_id: str, wake_at: float) -> str:
    # Rounded up, or the thread would be woken just too early to see that its time has come.
    return Timeline.entry(math.ceil(wake_at * 1000) / 1000 + 0.0001, thread_id)


class WorkIndex:
    """A thread with work to resume is in `busy`; one that only has a deadline is there or in `due`."""

    def __init__(self, disk: Disk, path: str) -> None:
        self.disk, self._busy, self._due = disk, f"{path}/busy", Timeline(disk, f"{path}/due")
        self._marked: set[str] = set()
        self._moving = threading.Lock()

    def busy(self) -> list[str]:
        return sorted(filter(is_thread_id, self.disk.names(self._busy)))

    def has(self, thread_id: str, *, busy: bool, wake_at: float | None) -> bool:
        """Whether a thread in that state would be woken."""
        with self._moving:
            timed = wake_at is None or self._due.has(_due_entry(thread_id, wake_at))
            return (timed and not busy) or self.disk.exists(f"{self._busy}/{thread_id}")

    def enter(self, *thread_ids: str, again: bool = False) -> Syncing[None]:
        if new := [id for id in thread_ids if again or id not in self._marked]:
            for id in new:
                self.disk.touch(f"{self._busy}/{id}")
            yield self._busy
            self._marked.update(new)

    def leave(self, thread_id: str, wake_at: float | None) -> None:
        with self._moving:
            if wake_at is not None:
                self.disk.perform(self._due.add(_due_entry(thread_id, wake_at)))
            self._marked.discard(thread_id)
            self.disk.remove(f"{self._busy}/{thread_id}")

    def take_due(self, now: float, limit: int) -> Due:
        with self._moving:
            taken, following = list[str](), None
            for bucket in self._due.buckets():
                if int(bucket) > now:
                    following = float(bucket)
                    break
                entries = list(filter(_ENTRY.fullmatch, self._due.entries(bucket)))
                due = [entry for entry in entries[: limit - len(taken)] if int(entry[:14]) / 1000 <= now]
                self.disk.perform(self.enter(*(Timeline.id_of(entry) for entry in due)))
                taken += [Timeline.id_of(entry) for entry in due]
                if len(due) < len(entries):
                    for entry in due:
                        self._due.remove(entry)
                    following = int(entries[len(due)][:14]) / 1000
                    break
                self._due.latest_bucket = None
                self.disk.remove_folder(f"{self._due.path}/{bucket}")
            return Due(taken, following)
