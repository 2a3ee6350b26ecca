"""`Pruner`: deletes the logs of events that were handled long ago."""

from contextlib import suppress
from dataclasses import KW_ONLY, dataclass

from infinity_daemon.core.ids import parent_of, tree_order
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.stores.base import Catalog, StateStore
from infinity_daemon.system.threads import Threads

SESSIONS_AT_ONCE = 500


@dataclass(frozen=True, slots=True)
class Pruner:
    """Deletes the event threads that closed before a time, with all below them. Each method returns how many went."""

    catalog: Catalog
    states: StateStore
    threads: Threads
    before: float
    now: float
    _: KW_ONLY
    only_runs: bool
    """True to spare the threads that are not a job's runs, and so have left no summary."""

    async def prune_all(self) -> int:
        count = 0
        cursor = None
        while page := await self.catalog.sessions(SESSIONS_AT_ONCE, cursor):
            cursor = page[-1].cursor
            for session in page:
                count += await self.prune_session(session.id)
        return count

    async def prune_session(self, session_id: str) -> int:
        doomed = await self._find_doomed(session_id)
        for thread_id in reversed(doomed):  # Children go first, so that a crash leaves none without its parent.
            await self.states.delete(thread_id)
            await self.catalog.delete(thread_id)
            await self.threads.unload(thread_id)
        return len(doomed)

    async def _find_doomed(self, session_id: str) -> dict[str, None]:
        doomed: dict[str, None] = {}
        too_young = set()  # The threads whose further children all began after the time, and so need not be read.
        for thread_id in sorted(await self.catalog.threads(session_id), key=tree_order):
            parent_id = parent_of(thread_id)
            if parent_id in doomed:
                doomed[thread_id] = None
            elif parent_id in too_young:
                too_young.add(thread_id)
            elif parent_id and (thread := await self._ended_thread(thread_id, parent_id)):
                # One that began while the clock was wrong says nothing of those after it.
                if self.before <= thread.created <= self.now:
                    too_young.update((thread_id, parent_id))
                elif (thread.is_run if self.only_runs else thread.handles_event) and thread.updated < self.before:
                    doomed[thread_id] = None
        return doomed

    async def _ended_thread(self, thread_id: str, parent_id: str) -> Thread | None:
        with suppress(Damaged, NotFound):
            if thread_id not in (await self.threads.state(parent_id)).children:
                thread = await self.threads.state(thread_id)
                return None if thread.outbox else thread
        return None
