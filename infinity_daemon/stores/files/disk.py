"""`Disk`: the file operations that the JSON stores use, so that a simulation can put another disk under them."""

from __future__ import annotations  # Otherwise a nested function's annotations are evaluated at every call.

import fcntl
import os
import shutil
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from infinity_daemon.stores.files.disk_threads import run_in_order
from infinity_daemon.stores.files.group_commit import Syncing, SyncTarget, run_alone
from infinity_daemon.stores.files.syncfs import sync_file_system

if TYPE_CHECKING:
    import sqlite3

T = TypeVar("T")


class Disk:
    """The real disk. Nothing is durable until it is synced: a file's bytes by `sync`, its name by `sync_folder`."""

    # Running work

    async def run(self, key: str | None, work: Callable[[], T]) -> T:
        """Do blocking work off the event loop, in order with all other work that has this key."""

        def without_shared_syncs() -> Syncing[T]:
            yield from ()  # This makes it a generator, like the work that does yield what it needs synced.
            return work()

        return await run_in_order(key, without_shared_syncs(), self, is_brief=False)

    def run_together(self, key: str, work: Syncing[T]) -> Awaitable[T]:
        """Do brief work as `run` does. It yields what it needs synced, so that one sync can serve many."""
        return run_in_order(key, work, self, is_brief=True)

    def perform(self, work: Syncing[T]) -> T:
        """Do work that yields what it needs synced, on this thread and with syncs of its own."""
        return run_alone(work, self)

    def sync_one(self, target: SyncTarget) -> None:
        if isinstance(target, str):
            self.sync_folder(target)
        else:
            self.sync(target)

    def sync_together(self, targets: Sequence[SyncTarget]) -> bool:
        """Sync all of these with one call, and return True. False means that each still needs its own sync."""
        return sync_file_system(targets)

    # The operations that a simulation replaces

    def reader(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def open(self, path: str, *, create: bool = False, wait: bool = True) -> int:
        """Open a file for writing, locked against other processes. Without `wait`, may raise BlockingIOError."""
        open_flags = os.O_WRONLY
        if create:
            open_flags |= os.O_CREAT
        lock_flags = fcntl.LOCK_EX
        if not wait:
            lock_flags |= fcntl.LOCK_NB
        fd = os.open(path, open_flags, 0o600)
        try:
            fcntl.flock(fd, lock_flags)
        except OSError:
            os.close(fd)
            raise
        return fd

    def size(self, fd: int) -> int:
        return os.lseek(fd, 0, os.SEEK_END)

    def write(self, fd: int, data: bytes, offset: int) -> None:
        done = os.pwrite(fd, data, offset)
        while done < len(data):
            done += os.pwrite(fd, data[done:], offset + done)

    def truncate(self, fd: int, size: int) -> None:
        os.ftruncate(fd, size)

    def sync(self, fd: int) -> None:
        if sys.platform == "darwin":
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)  # A plain fsync stops at the drive's cache there.
        else:
            os.fdatasync(fd)

    def close(self, fd: int) -> None:
        os.close(fd)

    def sync_folder(self, path: str) -> None:
        fd = os.open(path, os.O_RDONLY)
        try:
            if sys.platform == "darwin":
                self.sync(fd)
            else:
                os.fsync(fd)
        finally:
            os.close(fd)

    def make_folder(self, path: str) -> None:
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)

    def names(self, path: str) -> list[str]:
        """Return the names in a folder. One that is not there has none."""
        try:
            return os.listdir(path)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def version(self, path: str) -> str:
        """Return a text that differs once the file has been changed, replaced or removed."""
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return "-"
        # Unlike the time of the last write, that of the last change cannot be put back by a restore.
        return f"{status.st_size}:{status.st_ctime_ns}"

    def open_database(self, path: str) -> sqlite3.Connection:
        import sqlite3  # A short run never needs it.

        return sqlite3.connect(path)

    def rename(self, source: str, target: str) -> None:
        os.replace(source, target)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)

    def remove_folder(self, path: str) -> None:
        shutil.rmtree(path, ignore_errors=True)

    # Operations that are made of those above

    def read(self, path: str) -> bytes:
        with self.reader(path) as file:
            return file.read()

    def lock(self, path: str) -> int:
        """Open a lock file, which is ours until it is closed. Raises BlockingIOError if another has it."""
        fd = self.open(path, create=True, wait=False)
        with suppress(OSError):  # A cleaner would remove an empty file, and a second process could then make its own.
            self.write(fd, b"locked\n", 0)
        return fd

    def touch(self, path: str) -> None:
        self.close(self.open(path, create=True))

    def refresh_times(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.utime(path)

    def append(self, path: str, data: bytes) -> None:
        """Add to a file and sync its bytes. If the file is new, its folder still needs a sync."""
        fd = self.open(path, create=True)
        try:
            self.write(fd, data, self.size(fd))
            self.sync(fd)
        finally:
            self.close(fd)

    def add_folder(self, path: str) -> None:
        """Make a folder durably. One that is there is synced too, since its maker may have died first."""
        self.make_folder(path)
        self.sync_folder(os.path.dirname(path))

    def replace(self, path: str, data: bytes, *, durable: bool = True) -> None:
        """Give a file new content. If `durable`, a power cut leaves all of the old or all of the new."""
        draft = f"{path}.{os.getpid()}.draft"
        fd = self.open(draft, create=True)
        try:
            self.truncate(fd, 0)
            self.write(fd, data, 0)
            if durable:
                self.sync(fd)
            self.rename(draft, path)
        except OSError:
            self.remove(draft)
            raise
        finally:
            self.close(fd)
        if durable:
            self.sync_folder(os.path.dirname(path))
