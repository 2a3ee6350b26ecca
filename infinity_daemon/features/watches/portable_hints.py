"""`PortableHints`: hints on macOS and other systems, from one thread that runs `watchfiles`."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from contextlib import closing, suppress

import watchfiles

from infinity_daemon.features.watches.hint_source import HintListener

logger = logging.getLogger(__name__)
RETRY_SECONDS = 5


class PortableHints:
    """A `HintSource`. `watchfiles` cannot add a folder, so it is started anew whenever the set of folders changes."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._folders: dict[HintListener, set[str]] = {}
        self._restart = threading.Event()
        self._is_closed = False
        threading.Thread(target=self._run, name="file hints", daemon=True).start()

    def add_folder(self, listener: HintListener, folder: str) -> None:
        """Do nothing yet: `keep_only` gives all folders at once, and a restart has every listener scan again."""

    def keep_only(self, listener: HintListener, folders: set[str]) -> None:
        with self._lock:
            before = self._all_folders()
            self._folders[listener] = folders
            if not folders:
                del self._folders[listener]
            if self._all_folders() != before:
                self._restart.set()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._restart.set()

    def _all_folders(self) -> set[str]:
        return set[str]().union(*self._folders.values())

    def _run(self) -> None:
        while True:
            with self._lock:
                if self._is_closed:
                    return
                self._restart.clear()
                folders = self._all_folders()
            if not folders:
                self._restart.wait()
                continue
            try:
                self._watch_until_restart(folders)
            except Exception as error:
                # A folder went just now, a name is not UTF-8, or the system refuses. Until it works, scans stand in.
                logger.debug("File hints have failed: %r", error)
                self._restart.wait(RETRY_SECONDS)
                self._on_loop(self._tell_hints_were_lost)

    def _watch_until_restart(self, folders: set[str]) -> None:
        bursts = watchfiles.watch(
            *filter(os.path.isdir, folders),
            watch_filter=None,
            recursive=False,
            step=200,
            stop_event=self._restart,
            rust_timeout=400,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        with closing(bursts):
            for number, burst in enumerate(bursts):
                if number == 0:  # It is running now, and nothing was heard while it started.
                    self._on_loop(self._tell_hints_were_lost)
                elif burst:
                    self._on_loop(self._tell_paths, {path for _, path in burst})

    def _on_loop(self, callback: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop may have closed.
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _tell_hints_were_lost(self) -> None:
        with self._lock:
            for listener in self._folders:
                listener.anything_changed()

    def _tell_paths(self, paths: set[str]) -> None:
        with self._lock:
            for listener, folders in self._folders.items():
                for path in paths:
                    if path in folders or os.path.dirname(path) in folders:
                        listener.path_changed(path)
