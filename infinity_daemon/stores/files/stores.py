"""The stores as JSON files in one folder."""

from __future__ import annotations  # Or those of nested functions would be worked out on every call.

import math
import os
import re
import secrets
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from itertools import islice

from infinity_daemon.core.ids import is_thread_id, parent_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, Damaged, NotFound
from infinity_daemon.stores.base import (
    Due,
    Listed,
    SessionFilter,
    SessionPart,
    StateStore,
    StoredValue,
    file_name,
    id_taken,
    no_file,
    no_thread,
    time_key,
)
from infinity_daemon.stores.checkpoints import decode_checkpoint, encode_checkpoint
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.stores.files.folder import DataFolder
from infinity_daemon.stores.files.group_commit import Syncing
from infinity_daemon.stores.files.index import FileIndex, id_of
from infinity_daemon.stores.files.index_audit import IndexAudit
from infinity_daemon.stores.files.log import LogFile
from infinity_daemon.stores.files.search import FileSearch
from infinity_daemon.stores.files.usage import FileUsageStore
from infinity_daemon.stores.files.values import FileValues, value_file_name
from infinity_daemon.stores.lines import encode_line, unescaped_pieces

REMEMBERED_LOGS = 4_096


class JsonStores:
    """All stores in one folder, which is made on first use."""

    def __init__(self, path: str | os.PathLike[str], *, disk: Disk | None = None) -> None:
        self.folder = DataFolder(os.path.abspath(os.path.expanduser(path)), disk or Disk())
        self.state = JsonStateStore(self.folder)
        self.conversations = JsonConversationStore(self.folder, self.state)
        self.usage = FileUsageStore(f"{self.folder.path}/usage")


