"""Which threads have work, which have a deadline, and which sessions there are: all as the names of empty files."""

import math
import os
import re
import threading
from collections.abc import Iterator
from itertools import chain

from infinity_daemon.core.ids import THREAD_ID, is_thread_id
from infinity_daemon.stores.base import Due, time_key
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.stores.files.group_commit import Syncing

BUCKET_SECONDS = 600
_ENTRY = re.compile(rf"\d{{14}}_{THREAD_ID}")


def is_entry(text: str) -> bool:
    return _ENTRY.fullmatch(text) is not None


def id_of(entry: str) -> str:
    return entry.partition("_")[2]


def _time_of(entry: str) -> float:
    return int(entry[:14]) / 1000


def _bucket_of(entry: str) -> str:
    return f"{int(_time_of(entry)) // BUCKET_SECONDS * BUCKET_SECONDS:011d}"


class IndexFolders:
    """Makes empty files under `index/`, with whatever folders they need. A cleaner may remove any of those."""

    def __init__(self, disk: Disk, path: str) -> None:
        self.disk = disk
        self.path = path
        self._durable: set[str] = set()
        """The folders that are known to have been synced into their parents."""

    def touch(self, path: str) -> None:
        """Make a file. Its name is durable once its folder has been synced."""
        folder = os.path.dirname(path)
        self._add(folder)
        try:
            self.disk.touch(path)
        except FileNotFoundError:
            self.forget()
            self._add(folder)
            self.disk.touch(path)

    def forget(self) -> None:
        """Assume no longer that any folder is there."""
        self._durable = set()

    def _add(self, folder: str) -> None:
        if folder not in self._durable:
            if folder != self.path:
                self._add(os.path.dirname(folder))
            self.disk.add_folder(folder)
            self._durable.add(folder)


class TimeIndex:
    """Ids by time, in a folder for each ten minutes, so that either end is read without the rest."""

    def __init__(self, folders: IndexFolders, name: str) -> None:
        self._folders = folders
        self._disk = folders.disk
        self.path = f"{folders.path}/{name}"

    def add(self, entry: str) -> Syncing[None]:
        self._folders.touch(self._path_of(entry))
        yield f"{self.path}/{_bucket_of(entry)}"

    def has(self, entry: str) -> bool:
        return self._disk.exists(self._path_of(entry))

    def remove(self, entry: str) -> None:
        self._disk.remove(self._path_of(entry))

    def remove_bucket(self, bucket: str) -> None:
        self._folders.forget()
        self._disk.remove_folder(f"{self.path}/{bucket}")

    def buckets(self) -> list[str]:
        return sorted(filter(str.isdecimal, self._disk.names(self.path)))

    def entries(self, bucket: str) -> list[str]:
        return sorted(filter(_ENTRY.fullmatch, self._disk.names(f"{self.path}/{bucket}")))

    def newest_first(self, before: str | None = None) -> Iterator[str]:
        if before is not None and not is_entry(before):
            return
        for bucket in reversed(self.buckets()):
            if before is None or bucket <= _bucket_of(before):
                for entry in reversed(self.entries(bucket)):
                    if before is None or entry < before:
                        yield entry

    def paths(self) -> Iterator[str]:
        return map(self._path_of, self.newest_first())

    def _path_of(self, entry: str) -> str:
        return f"{self.path}/{_bucket_of(entry)}/{entry}"


def _due_entry(thread_id: str, wake_at: float) -> str:
    # Rounded up, or the thread would be woken just too early to see that its time has come.
    return time_key(math.ceil(wake_at * 1000) / 1000 + 0.0001, thread_id)


class FileIndex:
    """A thread with work to resume is in `busy/`. One that only has a deadline is there or in `due/`."""

    def __init__(self, disk: Disk, path: str) -> None:
        self.disk = disk
        self.folders = IndexFolders(disk, path)
        self.sessions = TimeIndex(self.folders, "sessions")
        self.due = TimeIndex(self.folders, "due")
        self.busy_path = f"{path}/busy"
        self._known_busy: set[str] = set()
        """The threads whose entries in `busy/` are known to be durable."""
        self._moving = threading.Lock()
        """Held while a thread moves between `busy/` and `due/`."""

    def forget(self) -> None:
        """Assume nothing about the files any longer, since another program may have changed them."""
        self.folders.forget()
        self._known_busy = set()

    def busy(self) -> list[str]:
        return sorted(filter(is_thread_id, self.disk.names(self.busy_path)))

    def refresh_times(self) -> None:
        """Make every entry look new."""
        busy = [f"{self.busy_path}/{thread_id}" for thread_id in self.busy()]
        for path in chain(busy, self.due.paths(), self.sessions.paths()):
            self.disk.refresh_times(path)

    def would_wake(self, thread_id: str, *, is_busy: bool, wake_at: float | None) -> bool:
        """Return whether a thread in that state would be woken when it must."""
        with self._moving:
            if not is_busy and (wake_at is None or self.due.has(_due_entry(thread_id, wake_at))):
                return True
            return self.disk.exists(f"{self.busy_path}/{thread_id}")

    def is_known_busy(self, thread_id: str) -> bool:
        return thread_id in self._known_busy

    def mark_busy(self, *thread_ids: str) -> Syncing[None]:
        new = [thread_id for thread_id in thread_ids if thread_id not in self._known_busy]
        if new:
            for thread_id in new:
                self.folders.touch(f"{self.busy_path}/{thread_id}")
            yield self.busy_path
            self._known_busy.update(new)

    def mark_idle(self, thread_id: str, wake_at: float | None) -> None:
        with self._moving:
            if wake_at is not None:
                self.disk.perform(self.due.add(_due_entry(thread_id, wake_at)))
            self._known_busy.discard(thread_id)
            self.disk.remove(f"{self.busy_path}/{thread_id}")

    def take_due(self, now: float, limit: int) -> Due:
        taken: list[str] = []
        with self._moving:
            for bucket in self.due.buckets():
                if int(bucket) > now:
                    return Due(taken, float(bucket))
                entries = self.due.entries(bucket)
                due = [entry for entry in entries[: limit - len(taken)] if _time_of(entry) <= now]
                thread_ids = list(map(id_of, due))
                self.disk.perform(self.mark_busy(*thread_ids))
                taken += thread_ids
                if len(due) < len(entries):
                    for entry in due:
                        self.due.remove(entry)
                    return Due(taken, _time_of(entries[len(due)]))
                self.due.remove_bucket(bucket)
        return Due(taken, None)
