"""Files that people write. A `UserFile` is read again when it changes, and keeps its value while it is broken."""

import os
import re
import stat
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from infinity_daemon.errors import BadInput

T = TypeVar("T")
MAX_BYTES = 2**20
CALM_AFTER_SECONDS = 30
CALM_SLOWDOWN = 8
PASTE_HINTS = {
    "```": " Remove the lines with ```.",
    "[\u201c\u201d\u2018]": ' Use straight quotes, ".',
    "[\u00a0\u200b]": " Replace the no-break or zero-width spaces with plain ones.",
}


class Unreadable(BadInput):
    """The system would not give the file, perhaps for want of file descriptors. This says nothing of its text."""


def read_text(path: str) -> str:
    """Return a file's text, which is empty if it is not there. Raises BadInput."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            raise BadInput(f"{path} must be a plain file of at most 1 MiB.")
        if not status.st_size:  # A link can lead to a file in /proc, which claims to be empty and may never end.
            return ""
        with open(path, encoding="utf-8-sig") as file:
            return file.read(MAX_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise BadInput(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    except OSError as error:
        raise Unreadable(f"{path} cannot be read: {error.strerror}.") from None


def refuse_binary(text: str, name: str) -> None:
    """Raise BadInput if a text has NUL characters. UTF-16 without a byte order mark can pass for UTF-8."""
    if "\0" in text:
        raise BadInput(f"{name} is not UTF-8 text: it has NUL bytes, as UTF-16 does. Save it as UTF-8.")


def paste_hint(text: str) -> str:
    """Return advice to follow a syntax error, on what a web page or a word processor may have put into the text."""
    return "".join(hint for pattern, hint in PASTE_HINTS.items() if re.search(pattern, text))


def file_version(path: str) -> object:
    """Return a value that differs whenever the file has been changed, replaced or removed."""
    try:
        status = os.stat(path)
    except OSError as error:
        return error.errno
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def poll_pause(seconds: float, changed_at: float) -> float:
    """Return how long to wait between looks at files that last changed then, by the monotonic clock.

    Over a month, looking at files that nobody is editing would cost more than all the work of a few jobs.
    """
    is_calm = time.monotonic() - changed_at > CALM_AFTER_SECONDS
    return seconds * CALM_SLOWDOWN if is_calm else seconds


class UserFile(Generic[T]):
    """The parsed value of one file. Until it has been read without a problem, that is the value of an empty file."""

    def __init__(self, path: str, parse: Callable[[str, str], T]) -> None:
        """`parse` takes the text and the path, and raises BadInput."""
        self.path = path
        self.problem: str | None = None
        """Why the file as it is now cannot be used."""
        self._listeners: list[Callable[[], object]] = []
        self._parse = parse
        self._value = parse("", path)
        self._version: object = None
        self._version_seen_at = 0.0
        """When the file was first found to be as it is now, by the monotonic clock."""
        self._is_read = False
        """This version of the file needs no further reading."""

    def on_change(self, listener: Callable[[], object]) -> None:
        """Have a function called whenever `get` finds another value, or another problem."""
        self._listeners.append(listener)

    def get(self) -> T:
        """Return the value, which is the same object until the file changes."""
        version = file_version(self.path)
        if version != self._version:
            self._version = version
            self._version_seen_at = time.monotonic()
            self._is_read = False
        if self._is_read:
            return self._value

        old_value = self._value
        old_problem = self.problem
        self.problem = None
        try:
            text = read_text(self.path)
            self._is_read = self._accept(text, self._parse(text, self.path))
        except Unreadable as error:
            self.problem = str(error)  # The next use tries again.
        except BadInput as error:
            self.problem = str(error)
            self._is_read = True
        if self._value is not old_value or self.problem != old_problem:
            for listener in self._listeners:
                listener()
        return self._value

    def _accept(self, text: str, value: T) -> bool:
        """Put a valid version to use. A subclass returns False to be offered it again at the next use."""
        self._value = value
        return True
