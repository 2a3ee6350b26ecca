"""From a path that a model gave to an open file. `check_path` checks it, and a `CheckedPath` opens only that."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from infinity_daemon.core.values import clip
from infinity_daemon.tools.base import ToolError
from infinity_daemon.workspace.policy import Boundary

OPEN_AS_HANDLE = getattr(os, "O_PATH", os.O_RDONLY) | os.O_NOFOLLOW
LONGEST_NAMED_PATH = 300


@contextmanager
def open_parent(real_path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """Yield a descriptor of the folder that holds a real path, and the path's name in it.

    No link is followed: a real path has none, so any on the way has appeared since the path was checked.
    """
    *folders, name = real_path.split("/")[1:]
    descriptor = os.open("/", OPEN_AS_HANDLE)
    try:
        for folder in folders:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=descriptor)
            outer = descriptor
            descriptor = os.open(folder, OPEN_AS_HANDLE | os.O_DIRECTORY, dir_fd=outer)
            os.close(outer)
        yield descriptor, name or "."
    finally:
        os.close(descriptor)


@dataclass(frozen=True, slots=True)
class CheckedPath:
    """A path that a tool may use."""

    real: str
    shown: str
    """The path as results name it: relative to the session's folder, if it is inside."""

    def is_folder(self) -> bool:
        """Return True for a folder, and False for a regular file.

        Anything else is refused unopened, since opening a pipe or a device has effects.
        """
        with open_parent(self.real) as (parent, name):
            mode = os.lstat(name, dir_fd=parent).st_mode
        if stat.S_ISLNK(mode):
            cause = "it is a link that goes in a circle, or that appeared after the path was checked"
            raise OSError(errno.ELOOP, cause)
        if not stat.S_ISDIR(mode) and not stat.S_ISREG(mode):
            raise ToolError(f"{self.shown} is a pipe, socket or device, and not a file.")
        return stat.S_ISDIR(mode)

    def open(self) -> BinaryIO:
        """Open the file for reading."""
        if self.is_folder():
            raise ToolError(f"{self.shown} is a folder. list_files shows what is in it.")
        with open_parent(self.real) as (parent, name):
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        return open(descriptor, "rb")


def check_path(boundary: Boundary, path: str, approved_path: str, *, writing: bool) -> CheckedPath:
    """Return the path that the user approved, or else `path` if it needs no consent. Raises ToolError if it does."""
    if "\0" in path or "\0" in approved_path:
        raise ToolError("A path cannot have a NUL character in it.")
    real_path = approved_path
    if not approved_path:
        real_path, objection = boundary.check(path, writing=writing)
        if objection:
            raise ToolError(f"{clip(path, LONGEST_NAMED_PATH)} {objection}, and the user has not approved this call.")
    return CheckedPath(real_path, boundary.shown(real_path))


@contextmanager
def as_tool_errors(path: str) -> Iterator[None]:
    """Raise a ToolError that names the path in place of any OSError."""
    named = clip(path, LONGEST_NAMED_PATH)
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{named} does not exist. list_files shows what does.") from None
    except OSError as error:
        raise ToolError(f"Cannot use {named}: {error.strerror}.") from None
