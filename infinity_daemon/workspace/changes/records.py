"""`ChangeRecords`: the records of all folders, and the children's private copies, within bounds of age and size."""

import asyncio
import hashlib
import logging
import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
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
KEPT_MARK = ".kept"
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
            # A copy's record is what its merge is made from. It lies beside the copy, where nothing is trimmed.
            place = os.path.dirname(real_folder) if within(real_folder, self._copies) else self.path
            record = FolderRecord(real_folder, f"{place}/{name}.db", self._hidden, self._clock.now)
            self._records[real_folder] = record
        record.used_at = time.monotonic()
        self._open.pop(real_folder, None)
        self._open[real_folder] = record
        self._has_open.set()
        return record

    async def use(self, real_folder: str, work: Callable[[FolderRecord], T]) -> T:
        """Do blocking work with a folder's record."""
        return await run_in_thread(partial(work, self.of(real_folder)))

    async def for_each(self, work: Callable[[FolderRecord], T]) -> dict[str, T]:
        """Do blocking work with each record that is stored, and return the results by folder."""
        results = {}
        for folder in await run_in_thread(lambda: list(self._stored_folders())):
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

    async def keep_copy(self, copy_path: str) -> None:
        """Note when a copy's child has ended and how large it is, so that it goes once it is old or in the way."""

        def mark(record: FolderRecord) -> None:
            _forget_snapshot(math.inf, record)
            path = Path(copy_path).with_name(KEPT_MARK)
            path.write_text(str(_size_of(path.parent.rglob("*"))))
            os.utime(path, (self._clock.now(), self._clock.now()))

        await self.use(copy_path, mark)
        await self._trim_copies()

    async def _trim_copies(self) -> None:
        """Remove the kept copies that are too old, and the oldest of those that do not fit. The newest always fits."""

        def find_unwanted() -> set[Path]:
            marks = sorted(Path(self._copies).glob(f"*/{KEPT_MARK}"), key=os.path.getmtime, reverse=True)
            totals = accumulate(int(mark.read_text() or 0) for mark in marks)
            return {
                mark.parent
                for mark, total in zip(marks, totals, strict=True)
                if os.path.getmtime(mark) < self._oldest or (total > self._max_bytes and mark != marks[0])
            }

        with suppress(FileNotFoundError):  # Another trim is at work.
            unwanted = await run_in_thread(find_unwanted)
            await self._remove_copies(unwanted.__contains__)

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

    @property
    def _oldest(self) -> float:
        return self._clock.now() - self.settings.keep_days * DAY_SECONDS

    @property
    def _max_bytes(self) -> float:
        return self.settings.max_megabytes * 1e6

    async def trim(self) -> None:
        """Forget what is too old. If all is still too large, idle snapshots go, and then the oldest changes."""
        await self._trim_copies()
        now = self._clock.now()
        sizes = await self.for_each(partial(_forget_old, self._oldest, now - SNAPSHOT_DAYS * DAY_SECONDS))
        if await self._is_too_large():
            sizes = await self.for_each(partial(_forget_snapshot, now - DAY_SECONDS))
        while any(sizes.values()) and await self._is_too_large():
            largest = max(sizes, key=sizes.__getitem__)
            sizes[largest] = 0
            with suppress(Unavailable, OSError):
                sizes[largest] = await self.use(largest, _forget_half)

    async def _is_too_large(self) -> bool:
        size = await run_in_thread(partial(_size_of, Path(self.path).glob("*.db*")))
        return size > self._max_bytes

    async def forget_session(self, session_id: str) -> None:
        await self._remove_copies(lambda path: session_of(path.name) == session_id)
        await self.for_each(partial(_forget_session, session_id))

    async def aclose(self) -> None:
        for record in list(self._open.values()):
            await run_in_thread(record.close)
        self._open.clear()


def _size_of(paths: Iterable[Path]) -> int:
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += path.lstat().st_size
    return total


# Each of these returns the size of the record that is left, or 0 if no more can be gained from it.


def _forget_snapshot(unless_scanned_since: float, record: FolderRecord) -> int:
    with record.opened() as store:
        if (store.fact("scanned_at") or 0) < unless_scanned_since and not store.open_steps():
            with store.transaction():
                store.drop_listings(store.listings())
        store.sweep()
        return os.path.getsize(record.path)


def _forget_old(oldest_step: float, oldest_scan: float, record: FolderRecord) -> int:
    with record.opened() as store:
        with store.transaction():
            store.drop_steps_until(oldest_step)
        size = _forget_snapshot(oldest_scan, record)
        # One that has had to make room stays, to say so.
        if store.is_empty() and (store.fact("kept_since") or 0) <= oldest_step:
            record.delete()
            return 0
        return size


def _forget_half(record: FolderRecord) -> int:
    with record.opened() as store:
        times = store.step_times()
        if not times:
            _forget_snapshot(math.inf, record)
            return 0
        with store.transaction():
            store.drop_steps_until(times[(len(times) - 1) // 2])
        return _forget_snapshot(0, record)


def _forget_session(session_id: str, record: FolderRecord) -> None:
    with record.opened() as store:
        with store.transaction():
            has_dropped = store.drop_steps_of(session_id)
        if has_dropped:
            _forget_old(0, 0, record)
