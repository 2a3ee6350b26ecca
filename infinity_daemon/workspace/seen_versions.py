"""`SeenVersions`: which version of each file a thread has seen, so that it cannot overwrite one that it has not."""

import hashlib
import json
import logging
import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from infinity_daemon.core.ids import lineage, session_of
from infinity_daemon.stores.files.disk import Disk

MAX_SIGHTINGS = 1_000
"""The most that are kept for one session. A thread whose sighting has been dropped must read the file again."""

CHILDREN_SPAWNED = "children_spawned"
"""The argument in which the daemon gives `Viewer.children_spawned`. No schema offers it, so no model can give it."""

log = logging.getLogger(__name__)


def version_of(content: bytes) -> str:
    """Return a name for a file's content. Times would not do: they miss quick edits, and change without any."""
    return hashlib.sha256(content).hexdigest()[:24]


@dataclass(frozen=True, slots=True)
class Viewer:
    """A thread, at the moment of one of its calls."""

    thread_id: str
    children_spawned: int
    """How many children it has spawned so far. Only later ones have this call in their history."""


class _Sighting(NamedTuple):
    thread_id: str
    children_spawned: int
    real_path: str
    version: str


class SeenVersions:
    """The versions that threads have read or written. Each session's are one value: a file in `folder`.

    Without a folder they are kept in memory.
    """

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder
        self._in_memory: list[_Sighting] = []
        self._lock = threading.Lock()

    def remember(self, viewer: Viewer, real_path: str, version: str) -> None:
        """Record that a thread has seen this version of a file."""
        new = _Sighting(viewer.thread_id, viewer.children_spawned, real_path, version)
        session_id = session_of(viewer.thread_id)
        with self._lock:
            # One from before the thread's latest child stays, since that child may still rely on it.
            sightings = [old for old in self._load(session_id) if old._replace(version=version) != new]
            sightings.append(new)
            self._save(session_id, sightings[-MAX_SIGHTINGS:])

    def last_seen(self, viewer: Viewer, real_path: str) -> str | None:
        """Return the last version that a thread saw itself, or else the last that is in the history it inherited."""
        sightings = self._load(session_of(viewer.thread_id))
        newest_first = [sighting for sighting in reversed(sightings) if sighting.real_path == real_path]
        for sighting in newest_first:
            if sighting.thread_id == viewer.thread_id:
                return sighting.version
        for parent_id, child_id in reversed(list(pairwise(lineage(viewer.thread_id)))):
            child_number = int(child_id.rpartition(".")[2])
            for sighting in newest_first:
                if sighting.thread_id == parent_id and sighting.children_spawned < child_number:
                    return sighting.version
        return None

    def forget_session(self, session_id: str) -> None:
        """Remove all that is stored for a session."""
        if self._folder:
            Disk().remove(self._file_of(session_id))

    def _file_of(self, session_id: str) -> str:
        return f"{self._folder}/{session_id}.json"

    def _load(self, session_id: str) -> list[_Sighting]:
        if not self._folder:
            return self._in_memory
        with suppress(OSError, ValueError, TypeError):
            return [_Sighting(*fields) for fields in json.loads(Disk().read(self._file_of(session_id)))]
        return []

    def _save(self, session_id: str, sightings: list[_Sighting]) -> None:
        if not self._folder:
            self._in_memory = sightings
            return
        # A sighting that is lost costs one more read. That is worth neither a sync nor a failed call.
        try:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            Disk().replace(self._file_of(session_id), json.dumps(sightings).encode(), durable=False)
        except OSError as error:
            log.warning("What has been read cannot be recorded in %s: %s", self._folder, error.strerror)
