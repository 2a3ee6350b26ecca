"""What each watch keeps on disk, so that changes made while the daemon was down are found like any others."""

import json
from dataclasses import dataclass, field

from infinity_daemon.stores.disk import Disk
from infinity_daemon.triggers.snapshot import Changes, Files, Stamp


@dataclass(slots=True)
class WatchState:
    files: Files
    """The files as the thread knows them, once it has had `events`."""
    is_file: bool
    """The watch is on a single file."""
    events: dict[str, str] = field(default_factory=dict)
    """The texts of the events that may not have been delivered yet, by their ids."""

    def apply(self, changes: Changes) -> None:
        for name, stamp in changes.items():
            if stamp is None:
                del self.files[name]
            else:
                self.files[name] = stamp


class WatchStates:
    """A folder with one JSON file for each watch, named by its call's id. Every method may raise OSError."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._disk = Disk()

    async def load(self, call_id: str, watched_name: str) -> WatchState | None:
        """Return a watch's state, or None if its file is lost or damaged. `watched_name` ends the watched path."""

        def read() -> WatchState | None:
            try:
                stored = json.loads(self._disk.read(self._path(call_id)))
                files = {name: Stamp(*map(int, stamp)) for name, stamp in stored["files"].items()}
                # Version 0.1.0 did not store `is_file`.
                is_file = stored.get("is_file", list(files) == [watched_name])
                return WatchState(files, is_file, dict(stored["events"]))
            except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
                return None

        return await self._disk.run(call_id, read)

    async def save(self, call_id: str, state: WatchState) -> None:
        def write() -> None:
            # JSON's escapes keep a name that is not UTF-8 as Python has it.
            text = json.dumps({"files": state.files, "is_file": state.is_file, "events": state.events})
            self._disk.add_folder(self._folder)
            self._disk.replace(self._path(call_id), text.encode())

        await self._disk.run(call_id, write)

    async def remove(self, call_id: str) -> None:
        await self._disk.run(call_id, lambda: self._disk.remove(self._path(call_id)))

    def _path(self, call_id: str) -> str:
        return f"{self._folder}/{call_id}.json"
