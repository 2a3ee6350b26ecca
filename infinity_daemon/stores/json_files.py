"""The stores as JSON files in one folder. docs/storage.md describes the layout."""

import hashlib
import json
import os
import re
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from itertools import islice
from typing import TypeVar

from infinity_daemon.core.ids import is_thread_id, parent_of, session_of
from infinity_daemon.core.records import FORMAT, Commit, Created
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, Damaged, NotFound, Unavailable
from infinity_daemon.stores.base import Due, Listed, decode_checkpoint, encode_checkpoint, no_file, no_thread
from infinity_daemon.stores.disk import Disk
from infinity_daemon.stores.index import Timeline, WorkIndex
from infinity_daemon.stores.log import Log, newer_format

T = TypeVar("T")


class JsonStores:
    """Both stores in one folder, which is made on first use."""

    def __init__(self, path: str | os.PathLike[str], *, disk: Disk | None = None) -> None:
        self.folder = DataFolder(os.path.abspath(os.path.expanduser(path)), disk or Disk())
        self.conversations = JsonConversationStore(self.folder)
        self.state = JsonStateStore(self.folder)


class DataFolder:
    def __init__(self, path: str, disk: Disk) -> None:
        self.path, self.disk = path, disk
        self._ready = False
        self._preparing = threading.Lock()

    def session(self, thread_id: str) -> str:
        if not is_thread_id(thread_id):
            raise no_thread(thread_id)
        root = session_of(thread_id)
        return f"{self.path}/sessions/{root[:2]}/{root}"

    def log(self, thread_id: str) -> str:
        return f"{self.session(thread_id)}/{thread_id}.jsonl"

    def checkpoint(self, thread_id: str) -> str:
        return f"{self.session(thread_id)}/{thread_id}.state.json"

    async def run(self, key: str | None, work: Callable[[], T]) -> T:
        try:
            if not self._ready:
                await self.disk.run(key, self._prepare)
            return await self.disk.run(key, work)
        except OSError as error:
            raise Unavailable(
                f"Cannot use the data folder {self.path}: {error.strerror or error}. Nothing was lost. "
                "Make room on that disk, or check the folder's permissions, and try again."
            ) from error

    def _prepare(self) -> None:
        with self._preparing:
            if self._ready:
                return
            marker = f"{self.path}/format.json"
            if known := self.disk.exists(marker):
                self._check_format(marker)
            self._make(self.path)
            self.add_folders()
            if not known:
                self.disk.replace(marker, b'{"format": %d}\n' % FORMAT)
            self._ready = True

    def add_folders(self) -> None:
        for name in ("sessions", "kept", "trash", "index", "index/busy", "index/due", "index/sessions"):
            self.disk.add_folder(f"{self.path}/{name}")

    def _make(self, path: str) -> None:
        if not self.disk.exists(parent := os.path.dirname(path)):
            self._make(parent)
        with suppress(PermissionError):  # A parent that we may not read is not one that we made.
            self.disk.add_folder(path)

    def _check_format(self, marker: str) -> None:
        try:
            version = json.loads(self.disk.read(marker))["format"]
        except (ValueError, LookupError, TypeError):
            raise Damaged(f"{marker} is damaged. Delete it, and it will be written again.") from None
        if version != FORMAT:
            raise newer_format(self.path, version)


class JsonConversationStore:
    def __init__(self, folder: DataFolder) -> None:
        self._folder, self._disk = folder, folder.disk
        self._work = WorkIndex(folder.disk, f"{folder.path}/index")
        self._sessions = Timeline(folder.disk, f"{folder.path}/index/sessions")
        self._log = lru_cache(4096)(lambda id: Log(folder.disk, folder.log(id), id))
        self._add_shard = lru_cache(None)(folder.disk.add_folder)

    async def append(self, thread_id: str, commit: Commit, *, busy: bool) -> None:
        new_session = isinstance(commit.records[0], Created) and parent_of(thread_id) is None

        def index() -> None:
            if new_session:
                self._sessions.add(Timeline.entry(commit.at, thread_id))
            if busy:
                self._work.enter(thread_id)

        def append() -> None:
            if new_session:
                self._add_shard(os.path.dirname(session := self._folder.session(thread_id)))
                self._disk.add_folder(session)
            self._log(thread_id).append(commit, index)

        await self._folder.run(thread_id, append)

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
                at = self._log(entry[15:]).created()
                return Timeline.entry(at, entry[15:]) == entry if at else self._is_damaged(entry[15:])
            return False

        listed = (Listed(entry[15:], entry) for entry in self._sessions.newest_first(cursor) if is_current(entry))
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

    async def delete(self, session_id: str) -> None:
        def delete() -> None:
            session, trash = self._folder.session(session_id), f"{self._folder.path}/trash/{session_id}"
            created = None
            with suppress(FileNotFoundError):
                created = self._log(session_id).created()
            self._disk.remove_folder(trash)
            with suppress(FileNotFoundError):
                self._disk.rename(session, trash)
                self._disk.sync_folder(os.path.dirname(session))
            if created is not None:
                self._sessions.remove(Timeline.entry(created, session_id))
            self._disk.remove_folder(trash)
            self.forget_logs()

        await self._folder.run(session_id, delete)

    async def put_file(self, session_id: str, data: bytes) -> str:
        def put() -> str:
            name, files = hashlib.sha256(data).hexdigest()[:32], f"{self._folder.session(session_id)}/files"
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
                return self._disk.read(path).decode(errors="replace").strip()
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
                self._sessions.add(Timeline.entry(thread.created, thread.id))
            if busy:
                self._work.enter(thread.id, again=True)

        if not await self.is_indexed(thread):
            await self._folder.run(thread.id, reindex)

    @asynccontextmanager
    async def claim(self) -> AsyncIterator[None]:
        def claim() -> int:
            try:
                lock = self._disk.open(f"{self._folder.path}/lock", create=True, wait=False)
            except BlockingIOError:
                raise Conflict(f"Another system is already running on {self._folder.path}.") from None
            for name in self._disk.names(trash := f"{self._folder.path}/trash"):
                self._disk.remove_folder(f"{trash}/{name}")
            return lock

        lock = await self._folder.run(None, claim)
        try:
            yield
        finally:
            self._disk.close(lock)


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

    async def delete(self, session_id: str) -> None:
        def delete() -> None:
            for name in self._folder.disk.names(session := self._folder.session(session_id)):
                if name.endswith(".state.json"):
                    self._folder.disk.remove(f"{session}/{name}")

        await self._folder.run(session_id, delete)
