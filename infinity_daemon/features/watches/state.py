"""What each watch stores, so that changes made while the daemon was down are found like any others."""

import asyncio
import json
from dataclasses import dataclass, field

from infinity_daemon.features.watches.snapshot import Changes, Files, Stamp
from infinity_daemon.stores.values import Values
from infinity_daemon.system.base import System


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
    """One JSON value for each watch, among its session's. Every method may raise Unavailable."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._of_format_1 = system.values("watches")
        """The states that were migrated, which did not say whose they are."""

    async def load(self, thread_id: str, call_id: str, watched_name: str) -> WatchState | None:
        """Return a watch's state, or None if it is lost or damaged. `watched_name` ends the watched path."""
        stored = await self._values(thread_id).get(call_id)
        if stored is None and (stored := await self._of_format_1.get(call_id)):
            await self._values(thread_id).set(call_id, stored)
            await self._of_format_1.delete(call_id)
        return await asyncio.to_thread(_decode, stored or b"", watched_name)

    async def save(self, thread_id: str, call_id: str, state: WatchState) -> None:
        # JSON's escapes keep a name that is not UTF-8 as Python has it.
        fields = {"files": state.files, "is_file": state.is_file, "events": state.events}
        text = await asyncio.to_thread(json.dumps, fields)
        await self._values(thread_id).set(call_id, text.encode())

    async def remove(self, thread_id: str, call_id: str) -> None:
        await self._values(thread_id).delete(call_id)

    def _values(self, thread_id: str) -> Values:
        return self._system.values("watches", thread_id, private=True)


def _decode(data: bytes, watched_name: str) -> WatchState | None:
    try:
        stored = json.loads(data)
        files = {name: Stamp(*map(int, stamp)) for name, stamp in stored["files"].items()}
        is_file = stored.get("is_file", list(files) == [watched_name])  # Format 1 lacks it.
        return WatchState(files, is_file, dict(stored["events"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
