"""`FileSearch`: keeps the search index up with the logs, and asks it for candidates.

It must hear of every session whose logs have changed, and does so in three ways:

- A write by this store puts the session in a set.
- A write by another process, in step mode, leaves an empty file with the session's name in `search/changed/`.
- Anything else, such as a crash or a restore, is found by a sweep, which compares the logs' versions with those that
  the index has. There is one after each start, and whenever something else has touched `search/`.

So none of this needs a sync when a commit is made.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from infinity_daemon.core.ids import is_thread_id, session_of
from infinity_daemon.errors import Damaged, Locked, NotFound, Unavailable
from infinity_daemon.stores.base import Listed, LogStore, SessionFilter, StateStore, no_thread, time_key
from infinity_daemon.stores.files.disk_threads import SLOW_WORK
from infinity_daemon.stores.files.folder import DataFolder
from infinity_daemon.stores.files.group_commit import Syncing
from infinity_daemon.stores.files.index import is_entry
from infinity_daemon.stores.files.log import LogFile
from infinity_daemon.stores.files.search_database import Bookmark, NewWords, SearchDatabase, SessionRow
from infinity_daemon.stores.files.search_reading import read_status, read_words, version_of

T = TypeVar("T")
logger = logging.getLogger(__name__)
DELAY_SECONDS = 30.0
"""How long after a change the index catches up, unless a query comes first. A busy session is read once for all."""
PATIENCE_SECONDS = 3.0
"""How long a query waits for the index to catch up."""
READ_AT_ONCE = 50
SWEPT_AT_ONCE = 5_000
CANARY = ".canary"
"""An empty file in `changed/` that is older than all others there, so a cleaner that removes any removes it too."""


class FileSearch:
    def __init__(self, folder: DataFolder, logs: LogStore, states: StateStore) -> None:
        self._folder = folder
        self._disk = folder.disk
        self._logs = logs
        self._states = states
        self._path = f"{folder.path}/search"
        self._changed_path = f"{self._path}/changed"
        self._database = SearchDatabase(folder.disk, f"{self._path}/sessions.db")
        self.is_kept_here = False
        """True while a local system runs on this store. Only that one writes the index."""
        self._changed: set[str] = set()
        """The threads whose sessions must be read again."""
        self._is_swept = False
        self._has_deleted = False
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[bool]] = set()
        self._catching_up = asyncio.Lock()
        self._writing = asyncio.Lock()
        """Held from reading sessions until they are stored, so that none is put back after its deletion."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._catching_up = asyncio.Lock()  # The last system may have run on another loop.
        self._writing = asyncio.Lock()
        self.is_kept_here = True
        self._is_swept = False
        self._catch_up_later()
        try:
            yield
        finally:
            self.is_kept_here = False
            if self._timer:
                self._timer.cancel()
                self._timer = None
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._has_deleted:
            with suppress(Unavailable):
                await self._purge()

    # Hearing of changes

    def note_change(self, thread_id: str) -> None:
        """Have a thread's session read again, if the index is kept here."""
        if self.is_kept_here:
            self._changed.add(thread_id)
            self._catch_up_later()

    def note_damage(self, thread_id: str) -> None:
        """Do as `note_change`, but start no timer: catching up meets the damage again, and would never rest."""
        if self.is_kept_here:
            self._changed.add(thread_id)

    def tell_keeper(self, thread_id: str) -> Syncing[None]:
        """Have the process that keeps the index read a thread's session again.

        Do this before a write, with the log locked. The keeper then waits for the write, and a kill cannot hide it.
        """
        yield from ()  # It needs no sync, since a power cut ends the keeper too.
        with suppress(FileNotFoundError):  # There is no index.
            self._disk.touch(f"{self._changed_path}/{session_of(thread_id)}")

    async def read_again(self, thread_id: str) -> None:
        """Have a thread's session read again after a change other than a commit, whoever keeps the index."""
        self.note_change(thread_id)
        if not self.is_kept_here:
            with suppress(Unavailable):  # The change itself has been made.
                await self._run(lambda: self._disk.perform(self.tell_keeper(thread_id)))

    async def forget(self, session_id: str) -> None:
        """Erase the words of a session that has been deleted. Its trigrams go with the next purge."""

        def erase() -> None:
            if self._database.exists():
                self._database.update([], gone=[session_id])
                self._has_deleted = True

        await self.read_again(session_id)
        if self.is_kept_here:
            with suppress(Unavailable):  # The whole index has then been removed.
                async with self._writing:
                    await self._run(erase)

    # Asking

    async def candidates(
        self, wanted: SessionFilter, any_status: Collection[str], limit: int, cursor: str | None
    ) -> list[Listed]:
        if cursor is not None and not is_entry(cursor):
            return []
        return await self._ask(partial(self._database.find, wanted, any_status, limit, cursor))

    async def last_active(self, limit: int) -> list[str]:
        return await self._ask(partial(self._database.last_active, limit))

    async def _ask(self, query: Callable[[], T]) -> T:
        if self.is_kept_here:
            # It goes on if this query gives up.
            catching_up = self._start(is_in_background=False)
            await asyncio.wait([catching_up], timeout=PATIENCE_SECONDS)
            if catching_up.done() and not catching_up.cancelled() and catching_up.result():
                return await self._run(partial(self._ask_if_swept, query))
        raise Unavailable("The search index is behind the logs.")

    def _ask_if_swept(self, query: Callable[[], T]) -> T:
        if not self._is_swept:  # Another query has found it lost just now.
            raise Unavailable("The search index is being rebuilt.")
        return query()

    # Catching up

    def _catch_up_later(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(DELAY_SECONDS, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._start(is_in_background=True)

    def _start(self, *, is_in_background: bool) -> asyncio.Task[bool]:
        task = asyncio.create_task(self._catch_up(is_in_background))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _catch_up(self, is_in_background: bool) -> bool:
        """Bring the index up to all that was written before this call, and return whether that could be done."""
        async with self._catching_up:
            is_swept = False
            try:
                session_ids = await self._run(self._take_marks)
                if not self._is_swept:
                    session_ids |= await self._sweep()
                session_ids.update(map(session_of, self._changed))
                self._changed = set()
                in_order = sorted(session_ids)
                is_complete = True
                for start in range(0, len(in_order), READ_AT_ONCE):
                    is_complete &= await self._index_sessions(in_order[start : start + READ_AT_ONCE])
                if is_in_background:
                    await self._purge()
                is_swept = True
            except Unavailable as error:
                logger.info("The search index cannot catch up: %s", error)
                return False
            finally:
                self._is_swept = is_swept  # After a failure, a sweep finds what was taken and not stored.
            return is_complete

    def _take_marks(self) -> set[str]:
        """Return the sessions that other processes have changed, and see whether a sweep is due. This blocks."""
        names = self._disk.names(self._changed_path)
        if CANARY not in names or not self._database.is_as_left():
            self._is_swept = False
        if not self._is_swept:
            self._disk.make_folder(self._path)
            self._disk.make_folder(self._changed_path)
            self._disk.touch(f"{self._changed_path}/{CANARY}")
            self._database.prepare()
            self._database.trust()
        session_ids = set(filter(is_thread_id, names))
        for session_id in session_ids:
            self._disk.remove(f"{self._changed_path}/{session_id}")
        return session_ids

    async def _sweep(self) -> set[str]:
        """Return the sessions that the index lacks, or whose logs are not as it has read them."""
        stale = set(await self._run(self._folder.sessions))

        def compare_page(after: str) -> str | None:
            page = self._database.versions(after, SWEPT_AT_ONCE)
            for session_id, threads, version in page:
                if version == version_of(self._folder, threads.split()):
                    stale.discard(session_id)
                else:
                    stale.add(session_id)
            return page[-1][0] if len(page) == SWEPT_AT_ONCE else None

        after: str | None = ""
        while after is not None:
            after = await self._run(partial(compare_page, after))
        return stale

    async def _index_sessions(self, session_ids: list[str]) -> bool:
        """Store what these sessions' logs say now. Returns False if one cannot be read, and is left for later."""
        async with self._writing:
            bookmarks = await self._run(partial(self._database.bookmarks, session_ids))
            readings = [self._read(session_id, bookmarks.get(session_id, Bookmark())) for session_id in session_ids]
            results = await asyncio.gather(*readings, return_exceptions=True)
            found = []
            gone = []
            locked = []
            for session_id, result in zip(session_ids, results, strict=True):
                if isinstance(result, NotFound):
                    gone.append(session_id)
                elif isinstance(result, Locked | Unavailable):
                    locked.append(session_id)
                elif isinstance(result, BaseException):
                    raise result
                else:
                    found.append(result)
            await self._run(partial(self._database.update, found, gone))
        self._changed.update(locked)
        return not locked

    async def _read(self, session_id: str, bookmark: Bookmark) -> tuple[SessionRow, NewWords]:
        status, versions = await read_status(self._folder, self._logs, self._states, session_id)
        info = status.info
        log = LogFile(self._disk, self._folder.log(session_id), session_id)
        size = 0
        with suppress(Damaged):
            size = (await self._folder.run(session_id, log.end)).size

        def read() -> tuple[SessionRow, NewWords]:
            try:
                cursor = time_key(status.created or log.created() or 0, session_id)
                with self._disk.reader(log.path) as file:
                    words = read_words(file, size, bookmark, info.title)
            except FileNotFoundError:
                raise no_thread(session_id) from None
            version = " ".join(versions.values())
            row = SessionRow(
                session_id,
                cursor,
                status.status,
                info.folder,
                list(versions),
                version,
                status.updated,
                status.needs_user,
            )
            return row, words

        return await self._run(read)  # Not under the log's key, where its commits would wait.

    async def _purge(self) -> None:
        self._has_deleted = False
        await self._run(self._database.purge)

    def _run(self, work: Callable[[], T]) -> Awaitable[T]:
        return self._folder.run(SLOW_WORK, work)
