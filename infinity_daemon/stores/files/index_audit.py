"""`IndexAudit`: notices that the index can no longer be believed, and puts back what it lacks.

A start reads only the index, so an entry that is lost would be a timer that never fires. The logs are therefore walked,
a few sessions at a time beside the other work, whenever the index is in doubt:

- A clean stop leaves a seal, with digests of the index. A start that finds no seal, or another index, is in doubt.
- While the system runs, each part of the index holds an empty canary. A cleaner that removes entries removes that too.
"""

import zlib
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from pydantic import ValidationError

from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.importing import awaits_consent
from infinity_daemon.core.thread import CLOCK_SLACK_SECONDS, Thread
from infinity_daemon.core.values import Frozen
from infinity_daemon.errors import Damaged, Locked, Unavailable
from infinity_daemon.stores.base import ConversationStore, Due, StateStore, time_key
from infinity_daemon.stores.checkpoints import load_thread
from infinity_daemon.stores.files.folder import DataFolder
from infinity_daemon.stores.files.index import FileIndex
from infinity_daemon.stores.files.log import LogFile

SESSIONS_AT_ONCE = 100
PAUSE_SECONDS = 0.25


class Seal(Frozen):
    """The index as a clean stop left it."""

    busy: int
    due: int
    sessions: int
    newest_session: str
    latest_commit: float
    """The latest time of any commit. If that is yet to come, some deadlines were set by a clock that was ahead."""


