"""`FileHints`: the operating system's word that something has happened in a folder, shared by all watches.

A hint only says where to look. It may be spurious, and a watch that misses one finds the change in its next full scan.
"""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from infinity_daemon.features.watches.hint_source import HintListener, HintSource

CHECK_ROOTS_SECONDS = 2

Identity = tuple[int, int] | None
"""A folder's device and inode, or None if it is not there."""


def open_platform_source() -> HintSource:
    # Each source imports a library that the other platforms lack, or do not need.
    if sys.platform == "linux":
        from infinity_daemon.features.watches.inotify_hints import InotifyHints

        return InotifyHints()
    from infinity_daemon.features.watches.portable_hints import PortableHints

    return PortableHints()


def identity_of(path: str) -> Identity:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class FileHints:
    """Holds one source and one task for as long as there is any listener."""

    def __init__(self, open_source: Callable[[], HintSource] = open_platform_source) -> None:
        self._open_source = open_source
        self._source: HintSource | None = None
        self._listeners: set[HintListener] = set()
        self._root_checker: asyncio.Task[None] | None = None

    def join(self, listener: HintListener) -> None:
        """Call this before each scan, since a source that could not be opened is tried again."""
        self._listeners.add(listener)
        if self._root_checker is None:
            self._root_checker = asyncio.create_task(self._check_roots())
        if self._source is None:
            with suppress(OSError):  # `add_folder` then says no.
                self._source = self._open_source()

    def leave(self, listener: HintListener) -> None:
        self._listeners.discard(listener)
        self.keep_only(listener, set())
        if self._listeners:
            return
        if self._root_checker:
            self._root_checker.cancel()
            self._root_checker = None
        if self._source:
            self._source.close()
            self._source = None

    def add_folder(self, listener: HintListener, folder: str) -> bool:
        """Ask for hints about a folder, from any thread. Returns False if the system gives none."""
        source = self._source
        if source is None:
            return False
        try:
            source.add_folder(listener, folder)
        except OSError:
            return False
        return True

    def keep_only(self, listener: HintListener, folders: set[str]) -> None:
        """End a scan: drop the listener's other folders. This may be called from any thread."""
        source = self._source
        if source is None:
            return
        source.keep_only(listener, folders)
        if listener not in self._listeners:  # A scan runs to its end even if its watch is cancelled meanwhile.
            source.keep_only(listener, set())

    async def _check_roots(self) -> None:
        """Notice what gives no hint: a parent that is renamed, a link that is redirected, a disk that is mounted."""

        def find_moved(listeners: list[HintListener]) -> list[HintListener]:
            return [listener for listener in listeners if listener.root_has_moved()]

        while True:
            await asyncio.sleep(CHECK_ROOTS_SECONDS)
            for listener in await asyncio.to_thread(find_moved, list(self._listeners)):
                listener.anything_changed()
