"""The API's routes for the memory, and their JSON."""

from typing import Annotated

from pydantic import AfterValidator, Field

from infinity_daemon.core.values import Frozen, clean
from infinity_daemon.features.memory.entries import Entry, parse_entries
from infinity_daemon.features.memory.folder import MAX_INDEX_CHARACTERS, MemoryFolder
from infinity_daemon.features.memory.tools import today
from infinity_daemon.net.routes import route
from infinity_daemon.system.base import System
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.user_files.reading import MAX_BYTES

Text = Annotated[str, Field(max_length=MAX_BYTES), AfterValidator(clean)]


class MemoryText(Frozen):
    text: Text


class MemoryEdit(Frozen):
    original: Text
    """The index as it was when the edit began."""
    edited: Text


class MemoryEntry(Frozen):
    text: str
    date: str | None
    source: str | None


class MemoryStatus(Frozen):
    path: str
    """The index's file."""
    index: str
    limit: int
    """The most characters that the index may have."""
    entries: list[MemoryEntry]
    files: list[str]
    """The names beside the index that it does not link to."""
    problems: list[str]


def _as_json(entry: Entry) -> MemoryEntry:
    return MemoryEntry(text=entry.text, date=entry.date, source=entry.source)


class MemoryRoutes:
    def __init__(self, system: System, folder: MemoryFolder) -> None:
        self._system = system
        self._folder = folder

    @route("GET /v1/memory")
    async def get_memory(self) -> MemoryStatus:
        status: MemoryStatus = await call_without_blocking(self._read_status)
        return status

    @route("POST /v1/memory", 201)
    async def remember(self, body: MemoryText) -> MemoryEntry:
        return _as_json(await call_without_blocking(self._folder.add, body.text, today(self._system), "user"))

    @route("POST /v1/memory/forget")
    async def forget(self, body: MemoryText) -> MemoryEntry:
        return _as_json(await call_without_blocking(self._folder.remove, body.text))

    @route("PATCH /v1/memory")
    async def edit_memory(self, body: MemoryEdit) -> MemoryStatus:
        await call_without_blocking(self._folder.save_edit, body.original, body.edited)
        return await self.get_memory()

    def _read_status(self) -> MemoryStatus:
        contents = self._folder.read()
        return MemoryStatus(
            path=self._folder.index_path,
            index=contents.index_text,
            limit=MAX_INDEX_CHARACTERS,
            entries=[_as_json(entry) for entry in parse_entries(contents.index_text)],
            files=list(contents.other_names),
            problems=list(contents.problems),
        )
