"""`Scanner`: reads which files a watched path holds. `differences` compares two such snapshots."""

import os
import stat
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from infinity_daemon.features.watches.patterns import Patterns
from infinity_daemon.tools.base import ToolError
from infinity_daemon.workspace import gitignore

MAX_FILES = 100_000
MAX_FOLDERS = 5_000
NOT_THERE = (FileNotFoundError, NotADirectoryError)


class Stamp(NamedTuple):
    """What is remembered of a file. The inode tells a file that was moved from one that is new."""

    size: int
    modified_ns: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ino)


Files = dict[str, Stamp]
"""Stamps by the files' paths, relative to the scanner's root."""

Changes = dict[str, Stamp | None]
"""The new stamp of each file that differs. None means that it was deleted."""


class Scanner:
    """Reads a folder with all below it, or a single file. It blocks, and does not follow links to folders."""

    def __init__(
        self, path: str, glob: str | None, ignore: Sequence[str], hidden: Collection[str], *, was_file: bool = False
    ) -> None:
        """`path` and the `hidden` paths are real paths. Raises ToolError if there is nothing to watch.

        With `was_file`, a path that is missing is a file that has been deleted, and not a folder that has gone.
        """
        self.is_file = os.path.isfile(path) or (was_file and not os.path.isdir(path))
        self.root = path
        self._file_name = ""
        if self.is_file:
            self.root, self._file_name = os.path.split(path)
        if not os.path.isdir(self.root):
            raise ToolError(f"{self.root} is not there.")
        self._hidden = set(hidden)
        self._patterns = Patterns(glob, ignore, self._read_gitignore())

    def scan(self, before_reading: Callable[[str], object] = lambda folder: None) -> Files:
        """Return the files that count. `before_reading` is called with the full path of each folder.

        Raises ToolError if there are too many, and OSError if the result would be wrong: a folder that could not be
        read for want of file descriptors must not look empty.
        """
        files: Files = {}
        folder_count = 1
        before_reading(self.root)
        if self.is_file:
            status = self.status_of(self._file_name)
            if status is not None:
                files[self._file_name] = Stamp.of(status)
            return files

        unread = self._read_folder(self.root, files)
        while unread:
            folder = unread.pop()
            folder_count += 1
            self.check_size(files=len(files), folders=folder_count)
            before_reading(folder)
            try:
                unread += self._read_folder(folder, files)
            except (*NOT_THERE, PermissionError):
                continue  # It has just gone, or is someone else's, as lost+found is.
        return files

    def check_size(self, *, files: int, folders: int) -> None:
        if files > MAX_FILES or folders > MAX_FOLDERS:
            raise ToolError(
                f"{self.root} has over {MAX_FILES:,} files or {MAX_FOLDERS:,} folders. "
                "Watch a smaller folder, or ignore parts of it."
            )

    def status_of(self, name: str) -> os.stat_result | None:
        """Return the status of an entry below the root, or None if there is no such entry."""
        try:
            return os.lstat(os.path.join(self.root, name))
        except NOT_THERE:
            return None

    def is_deleted(self, name: str) -> bool:
        """Whether a file that a scan did not find is really gone, and not just out of reach or newly ignored."""
        try:
            status = self.status_of(name)
        except PermissionError:
            return False
        return status is None or stat.S_ISDIR(status.st_mode)

    def name_of(self, path: str) -> str:
        """Return a path below the root as a relative one."""
        return path.removeprefix(self.root).lstrip("/")

    def wants_file(self, path: str) -> bool:
        name = self.name_of(path)
        if self.is_file:
            return name == self._file_name
        return path not in self._hidden and self._patterns.wants_file(name)

    def wants_folder(self, path: str) -> bool:
        if self.is_file:
            return self.name_of(path) == self._file_name  # A folder has taken the file's place.
        return path not in self._hidden and self._patterns.wants_folder(self.name_of(path))

    def _read_folder(self, folder: str, files: Files) -> list[str]:
        """Add the folder's own files to `files`, and return the folders in it that count."""
        subfolders = []
        with os.scandir(folder) as entries:
            for entry in entries:
                try:
                    if entry.is_dir(follow_symlinks=False):
                        if self.wants_folder(entry.path):
                            subfolders.append(entry.path)
                    elif self.wants_file(entry.path):
                        files[self.name_of(entry.path)] = Stamp.of(entry.stat(follow_symlinks=False))
                except NOT_THERE:
                    continue
                self.check_size(files=len(files), folders=len(subfolders))
        return subfolders

    def _read_gitignore(self) -> list[str]:
        path = os.path.join(self.root, ".gitignore")
        if self.is_file or not os.path.isfile(path):
            return []
        return gitignore.read_lines(path)


def is_same(before: Stamp | None, after: Stamp | None) -> bool:
    """Whether a file is unchanged. The inode is left out, since a restored or remounted folder has new ones."""
    if before is None or after is None:
        return before is after
    return before.size == after.size and before.modified_ns == after.modified_ns


def differences(before: Files, after: Files) -> Changes:
    changes: Changes = dict.fromkeys(before.keys() - after.keys())
    for name, stamp in after.items():
        if not is_same(before.get(name), stamp):
            changes[name] = stamp
    return changes
