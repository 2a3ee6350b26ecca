"""The data folder: where each file goes, and the format that they are in. docs/storage.md describes it."""

import asyncio
import errno
import json
import os
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from infinity_daemon.core.ids import is_thread_id, session_of
from infinity_daemon.core.records import FORMAT
from infinity_daemon.errors import Damaged, Locked, Unavailable
from infinity_daemon.stores.base import no_thread
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.stores.files.group_commit import Syncing
from infinity_daemon.stores.lines import newer_format

T = TypeVar("T")
LOCK_PAUSES_SECONDS = (0.001, 0.004, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
"""The waits between tries at a log that another process has locked."""
NOT_OURS_TO_CHANGE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EINVAL)


class DataFolder:
    def __init__(self, path: str, disk: Disk) -> None:
        self.path = path
        self.disk = disk
        self.marker = f"{path}/format.json"
        self._format: int | None = None
        """The format that the marker names. None until the folder has been prepared."""
        self._waiting_for_prepare = 0
        self._marking = threading.Lock()

    # Paths

    def session(self, thread_id: str) -> str:
        if not is_thread_id(thread_id):
            raise no_thread(thread_id)
        root = session_of(thread_id)
        return f"{self.path}/sessions/{root[:2]}/{root}"

    def log(self, thread_id: str) -> str:
        return f"{self.session(thread_id)}/{thread_id}.jsonl"

    def checkpoint(self, thread_id: str) -> str:
        return f"{self.session(thread_id)}/{thread_id}.state.json"

    def sessions(self) -> list[str]:
        """Return the ids of all sessions, from the folders themselves and not from the index."""
        top = f"{self.path}/sessions"
        names = (name for shard in self.disk.names(top) for name in self.disk.names(f"{top}/{shard}"))
        return sorted(filter(is_thread_id, names))

    def threads(self, session_id: str) -> list[str]:
        logs = [name for name in self.disk.names(self.session(session_id)) if name.endswith(".jsonl")]
        return sorted(filter(is_thread_id, (name.removesuffix(".jsonl") for name in logs)))

    def trash(self, name: str) -> str:
        """Return a path for a deletion or an import that is under way. A start removes whatever is left there."""
        return f"{self.path}/trash-{name}"

    def empty_trash(self) -> None:
        for name in self.disk.names(self.path):
            if name.startswith("trash"):
                self.disk.remove_folder(f"{self.path}/{name}")

    # Running work. Both methods raise Unavailable in place of any OSError.

    def run(self, key: str | None, work: Callable[[], T]) -> Awaitable[T]:
        """Run blocking work off the event loop, in order with all other work that has this key."""
        return self._attempt(partial(self.disk.run, key, work))

    def run_together(self, key: str, make_work: Callable[[], Syncing[T]]) -> Awaitable[T]:
        """Run brief work that shares its syncs with other such work."""
        return self._attempt(lambda: self.disk.run_together(key, make_work()))

    async def _attempt(self, start: Callable[[], Awaitable[T]]) -> T:
        try:
            # Work that comes while earlier work waits for the folder goes the same way, to keep their order.
            if self._format is None or self._waiting_for_prepare:
                self._waiting_for_prepare += 1
                try:
                    await self.disk.run(None, self._prepare)
                finally:
                    self._waiting_for_prepare -= 1
            for seconds in LOCK_PAUSES_SECONDS:
                try:
                    return await start()
                except BlockingIOError:
                    await asyncio.sleep(seconds)
            raise Locked(f"Another program has locked a log in {self.path}. Nothing was lost. Try again later.")
        except OSError as error:
            raise Unavailable(
                f"Cannot use the data folder {self.path}: {error.strerror or error}. Nothing was lost. {_cure(error)}"
            ) from error

    # The format

    def mark_current_format(self) -> None:
        """Raise an older marker, before the first line of this format is written. Older versions then stay out."""
        if self._format != FORMAT:
            with self._marking:
                self._write_marker()
                self._format = FORMAT

    def _prepare(self) -> None:
        with self._marking:
            if self._format is not None:
                return
            found = self._read_marker() if self.disk.exists(self.marker) else None
            if found is None:
                self._make_with_parents(self.path)
            self.disk.add_folder(f"{self.path}/sessions")
            if found is None:
                self._write_marker()
            self._format = found or FORMAT

    def _read_marker(self) -> int:
        try:
            version = json.loads(self.disk.read(self.marker))["format"]
        except (ValueError, LookupError, TypeError):
            version = None
        if not isinstance(version, int) or version < 1:
            raise Damaged(f"{self.marker} is damaged. Delete it, and it will be written again.")
        if version > FORMAT:
            raise newer_format(self.path, version)
        return version

    def _write_marker(self) -> None:
        self.disk.replace(self.marker, b'{"format": %d}\n' % FORMAT)

    def _make_with_parents(self, path: str) -> None:
        """Make a folder durably, with all above it, since a process that died may have made those and not synced."""
        parent = os.path.dirname(path)
        if parent == path:
            return
        self._make_with_parents(parent)
        try:
            self.disk.add_folder(path)
        except OSError as error:
            # A folder that we may not read or write is not one that we have changed.
            if error.errno not in NOT_OURS_TO_CHANGE or not self.disk.exists(path):
                raise


def _cure(error: OSError) -> str:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return "Try again, and raise the limit on open files if this lasts."
    return "Make room on that disk, or check the folder's permissions, and try again."
