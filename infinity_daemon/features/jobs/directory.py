"""`JobDirectory`: where each job is, by its id. The jobs themselves are in their threads' logs."""

import asyncio
import hashlib
import os
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress

from infinity_daemon.core.job_status import JobView
from infinity_daemon.core.job_values import JobCheck, JobSettings, JobSpec, job_id
from infinity_daemon.core.values import Value
from infinity_daemon.errors import NotFound
from infinity_daemon.features.jobs.checks.scripts import scripts_named_by
from infinity_daemon.system.base import System
from infinity_daemon.system.job_handle import JobHandle
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.tools.jobs import JobDesk

ENTRIES_AT_ONCE = 200
ModelCheck = Callable[[str | None], Awaitable[str | None]]
"""Takes a model's name, or None for the default. Raises BadInput if that cannot be used.

Returns a question if a conversation needs the user's consent to choose it.
"""


class Entry(Value):
    id: str
    thread: str
    call: str
    node: str | None = None
    """The node that has made it, and that runs its check."""
    has_file: bool = False
    has_check: bool = False
    scripts: tuple[str, ...] = ()
    """The files that its check runs."""
    is_removed: bool = False
    removed_at: float | None = None
    """When a conversation's job was found to have ended. Its entry stays until its runs have been pruned."""
    subscribed: str | None = None
    """The tool and the arguments that a named job was last subscribed with, as JSON."""


def slug_of(name: str) -> str:
    """Return a name as it can stand in a key or a session's id. Two names never have the same."""
    slug = re.sub("[^a-z0-9_-]+", "-", name.lower()).strip("-")[:40]
    if slug == name:
        return slug
    return f"{slug}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}".lstrip("-")


class JobDirectory(JobDesk):
    """An entry is written before its job is made, so none is ever missing. One whose job has gone is dropped later."""

    def __init__(self, system: System, check_model: ModelCheck | None) -> None:
        self._system = system
        self._values = system.values("jobs")
        self._check_model = check_model
        self._scripts: dict[str, tuple[str, ...]] = {}
        self._has_loaded_scripts = False
        self._loading = asyncio.Lock()
        self._listeners: list[Callable[[Entry], object]] = []

    async def question_about(self, model: str | None) -> str | None:
        return await self.check_model(model) if model else None

    async def follows_event(self, thread_id: str) -> bool:
        return await (await self._system.thread(thread_id)).follows_event()

    async def check_model(self, model: str | None) -> str | None:
        return await self._check_model(model) if self._check_model else None

    async def register(self, thread_id: str, call_id: str, spec: JobSpec) -> None:
        id = job_id(call_id, spec.settings)
        with suppress(NotFound):
            id = (await self._system.job(thread_id, call_id).view()).id
        if id == job_id(call_id, spec.settings):  # A named job's entry is its keeper's to write.
            entry = Entry(id=id, thread=thread_id, call=call_id, node=self._system.node)
            await self.store(await self.with_check(entry, spec.trigger.check))

    async def with_check(self, entry: Entry, check: JobCheck | None) -> Entry:
        """Return the entry with what it has to say of the job's check."""
        scripts = []
        if check and check.command:
            session = await (await self._system.thread(entry.thread)).session()
            scripts = await call_without_blocking(scripts_named_by, check.command, session.folder or os.getcwd())
        return entry.model_copy(update={"has_check": check is not None, "scripts": tuple(scripts)})

    async def protected_paths(self) -> set[str]:
        """Return the files that checks run on this node. To change one would change what runs without consent."""
        async with self._loading:
            if not self._has_loaded_scripts:
                async for entry in self.entries():
                    self._scripts.setdefault(entry.id, self._scripts_of(entry))
                self._has_loaded_scripts = True
        return {path for scripts in self._scripts.values() for path in scripts}

    def _scripts_of(self, entry: Entry) -> tuple[str, ...]:
        return entry.scripts if entry.node == self._system.node and not entry.is_removed else ()

    def on_store(self, listener: Callable[[Entry], object]) -> None:
        """Have a function called with each entry that this process stores, changed or not."""
        self._listeners.append(listener)

    async def store(self, entry: Entry) -> None:
        self._scripts[entry.id] = self._scripts_of(entry)
        if await self.get(entry.id) != entry:
            await self._values.set(slug_of(entry.id), entry.model_dump_json().encode())
        for listener in self._listeners:
            listener(entry)

    async def get(self, id: str) -> Entry | None:
        return _parse(await self._values.get(slug_of(id)))

    async def entries(self, after: str = "", at_once: int = ENTRIES_AT_ONCE) -> AsyncGenerator[Entry]:
        """Yield the entries in the order of their ids, from the one after that id."""
        key = slug_of(after) if after else ""
        while page := await self._values.items(after=key, limit=at_once):
            key = max(page)
            for value in page.values():
                if entry := _parse(value):
                    yield entry

    def handle(self, entry: Entry) -> JobHandle:
        return self._system.job(entry.thread, entry.call)

    async def view(self, entry: Entry) -> JobView | None:
        """Return an entry's job, or None if that is yet to be made, has gone, or has been given another id."""
        job = await self._view(entry)
        is_named = entry.id != job_id(entry.call, JobSettings())  # Its entry is its keeper's.
        if job or is_named or await self.is_being_called(entry):
            return job
        job = await self._view(entry)  # The call may have ended only just now.
        if job is None and entry.removed_at is None:
            await self.mark_ended(entry)
        return job

    async def mark_ended(self, entry: Entry) -> None:
        await self.store(entry.model_copy(update={"is_removed": True, "removed_at": self._system.clock.now()}))

    async def _view(self, entry: Entry) -> JobView | None:
        with suppress(NotFound):
            job = await self.handle(entry).view()
            return job if job.id == entry.id else None
        return None

    async def is_being_called(self, entry: Entry) -> bool:
        """Return whether the call that is to make this entry's job is still under way."""
        with suppress(NotFound):
            status = await (await self._system.thread(entry.thread)).status()
            waits = [wait for thread in status.threads for wait in thread.waits]
            return any(wait.id == entry.call and wait.kind == "call" for wait in waits)
        return False

    async def drop(self, entry: Entry) -> None:
        await self._values.delete(slug_of(entry.id))
        self._scripts.pop(entry.id, None)


def _parse(value: bytes | None) -> Entry | None:
    with suppress(ValueError):
        return Entry.model_validate_json(value or b"")
    return None
