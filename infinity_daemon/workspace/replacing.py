"""`replace_file`: give a file new content, whole or not at all, with its owner and its mode kept."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass

from infinity_daemon.tools.base import ToolError, new_id
from infinity_daemon.workspace.access import CheckedPath, open_parent
from infinity_daemon.workspace.text import MAX_TEXT_BYTES

DRAFT_PATTERN = ".infinity-*.tmp"


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A file as it was when it was loaded."""

    content: bytes
    """Cut off after one byte more than MAX_TEXT_BYTES."""
    status: os.stat_result


def load_file(target: CheckedPath) -> StoredFile:
    """Load a file that is to be replaced. Raises FileNotFoundError if there is none."""
    with target.open() as file:
        status = os.fstat(file.fileno())
        return StoredFile(file.read(MAX_TEXT_BYTES + 1), status)


def check_replaceable(target: CheckedPath, file: StoredFile) -> None:
    """Raise ToolError if the file is read-only, or has other names."""
    if not file.status.st_mode & 0o222:
        raise ToolError(f"{target.shown} is marked read-only.")
    # A replacement would split the link. A write in place would change the other names too, which may be anywhere.
    if file.status.st_nlink > 1:
        raise ToolError(
            f"{target.shown} is a hard link: {file.status.st_nlink} names share its content, and a write would split "
            "them. It is left as it is. Ask the user, or change it in place with a command."
        )


def replace_file(target: CheckedPath, content: bytes, old: StoredFile | None, *, mode: int | None = None) -> None:
    """Write a draft beside the file, and rename it into place. Missing folders are made.

    `old` is the file that the content is based on, if there was one. Raises ToolError if it has changed since.
    """
    with open_parent(target.real, create=True) as (parent, name):
        draft = draft_name()
        if mode is None and old:
            mode = stat.S_IMODE(old.status.st_mode)
        draft_mode = 0o666 if mode is None else 0o600  # Nobody may open the draft who could not open the file.
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, draft_mode, dir_fd=parent)
        try:
            _fill_draft(descriptor, content, old, mode)
            # The sync can take long enough for someone to save the file.
            if _has_changed(parent, name, old):
                raise ToolError(f"{target.shown} changed just now, so nothing was written. Read it again.")
            os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            os.unlink(draft, dir_fd=parent)
            raise
        sync_folder(parent)


def draft_name() -> str:
    return DRAFT_PATTERN.replace("*", new_id())


def _fill_draft(descriptor: int, content: bytes, old: StoredFile | None, mode: int | None) -> None:
    with open(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        if old:
            with suppress(PermissionError):
                os.fchown(descriptor, old.status.st_uid, old.status.st_gid)
        if mode is not None:
            os.fchmod(descriptor, mode)
        os.fsync(descriptor)


def _has_changed(parent: int, name: str, old: StoredFile | None) -> bool:
    try:
        status = os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        return old is not None
    return old is None or _signature(status) != _signature(old.status)


def _signature(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_nlink


def sync_folder(handle: int) -> None:
    descriptor = os.open(".", os.O_RDONLY, dir_fd=handle)  # A mere handle cannot be synced.
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
