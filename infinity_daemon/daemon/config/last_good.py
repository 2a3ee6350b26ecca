"""`LastGoodFile`: one of the daemon's own files, whose last good version outlasts a typo, a save and a reboot.

A file that is read while it is being saved is missing, empty or cut short, and may be valid all the same. Nothing in
it shows that, except that it lacks something. So a version that only adds or changes things counts at once, and one
that takes something away counts once it has stayed the same for a few seconds.
"""

import asyncio
import logging
import os
import re
import time
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from infinity_daemon.errors import BadInput, Unavailable
from infinity_daemon.paths import Paths
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.system.base import System
from infinity_daemon.user_files.reading import UserFile, file_version, poll_pause, read_text

logger = logging.getLogger(__name__)
T = TypeVar("T")
SETTLE_SECONDS = 5.0
POLL_SECONDS = 1.0


def last_good_path(paths: Paths, path: str) -> str:
    """Return where the copy of a file is kept. That is in the private data folder, since it may hold a password."""
    return f"{paths.data}/last-good/{os.path.basename(path)}"


def read_last_good(paths: Paths, path: str, parse: Callable[[str, str], T]) -> T:
    """Return a file's value, or else that of its last good version. Raises BadInput if it has none."""
    try:
        return parse(read_text(path), path)
    except BadInput:
        if not os.path.exists(last_good_path(paths, path)):
            raise
        return parse(read_text(last_good_path(paths, path)), path)


def toml_may_be_cut(old_text: str, new_text: str) -> bool:
    """Whether valid TOML could be the mere start of a new version, because it lacks something of the old one."""
    old = tomllib.loads(old_text)
    new = tomllib.loads(new_text)
    is_cut_inside_a_value = old != new and old_text.startswith(new_text)  # As `1e-2` is cut to `1`.
    return is_cut_inside_a_value or _lacks_a_key(old, new)


def _lacks_a_key(old: dict[str, Any], new: dict[str, Any]) -> bool:
    for key, value in old.items():
        if key not in new:
            return True
        if isinstance(value, dict) and isinstance(new[key], dict) and _lacks_a_key(value, new[key]):
            return True
    return False


def json_may_be_cut(old_text: str, new_text: str) -> bool:
    """Whether a valid list of servers could be the mere start of one. Once its object has begun, it must be whole."""
    return _has_content(old_text) and not _has_content(new_text)


def _has_content(json_text: str) -> bool:
    return bool(re.sub(r"//[^\n]*|/\*.*?\*/", "", json_text, flags=re.DOTALL).strip())


class LastGoodFile(UserFile[T]):
    """A `UserFile` that keeps a copy of its last good version on disk, and is not taken in by a save under way."""

    def __init__(
        self, paths: Paths, path: str, parse: Callable[[str, str], T], may_be_cut: Callable[[str, str], bool]
    ) -> None:
        """Read the file. If it has only just lost something, this blocks until it is known whether that was meant."""
        super().__init__(path, parse)
        self._may_be_cut = may_be_cut
        self._copy_path = last_good_path(paths, path)
        self._good_text: str | None = None
        self._is_copy_current = True
        self._is_problem_told = False
        with suppress(BadInput):  # A copy that this version cannot use is as good as none.
            if os.path.exists(self._copy_path):
                text = read_text(self._copy_path)
                self._value = parse(text, path)
                self._good_text = text

        self._version = file_version(path)
        self._version_seen_at = time.monotonic() - _seconds_since_change(path)
        # Some settings are read only at the start, so the daemon must not start on a version that is about to go.
        give_up_at = time.monotonic() + 2 * SETTLE_SECONDS
        self.get()
        while not self._is_read and not self.problem and time.monotonic() < give_up_at:
            time.sleep(0.05)
            self.get()

    @property
    def has_good_version(self) -> bool:
        return self._good_text is not None

    @property
    def changed_at(self) -> float:
        return self._version_seen_at

    async def check(self, system: System) -> None:
        """Read the file if need be, and tell the user once of a problem that has lasted."""
        self.get()
        self._write_copy()
        if not self.problem:
            self._is_problem_told = False
            return
        if self._is_problem_told or not self._has_stayed_the_same:
            return
        text = self.problem
        if self.has_good_version:
            text += " Its last good version stays in use."
        with suppress(Unavailable):
            # The id is the same after a restart, so that it is not told again.
            await system.notify("failed", text, id=f"{self.path} {self._version}")
            logger.warning("%s", text)
            self._is_problem_told = True

    def _accept(self, text: str, value: T) -> bool:
        if self._good_text is not None and self._may_be_cut(self._good_text, text) and not self._has_stayed_the_same:
            return False
        # If it was changed while it was read, the text may be a part of a later version.
        if file_version(self.path) != self._version:
            return False
        if text != self._good_text:
            self._value = value
            self._good_text = text
            self._is_copy_current = False
            self._write_copy()
        return True

    @property
    def _has_stayed_the_same(self) -> bool:
        return time.monotonic() - self._version_seen_at >= SETTLE_SECONDS

    def _write_copy(self) -> None:
        if self._is_copy_current or self._good_text is None:
            return
        disk = Disk()
        with suppress(OSError):  # `check` tries again.
            disk.add_folder(os.path.dirname(self._copy_path))
            disk.replace(self._copy_path, self._good_text.encode())
            self._is_copy_current = True


def _seconds_since_change(path: str) -> float:
    """Return a file's age. One that is missing may have gone just now."""
    try:
        return max(0, time.time() - os.stat(path).st_ctime)
    except OSError:
        return 0


async def follow_files(files: Sequence[LastGoodFile[Any]], system: System) -> None:
    """Check the files for ever. Each use of a file reads it too, so this is for when nothing else happens."""
    while True:
        for file in files:
            await file.check(system)
        await asyncio.sleep(poll_pause(POLL_SECONDS, max(file.changed_at for file in files)))
