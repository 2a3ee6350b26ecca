"""`FolderRecord`: one folder's record. Every change goes through it, and is stored before it is made.

A tool says what it is about to do. A command cannot, so the folder is scanned before it and after it. What a scan
finds while no command runs is someone else's work, and only updates the snapshot. All of this blocks.
"""

import math
import os
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from infinity_daemon.errors import Unavailable
from infinity_daemon.workspace.changes import disk
from infinity_daemon.workspace.changes.differences import as_changes
from infinity_daemon.workspace.changes.snapshot import Scan
from infinity_daemon.workspace.changes.store import ChangeStore
from infinity_daemon.workspace.changes.values import Change, Step, Version
from infinity_daemon.workspace.policy import Boundary, within

SURE_SECONDS = 300
"""Beside a command that runs for longer, such as a server, people are likely to be at work in the folder too."""
HEARTBEAT_SECONDS = 0.25
NEW_FOLDER = Version("folder", 0o755)


class FolderRecord:
    def __init__(self, folder: str, path: str, hidden: Collection[str], now: Callable[[], float]) -> None:
        """`folder` is a real path, and `path` is that of the store's file. No scan looks into `hidden`."""
        self.folder = folder
        self.path = path
        self.now = now
        self.used_at = time.monotonic()
        self._hidden = hidden
        self._lock = threading.RLock()
        self._store: ChangeStore | None = None
        self._commands: list[Step] = []
        """The commands that run in the folder, oldest first."""

    # The store

    @contextmanager
    def opened(self) -> Iterator[ChangeStore]:
        """Yield the store, with the record to oneself. Raises Unavailable if the store cannot be used."""
        with self._lock:
            try:
                yield self._store or self._open()
            except sqlite3.Error as error:
                raise Unavailable(self._give_up(error)) from None
            finally:
                self.used_at = time.monotonic()

    def _open(self) -> ChangeStore:
        os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
        store = self._store = ChangeStore(self.path)
        try:
            with store.transaction():
                store.set_fact("folder", os.fsencode(self.folder))
                self._drop_changes_never_made(store)
            self._end_cut_off_commands(store)
        except BaseException:
            self._store = None
            store.close()
            raise
        return store

    def _give_up(self, error: sqlite3.Error) -> str:
        """Set a damaged store aside, so that the next use begins a new one. Return what to tell."""
        if getattr(error, "sqlite_errorname", "") not in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            return f"The record of changes cannot be used: {error}. Check the disk that has {self.path}."
        if self._store:
            self._store.close()
            self._store = None
        self._commands.clear()
        with suppress(FileNotFoundError):
            os.replace(self.path, f"{self.path}.damaged")
        self._remove_files()
        return "The record of changes was damaged, so earlier changes cannot be undone. A new one has begun. Try again."

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep all tools, undos and merges from changing the folder meanwhile."""
        with self._lock:
            yield

    def close(self) -> bool:
        """Let go of the store's file until the next use, unless it is in use. Return whether that was done."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            if store := self._store:
                self._store = None
                with suppress(sqlite3.Error), store.transaction():
                    store.set_fact("unconfirmed_from", None)
                store.close()
            return True
        finally:
            self._lock.release()

    def delete(self) -> None:
        with self._lock:
            self.close()
            self._commands.clear()
            self._remove_files()

    def _remove_files(self) -> None:
        for suffix in ("", "-wal", "-shm", ".alive"):
            Path(self.path + suffix).unlink(missing_ok=True)

    # Paths

    def real(self, path: str) -> str:
        return os.path.join(self.folder, path)

    def relative(self, real_path: str) -> str:
        return os.path.relpath(real_path, self.folder) if within(real_path, self.folder) else real_path

    # Changes that are known beforehand

    @contextmanager
    def making(self, step: Step, change: Change, contents: Iterable[bytes] = ()) -> Iterator[None]:
        """Store a change, with the folders that it needs, for the time that it takes to make it."""
        changes = [change]
        if change.after:
            folders = disk.missing_folders(self.real(change.path))
            changes[:0] = [Change(self.relative(folder), None, NEW_FOLDER) for folder in folders]
        with self.opened() as store:
            with store.transaction():
                for content in contents:
                    store.add_content(content)
                step = step if step.id else store.add_step(step)
                store.set_fact("unconfirmed_from", store.add_changes(step, changes))
            try:
                yield
            except BaseException:
                with store.transaction():
                    self._drop_changes_never_made(store)
                raise

    def _drop_changes_never_made(self, store: ChangeStore) -> None:
        """Look at the latest changes, which a crash or an error may have come ahead of."""
        first_id = store.fact("unconfirmed_from")
        if first_id is not None:
            for change in filter(self._is_as_before, store.changes_from(first_id)):
                store.drop_changes([change.id])
                disk.remove_drafts_beside(self.real(change.path))
            store.set_fact("unconfirmed_from", None)

    def _is_as_before(self, change: Change) -> bool:
        try:
            if change.origin is not None:
                return disk.status_of(self.real(change.origin)) is not None
            found = disk.read(self.real(change.path))
        except OSError:
            return change.before is None
        return (found.version if found else None) == change.before

    @contextmanager
    def apart_from_commands(self, paths: Collection[str] | None = None) -> Iterator[None]:
        """Keep what is done inside, to these paths or to any, from being put down to a command that runs meanwhile."""
        with self.opened() as store:
            if not self._commands:
                yield
                return
            self._scan(store, self._commands, near=paths)
            try:
                yield
            finally:
                self._scan(store, suspects=(), near=paths)

    # Commands

    def begin_command(self, thread_id: str, command: str) -> Step:
        with self.opened() as store:
            self._scan(store, self._commands)
            self.beat()
            with store.transaction():
                step = store.add_step(Step(thread_id, "command", command, self.now()), is_open=True)
            self._commands.append(step)
            return step

    def catch_up(self) -> None:
        """Record what the commands that still run have changed so far."""
        with self.opened() as store:
            if self._commands:
                self._scan(store, self._commands)

    def beat(self) -> None:
        """Leave a sign that commands still run. After a crash, it says until when they can have changed anything."""
        alive = Path(f"{self.path}.alive")
        alive.touch()
        os.utime(alive, (self.now(), self.now()))

    def end_command(self, step: Step) -> list[Change]:
        """Store what a command has changed since the last scan, and return that."""
        with self.opened() as store:
            if step not in self._commands:
                return []  # The store has begun anew.
            self._commands.remove(step)
            changes = self._scan(store, [*self._commands, step])
            with store.transaction():
                store.end_step(step)
            return changes

    def _end_cut_off_commands(self, store: ChangeStore) -> None:
        commands = [step for step in store.open_steps() if step.kind == "command" and step not in self._commands]
        if not commands:
            return
        ended_at = self.now()
        sure_until = 0.0
        with suppress(FileNotFoundError):
            alive = os.stat(f"{self.path}.alive")
            ended_at = alive.st_mtime
            sure_until = alive.st_ctime + 2 * HEARTBEAT_SECONDS
        self._scan(store, commands, ended_at=ended_at, sure_until=sure_until)
        with store.transaction():
            for step in commands:
                store.end_step(step)

    def _scan(
        self,
        store: ChangeStore,
        suspects: Sequence[Step],
        *,
        near: Collection[str] | None = None,
        ended_at: float | None = None,
        sure_until: float = math.inf,
    ) -> list[Change]:
        """Update the snapshot, and put what has changed down to the suspects. Return the changes of the last one."""
        now = self.now()
        with store.transaction():
            differences = Scan(store, self.folder, Boundary(self.folder, hidden=self._hidden).hidden).run(near)
            store.set_fact("unconfirmed_from", None)
            store.set_fact("scanned_at", now - now % 3600)  # By the hour, so that most scans write nothing.
            if not suspects:
                return []
            by_step = defaultdict(list)
            for change in as_changes(differences, sure_until):
                by_step[_likeliest(suspects, change)].append(change)
            for step in suspects:
                store.add_changes(step, by_step[step])
                if (ended_at or now) - step.at > SURE_SECONDS:
                    store.doubt(step)
        return by_step[suspects[-1]]


def _likeliest(suspects: Sequence[Step], change: Change) -> Step:
    """Return the command that names the file, or else the last. A file system does not say who wrote."""
    name = os.path.basename(change.path)
    return next((step for step in reversed(suspects) if name in step.action), suspects[-1])
