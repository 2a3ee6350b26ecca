"""`OwnChanges`: what a session has just done to its own files, so that its watches do not wake it for that.

A change that is wrongly put down to the session is an event lost, and one that is wrongly reported only costs a round.
So whatever is in doubt is reported.
"""

import os
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from infinity_daemon.tools.shell import plain_commands

WRITE_SECONDS = 2
COMMAND_SECONDS = 30
LONGEST_COMMAND = 10_000
MOVING_PROGRAMS = ("mv",)
DELETING_PROGRAMS = ("rm", "unlink", "trash")


class _Act(NamedTuple):
    at: float
    session_id: str
    path: str


class OwnChanges:
    """The latest writes and removals of all sessions."""

    def __init__(self) -> None:
        self._writes: deque[_Act] = deque(maxlen=2_000)
        self._removals: deque[_Act] = deque(maxlen=2_000)
        """The paths that commands have named for moving or deleting. They may be relative to the session's folder."""

    def wrote(self, session_id: str, real_path: str) -> None:
        """Note that the session writes this file with a file tool."""
        self._writes.append(_Act(time.time(), session_id, real_path))

    def ran(self, session_id: str, command: str) -> None:
        """Note that the session has run this shell command in its folder."""
        if len(command) > LONGEST_COMMAND or "\0" in command:
            return
        for path in _paths_removed_by(command):
            self._removals.append(_Act(time.time(), session_id, path))

    def of_session(self, session_id: str, folder: str) -> "SessionChanges":
        """Return what one session has done, as of now. This may be called from any thread."""
        write_times: dict[str, list[float]] = {}
        for write in self._writes.copy():
            if write.session_id == session_id:
                write_times.setdefault(write.path, []).append(write.at)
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
        return any(f"{path}/".startswith(f"{removed}/") for removed in self.removed_paths)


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
    """Return the program and arguments of each part of a shell command. One that is not plain is in doubt."""
    return [part.arguments for part in plain_commands(command) if part.arguments]
