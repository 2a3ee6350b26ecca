"""`SeenVersions`: which version of each file a thread has seen, so that it cannot overwrite one that it has not."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Awaitable, Callable
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakValueDictionary

from infinity_daemon.core.ids import child_number, lineage, session_of
from infinity_daemon.errors import InfinityError
from infinity_daemon.stores.values import Values

MAX_SIGHTINGS = 1_000
"""The most that are kept for one session. A thread whose sighting has been dropped must read the file again."""

logger = logging.getLogger(__name__)


def version_of(content: bytes) -> str:
    """Return a name for a file's content. Times would not do: they miss quick edits, and change without any."""
    return hashlib.sha256(content).hexdigest()[:24]


class _Sighting(NamedTuple):
    thread_id: str
    children_spawned: int
    """How many children the thread had spawned by then. Only later ones have the call in their history."""
    real_path: str
    version: str

    def replaces(self, older: "_Sighting") -> bool:
        """Return whether this makes an older one needless. A child may still rely on one from before its spawn."""
        is_same_file = self.real_path == older.real_path
        return is_same_file and self.thread_id == older.thread_id and self.children_spawned == older.children_spawned


class SeenVersions:
    """The versions that threads have read or written. Each session's are one value, with the session's id as its key.

    `values_of` returns a session's values, and `count_children` the number of children that a thread has spawned.
    """

    def __init__(self, values_of: Callable[[str], Values], count_children: Callable[[str], Awaitable[int]]) -> None:
        self._values_of = values_of
        self._count_children = count_children
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def remember(self, thread_id: str, real_path: str, version: str) -> None:
        """Record that a thread has seen this version of a file."""
        session_id = session_of(thread_id)
        # A sighting that is lost costs one more read. That is worth neither a sync nor a failed call.
        try:
            new = _Sighting(thread_id, await self._count_children(thread_id), real_path, version)
            async with self._locks.setdefault(session_id, asyncio.Lock()):
                sightings = [old for old in await self._load(session_id) if not new.replaces(old)]
                sightings.append(new)
                stored = json.dumps(sightings[-MAX_SIGHTINGS:]).encode()
                await self._values_of(session_id).set(session_id, stored, durable=False)
        except InfinityError as error:
            logger.warning("What thread %s has read cannot be recorded: %s", thread_id, error)

    async def last_seen(self, thread_id: str, real_path: str) -> str | None:
        """Return the last version that a thread saw itself, or else the last that is in the history it inherited."""
        sightings = await self._load(session_of(thread_id))
        newest_first = [sighting for sighting in reversed(sightings) if sighting.real_path == real_path]
        for sighting in newest_first:
            if sighting.thread_id == thread_id:
                return sighting.version
        for parent_id, child_id in reversed(list(pairwise(lineage(thread_id)))):
            for sighting in newest_first:
                if sighting.thread_id == parent_id and sighting.children_spawned < child_number(child_id):
                    return sighting.version
        return None

    async def _load(self, session_id: str) -> list[_Sighting]:
        stored = await self._values_of(session_id).get(session_id)
        try:
            return [_Sighting(*fields) for fields in json.loads(stored or "[]")]
        except (ValueError, TypeError):  # A power cut has garbled it.
            return []
