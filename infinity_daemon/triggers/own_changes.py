"""What a session has just done to its own files, so that its watches do not wake it for that."""

import os
import time
from collections import deque
from contextlib import suppress

WRITE_SECONDS = 2
COMMAND_SECONDS = 30


class OwnChanges:
    def __init__(self) -> None:
        self._writes: deque[tuple[float, str, str]] = deque(maxlen=2_000)
        self._commands: deque[tuple[float, str, str]] = deque(maxlen=500)

    def wrote(self, session_id: str, path: str) -> None:
        self._writes.append((time.time(), session_id, os.path.realpath(path)))

    def ran(self, session_id: str, command: str) -> None:
        self._commands.append((time.time(), session_id, command[:10_000]))

    def explains(self, session_id: str, path: str, *, moved_or_deleted: bool) -> bool:
        """A command explains only a file that it named and that was moved or deleted: it may just have read others."""
        if moved_or_deleted:
            since, name = time.time() - COMMAND_SECONDS, os.path.basename(path)
            return any(at > since and id == session_id and name in text for at, id, text in self._commands)
        times = [at for at, id, written in self._writes if id == session_id and written == path]
        with suppress(OSError):
            return any(abs(os.lstat(path).st_mtime - at) < WRITE_SECONDS for at in times)
        return False
