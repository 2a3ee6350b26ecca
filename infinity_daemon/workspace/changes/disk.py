"""Reading and making one version of one path. No link is followed on the way to it, or at its end."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from infinity_daemon.workspace.access import CheckedPath, open_parent
from infinity_daemon.workspace.changes.values import MAX_FILE_BYTES, TOO_LARGE, UNREADABLE, Version
from infinity_daemon.workspace.replacing import DRAFT_PATTERN, StoredFile, draft_name, replace_file, sync_folder


class Found(NamedTuple):
    """What is at a path."""

    version: Version
    content: bytes
    status: os.stat_result


def read(real_path: str) -> Found | None:
    """Return what is at a path, or None if nothing is."""
    try:
        with open_parent(real_path) as (parent, name):
            return read_at(parent, name)
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_at(parent: int, name: str) -> Found | None:
    try:
        status = os.lstat(name, dir_fd=parent)
        return _read_content(parent, name, status)
    except FileNotFoundError:
        return None


def _read_content(parent: int, name: str, status: os.stat_result) -> Found:
    if stat.S_ISDIR(status.st_mode):
        return Found(Version.of(status), b"", status)
    if stat.S_ISLNK(status.st_mode):
        content = os.fsencode(os.readlink(name, dir_fd=parent))
    elif status.st_size > MAX_FILE_BYTES:
        return Found(Version.of(status, gap=TOO_LARGE), b"", status)
    elif not stat.S_ISREG(status.st_mode) or not os.access(name, os.R_OK, dir_fd=parent):
        return Found(Version.of(status, gap=UNREADABLE), b"", status)
    else:
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as file:
            content = file.read()
    return Found(Version.of(status, content), content, status)


def status_of(real_path: str) -> os.stat_result | None:
    try:
        with open_parent(real_path) as (parent, name):
            return os.lstat(name, dir_fd=parent)
    except (FileNotFoundError, NotADirectoryError):
        return None


def missing_folders(real_path: str) -> list[str]:
    """Return the folders above a path that are not there, outermost first."""
    parent = os.path.dirname(real_path)
    return [] if os.path.lexists(parent) else [*missing_folders(parent), parent]


def remove_drafts_beside(real_path: str) -> None:
    """Remove what a crash has left of a write to this path."""
    with suppress(OSError):
        for draft in Path(real_path).parent.glob(DRAFT_PATTERN):
            draft.unlink()


def put(real_path: str, old: Found | None, version: Version | None, content: bytes) -> None:
    """Put a version in place of `old`. A folder and a file cannot take each other's place in one go."""
    if version and version.kind == "file":
        stored = StoredFile(old.content, old.status) if old else None
        replace_file(CheckedPath(real_path, real_path), content, stored, mode=version.mode)
        return
    with open_parent(real_path, create=version is not None) as (parent, name):
        if version is None:
            remove = os.rmdir if old and old.version.kind == "folder" else os.unlink
            remove(name, dir_fd=parent)
        elif version.kind == "link":
            draft = draft_name()
            os.symlink(os.fsdecode(content), draft, dir_fd=parent)
            os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        else:
            if old is None:
                os.mkdir(name, dir_fd=parent)
            os.chmod(name, version.mode, dir_fd=parent)
        sync_folder(parent)


def move(origin: str, destination: str) -> None:
    """Rename, and make the folders that are missing. Raises FileExistsError rather than replace anything."""
    with open_parent(origin) as (old_parent, old_name), open_parent(destination, create=True) as (parent, name):
        if status_of(destination):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        os.rename(old_name, name, src_dir_fd=old_parent, dst_dir_fd=parent)
        sync_folder(parent)
        sync_folder(old_parent)
