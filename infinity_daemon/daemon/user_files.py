"""Files that people write: read again when they change, with the last good version kept while they are broken."""

import os
import re
import stat
from collections.abc import Callable
from typing import Generic, TypeVar

from infinity_daemon.errors import BadInput

T = TypeVar("T")
MAX_BYTES = 2**20


def read_text(path: str) -> str:
    """A file that is not there is empty."""
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_BYTES:
            raise BadInput(f"{path} must be a plain file of at most 1 MiB.")
        if not found.st_size:  # A link can lead to a file in /proc, which claims to be empty and may never end.
            return ""
        with open(path, encoding="utf-8-sig") as file:
            return file.read(MAX_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise BadInput(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None


def paste_hint(text: str) -> str:
    """For a syntax error: what a web page or a word processor may have put into the text."""
    hints = {
        "```": " Remove the lines with ```.",
        "[\u201c\u201d\u2018]": ' Use straight quotes, ".',
        "[\u00a0\u200b]": " Replace the no-break or zero-width spaces with plain ones.",
    }
    return "".join(hint for pattern, hint in hints.items() if re.search(pattern, text))


class UserFile(Generic[T]):
    def __init__(self, path: str, parse: Callable[[str, str], T]) -> None:
        """`parse` takes the text and the path, and raises BadInput."""
        self.path, self._parse = path, parse
        self.problem: str | None = None
        self.on_change: Callable[[], object] = lambda: None
        self._value, self._signature = parse("", path), _signature("")

    def get(self) -> T:
        """The same object until the file changes."""
        if (signature := _signature(self.path)) != self._signature:
            self._signature = signature
            try:
                self._value, self.problem = self._parse(read_text(self.path), self.path), None
            except BadInput as error:
                self.problem = str(error)
            self.on_change()
        return self._value


def _signature(path: str) -> object:
    try:
        found = os.stat(path)
    except OSError as error:
        return error.errno
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
