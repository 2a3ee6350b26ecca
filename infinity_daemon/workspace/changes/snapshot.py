"""`Scan`: brings a folder's snapshot up to date, and finds what differs from the last one.

The snapshot has a copy of each file, since nobody knows beforehand what a command will destroy. A scan reads only the
files whose times have changed.
"""

import os
import stat
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from infinity_daemon.workspace.changes.disk import read_at
from infinity_daemon.workspace.changes.ignoring import IgnoreRules
from infinity_daemon.workspace.changes.store import ChangeStore, Entry, Listing
from infinity_daemon.workspace.changes.values import GIT_HISTORY, IGNORED, NO_ROOM, Version, is_below, is_folder

MAX_ENTRIES = 150_000
MAX_COPIED_BYTES = 2**30
SMALL_FILE_BYTES = 2**20
"""Larger files may take only half of the room, so that a few videos cannot crowd out the sources."""
TICK_NS = 20_000_000
COARSE_TICK_NS = 2_000_000_000
"""The step in which file times advance on a file system that keeps whole seconds."""

_stamp_of = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
_NO_LISTING = Listing(0, 0, 0, [])


class Difference(NamedTuple):
    path: str
    before: Entry | None
    after: Entry | None
    changed_at: float = 0
    """When the file system says that it changed. A deletion has no time."""


class _Visit(NamedTuple):
    folder: str
    rules: IgnoreRules
    is_new: bool
    """True if the folder has just been made. What is in any other unknown folder may have been there for years."""


