"""`Monitor`: finds out which files of one watch have changed and come to rest, with as little reading as it can.

A hint about a file costs one `lstat`. The whole tree is scanned only at the start, when its folders change, and now
and then in case hints are missing, as they are on a network drive.
"""

import asyncio
import logging
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from infinity_daemon.features.watches.hints import FileHints, Identity, identity_of
from infinity_daemon.features.watches.snapshot import Changes, Files, Scanner, Stamp, differences, is_same

logger = logging.getLogger(__name__)
SETTLE_SECONDS = 1.0
"""How long a file must stay the same before it is reported."""
POLL_SECONDS = 2.0
"""The shortest time between scans when there are no hints, or after a scan has failed."""
POLL_CPU_SHARE = 0.01
RESCAN_SECONDS = 60.0
"""The shortest time between scans when there are hints."""
RESCAN_CPU_SHARE = 0.002
MAX_HINTED_PATHS = 50_000


class Monitor:
    """A `HintListener`. Call `look` and `wait_for_change` in turn, and `close` at the end."""

    def __init__(self, hints: FileHints, path: str, make_scanner: Callable[[], Scanner]) -> None:
        """`path` is absolute, with its links unresolved. `make_scanner` resolves them afresh for each scan."""
        self._hints = hints
        self._path = path
        self._make_scanner = make_scanner
        self.scanner: Scanner
        """The scanner of the last scan."""
        self._folders: set[str] = set()
        self._root: tuple[str, Identity] | None = None
        """The path to check for a replaced folder, and what it led to at the last scan."""
        self._unsettled: Changes = {}
        """The changes that the last look saw for the first time."""
        self._hinted_paths: set[str] = set()
        self._needs_scan = True
        self._has_news = asyncio.Event()
        self._has_hints = True
        self._scan_cpu_seconds = 0.0
        self._next_scan_at = 0.0

    def path_changed(self, path: str) -> None:
        if len(self._hinted_paths) < MAX_HINTED_PATHS:
            self._hinted_paths.add(path)
        else:
            self._needs_scan = True
        self._has_news.set()

    def anything_changed(self) -> None:
        self._needs_scan = True
        self._has_news.set()

    def root_has_moved(self) -> bool:
        if self._root is None:
            return False
        path, identity = self._root
        return identity_of(path) != identity

    def close(self) -> None:
        self._hints.leave(self)

    async def snapshot(self) -> Files:
        """Return all files as they are now. Raises ToolError or OSError if they cannot be read."""
        self._hints.join(self)
        return await asyncio.to_thread(self._scan)

    async def look(self, known: Files) -> Changes:
        """Return the differences from `known` that the last look saw too. Raises as `snapshot` does."""
        self._hints.join(self)
        self._has_news.clear()
        hinted_paths = self._hinted_paths
        self._hinted_paths = set()
        needs_scan = self._needs_scan or time.monotonic() >= self._next_scan_at
        self._needs_scan = False

        changes = await asyncio.to_thread(self._find_changes, known, hinted_paths, needs_scan)

        settled: Changes = {}
        unsettled: Changes = {}
        for name, stamp in changes.items():
            if name in self._unsettled and self._unsettled[name] == stamp:
                settled[name] = stamp
            else:
                unsettled[name] = stamp
        self._unsettled = unsettled
        return settled

    async def wait_for_change(self) -> None:
        """Return when another look is worth its cost."""
        await asyncio.sleep(SETTLE_SECONDS)
        if self._unsettled:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(self._next_scan_at - time.monotonic()):
                await self._has_news.wait()

    async def wait_after_failure(self) -> None:
        """Return when it is time to try again, from scratch."""
        self._needs_scan = True
        self._unsettled = {}
        await asyncio.sleep(self._poll_seconds)

    @property
    def _poll_seconds(self) -> float:
        return max(POLL_SECONDS, self._scan_cpu_seconds / POLL_CPU_SHARE)

    # The rest runs in a worker thread, while the task that awaits it does nothing else.

    def _find_changes(self, known: Files, hinted_paths: set[str], needs_scan: bool) -> Changes:
        if not needs_scan and not self.root_has_moved():
            with suppress(PermissionError):  # A scan knows what to do about a folder that has been locked.
                changes = self._check_paths(known, hinted_paths)
                if changes is not None:
                    return changes
        changes = differences(known, self._scan())
        return {name: stamp for name, stamp in changes.items() if stamp or self.scanner.is_deleted(name)}

    def _check_paths(self, known: Files, hinted_paths: set[str]) -> Changes | None:
        """Return the changes among the hinted and the unsettled files, or None if folders have changed too."""
        scanner = self.scanner
        if not self._folders.isdisjoint(hinted_paths):
            return None
        changes: Changes = {}
        for path in hinted_paths.union(os.path.join(scanner.root, name) for name in self._unsettled):
            name = scanner.name_of(path)
            status = scanner.status_of(name)
            stamp = None
            if status is not None and stat.S_ISDIR(status.st_mode):
                if scanner.wants_folder(path):
                    return None
            elif status is not None:
                stamp = Stamp.of(status)
            if not is_same(known.get(name), stamp) and scanner.wants_file(path):
                changes[name] = stamp
        added = changes.keys() - known.keys()
        scanner.check_size(files=len(known) + len(added), folders=len(self._folders))
        return changes

    def _scan(self) -> Files:
        started = time.thread_time()
        folders: set[str] = set()
        refused_folders: list[str] = []

        def ask_for_hints(folder: str) -> None:
            # This comes before the folder is read, so that no change falls between the two.
            folders.add(folder)
            if not self._hints.add_folder(self, folder):
                refused_folders.append(folder)

        self._root = None
        try:
            self.scanner = self._make_scanner()
            root = os.path.dirname(self._path) if self.scanner.is_file else self._path
            self._root = (root, identity_of(root))
            files = self.scanner.scan(ask_for_hints)
        except BaseException:
            folders.clear()
            raise
        finally:
            self._folders = folders
            self._hints.keep_only(self, folders)
            self._scan_cpu_seconds = time.thread_time() - started
        self._plan_next_scan(has_hints=not refused_folders)
        return files

    def _plan_next_scan(self, *, has_hints: bool) -> None:
        seconds = self._poll_seconds
        if has_hints:
            seconds = max(RESCAN_SECONDS, self._scan_cpu_seconds / RESCAN_CPU_SHARE)
        if self._has_hints and not has_hints:
            cure = "Raise its inotify limits to hear of changes sooner."
            logger.warning("The system refuses to watch %s, so it is read every %.0f s. %s", self._path, seconds, cure)
        self._has_hints = has_hints
        self._next_scan_at = time.monotonic() + seconds
