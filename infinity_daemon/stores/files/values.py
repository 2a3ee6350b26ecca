"""The key-value store as files: one for each value, in a `kept/` folder of the system's or of a session's."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from infinity_daemon.stores.base import StoredValue, no_thread
from infinity_daemon.stores.files.folder import DataFolder

# A key has one slash. Its file's name has no dot, which marks the drafts and copies that lie beside it.
_TO_FILE_NAME = str.maketrans({"/": "+", ".": ","})
_TO_KEY = str.maketrans({"+": "/", ",": "."})
LOCK = ".lock"


def value_file_name(key: str) -> str:
    return key.translate(_TO_FILE_NAME)


class FileValues:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self._disk = folder.disk

    async def get_value(self, session_id: str | None, key: str) -> bytes | None:
        path = self._path(session_id, key)
        return await self._folder.run(path, lambda: self._read(path))

    async def set_value(self, session_id: str | None, key: str, value: bytes | None, *, durable: bool = True) -> None:
        path = self._path(session_id, key)

        def write() -> None:
            if value is None:
                self._remove(path)
            else:
                with self._locked(session_id):
                    self._disk.replace(path, value, durable=durable)

        await self._folder.run(path, write)

    async def swap_value(self, session_id: str | None, key: str, expected: bytes | None, value: bytes) -> bool:
        path = self._path(session_id, key)

        def swap() -> bool:
            with self._locked(session_id):
                if self._read(path) != expected:
                    return False
                if value == expected:
                    self._disk.sync_folder(os.path.dirname(path))
                else:
                    self._disk.replace(path, value)
                return True

        return await self._folder.run(path, swap)

    async def list_values(
        self, session_id: str | None, prefix: str, after: str = "", limit: int | None = None
    ) -> list[StoredValue]:
        folder = self._kept_folder(session_id)

        def read_all() -> list[StoredValue]:
            names = [name for name in self._disk.names(folder) if "." not in name]
            keys = sorted("\0".join(names).translate(_TO_KEY).split("\0"))  # One translation is quicker than many.
            start = max(bisect_left(keys, prefix), bisect_right(keys, after))
            wanted = [key for key in keys[start:][:limit] if key.startswith(prefix)]
            found = {key: self._read(self._path(session_id, key)) for key in wanted}
            return [StoredValue(key, value) for key, value in found.items() if value is not None]

        return await self._folder.run(folder, read_all)

    def _kept_folder(self, session_id: str | None) -> str:
        owner = self._folder.path if session_id is None else self._folder.session(session_id)
        return f"{owner}/kept"

    def _path(self, session_id: str | None, key: str) -> str:
        return f"{self._kept_folder(session_id)}/{value_file_name(key)}"

    def _read(self, path: str) -> bytes | None:
        try:
            return self._disk.read(path)
        except FileNotFoundError:
            return None

    def _remove(self, path: str) -> None:
        self._disk.remove(path)
        with suppress(FileNotFoundError):
            self._disk.sync_folder(os.path.dirname(path))

    @contextmanager
    def _locked(self, session_id: str | None) -> Iterator[None]:
        """Make the folder if need be, and keep other processes from writing to it meanwhile."""
        folder = self._kept_folder(session_id)
        if not self._disk.exists(f"{folder}/{LOCK}"):  # The lock comes second, so it shows that the folder is durable.
            try:
                self._disk.add_folder(folder)
            except FileNotFoundError:
                raise no_thread(session_id or "") from None
        lock = self._disk.open(f"{folder}/{LOCK}", create=True)
        try:
            yield
        finally:
            self._disk.close(lock)
