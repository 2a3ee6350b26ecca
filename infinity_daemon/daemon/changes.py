"""Which sessions have changed, and which have open prompts. Asking does not count as watching any of them."""

import asyncio
import secrets
from contextlib import suppress

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.status import prompts
from infinity_daemon.core.thread import Thread
from infinity_daemon.daemon import shapes
from infinity_daemon.daemon.sessions import Sessions
from infinity_daemon.errors import InfinityError, NotFound
from infinity_daemon.system.hub import Listener

REMEMBERED_SESSIONS = 1_000


class Changes(Listener):
    def __init__(self, sessions: Sessions) -> None:
        self._sessions, self._boot, self._news = sessions, secrets.token_hex(8), asyncio.Event()
        self._count = self._forgotten = 0
        self._latest: dict[str, int] = {}
        """The number of each session's last change, oldest first."""
        self._asking: dict[str, int] = {}
        """Sessions that may have a prompt, each with the number of the last change that showed one."""
        self._scanning, self._scanned = asyncio.Lock(), False

    def committed(self, thread: Thread, commit: Commit) -> None:
        self.status_changed(session_of(thread.id), asks=any(prompts(thread)))

    def status_changed(self, session_id: str, *, asks: bool) -> None:
        self.note(session_id)
        if asks and (self._scanned or self._scanning.locked()):
            self._asking[session_id] = self._count

    def deleted(self, session_id: str) -> None:
        self.note(session_id)

    def ended(self, error: InfinityError) -> None:
        self._news.set()

    def note(self, session_id: str) -> None:
        self._count += 1
        self._latest.pop(session_id, None)
        self._latest[session_id] = self._count
        if len(self._latest) > REMEMBERED_SESSIONS:
            self._forgotten = self._latest.pop(next(iter(self._latest)))
        self._news.set()

    async def since(self, query: shapes.ChangesQuery) -> shapes.Changes:
        if query.after == self._cursor:
            self._news.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), query.wait)
        boot, _, number = (query.after or "-0").partition("-")
        cursor, after = self._cursor, int(number)
        if boot != self._boot or after < self._forgotten:
            return shapes.Changes(sessions=[], deleted=[], reset=True, next=cursor)
        found = {id: await self._describe(id) for id in [id for id, n in self._latest.items() if n > after]}
        deleted = [id for id, session in found.items() if not session]
        return shapes.Changes(sessions=list(filter(None, found.values())), deleted=deleted, reset=False, next=cursor)

    async def inbox(self) -> shapes.Inbox:
        """All sessions are read once in the daemon's life. Commits keep the answer up to date."""
        async with self._scanning:
            cursor = None
            while not self._scanned:
                page = await self._sessions.page(shapes.SessionsQuery(status="needs_input", cursor=cursor))
                self._asking = {session.id: 0 for session in page.sessions} | self._asking
                cursor, self._scanned = page.next, page.next is None
        found = []
        for id, seen in list(self._asking.items()):
            if (session := await self._describe(id)) and session.prompts:
                found.append(session)
            elif self._asking.get(id) == seen:
                del self._asking[id]
        return shapes.Inbox(sessions=found)

    @property
    def _cursor(self) -> str:
        return f"{self._boot}-{self._count}"

    async def _describe(self, session_id: str) -> shapes.Session | None:
        with suppress(NotFound):
            return await self._sessions.describe(session_id)
        return None
