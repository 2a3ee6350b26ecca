"""`OwnChanges`: what a session has just done to its own files, so that its watches do not wake it for that.

A change that is wrongly put down to the session is an event lost, and one that is wrongly reported only costs a round.
So whatever is in doubt is reported.
"""

import os
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from infinity_daemon.workspace.changes.values import Change
from infinity_daemon.workspace.removals import paths_removed_by

WRITE_SECONDS = 2
COMMAND_SECONDS = 30
KEPT_ACTS = 2_000
KEPT_SECONDS = 300
"""An act is forgotten once it is neither among the latest nor this recent."""
LONGEST_COMMAND = 10_000


class _Act(NamedTuple):
    at: float
    session_id: str
    path: str
    modified_at: float


class OwnChanges:
    """The latest writes and removals of all sessions."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._writes: deque[_Act] = deque()
        self._removals: deque[_Act] = deque()
        """The paths that have been moved away or deleted. They may be relative to the session's folder."""

    def will_make(self, session_id: str, folder: str, change: Change) -> None:
        """Note a change that is about to be made in the session's name. For a move, this blocks on files."""
        path = os.path.join(folder, change.path)
        if change.origin is None:
            self._note(self._writes if change.after else self._removals, session_id, path)
            return
        origin = os.path.join(folder, change.origin)
        self._note(self._removals, session_id, origin)
        below = [] if os.path.islink(origin) else os.walk(origin)
        for old_path in [origin, *(os.path.join(parent, name) for parent, _, names in below for name in names)]:
            with suppress(OSError):  # A file that is moved keeps its time.
                self._note(self._writes, session_id, path + old_path.removeprefix(origin), os.lstat(old_path).st_mtime)

    def _note(self, acts: deque[_Act], session_id: str, path: str, modified_at: float | None = None) -> None:
        now = time.time()
        with self._lock:
            acts.append(_Act(now, session_id, path, now if modified_at is None else modified_at))
            while len(acts) > KEPT_ACTS and now - acts[0].at > KEPT_SECONDS:
                acts.popleft()

    def ran(self, session_id: str, command: str) -> None:
        """Note that the session has run this shell command in its folder."""
        if len(command) > LONGEST_COMMAND or "\0" in command:
            return
        for path in paths_removed_by(command):
            self._note(self._removals, session_id, path)

    def of_session(self, session_id: str, folder: str) -> "SessionChanges":
        """Return what one session has done, as of now. This may be called from any thread."""
        write_times: dict[str, list[float]] = {}
        for write in self._writes.copy():
            if write.session_id == session_id:
                write_times.setdefault(write.path, []).append(write.modified_at)
        removed_paths = set()
        for removal in self._removals.copy():
            if removal.session_id == session_id and time.time() - removal.at < COMMAND_SECONDS:
                # The last part stays as it is: removing a link does not remove what it leads to.
                parent, name = os.path.split(os.path.normpath(os.path.join(folder, removal.path)))
                removed_paths.add(os.path.join(os.path.realpath(parent), name))
        return SessionChanges(write_times, removed_paths)


class SessionChanges(NamedTuple):
    """What one session has just done. All paths are real ones."""

    write_times: dict[str, list[float]]
    removed_paths: set[str]

    def explains_write(self, path: str, modified_at: float) -> bool:
        return any(abs(modified_at - at) < WRITE_SECONDS for at in self.write_times.get(path, ()))

    def explains_removal(self, path: str) -> bool:
        return not self.removed_paths.isdisjoint([path, *map(str, PurePath(path).parents)])
