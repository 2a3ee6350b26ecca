"""Threads that other nodes run too. One that is in memory is brought up to its log before each use."""

from contextlib import suppress

from infinity_daemon.core.ids import is_thread_id, session_of
from infinity_daemon.core.status import SessionStatus, overruled
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import NotFound
from infinity_daemon.postgres.database import Batched
from infinity_daemon.postgres.stores import PostgresConversationStore
from infinity_daemon.stores.base import no_thread
from infinity_daemon.stores.checkpoints import is_last_commit
from infinity_daemon.system.dependencies import Dependencies
from infinity_daemon.system.events.bus import EventBus
from infinity_daemon.system.thread_log import ThreadLog
from infinity_daemon.system.threads import Threads

NO_WORKER = "No node that has slots is running. Start `infinity worker`."
NO_MACHINE = "It waits for the node {}, which has its folder. Run `infinity serve` there, with slots."
WAITING = """(
    select json_build_array(
        array(select distinct thread from inbox where thread = _id or (thread > _id || '.' and thread < _id || '/')),
        (select json_object_agg(id, trouble) from threads where session = _id and trouble is not null),
        is_served(id), machine
    ) from threads where id = _id
)"""


class SharedThreads(Threads):
    def __init__(self, dependencies: Dependencies, store: PostgresConversationStore, bus: EventBus) -> None:
        super().__init__(dependencies, bus)
        self.running: set[str] = set()
        """Those that a job has brought up to date and runs here, so that no other node can commit."""
        self._held: dict[str, set[str]] = {}
        """By session: threads that stay in memory because it is watched, and its readers must miss no commit."""
        self._end = Batched(store.database, "", "(select json_build_array(seq, updated) from threads where id = _id)")
        self._waiting = Batched(store.database, "", WAITING)

    async def state(self, thread_id: str) -> Thread:
        if thread_id in self.running:
            return await super().state(thread_id)
        if not is_thread_id(thread_id):
            raise no_thread(thread_id)
        with self.using(thread_id) as loaded:
            await self.catch_up(loaded, await self._end(thread_id) if loaded.thread else None)
            return await super().state(thread_id)

    async def catch_up(self, loaded: ThreadLog, end: list[float] | None) -> None:
        """`end` is the log's last record and its time, if those are known."""
        async with loaded.lock:
            if loaded.id in self.running:  # Its step must act on no commit but its own.
                return
            if (thread := loaded.thread) and [thread.seq, thread.updated] != end:
                commits = []
                with suppress(NotFound):
                    commits = await self.conversations.read(loaded.id, thread.seq)
                if commits and is_last_commit(thread, commits[0]):
                    for commit in commits[1:]:
                        thread.replay(commit)
                        loaded.follow(commit)
                        self.bus.committed_elsewhere(thread, commit)
                else:  # The session has been deleted, imported anew or restored.
                    loaded.unload()
            if loaded.thread is None or not loaded.is_synced:  # It has been read anew, so commits may have gone untold.
                loaded.announce_reload(await loaded.load())
            loaded.is_synced = True

    async def status(self, session_id: str) -> SessionStatus:
        # An input leaves the inbox with the commit that takes it, so in this order it is seen in one or the other.
        waiting, troubles, is_served, machine = await self._waiting(session_id) or ([], None, True, None)
        status = await super().status(session_id)
        why = None if is_served else NO_MACHINE.format(machine) if machine else NO_WORKER
        for thread_id in waiting:
            if thread_id not in (troubles or ()):
                status = overruled(status, thread_id, "running", why)
        for thread_id, trouble in (troubles or {}).items():
            status = overruled(status, thread_id, "failed", trouble)
        return status

    def is_watched_here(self, thread_id: str) -> bool:
        return self.bus.is_watched_here(thread_id)

    async def put_away(self, loaded: ThreadLog) -> None:
        self._held.get(session_of(loaded.id), set()).discard(loaded.id)
        if self.is_watched_here(loaded.id) and not (loaded.thread and loaded.thread.is_closed):
            loaded.context = None
            self._held.setdefault(session_of(loaded.id), set()).add(loaded.id)
        else:
            self.drop(loaded)

    def let_go(self, session_id: str) -> None:
        """It is no longer watched."""
        for thread_id in self._held.pop(session_id, ()):
            if (loaded := self.logs.get(thread_id)) and not loaded.users:
                self.drop(loaded)
