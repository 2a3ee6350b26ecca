"""`InotifyHints`: hints on Linux, from one inotify instance that the event loop reads."""

import asyncio
import os
import threading
from contextlib import suppress

from inotify_simple import INotify, flags

from infinity_daemon.features.watches.hint_source import HintListener

READ_PAUSE_SECONDS = 0.2
# Opening and closing are left out. The kernel merges an event with the one before it if they are the same, so a file
# that is written without pause makes one event for each of our reads.
ENTRY_EVENTS = flags.CREATE | flags.DELETE | flags.MODIFY | flags.ATTRIB | flags.MOVED_FROM | flags.MOVED_TO
FOLDER_EVENTS = flags.DELETE_SELF | flags.MOVE_SELF
WATCH_MASK = ENTRY_EVENTS | FOLDER_EVENTS | flags.ONLYDIR | flags.DONT_FOLLOW | flags.EXCL_UNLINK


class InotifyHints:
    """A `HintSource`. The kernel gives a folder one descriptor, however many listeners have it and by whatever path."""

    def __init__(self) -> None:
        self._inotify = INotify(nonblocking=True)
        self._lock = threading.Lock()
        self._descriptors: dict[HintListener, dict[str, int]] = {}
        """The descriptor of each folder of each listener."""
        self._users: dict[int, set[tuple[HintListener, str]]] = {}
        """The listeners of each descriptor, with the path by which they know its folder."""
        self._loop = asyncio.get_running_loop()
        self._pause = self._loop.call_later(0, self._wait_for_events)

    def add_folder(self, listener: HintListener, folder: str) -> None:
        with self._lock:
            if self._inotify.closed:
                return
            try:
                descriptor = self._inotify.add_watch(folder, WATCH_MASK)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                return  # The scan cannot read it either, and its parent gives a hint if that changes.
            descriptors = self._descriptors.setdefault(listener, {})
            if descriptors.get(folder, descriptor) != descriptor:  # The folder has been replaced.
                self._release(listener, folder)
            descriptors[folder] = descriptor
            self._users.setdefault(descriptor, set()).add((listener, folder))

    def keep_only(self, listener: HintListener, folders: set[str]) -> None:
        with self._lock:
            for folder in self._descriptors.get(listener, {}).keys() - folders:
                self._release(listener, folder)
            if not folders:
                self._descriptors.pop(listener, None)

    def close(self) -> None:
        self._pause.cancel()
        self._loop.remove_reader(self._inotify.fileno())
        with self._lock:
            self._descriptors.clear()
            self._users.clear()
            self._inotify.close()

    def _release(self, listener: HintListener, folder: str) -> None:
        descriptor = self._descriptors[listener].pop(folder)
        users = self._users[descriptor]
        users.remove((listener, folder))
        if not users:
            del self._users[descriptor]
            with suppress(OSError):  # The kernel has dropped it already if its folder was deleted.
                self._inotify.rm_watch(descriptor)

    def _wait_for_events(self) -> None:
        self._loop.add_reader(self._inotify.fileno(), self._read_events)

    def _read_events(self) -> None:
        self._loop.remove_reader(self._inotify.fileno())
        self._pause = self._loop.call_later(READ_PAUSE_SECONDS, self._wait_for_events)
        entries = {(event.wd, event.name) for event in self._inotify.read(timeout=0)}
        with self._lock:
            for descriptor, name in entries:
                if descriptor == -1:  # The kernel's queue has overflowed.
                    for listener in self._descriptors:
                        listener.anything_changed()
                for listener, folder in self._users.get(descriptor, ()):
                    listener.path_changed(os.path.join(folder, name) if name else folder)
