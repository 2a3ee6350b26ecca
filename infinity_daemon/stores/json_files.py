"""The stores as JSON files in one folder."""

from __future__ import annotations  # Or those of nested functions would be worked out on every call.

import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from itertools import islice

from infinity_daemon.core.ids import is_thread_id, parent_of
from infinity_daemon.core.records import Commit, Created
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, Damaged, NotFound
from infinity_daemon.stores.base import (
    Due,
    Listed,
    SessionPart,
    decode_checkpoint,
    encode_checkpoint,
    file_name,
    id_taken,
    no_file,
    no_thread,
)
from infinity_daemon.stores.disk import Disk
from infinity_daemon.stores.folder import DataFolder
from infinity_daemon.stores.index import Timeline, WorkIndex
from infinity_daemon.stores.log import Log, encode, unescaped_pieces
from infinity_daemon.stores.workers import Syncing


class JsonStores:
    """Both stores in one folder, which is made on first use."""

    def __init__(self, path: str | os.PathLike[str], *, disk: Disk | None = None) -> None:
        self.folder = DataFolder(os.path.abspath(os.path.expanduser(path)), disk or Disk())
        self.conversations = JsonConversationStore(self.folder)
        self.state = JsonStateStore(self.folder)


class JsonConversationStore:
    def __init__(self, folder: DataFolder) -> None:
        self._folder, self._disk = folder, folder.disk
        self._work = WorkIndex(folder.disk, f"{folder.path}/index")
        self._sessions = Timeline(folder.disk, f"{folder.path}/index/sessions")
        self._log = lru_cache(4096)(lambda id: Log(folder.disk, folder.log(id), id))
        self._shards: set[str] = set()

    async def append(self, thread_id: str, commit: Commit, *, busy: bool) -> None:
        new_session = isinstance(commit.records[0], Created) and parent_of(thread_id) is None

        def index() -> Syncing[None]:
            if new_session:
                yield from self._sessions.add(Timeline.entry(commit.at, thread_id))
            if busy:
                yield from self._work.enter(thread_id)

        def append() -> Syncing[None]:
            if new_session:
                yield from self._add_shard(os.path.dirname(session := self._folder.session(thread_id)))
                self._disk.make_folder(session)  # The log syncs its name.
            yield from self._log(thread_id).append(commit, index())

        await self._folder.run_together(thread_id, append())

    def _add_shard(self, shard: str) -> Syncing[None]:
        if shard not in self._shards:
            self._disk.make_folder(shard)
            yield os.path.dirname(shard)
            self._shards.add(shard)

    async def read(self, thread_id: str, start: int = 0, end: int | None = None) -> list[Commit]:
        return await self._folder.run(thread_id, lambda: self._log(thread_id).read(start, end))

    async def sync(self, thread_id: str) -> None:
        await self._folder.run(thread_id, lambda: self._log(thread_id).end(secure=True))

    async def rest(self, thread_id: str, seq: int, wake_at: float | None) -> None:
        def rest() -> None:
            last = 0
            with suppress(NotFound):
                last = self._log(thread_id).end(secure=True).seq
            if last == seq:
                self._work.leave(thread_id, wake_at)

        await self._folder.run(thread_id, rest)

    async def busy(self) -> list[str]:
        return await self._folder.run(None, self._work.busy)

    async def take_due(self, now: float, limit: int) -> Due:
        return await self._folder.run(None, lambda: self._work.take_due(now, limit))

    async def sessions(self, limit: int, cursor: str | None = None) -> list[Listed]:
        def is_current(entry: str) -> bool:
            """An entry is made before its log, so one may be left from an attempt that failed."""
            with suppress(FileNotFoundError):
                at = self._log(id := Timeline.id_of(entry)).created()
                return Timeline.entry(at, id) == entry if at else self._is_damaged(id)
            return False

        listed = (
            Listed(Timeline.id_of(entry), entry) for entry in self._sessions.newest_first(cursor) if is_current(entry)
        )
        return await self._folder.run(None, lambda: list(islice(listed, limit)))

    def _is_damaged(self, thread_id: str) -> bool:
        try:
            Log(self._disk, self._folder.log(thread_id), thread_id).read(0, 1)
        except (Damaged, NotFound) as error:
            return isinstance(error, Damaged)
        return True

    async def find(self, prefix: str) -> list[str]:
        def find() -> list[str]:
            top = f"{self._folder.path}/sessions"
            shards = [prefix[:2]] if len(prefix) > 1 else [s for s in self._disk.names(top) if s.startswith(prefix)]
            return sorted(id for shard in shards for id in self._disk.names(f"{top}/{shard}") if id.startswith(prefix))

        return await self._folder.run(None, find) if is_thread_id(prefix) else []

    async def mentioning(self, session_ids: list[str], text: str) -> set[str]:
        logs, pieces = (Log(self._disk, self._folder.log(id), id) for id in session_ids), unescaped_pieces(text)
        return await self._folder.run("search", lambda: {log.thread_id for log in logs if log.may_hold(pieces)})

    async def threads(self, session_id: str) -> list[str]:
        return await self._folder.run(session_id, lambda: self._folder.threads(session_id))

    async def files(self, session_id: str) -> list[str]:
        names = await self._folder.run(
            session_id, lambda: self._disk.names(f"{self._folder.session(session_id)}/files")
        )
        return sorted(filter(str.isalnum, names))

    async def add_session(self, session_id: str, parts: AsyncIterator[SessionPart]) -> None:
        disk, run, session = self._disk, partial(self._folder.run, session_id), self._folder.session(session_id)
        draft = f"{self._folder.path}/trash/{secrets.token_hex(8)}"  # Where a crash leaves nothing behind for long.

        def refuse_if_taken() -> None:
            if disk.exists(self._folder.log(session_id)):
                raise id_taken(session_id)

        def add(part: SessionPart) -> None:
            disk.make_folder(draft)
            if isinstance(part, bytes):
                disk.make_folder(f"{draft}/files")
                disk.replace(f"{draft}/files/{file_name(part)}", part)
            else:
                disk.append(f"{draft}/{part[0]}.jsonl", b"".join(map(encode, part[1])))

        def publish() -> None:
            refuse_if_taken()
            disk.sync_folder(draft)
            created = Log(disk, f"{draft}/{session_id}.jsonl", session_id).created() or 0
            disk.perform(self._sessions.add(Timeline.entry(created, session_id)))
            disk.perform(self._add_shard(os.path.dirname(session)))
            disk.rename(draft, session)
            disk.sync_folder(os.path.dirname(session))

        await run(refuse_if_taken)
        try:
            async for part in parts:
                await run(partial(add, part))
            await run(publish)
        finally:
            await run(partial(disk.remove_folder, draft))

    async def delete(self, thread_id: str) -> None:
        def delete_session(session_id: str) -> None:
            session, trash = self._folder.session(session_id), f"{self._folder.path}/trash/{session_id}"
            created = None
            with suppress(FileNotFoundError):
                created = self._log(session_id).created()
            self._disk.remove_folder(trash)
            with suppress(FileNotFoundError):
                self._disk.rename(session, trash)
            with suppress(FileNotFoundError):
                self._disk.sync_folder(os.path.dirname(session))
            if created is not None:
                self._sessions.remove(Timeline.entry(created, session_id))
            self._disk.remove_folder(trash)

        if parent_of(thread_id):
            await self._folder.run(thread_id, lambda: self._disk.remove(self._folder.log(thread_id)))
        else:
            await self._folder.run(thread_id, partial(delete_session, thread_id))
        self.forget_logs()

    async def put_file(self, session_id: str, data: bytes) -> str:
        def put() -> str:
            name, files = file_name(data), f"{self._folder.session(session_id)}/files"
            try:
                self._disk.add_folder(files)
            except FileNotFoundError:
                raise no_thread(session_id) from None
            self._disk.replace(f"{files}/{name}", data)
            return name

        return await self._folder.run(session_id, put)

    async def get_file(self, session_id: str, name: str) -> bytes:
        def get() -> bytes:
            with suppress(FileNotFoundError):
                if re.fullmatch("[0-9a-f]{32}", name):
                    return self._disk.read(f"{self._folder.session(session_id)}/files/{name}")
            raise no_file(name)

        return await self._folder.run(session_id, get)

    async def keep(self, name: str, value: str) -> str:
        def keep() -> str:
            folder = f"{self._folder.path}/kept"
            lock = self._disk.open(f"{folder}/lock", create=True)
            try:
                if not self._disk.exists(path := f"{folder}/{name}"):
                    self._disk.replace(path, value.encode())
                self._disk.sync_folder(folder)
                kept = self._disk.read(path).decode(errors="replace").strip()
                if not (kept.isascii() and kept.isprintable() and kept) or (value.isdigit() and not kept.isdigit()):
                    raise Damaged(
                        f"{path} is damaged. `infinity doctor --repair` sets it aside, and a new one is made."
                    )
                return kept
            finally:
                self._disk.close(lock)

        return await self._folder.run(None, keep)

    def forget_logs(self) -> None:
        """Files have been replaced or removed."""
        self._log.cache_clear()

    async def is_indexed(self, thread: Thread) -> bool:
        def look() -> bool:
            if parent_of(thread.id) is None and not self._sessions.has(Timeline.entry(thread.created, thread.id)):
                return False
            moved_on = self._log(thread.id).end().seq != thread.seq
            return moved_on or self._work.has(thread.id, busy=thread.is_busy, wake_at=thread.alarm.at)

        return await self._folder.run(thread.id, look)

    async def reindex(self, thread: Thread, *, busy: bool) -> None:
        def reindex() -> None:
            self._folder.add_folders()
            self._sessions.latest_bucket = None
            if parent_of(thread.id) is None:
                self._disk.perform(self._sessions.add(Timeline.entry(thread.created, thread.id)))
            if busy:
                self._disk.perform(self._work.enter(thread.id, again=True))

        if not await self.is_indexed(thread):
            await self._folder.run(thread.id, reindex)

    def _index_everything(self) -> None:
        """Each thread is then looked at once, and leaves the index again if it has nothing to do."""
        for session_id in self._folder.sessions():
            with suppress(FileNotFoundError):
                self._disk.perform(self._sessions.add(Timeline.entry(self._log(session_id).created() or 0, session_id)))
                self._disk.perform(self._work.enter(*self._folder.threads(session_id)))

    @asynccontextmanager
    async def claim(self) -> AsyncIterator[None]:
        disk, path, locks = self._disk, self._folder.path, list[int]()

        def claim() -> None:
            try:
                locks.append(disk.open(f"{path}/lock", create=True, wait=False))
            except BlockingIOError:
                raise Conflict(f"Another system is already running on {path}.") from None
            # Another may have run here since we last looked, so nothing that we knew of the index still holds.
            self._work, self._sessions.latest_bucket = WorkIndex(disk, f"{path}/index"), None
            if disk.exists(lost := f"{path}/index/lost"):
                self._index_everything()
                disk.remove(lost)
            for name in disk.names(f"{path}/trash"):
                disk.remove_folder(f"{path}/trash/{name}")

        try:
            await self._folder.run(None, claim)
            yield
        finally:
            if not locks:  # A claim that was cancelled may still be under way.
                await disk.run(None, lambda: None)
            for lock in locks:
                disk.close(lock)


class JsonStateStore:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder

    async def load(self, thread_id: str) -> Thread | None:
        def load() -> Thread | None:
            try:
                return decode_checkpoint(self._folder.disk.read(self._folder.checkpoint(thread_id)))
            except FileNotFoundError:
                return None

        return await self._folder.run(thread_id, load)

    async def save(self, thread: Thread) -> None:
        path, data = self._folder.checkpoint(thread.id), encode_checkpoint(thread)
        await self._folder.run(thread.id, lambda: self._folder.disk.replace(path, data, durable=False))

    async def delete(self, thread_id: str) -> None:
        def delete() -> None:
            for name in self._folder.disk.names(session := self._folder.session(thread_id)):
                if name.startswith(f"{thread_id}.") and name.endswith(".state.json"):
                    self._folder.disk.remove(f"{session}/{name}")

        await self._folder.run(thread_id, delete)