class JsonConversationStore(FileValues):
    def __init__(self, folder: DataFolder, states: StateStore) -> None:
        super().__init__(folder)
        self._index = FileIndex(folder.disk, f"{folder.path}/index")
        self.audit = IndexAudit(folder, self._index, self, states)
        self.search = FileSearch(folder, self, states)
        self._log = lru_cache(REMEMBERED_LOGS)(self._open_log)
        """Returns a thread's log, which remembers where it ends. Only work with that thread's key may use it."""
        self._durable_shards: set[str] = set()

    def _open_log(self, thread_id: str) -> LogFile:
        return LogFile(self._disk, self._folder.log(thread_id), thread_id)

    def forget_logs(self) -> None:
        """Forget where each log ends, since files have been replaced or removed."""
        self._log.cache_clear()

    # Logs

    async def append(self, thread_id: str, commit: Commit, *, busy: bool) -> None:
        if commit.at > self.audit.latest_commit:
            self.audit.latest_commit = commit.at
        try:
            await self._folder.run_together(thread_id, partial(self._append, thread_id, commit, busy))
        finally:  # A commit that seems to fail may be in the log all the same.
            self.search.note_change(thread_id)

    def _append(self, thread_id: str, commit: Commit, busy: bool) -> Syncing[None]:
        self._folder.mark_current_format()
        index_work = []
        if commit.is_first and parent_of(thread_id) is None:
            session_folder = self._folder.session(thread_id)
            yield from self._add_shard(os.path.dirname(session_folder))
            self._disk.make_folder(session_folder)  # The log syncs its name.
            index_work.append(self._index.sessions.add(time_key(commit.at, thread_id)))
        if busy and not self._index.is_known_busy(thread_id):
            index_work.append(self._index.mark_busy(thread_id))
        if not self.search.is_kept_here:
            index_work.append(self.search.tell_keeper(thread_id))
        yield from self._log(thread_id).append(commit, before_writing=index_work)

    def _add_shard(self, shard: str) -> Syncing[None]:
        """Make the folder that holds the sessions whose ids begin alike."""
        if shard in self._durable_shards and self._disk.exists(shard):  # A cleaner may remove one that is empty.
            return
        all_sessions = os.path.dirname(shard)
        if not self._disk.exists(all_sessions):
            self._disk.add_folder(all_sessions)
        self._disk.make_folder(shard)
        yield all_sessions
        self._durable_shards.add(shard)

    async def read(self, thread_id: str, start: int = 0, end: int | None = None) -> list[Commit]:
        try:
            return await self._folder.run(thread_id, lambda: self._log(thread_id).read(start, end))
        except Damaged:
            self.search.note_damage(thread_id)
            raise

    async def sync(self, thread_id: str) -> None:
        await self._folder.run(thread_id, lambda: self._log(thread_id).end(durably=True))

    # The index of work

    async def mark_idle(self, thread_id: str, seq: int, wake_at: float | None) -> None:
        def mark_idle() -> None:
            last_seq = 0
            with suppress(NotFound):
                last_seq = self._log(thread_id).end(durably=True).seq
            if last_seq == seq:
                self._index.mark_idle(thread_id, wake_at)

        await self._folder.run(thread_id, mark_idle)

    async def busy(self) -> list[str]:
        return await self._folder.run(None, self._index.busy)

    async def take_due(self, now: float, limit: int) -> Due:
        """The threads that the index has lost come with those that are due."""
        lost = await self.audit.next_batch(now) if math.isfinite(now) else Due([], None)
        due = await self._folder.run(None, lambda: self._index.take_due(now, limit))
        times = [time for time in (due.next, lost.next) if time is not None]
        return Due(due.threads + lost.threads, min(times, default=None))

    @asynccontextmanager
    async def claim(self) -> AsyncIterator[None]:
        locks: list[int] = []

        def claim() -> None:
            try:
                locks.append(self._disk.lock(f"{self._folder.path}/lock"))
            except BlockingIOError:
                raise Conflict(f"Another system is already running on {self._folder.path}.") from None
            self.audit.begin()
            self._folder.empty_trash()

        try:
            await self._folder.run(None, claim)
            async with self.search.running():
                yield
            await self._disk.run(None, self.audit.end)
        finally:
            if not locks:  # A claim that was cancelled may still be under way.
                await self._disk.run(None, lambda: None)
            for lock in locks:
                self._disk.close(lock)

    # The catalog of sessions

    async def sessions(self, limit: int, cursor: str | None = None) -> list[Listed]:
        def newest() -> list[Listed]:
            entries = filter(self._is_current, self._index.sessions.newest_first(cursor))
            return [Listed(id_of(entry), entry) for entry in islice(entries, limit)]

        await self.audit.restore_session_list()
        return await self._folder.run(None, newest)

    async def candidates(
        self, wanted: SessionFilter, any_status: Collection[str], limit: int, cursor: str | None
    ) -> list[Listed]:
        return await self.search.candidates(wanted, any_status, limit, cursor)

    async def last_active(self, limit: int) -> list[str]:
        return await self.search.last_active(limit)

    def _is_current(self, entry: str) -> bool:
        """Return whether an entry is that of its session. It is made before the log, so a failed try can leave one."""
        log = self._open_log(id_of(entry))
        try:
            if created := log.created():
                return time_key(created, log.thread_id) == entry
            log.read(0, 1)
        except (FileNotFoundError, NotFound):
            return False
        except Damaged:
            pass  # It is listed, so that its damage is seen.
        return True

    async def find(self, prefix: str) -> list[str]:
        def find() -> list[str]:
            top = f"{self._folder.path}/sessions"
            shards = [prefix[:2]] if len(prefix) > 1 else self._disk.names(top)
            names = (name for shard in shards if shard[0] == prefix[0] for name in self._disk.names(f"{top}/{shard}"))
            return sorted(name for name in names if name.startswith(prefix))

        if not is_thread_id(prefix):
            return []
        return await self._folder.run(None, find)

    async def mentioning(self, thread_ids: list[str], text: str) -> set[str]:
        def search() -> set[str]:
            pieces = unescaped_pieces(text)
            return {thread_id for thread_id in thread_ids if self._open_log(thread_id).may_hold(pieces)}

        return await self._folder.run("search", search)

    async def threads(self, session_id: str) -> list[str]:
        return await self._folder.run(session_id, lambda: self._folder.threads(session_id))

    async def add_session(self, session_id: str, parts: AsyncIterator[SessionPart]) -> None:
        run = partial(self._folder.run, session_id)
        await run(partial(self._refuse_if_taken, session_id))
        # It is put together in the trash, where a crash leaves nothing behind for long.
        draft = self._folder.trash(secrets.token_hex(8))
        try:
            async for part in parts:
                await run(partial(self._add_to_draft, draft, part))
            await run(partial(self._publish, draft, session_id))
        finally:
            await run(partial(self._disk.remove_folder, draft))
            await self.search.read_again(session_id)

    def _refuse_if_taken(self, session_id: str) -> None:
        if self._disk.exists(self._folder.log(session_id)):
            raise id_taken(session_id)

    def _add_to_draft(self, draft: str, part: SessionPart) -> None:
        self._disk.make_folder(draft)
        if isinstance(part, bytes):
            self._disk.make_folder(f"{draft}/files")
            self._disk.replace(f"{draft}/files/{file_name(part)}", part)
        elif isinstance(part, StoredValue):
            self._disk.make_folder(f"{draft}/kept")
            self._disk.replace(f"{draft}/kept/{value_file_name(part.key)}", part.value)
        else:
            thread_id, commits = part
            self._disk.append(f"{draft}/{thread_id}.jsonl", b"".join(map(encode_line, commits)))

    def _publish(self, draft: str, session_id: str) -> None:
        disk = self._disk
        session_folder = self._folder.session(session_id)
        self._refuse_if_taken(session_id)
        self._folder.mark_current_format()
        disk.sync_folder(draft)
        created = LogFile(disk, f"{draft}/{session_id}.jsonl", session_id).created() or 0
        disk.perform(self._index.sessions.add(time_key(created, session_id)))
        disk.perform(self._add_shard(os.path.dirname(session_folder)))
        disk.rename(draft, session_folder)
        disk.sync_folder(os.path.dirname(session_folder))

    async def delete(self, thread_id: str) -> None:
        if parent_of(thread_id):
            await self._folder.run(thread_id, lambda: self._disk.remove(self._folder.log(thread_id)))
            await self.search.read_again(thread_id)
        else:
            await self._folder.run(thread_id, partial(self._delete_session, thread_id))
            await self.search.forget(thread_id)
        self.forget_logs()

    def _delete_session(self, session_id: str) -> None:
        """Remove a session by one rename, so that a crash leaves all of it or none."""
        disk = self._disk
        session_folder = self._folder.session(session_id)
        doomed = self._folder.trash(session_id)
        created = None
        with suppress(FileNotFoundError):
            created = self._open_log(session_id).created()
        disk.remove_folder(doomed)
        with suppress(FileNotFoundError):
            disk.rename(session_folder, doomed)
        with suppress(FileNotFoundError):
            disk.sync_folder(os.path.dirname(session_folder))
        if created is not None:
            self._index.sessions.remove(time_key(created, session_id))
        disk.remove_folder(doomed)

    # Files

    def _files_folder(self, session_id: str) -> str:
        return f"{self._folder.session(session_id)}/files"

    async def files(self, session_id: str) -> list[str]:
        names = await self._folder.run(session_id, lambda: self._disk.names(self._files_folder(session_id)))
        return sorted(filter(str.isalnum, names))

    async def put_file(self, session_id: str, data: bytes) -> str:
        def put() -> str:
            name = file_name(data)
            folder = self._files_folder(session_id)
            try:
                self._disk.add_folder(folder)
            except FileNotFoundError:
                raise no_thread(session_id) from None
            self._disk.replace(f"{folder}/{name}", data)
            return name

        return await self._folder.run(session_id, put)

    async def get_file(self, session_id: str, name: str) -> bytes:
        def get() -> bytes:
            if re.fullmatch("[0-9a-f]{32}", name):
                with suppress(FileNotFoundError):
                    return self._disk.read(f"{self._files_folder(session_id)}/{name}")
            raise no_file(name)

        return await self._folder.run(session_id, get)


class JsonStateStore:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self._disk = folder.disk

    async def load(self, thread_id: str) -> Thread | None:
        def load() -> Thread | None:
            try:
                return decode_checkpoint(self._disk.read(self._folder.checkpoint(thread_id)))
            except FileNotFoundError:
                return None

        return await self._folder.run(thread_id, load)

    async def save(self, thread: Thread) -> None:
        path = self._folder.checkpoint(thread.id)
        data = encode_checkpoint(thread)
        await self._folder.run(thread.id, lambda: self._disk.replace(path, data, durable=False))

    async def delete(self, thread_id: str) -> None:
        def delete() -> None:
            if parent_of(thread_id):
                self._disk.remove(self._folder.checkpoint(thread_id))
                return
            folder = self._folder.session(thread_id)
            for name in self._disk.names(folder):
                if name.startswith(f"{thread_id}.") and name.endswith(".state.json"):
                    self._disk.remove(f"{folder}/{name}")

        await self._folder.run(thread_id, delete)
