"""`Changes`: which sessions have changed since a client last asked. Asking does not count as watching any of them."""

import asyncio
import secrets
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.thread import Thread
from infinity_daemon.daemon.api import schemas
from infinity_daemon.errors import InfinityError, NotFound
from infinity_daemon.net.routes import route
from infinity_daemon.system.base import System
from infinity_daemon.system.events.bus import Listener

REMEMBERED_SESSIONS = 1_000


class Changes(Listener):
    """Numbers every change. A cursor is such a number, behind a name for this start of the daemon."""

    def __init__(self, system: System, warnings: Callable[[], list[str]]) -> None:
        self._system = system
        self._warnings = warnings
        self._boot = secrets.token_hex(8)
        self._count = 0
        self._latest: OrderedDict[str, int] = OrderedDict()
        """The number of each session's last change, oldest first."""
        self._forgotten = 0
        """The number of the last change that has been dropped from `_latest`."""
        self._has_changed = asyncio.Event()

    def committed(self, thread: Thread, commit: Commit) -> None:
        self._note(session_of(thread.id))

    def status_changed(self, session_id: str, *, has_prompt: bool) -> None:
        self._note(session_id)

    def deleted(self, session_id: str) -> None:
        self._note(session_id)

    def ended(self, error: InfinityError) -> None:
        self._has_changed.set()

    def _note(self, session_id: str) -> None:
        self._count += 1
        self._latest[session_id] = self._count
        self._latest.move_to_end(session_id)
        if len(self._latest) > REMEMBERED_SESSIONS:
            _, self._forgotten = self._latest.popitem(last=False)
        self._has_changed.set()

    @route("GET /v1/changes")
    async def get_changes(self, query: schemas.ChangesQuery) -> schemas.Changes:
        if query.after == self._cursor:
            self._has_changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_changed.wait(), query.wait)
        cursor = self._cursor
        boot, _, number = (query.after or "").partition("-")
        if boot != self._boot or int(number) < self._forgotten:  # The client has to list the sessions afresh.
            return schemas.Changes(sessions=[], deleted=[], reset=True, next=cursor)

        changed = [session_id for session_id, latest in self._latest.items() if latest > int(number)]
        warnings = self._warnings()
        sessions = []
        deleted = []
        for session_id in changed:
            try:
                sessions.append(schemas.Session.of(await self._system.status(session_id), warnings))
            except NotFound:
                deleted.append(session_id)
        return schemas.Changes(sessions=sessions, deleted=deleted, reset=False, next=cursor)

    @property
    def _cursor(self) -> str:
        return f"{self._boot}-{self._count}"
