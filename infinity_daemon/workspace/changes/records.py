"""`ChangeRecords`: the records of all folders, and the children's private copies, within bounds of age and size."""

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar
from weakref import WeakValueDictionary

from pydantic import Field

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.errors import Unavailable
from infinity_daemon.system.clock import Clock
from infinity_daemon.tools.blocking import run_in_thread
from infinity_daemon.user_files.toml import Section
from infinity_daemon.workspace.changes.copying import remove_tree
from infinity_daemon.workspace.changes.record import FolderRecord
from infinity_daemon.workspace.changes.store import folder_of_store
from infinity_daemon.workspace.policy import within

T = TypeVar("T")
logger = logging.getLogger(__name__)
IDLE_SECONDS = 30
MAX_OPEN_RECORDS = 16
SNAPSHOT_DAYS = 14
"""A snapshot that no command has needed for this long is dropped. The next command makes it anew."""


class ChangesSettings(Section):
    """`[changes]`: the bounds of the record."""

    keep_days: Annotated[float, Field(gt=0)] = 90
    max_megabytes: Annotated[float, Field(ge=1)] = 4_000


class ChangeRecords:
    def __init__(self, path: str, hidden: Collection[str], clock: Clock) -> None:
        """`path` is the folder that they are kept in."""
        self.settings = ChangesSettings()
        self.path = os.path.realpath(path)
        self._copies = f"{self.path}/copies"
        self._hidden = (*hidden, self.path)
        self._clock = clock
        self._records: WeakValueDictionary[str, FolderRecord] = WeakValueDictionary()
        self._open: dict[str, FolderRecord] = {}
        """The records whose files may be open, the least recently used first."""
        self._has_open = asyncio.Event()

    def of(self, real_folder: str) -> FolderRecord:
        """Return a folder's record, for use just now. This touches no file."""
        record = self._records.get(real_folder)
        if record is None:
            name = hashlib.sha256(os.fsencode(real_folder)).hexdigest()[:24]
            record = FolderRecord(real_folder, f"{self.path}/{name}.db", self._hidden, self._clock.now)
            self._records[real_folder] = record
        record.used_at = time.monotonic()
        self._open.pop(real_folder, None)
        self._open[real_folder] = record
        self._has_open.set()
        return record

    async def use(self, real_folder: str, work: Callable[[FolderRecord], T]) -> T:
        """Do blocking work with a folder's record."""
        return await run_in_thread(partial(work, self.of(real_folder)))

    async def for_each(self, work: Callable[[FolderRecord], T], *, with_copies: bool = True) -> dict[str, T]:
        """Do blocking work with each record that is stored, and return the results by folder."""
        results = {}
        for folder in await run_in_thread(lambda: list(self._stored_folders())):
            if with_copies or not within(folder, self._copies):
                try:
                    results[folder] = await self.use(folder, work)
                except (Unavailable, OSError) as error:
                    logger.warning("The record of changes in %s was passed over: %s", folder, error)
                await self.use(folder, FolderRecord.close)
        return results

    def _stored_folders(self) -> Iterator[str]:
        for path in Path(self.path).glob("*.db"):
            if folder := folder_of_store(str(path)):
                yield folder

    # Private copies

    def copy_path(self, thread_id: str, folder: str) -> str:
        """Return where a child's copy of a folder is. It has the folder's name, which some build tools go by."""
        return f"{self._copies}/{thread_id}/{os.path.basename(folder) or 'folder'}"

    def keep_copy(self, copy_path: str) -> None:
        """Note that a copy's child has ended, so that the copy goes when it is old. This blocks."""
        mark = Path(copy_path).with_name(".kept")
        mark.touch()
        os.utime(mark, (self._clock.now(), self._clock.now()))

    async def remove_copy(self, copy_path: str) -> None:
        await self.use(copy_path, FolderRecord.delete)
        await run_in_thread(partial(remove_tree, os.path.dirname(copy_path)))

    async def _remove_copies(self, is_unwanted: Callable[[Path], bool]) -> None:
        def find() -> list[str]:
            return [str(path) for path in Path(self._copies).glob("*/*") if path.is_dir() and is_unwanted(path.parent)]

        for copy_path in await run_in_thread(find):
            await self.remove_copy(copy_path)

    # Upkeep

    async def keep_house(self) -> None:
        """Close the records that are idle, and keep all within their bounds, until this is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch_open_records())
            while True:
                await self.trim()
                await self._clock.sleep(DAY_SECONDS)

    async def _watch_open_records(self) -> None:
        measured_at = time.monotonic()
        while await self._has_open.wait():
            await asyncio.sleep(1)
            now = time.monotonic()
            for folder, record in list(self._open.items()):
                used_at = record.used_at
                is_unwanted = len(self._open) > MAX_OPEN_RECORDS or now - used_at > IDLE_SECONDS
                if is_unwanted and await run_in_thread(record.close) and record.used_at == used_at:
                    self._open.pop(folder, None)
            if not self._open:
                self._has_open.clear()
            if not self._open or now - measured_at > IDLE_SECONDS:
                measured_at = now
                if await self._is_too_large():
                    await self.trim()

    async def trim(self) -> None:
        """Forget what is too old. Then, while all is too large, forget the older half of the largest record."""
        now = self._clock.now()
        oldest = now - self.settings.keep_days * DAY_SECONDS
        await self._remove_copies(partial(_was_kept_before, oldest))
        forget_old = partial(_forget_old, oldest, now - SNAPSHOT_DAYS * DAY_SECONDS)
        sizes = await self.for_each(forget_old, with_copies=False)
        while sizes and await self._is_too_large():
            largest = max(sizes, key=sizes.__getitem__)
            try:
                sizes[largest] = await self.use(largest, _forget_half)
            except (Unavailable, OSError):
                sizes[largest] = 0
            if not sizes[largest]:
                del sizes[largest]

    async def _is_too_large(self) -> bool:
        return await run_in_thread(self._size) > self.settings.max_megabytes * 1e6

    def _size(self) -> int:
        total = 0
        for path in Path(self.path).glob("*.db*"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    async def forget_session(self, session_id: str) -> None:
        await self._remove_copies(lambda path: session_of(path.name) == session_id)
        await self.for_each(partial(_forget_session, session_id))

    async def aclose(self) -> None:
        for record in list(self._open.values()):
            await run_in_thread(record.close)
        self._open.clear()


def _was_kept_before(oldest: float, path: Path) -> bool:
    mark = path / ".kept"
    return mark.exists() and mark.stat().st_mtime < oldest


def _forget_old(oldest_step: float, oldest_scan: float, record: FolderRecord) -> int:
    with record.opened() as store:
        with store.transaction():
            store.drop_steps_until(oldest_step)
            if (store.fact("scanned_at") or 0) < oldest_scan and not store.open_steps():
                store.drop_listings(store.listings())
        return _sweep(record)


def _forget_half(record: FolderRecord) -> int:
    """Forget the older steps, or else the snapshot. Return the record's size, or 0 if it can shrink no more."""
    with record.opened() as store:
        times = store.step_times()
        with store.transaction():
            if times:
                store.drop_steps_until(times[(len(times) - 1) // 2])
            elif not store.open_steps():
                store.drop_listings(store.listings())
        size = _sweep(record)
        return size if times else 0


def _forget_session(session_id: str, record: FolderRecord) -> None:
    with record.opened() as store:
        with store.transaction():
            has_dropped = store.drop_steps_of(session_id)
        if has_dropped:
            _sweep(record)


def _sweep(record: FolderRecord) -> int:
    with record.opened() as store:
        if store.is_empty():
            record.delete()
            return 0
        store.sweep()
        return os.path.getsize(record.path)