class IndexAudit:
    def __init__(
        self, folder: DataFolder, index: FileIndex, conversations: ConversationStore, states: StateStore
    ) -> None:
        self._folder = folder
        self._disk = folder.disk
        self._index = index
        self._conversations = conversations
        self._states = states
        self._seal_path = f"{folder.path}/index-seal.json"
        self._canaries = [f"{path}/.canary" for path in (index.busy_path, index.due.path, index.sessions.path)]
        self.latest_commit = 0.0
        self._is_on = False
        """True while a local system runs on the folder. Nobody else relies on the index."""
        self._unverified_seal: Seal | None = None
        self._is_in_doubt = False
        self._unaudited: deque[str] = deque()
        """The sessions that the walk has yet to reach."""

    # These two block.

    def begin(self) -> None:
        """Take the seal away, so that a crash leaves none."""
        self._index.forget()
        seal = None
        with suppress(FileNotFoundError, ValidationError):
            seal = Seal.model_validate_json(self._disk.read(self._seal_path))
        self._disk.remove(self._seal_path)
        self._is_in_doubt = seal is None or seal.busy != _digest(self._index.busy())
        self._unverified_seal = None if self._is_in_doubt else seal
        self._unaudited.clear()
        self._is_on = True

    def end(self) -> None:
        self._is_on = False
        with suppress(OSError):  # With no seal, the next start walks the logs.
            if not (self._is_in_doubt or self._unaudited or self._has_lost_files()):
                seal = self._unverified_seal or self._make_seal()
                self._disk.replace(self._seal_path, seal.model_dump_json().encode(), durable=False)

    async def restore_session_list(self) -> None:
        """Put the list of sessions back at once, if a cleaner has been at it."""
        if self._is_on:
            with suppress(Unavailable):  # Reads have to work on a full disk.
                await self._folder.run(None, self._recover_lost_files)

    async def next_batch(self, now: float) -> Due:
        """Walk on, and return the threads that the index lacked. They have been marked busy."""
        if not self._is_on:
            return Due([], None)
        await self._folder.run(None, lambda: self._start_if_in_doubt(now))
        batch = [self._unaudited[place] for place in range(min(len(self._unaudited), SESSIONS_AT_ONCE))]
        missing = []
        for session_id in batch:
            missing += await self._audit_session(session_id, now)
        if missing:
            self._index.forget()
            await self._folder.run(None, lambda: self._disk.perform(self._index.mark_busy(*missing)))
        for _ in batch:  # Only now, so that a batch which has failed is walked again.
            self._unaudited.popleft()
        return Due(missing, now + PAUSE_SECONDS if self._unaudited else None)

    async def is_indexed(self, thread: Thread) -> bool:
        """Return whether the index has all that it should for a thread that has just been read from its log."""

        def look() -> bool:
            if parent_of(thread.id) is None and not self._index.sessions.has(time_key(thread.created, thread.id)):
                return False
            if self._index.would_wake(thread.id, is_busy=thread.is_busy, wake_at=thread.alarm.at):
                return True
            has_moved_on = LogFile(self._disk, self._folder.log(thread.id), thread.id).end().seq != thread.seq
            return has_moved_on or awaits_consent(thread)

        return await self._folder.run(thread.id, look)

    async def put_back(self, thread: Thread) -> None:
        """Add whatever entries a thread lacks. If it waits for anything, it is marked busy."""

        def add_entries() -> None:
            self._index.forget()
            if parent_of(thread.id) is None:
                self._disk.perform(self._index.sessions.add(time_key(thread.created, thread.id)))
            if _must_be_woken(thread):
                self._disk.perform(self._index.mark_busy(thread.id))

        await self._folder.run(thread.id, add_entries)

    async def _audit_session(self, session_id: str, now: float) -> list[str]:
        missing = []
        open_threads = [session_id]
        for thread_id in open_threads:
            try:
                thread, _ = await load_thread(self._conversations, self._states, thread_id)
            except (Damaged, Locked):
                missing.append(thread_id)  # It may have a deadline, and its step reports or outlasts the trouble.
                continue
            open_threads += thread.children
            if not thread.seq:
                continue  # It is being made or deleted.
            is_indexed = await self.is_indexed(thread)
            if not is_indexed:
                await self.put_back(thread)
            if _must_be_woken(thread) and (not is_indexed or thread.is_from_future(now)):
                missing.append(thread_id)
        return missing

    # Noticing

    def _start_if_in_doubt(self, now: float) -> None:
        self._recover_lost_files()
        if seal := self._unverified_seal:
            is_from_future = seal.latest_commit > now + CLOCK_SLACK_SECONDS
            if is_from_future or not self._matches(seal):
                self._is_in_doubt = True
            else:
                self.latest_commit = max(self.latest_commit, seal.latest_commit)
            self._unverified_seal = None
        if self._is_in_doubt:
            self._unaudited = deque(self._folder.sessions())
            self._is_in_doubt = False

    def _has_lost_files(self) -> bool:
        return not all(map(self._disk.exists, self._canaries))

    def _recover_lost_files(self) -> None:
        if not self._has_lost_files():
            return
        self._is_in_doubt = True
        self._index.forget()
        for session_id in self._folder.sessions():
            with suppress(FileNotFoundError):
                created = LogFile(self._disk, self._folder.log(session_id), session_id).created()
                entry = time_key(created or 0, session_id)
                if not self._index.sessions.has(entry):
                    self._disk.perform(self._index.sessions.add(entry))
        for canary in self._canaries:
            self._index.folders.touch(canary)
        # A cleaner that goes by age must reach the canaries no later than any entry.
        self._index.refresh_times()

    def _make_seal(self) -> Seal:
        sessions = list(self._index.sessions.newest_first())
        return Seal(
            busy=_digest(self._index.busy()),
            due=_digest(self._index.due.newest_first()),
            sessions=_digest(sessions),
            newest_session=sessions[0] if sessions else "",
            latest_commit=self.latest_commit,
        )

    def _matches(self, seal: Seal) -> bool:
        # Sessions may have been opened since the start.
        sessions = (entry for entry in self._index.sessions.newest_first() if entry <= seal.newest_session)
        return seal.due == _digest(self._index.due.newest_first()) and seal.sessions == _digest(sessions)


def _must_be_woken(thread: Thread) -> bool:
    return (thread.is_busy or thread.alarm.at is not None) and not awaits_consent(thread)


def _digest(names: Iterable[str]) -> int:
    return zlib.crc32("/".join(names).encode())