class Scan:
    """One scan, inside a transaction of the store. Its paths are relative to `root`, which is "" itself."""

    def __init__(self, store: ChangeStore, root: str, hidden: Collection[str]) -> None:
        self._store = store
        self._root = root
        self._hidden = hidden
        self._listings = store.listings()
        self._entry_count = sum(listing.entry_count for listing in self._listings.values())
        self._copied_bytes = sum(listing.copied_bytes for listing in self._listings.values())
        self._started_ns = time.time_ns()
        self._differences: list[Difference] = []
        self._visits: deque[_Visit] = deque()

    def run(self, near: Collection[str] | None = None) -> list[Difference]:
        """Scan all of the folder, or only the folders on the way to some paths. Raises OSError."""
        self._visits.append(_Visit("", IgnoreRules(self._hidden), is_new=False))
        while self._visits:
            visit = self._visits.popleft()
            is_wanted = near is None or visit.is_new or any(is_below(path, visit.folder) for path in near)
            if is_wanted:
                self._visit(visit)
        return self._differences

    def _visit(self, visit: _Visit) -> None:
        try:
            descriptor = os.open(self._real(visit.folder), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except (FileNotFoundError, NotADirectoryError):
            self._forget(visit.folder, is_deleted=True)
            return
        except PermissionError:
            self._forget(visit.folder, is_deleted=False)
            return
        try:
            self._read_folder(visit, descriptor)
        except PermissionError:
            self._forget(visit.folder, is_deleted=False)
        finally:
            os.close(descriptor)

    def _read_folder(self, visit: _Visit, descriptor: int) -> None:
        folder = visit.folder
        known = self._listings.get(folder, _NO_LISTING)
        names = os.listdir(descriptor)
        if self._entry_count - known.entry_count + len(names) > MAX_ENTRIES:
            self._forget(folder, is_deleted=False)
            return
        statuses = _statuses_of(names, descriptor)
        rules = visit.rules.entering(self._real(folder)) if ".gitignore" in statuses else visit.rules
        # Numbers hash alike in every process. The folder's own times stand for the names, which do not.
        fingerprint = hash((rules.fingerprint, _stamp_of(os.fstat(descriptor)), *map(_stamp_of, statuses.values())))
        if fingerprint == known.fingerprint:
            self._visits += [_Visit(os.path.join(folder, name), rules, is_new=False) for name in known.subfolders]
        else:
            self._compare(visit._replace(rules=rules), descriptor, statuses, fingerprint)

    def _compare(self, visit: _Visit, descriptor: int, statuses: dict[str, os.stat_result], fingerprint: int) -> None:
        folder = visit.folder
        is_known = visit.is_new or folder in self._listings
        old_entries = self._store.entries(folder)
        self._copied_bytes -= _copied_bytes_of(old_entries.values())
        entries: dict[str, Entry] = {}
        subfolders = []
        for name, status in sorted(statuses.items()):
            path = os.path.join(folder, name)
            old = old_entries.get(name)
            entry = self._entry(path, status, old, descriptor, visit.rules)
            if entry is None:
                continue
            entries[name] = entry
            self._copied_bytes += _copied_bytes_of([entry])
            if is_known:
                self._note(path, old, entry, status.st_ctime)
            if is_folder(entry.version) and not entry.version.gap:
                subfolders.append(name)
                is_new = is_known and not (old and is_folder(old.version))
                self._visits.append(_Visit(path, visit.rules, is_new))
            elif is_folder(entry.version):
                self._forget(path, is_deleted=False)
        for name in old_entries.keys() - entries.keys():
            self._note(os.path.join(folder, name), old_entries[name], None)

        if any(entry.changed_ns == 0 for entry in entries.values()):
            fingerprint = 0
        self._entry_count += len(entries) - len(old_entries)
        listing = Listing(fingerprint, len(entries), _copied_bytes_of(entries.values()), subfolders)
        self._listings[folder] = listing
        self._store.set_listing(folder, listing, entries)

    def _entry(
        self, path: str, status: os.stat_result, old: Entry | None, descriptor: int, rules: IgnoreRules
    ) -> Entry | None:
        """Return what is at a path now, and copy it if need be. Pipes, sockets and devices count as nothing."""
        has_copy = old is not None and bool(old.version.digest)
        if old and has_copy and old[1:] == _stamp_of(status):
            return old
        is_directory = stat.S_ISDIR(status.st_mode)
        if not (is_directory or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return None
        room = MAX_COPIED_BYTES if status.st_size <= SMALL_FILE_BYTES else MAX_COPIED_BYTES // 2
        if (is_directory or not has_copy) and (gap := rules.gap_for(self._real(path), is_folder=is_directory)):
            version = Version.of(status, gap=gap)
        elif is_directory:
            version = Version.of(status)
        elif not has_copy and self._copied_bytes + status.st_size > room:
            version = Version.of(status, gap=NO_ROOM)
        elif found := read_at(descriptor, os.path.basename(path)):
            version = found.version
            if version.digest:
                self._store.add_content(found.content)
        else:
            return None
        entry = Entry(version, *_stamp_of(status))
        if version.gap == GIT_HISTORY:
            return entry._replace(size=0, modified_ns=_head_moved_at(self._real(path)))
        tick_ns = TICK_NS if status.st_ctime_ns % 10**9 else COARSE_TICK_NS
        if version.digest and status.st_ctime_ns > self._started_ns - tick_ns:
            return entry._replace(changed_ns=0)
        return entry

    def _note(self, path: str, old: Entry | None, new: Entry | None, changed_at: float = 0) -> None:
        if old and is_folder(old.version) and not (new and is_folder(new.version)):
            if path not in self._listings:
                old = old._replace(version=old.version._replace(gap=old.version.gap or NO_ROOM))
            self._forget(path, is_deleted=True)
        if not (old and new and _is_same(old, new)):
            self._differences.append(Difference(path, old, new, changed_at))

    def _forget(self, folder: str, *, is_deleted: bool) -> None:
        """Drop a folder from the snapshot, with all below it. Unless it is deleted, it is only out of sight."""
        listing = self._listings.pop(folder, None)
        if listing is None:
            return
        if is_deleted:
            for name, entry in self._store.entries(folder).items():
                self._note(os.path.join(folder, name), entry, None)
        else:
            for name in listing.subfolders:
                self._forget(os.path.join(folder, name), is_deleted=False)
        self._entry_count -= listing.entry_count
        self._copied_bytes -= listing.copied_bytes
        self._store.drop_listings([folder])

    def _real(self, path: str) -> str:
        return os.path.join(self._root, path) if path else self._root


def _statuses_of(names: list[str], descriptor: int) -> dict[str, os.stat_result]:
    try:
        return {name: os.lstat(name, dir_fd=descriptor) for name in names}  # Most of a scan's time is spent here.
    except FileNotFoundError:
        statuses = {}
        for name in names:
            with suppress(FileNotFoundError):
                statuses[name] = os.lstat(name, dir_fd=descriptor)
        return statuses


def _head_moved_at(git_folder: str) -> int:
    """Return the time of a repository's last commit, checkout or reset. Its folder's own changes with each status."""
    with suppress(OSError):
        return os.stat(f"{git_folder}/logs/HEAD").st_mtime_ns
    return 0


def _copied_bytes_of(entries: Collection[Entry]) -> int:
    return sum(entry.size for entry in entries if entry.version.digest)


def _is_same(old: Entry, new: Entry) -> bool:
    if (old.version.kind, old.version.mode) != (new.version.kind, new.version.mode):
        return False
    if is_folder(new.version):
        # All that shows of a change in such a folder is one time.
        is_out_of_sight = old.version.gap == new.version.gap and new.version.gap in (IGNORED, GIT_HISTORY)
        return not is_out_of_sight or old.modified_ns == new.modified_ns
    if old.version.gap or new.version.gap:
        return (old.size, old.modified_ns) == (new.size, new.modified_ns)
    return old.version == new.version
