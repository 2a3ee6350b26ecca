"""Finding sessions: `list_sessions` for a page of them, and `OpenPrompts` for those that ask."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.status import SessionStatus, prompts
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Damaged, Locked, NotFound, Unavailable
from infinity_daemon.stores.base import ActivityIndex, Catalog, Listed, SearchIndex, SessionFilter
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
        if wanted.needs_user and not status.needs_user:
            return None
        if wanted.folder and not f"{status.info.folder}/".startswith(f"{wanted.folder.rstrip('/')}/"):
            return None
        if not wanted.text or not await _words_not_in(threads, status.id, _words_not_in_title(wanted, status)):
            return status
    return None


def _words_not_in_title(wanted: SessionFilter, status: SessionStatus) -> set[str]:
    title = status.info.title.casefold()
    return {word for word in (wanted.text or "").casefold().split() if word not in title}


async def _words_not_in(threads: Threads, thread_id: str, words: set[str]) -> set[str]:
    """Return those of the words that are in none of a thread's own messages."""
    before = None
    while words and (entries := await threads.history(thread_id, SEARCHED_MESSAGES_AT_ONCE, before)):
        texts = [entry.text.casefold() for entry in entries]
        words = {word for word in words if not any(word in text for text in texts)}
        before = entries[0].seq
    return words


async def search_children(catalog: Catalog, threads: Threads, wanted: SessionFilter, limit: int) -> list[SessionStatus]:
    """Return the newest sessions in which one child has all the words. It reads their logs, which no index has."""
    found: list[SessionStatus] = []
    cursor = None
    while len(found) < limit and (page := await catalog.sessions(SCANNED_AT_ONCE, cursor)):
        cursor = page[-1].cursor
        for session in page:
            with suppress(NotFound, Damaged):
                if len(found) < limit and await _has_child_with(catalog, threads, session.id, wanted.text or ""):
                    status = await _status_if_wanted(threads, session.id, replace(wanted, text=None))
                    found += [status] if status else []
    return found


async def _has_child_with(catalog: Catalog, threads: Threads, session_id: str, text: str) -> bool:
    children = [thread_id for thread_id in await catalog.threads(session_id) if thread_id != session_id]
    for start in range(0, len(children), SCANNED_AT_ONCE):
        for child_id in await catalog.mentioning(children[start : start + SCANNED_AT_ONCE], text):
            if not await _words_not_in(threads, child_id, set(text.casefold().split())):
                return True
    return False


async def recent_sessions(catalog: Catalog, threads: Threads, limit: int) -> list[SessionStatus]:
    """Return the sessions that were active last, latest first."""
    session_ids = None
    if isinstance(catalog, ActivityIndex):
        with suppress(Unavailable):
            session_ids = await catalog.last_active(limit)
    if session_ids is None:
        session_ids = [session.id for session in await catalog.sessions(limit, None)]
    statuses = await asyncio.gather(*(_status_if_wanted(threads, id, SessionFilter()) for id in session_ids))
    return sorted(filter(None, statuses), key=lambda status: -status.updated)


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
