"""`SharedThreads`: threads that other nodes run too. One that is in memory is brought up to its log before each use."""

from typing import NamedTuple

from infinity_daemon.core.ids import is_thread_id, session_of
from infinity_daemon.core.status import SessionStatus, overruled
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import NotFound
from infinity_daemon.postgres.batching import BatchedQuery
from infinity_daemon.postgres.database import Database
from infinity_daemon.stores.base import no_thread
from infinity_daemon.stores.checkpoints import is_last_commit
from infinity_daemon.system.dependencies import Dependencies
from infinity_daemon.system.events.bus import EventBus
from infinity_daemon.system.thread_log import ThreadLog
from infinity_daemon.system.threads import Threads

LOG_END = "(select json_build_array(seq, updated) from threads where id = _id)"
# "/" follows "." in the order of bytes, so the ids between those two are all below the session's root.
UNLOGGED_STATE = """(
    select json_build_array(
        array(select distinct thread from inbox where thread = _id or (thread > _id || '.' and thread < _id || '/')),
        (select json_object_agg(id, trouble) from threads where session = _id and trouble is not null),
        (
            select json_object_agg(id, awaits) from threads
            where session = _id and awaits is not null and not has_slots(awaits)
        ),
        is_served(id),
        machine
    )
    from threads where id = _id
)"""


class LogEnd(NamedTuple):
    """The number and the time of a log's last record. The time tells a log from another that has replaced it."""

    seq: int
    updated: float


class _UnloggedState(NamedTuple):
    """What bears on a session's status, and is in none of its logs."""

    threads_with_inputs: list[str]
    errors: dict[str, str]
    """The error of each thread whose last step raised."""
    absent_nodes: dict[str, str]
    """The node that each thread has a call for, if that node runs nothing just now."""
    why_unserved: str | None
    """Why no node can run the session, if none can."""


def _waits_for(node: str) -> str:
    return f"It waits for the node {node}, which has its folder. Run `infinity serve` there, with slots."


class SharedThreads(Threads):
    def __init__(self, dependencies: Dependencies, database: Database, bus: EventBus) -> None:
        super().__init__(dependencies, bus)
        self.running: set[str] = set()
        """The threads that run here and are up to date. No other node can commit to them, so they need no check."""
        self._kept_for_watchers: dict[str, set[str]] = {}
        """The unused threads that stay in memory so that their watchers miss no commit, by session."""
        self._log_end = BatchedQuery(database, LOG_END)
        self._unlogged_state = BatchedQuery(database, UNLOGGED_STATE)

    def running_in(self, session_id: str) -> list[str]:
        return [thread_id for thread_id in self.running if session_of(thread_id) == session_id]

    # Keeping up with the logs

    async def state(self, thread_id: str) -> Thread:
        if thread_id in self.running:
            return await super().state(thread_id)
        if not is_thread_id(thread_id):
            raise no_thread(thread_id)
        with self.using(thread_id) as log:
            end = None
            if log.thread and (found := await self._log_end(thread_id)):
                end = LogEnd(*found)
            await self.catch_up(log, end)
            return await super().state(thread_id)

    async def catch_up(self, log: ThreadLog, end: LogEnd | None) -> None:
        """Bring a thread up to its stored log, and tell its listeners. If it is at `end` already, nothing is read."""
        async with log.lock:
            if log.id in self.running:  # Its step must act on no commit but its own.
                return
            if log.thread and end != LogEnd(log.thread.seq, log.thread.updated):
                await self._apply_new_commits(log, log.thread)
            if log.thread is None or not log.is_synced:  # It is read anew, so commits may have gone untold.
                log.announce_reload(await log.load())
            log.is_synced = True

    async def _apply_new_commits(self, log: ThreadLog, thread: Thread) -> None:
        try:
            commits = await self.conversations.read(log.id, thread.seq)
        except NotFound:
            commits = []
        if not commits or not is_last_commit(thread, commits[0]):
            log.unload()  # The session has been deleted, imported anew or restored.
            return
        for commit in commits[1:]:
            thread.replay(commit)
            log.follow(commit)
            self.bus.committed_elsewhere(thread, commit)

    # Status

    async def status(self, session_id: str) -> SessionStatus:
        # An input leaves the inbox with the commit that takes it, so in this order it is seen in one or the other.
        unlogged = await self._read_unlogged_state(session_id)
        status = await super().status(session_id)
        for thread_id in unlogged.threads_with_inputs:
            if thread_id not in unlogged.errors:
                status = overruled(status, thread_id, "running", unlogged.why_unserved)
        for thread in status.threads:
            node = unlogged.absent_nodes.get(thread.id)
            if node and not thread.error:
                status = overruled(status, thread.id, thread.status, _waits_for(node))
        for thread_id, error in unlogged.errors.items():
            status = overruled(status, thread_id, "failed", error)
        return status

    async def _read_unlogged_state(self, session_id: str) -> _UnloggedState:
        found = await self._unlogged_state(session_id)
        if found is None:
            return _UnloggedState([], {}, {}, None)
        threads_with_inputs, errors, absent_nodes, is_served, pinned_node = found
        if is_served:
            why = None
        elif pinned_node:
            why = _waits_for(pinned_node)
        else:
            why = "No node that has slots is running. Start `infinity worker`."
        return _UnloggedState(threads_with_inputs, errors or {}, absent_nodes or {}, why)

    # Leaving memory

    async def evict(self, log: ThreadLog) -> None:
        """Drop a thread that has not been used for a while. One that is watched keeps its state, but no history."""
        session_id = session_of(log.id)
        is_closed = log.thread is not None and log.thread.is_closed
        if self.bus.is_watched_here(log.id) and not is_closed:
            log.context = None
            self._kept_for_watchers.setdefault(session_id, set()).add(log.id)
        else:
            self._kept_for_watchers.get(session_id, set()).discard(log.id)
            self.drop(log)

    def release_watched(self, session_id: str) -> None:
        """Drop the threads that were kept for a session's watchers, now that it has none."""
        for thread_id in self._kept_for_watchers.pop(session_id, ()):
            log = self.logs.get(thread_id)
            if log and not log.users:
                self.drop(log)
