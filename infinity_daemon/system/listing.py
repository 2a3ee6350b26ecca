"""Finding sessions: `list_sessions` for a page of them, and `OpenPrompts` for those that ask."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.status import SessionStatus, prompts
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Damaged, Locked, NotFound, Unavailable
from infinity_daemon.stores.base import Catalog, Listed, SearchIndex, SessionFilter
from infinity_daemon.system.events.bus import Listener
from infinity_daemon.system.threads import Threads

READ_AT_ONCE = 50
SCANNED_AT_ONCE = 200
SEARCHED_MESSAGES_AT_ONCE = 500


class SessionPage(NamedTuple):
    sessions: list[SessionStatus]
    next: str | None
    """The cursor of the next page, if there is one."""


async def status_or_damage(threads: Threads, session_id: str) -> SessionStatus:
    """Return a session's status. One whose root cannot be read is `failed`, with the cause. Raises NotFound."""
    try:
        return await threads.status(session_id)
    except (Damaged, Locked) as error:
        return SessionStatus.unreadable(session_id, str(error))


async def list_sessions(
    catalog: Catalog, threads: Threads, wanted: SessionFilter, limit: int, cursor: str | None
) -> SessionPage:
    """Return the newest sessions after the cursor that pass the filter."""
    found: list[SessionStatus] = []
    stride = limit if wanted.is_empty else max(limit, SCANNED_AT_ONCE)
    index = catalog if isinstance(catalog, SearchIndex) and not wanted.is_empty else None
    while True:
        # The one more shows whether this is the end.
        listed = await _candidates(index, threads, wanted, stride + 1, cursor) if index else None
        if listed is None:
            index = None  # Or each stride would wait for it anew.
            listed = await catalog.sessions(stride + 1, cursor)
        candidates = listed[:stride]
        if wanted.text:
            likely = await catalog.mentioning([session.id for session in candidates], wanted.text)
            candidates = [session for session in candidates if session.id in likely]
        for start in range(0, len(candidates), READ_AT_ONCE):
            batch = candidates[start : start + READ_AT_ONCE]
            statuses = await asyncio.gather(*(_status_if_wanted(threads, session.id, wanted) for session in batch))
            for session, status in zip(batch, statuses, strict=True):
                if status:
                    found.append(status)
                if len(found) == limit:
                    return SessionPage(found, None if session is listed[-1] else session.cursor)
        if len(listed) <= stride:
            return SessionPage(found, None)
        cursor = listed[stride - 1].cursor


async def _candidates(
    index: SearchIndex, threads: Threads, wanted: SessionFilter, limit: int, cursor: str | None
) -> list[Listed] | None:
    """Return the sessions that may pass the filter, or None if the index cannot tell just now."""
    broken = {session_of(thread_id) for thread_id in threads.broken}  # No log shows their status.
    try:
        return await index.candidates(wanted, broken, limit, cursor)
    except Unavailable:
        return None


async def _status_if_wanted(threads: Threads, session_id: str, wanted: SessionFilter) -> SessionStatus | None:
    with suppress(NotFound, Damaged):
        status = await status_or_damage(threads, session_id)
        if wanted.status and status.status not in wanted.status:
            return None
        if wanted.folder and not f"{status.info.folder}/".startswith(f"{wanted.folder.rstrip('/')}/"):
            return None
        if not wanted.text or await _mentions(threads, status, wanted.text.casefold()):
            return status
    return None


async def _mentions(threads: Threads, status: SessionStatus, text: str) -> bool:
    if text in status.info.title.casefold():
        return True
    before = None
    while entries := await threads.history(status.id, SEARCHED_MESSAGES_AT_ONCE, before):
        if any(text in entry.text.casefold() for entry in entries):
            return True
        before = entries[0].seq
    return False


class OpenPrompts(Listener):
    """Knows which sessions have an open prompt. They are listed at the first question, and commits do the rest."""

    def __init__(self, catalog: Catalog, threads: Threads) -> None:
        self._catalog = catalog
        self._threads = threads
        self._sightings: dict[str, int] = {}
        """The sessions that may have a prompt, each with how often one has been seen there."""
        self._is_wanted = False
        self._is_scanned = False
        self._scanning = asyncio.Lock()

    def committed(self, thread: Thread, commit: Commit) -> None:
        if self._is_wanted:
            self.status_changed(session_of(thread.id), has_prompt=any(prompts(thread)))

    def status_changed(self, session_id: str, *, has_prompt: bool) -> None:
        if self._is_wanted and has_prompt:
            self._sightings[session_id] = self._sightings.get(session_id, 0) + 1

    async def sessions(self) -> list[SessionStatus]:
        self._is_wanted = True
        async with self._scanning:
            if not self._is_scanned:
                await self._scan()
        asking = []
        for session_id, sightings in list(self._sightings.items()):
            status = await _status_if_wanted(self._threads, session_id, SessionFilter())
            if status and status.prompts:
                asking.append(status)
            elif self._sightings.get(session_id) == sightings:  # Otherwise a prompt has opened while it was read.
                del self._sightings[session_id]
        return asking

    async def _scan(self) -> None:
        cursor = None
        while not self._is_scanned:
            wanted = SessionFilter(status=["needs_input"])
            page = await list_sessions(self._catalog, self._threads, wanted, SCANNED_AT_ONCE, cursor)
            for status in page.sessions:
                self._sightings.setdefault(status.id, 0)
            cursor = page.next
            self._is_scanned = cursor is None
