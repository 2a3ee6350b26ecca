"""The data folder: where each file goes, and the format that they are in. docs/storage.md describes it."""

import errno
import json
import os
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from infinity_daemon.core.ids import is_thread_id, session_of
from infinity_daemon.core.records import FORMAT
from infinity_daemon.errors import Damaged, Unavailable
from infinity_daemon.stores.base import no_thread
from infinity_daemon.stores.disk import Disk
from infinity_daemon.stores.log import newer_format
from infinity_daemon.stores.workers import Syncing

T = TypeVar("T")


class DataFolder:
    def __init__(self, path: str, disk: Disk) -> None:
        self.path, self.disk = path, disk
        self._ready, self._early = False, 0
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

    def sessions(self) -> list[str]:
        """From the folders themselves, and not from the index."""
        top = f"{self.path}/sessions"
        return sorted(
            id for shard in self.disk.names(top) for id in self.disk.names(f"{top}/{shard}") if is_thread_id(id)
        )

    def threads(self, session_id: str) -> list[str]:
        names = self.disk.names(self.session(session_id))
        return sorted(id for name in names if (id := name.removesuffix(".jsonl")) != name and is_thread_id(id))

    def run(self, key: str | None, work: Callable[[], T]) -> Awaitable[T]:
        return self._when_ready(partial(self.disk.run, key, work))

    def run_together(self, key: str, work: Syncing[T]) -> Awaitable[T]:
        return self._when_ready(partial(self.disk.run_together, key, work))

    async def _when_ready(self, run: Callable[[], Awaitable[T]]) -> T:
        try:
            if not self._ready or self._early:  # Behind those that came before it was ready, to keep their order.
                self._early += 1
                try:
                    await self.disk.run(None, self._prepare)
                finally:
                    self._early -= 1
            return await run()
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
            else:
                self._make(self.path)
            if known and not self.disk.exists(f"{self.path}/index/sessions"):
                self.disk.add_folder(f"{self.path}/index")
                self.disk.replace(f"{self.path}/index/lost", b"")
            self.add_folders()
            if not known:
                self.disk.replace(marker, b'{"format": %d}\n' % FORMAT)
            self._ready = True

    def add_folders(self) -> None:
        for name in ("sessions", "kept", "trash", "index", "index/busy", "index/due", "index/sessions"):
            self.disk.add_folder(f"{self.path}/{name}")

    def _make(self, path: str) -> None:
        """With all above it, since a run that died may have made those and not synced them."""
        if (parent := os.path.dirname(path)) != path:
            self._make(parent)
            try:
                self.disk.add_folder(path)
            except OSError as error:  # A folder that we may not read or write is not one that we have changed.
                if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EINVAL) or not self.disk.exists(
                    path
                ):
                    raise

    def _check_format(self, marker: str) -> None:
        try:
            version = json.loads(self.disk.read(marker))["format"]
        except (ValueError, LookupError, TypeError):
            raise Damaged(f"{marker} is damaged. Delete it, and it will be written again.") from None
        if version != FORMAT:
            raise newer_format(self.path, version)
