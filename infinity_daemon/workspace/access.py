"""From a path that a model gave to an open file. `reach` checks it, and a `Place` opens only what was checked."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from infinity_daemon.core.values import clip
from infinity_daemon.tools.base import ToolError
from infinity_daemon.workspace.policy import Boundary, within

MAX_OUTPUT_CHARACTERS = 24_000
HANDLE_ONLY = getattr(os, "O_PATH", os.O_RDONLY) | os.O_NOFOLLOW


@contextmanager
def parent_of(real: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """A real path's open folder and its name there. No link is followed: any on the way is newer than the check."""
    *folders, name = real.split("/")[1:]
    descriptor = os.open("/", HANDLE_ONLY)
    try:
        for folder in folders:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=descriptor)
            outer, descriptor = descriptor, os.open(folder, HANDLE_ONLY | os.O_DIRECTORY, dir_fd=descriptor)
            os.close(outer)
        yield descriptor, name or "."
    finally:
        os.close(descriptor)


@dataclass(frozen=True, slots=True)
class Place:
    real: str
    shown: str
    """Relative to the folder, if it is inside."""

    def is_folder(self) -> bool:
        """False for a regular file. Anything else is refused unopened, since opening a pipe or a device has effects."""
        with parent_of(self.real) as (parent, name):
            mode = os.lstat(name, dir_fd=parent).st_mode
        if stat.S_ISLNK(mode):
            raise OSError(
                errno.ELOOP, "it is a link that goes in a circle, or that appeared after the path was checked"
            )
        if not stat.S_ISDIR(mode) and not stat.S_ISREG(mode):
            raise ToolError(f"{self.shown} is a pipe, socket or device, and not a file.")
        return stat.S_ISDIR(mode)

    def open(self) -> BinaryIO:
        if self.is_folder():
            raise ToolError(f"{self.shown} is a folder. list_files shows what is in it.")
        with parent_of(self.real) as (parent, name):
            return open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb")


@contextmanager
def reach(boundary: Boundary, path: str, approved_path: str, *, writing: bool = False) -> Iterator[Place]:
    """The place that the user approved, or else `path` if it needs no consent. OS errors become plain words."""
    named = clip(path, 300)
    if "\0" in path + approved_path:
        raise ToolError("A path cannot have a NUL character in it.")
    real, objection = (approved_path, None) if approved_path else boundary.check(path, writing=writing)
    if objection:
        raise ToolError(f"{named} {objection}, and the user has not approved this call.")
    try:
        yield Place(real, os.path.relpath(real, boundary.folder) if within(real, boundary.folder) else real)
    except FileNotFoundError:
        raise ToolError(f"{named} does not exist. list_files shows what does.") from None
    except OSError as error:
        raise ToolError(f"Cannot use {named}: {error.strerror}.") from None
