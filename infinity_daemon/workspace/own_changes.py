"""`OwnChanges`: what a session has just done to its own files, so that its watches do not wake it for that.

A change that is wrongly put down to the session is an event lost, and one that is wrongly reported only costs a round.
So whatever is in doubt is reported.
"""

import os
import shlex
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from infinity_daemon.workspace.changes.values import Change

WRITE_SECONDS = 2
COMMAND_SECONDS = 30
KEPT_ACTS = 2_000
KEPT_SECONDS = 300
"""An act is forgotten once it is neither among the latest nor this recent."""
LONGEST_COMMAND = 10_000
MOVING_PROGRAMS = ("mv",)
DELETING_PROGRAMS = ("rm", "unlink", "trash")
SHELL_OPERATORS = "();<>|&\n"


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
        for path in _paths_removed_by(command):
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


def _paths_removed_by(command: str) -> Iterator[str]:
    """Yield the files and folders that a shell command moves away or deletes by name. Wildcards are not followed."""
    folder = ""
    for words in _simple_commands(command):
        if words[0] == "git":
            words = words[1:] or words
        program = os.path.basename(words[0])
        operands = [os.path.expanduser(word) for word in words[1:] if word and not word.startswith("-")]
        if program == "cd":
            folder = os.path.join(folder, operands[0] if operands else os.path.expanduser("~"))
        elif program in DELETING_PROGRAMS:
            yield from (os.path.join(folder, operand) for operand in operands)
        elif program in MOVING_PROGRAMS:
            sources = operands[1:] if words[1:2] == ["-t"] else operands[:-1]
            yield from (os.path.join(folder, source) for source in sources)


def _simple_commands(command: str) -> list[list[str]]:
    """Split a shell command at its operators. One whose quotes do not match gives nothing."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=SHELL_OPERATORS)
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word and not word.strip(SHELL_OPERATORS):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:
        return []
    return [words for words in commands if words]
