"""Threads in memory: loaded from a checkpoint and the commits after it, and read only between commits."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise

from infinity_daemon.core.context import Context
from infinity_daemon.core.ids import lineage, parent_of
from infinity_daemon.core.messages import Assistant, Entry, Message
from infinity_daemon.core.records import Commit
from infinity_daemon.core.status import Glimpse, SessionStatus, ThreadStatus, session_status
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Damaged, NotFound, Unavailable
from infinity_daemon.models.base import Delta
from infinity_daemon.stores.base import ConversationStore, StateStore, no_thread
from infinity_daemon.system.hub import Discarded, Hub
from infinity_daemon.system.paging import PAGE_RECORDS, pages

CHECKPOINT_RECORDS = 100
SPARE_CONTEXTS = 4
SOON_SECONDS = 2 * 3_600


@dataclass(slots=True)
class Loaded:
    id: str
    thread: Thread | None = None
    context: Context | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while the thread is loaded, and while it is ahead of its log."""
    users: int = 0
    saved: int = 0
    """The record up to which there is a checkpoint."""
    synced: bool = False
    indexed: bool = False
    """The store may list it as busy."""
    draft: list[Delta] = field(default_factory=list)
    """The reply that is being written."""
    cue: int = 0
    """What that is a reply to."""

    def write(self, cue: int, delta: Delta, hub: Hub) -> None:
        self.cue = cue
        self.draft.append(delta)
        for listener in hub.of(self.id):
            listener.streamed(self.id, delta)

    def discard_draft(self, hub: Hub) -> None:
        if self.draft:
            self.draft.clear()
            for listener in hub.of(self.id):
                listener.streamed(self.id, Discarded())

    def follow(self, commit: Commit, hub: Hub, *, with_context: bool = True) -> None:
        """Bring the context and the draft up to a commit that the thread has applied."""
        for seq, record in commit.numbered():
            if isinstance(record, Assistant):
                self.draft.clear()
            if with_context and self.context and isinstance(record, Message):
                self.context.apply(seq, commit.at, record)
        if self.draft and self.thread and (self.cue != self.thread.cue or not self.thread.needs_model):
            self.discard_draft(hub)


class Threads:
    def __init__(self, conversations: ConversationStore, states: StateStore) -> None:
        self.conversations, self.states = conversations, states
        self.loaded: dict[str, Loaded] = {}
        self._spare: dict[str, tuple[tuple[int, float], Context]] = {}
        """The contexts of the last few threads to be dropped, so that one which wakes often is not read each time."""
        self.on_unused: Callable[[Loaded], object] = self.drop

    @contextmanager
    def using(self, thread_id: str) -> Iterator[Loaded]:
        loaded = self.loaded.get(thread_id) or self.loaded.setdefault(thread_id, Loaded(thread_id))
        loaded.users += 1
        try:
            yield loaded
        finally:
            loaded.users -= 1
            if not loaded.users:
                self.on_unused(loaded)

    def drop(self, loaded: Loaded) -> None:
        if self.loaded.get(loaded.id) is loaded:
            del self.loaded[loaded.id]
            if (
                loaded.thread
                and loaded.context
                and (loaded.thread.alarm.at or math.inf) < loaded.thread.updated + SOON_SECONDS
            ):
                self._spare[loaded.id] = (loaded.thread.seq, loaded.thread.updated), loaded.context
                if len(self._spare) > SPARE_CONTEXTS:
                    del self._spare[next(iter(self._spare))]

    async def load(self, loaded: Loaded) -> Thread:
        """With the lock held. A thread that has no log yet has no records."""
        if loaded.thread is None:
            checkpoint, loaded.synced, loaded.saved = await self.states.load(loaded.id), False, 0
            thread, commits = checkpoint or Thread(loaded.id), list[Commit]()
            with suppress(NotFound):
                commits = await self.conversations.read(loaded.id, thread.seq)
                if checkpoint and ends_with(thread, commits):
                    loaded.saved = commits.pop(0).last
                elif checkpoint:  # It is not of this log, which may have been restored or repaired.
                    thread, commits = Thread(loaded.id), await self.conversations.read(loaded.id)
            for commit in commits:
                thread.replay(commit)
            loaded.thread = thread if commits or loaded.saved else Thread(loaded.id)
            end, context = self._spare.pop(loaded.id, (None, None))
            loaded.context = context if end == (loaded.thread.seq, loaded.thread.updated) else None
            if not loaded.thread.seq and parent_of(loaded.id) is None:
                loaded.context = Context()
        return loaded.thread

    async def unload(self, thread_id: str) -> None:
        """The logs of this thread and of those below it have been changed or removed from outside."""
        self._spare.clear()
        for loaded in [loaded for id, loaded in self.loaded.items() if thread_id in lineage(id)]:
            async with loaded.lock:
                loaded.thread = loaded.context = None

    async def checkpoint(self, loaded: Loaded, after_records: int = CHECKPOINT_RECORDS) -> None:
        """With the lock held."""
        if loaded.thread and loaded.thread.seq - max(loaded.saved, loaded.thread.base) >= after_records:
            loaded.saved = loaded.thread.seq
            with suppress(Unavailable):
                await self.states.save(loaded.thread)

    async def state(self, thread_id: str) -> Thread:
        """The thread as of its latest commit. Read what you need of it before you await anything else."""
        loaded = self.loaded.get(thread_id)
        if loaded and loaded.thread and not loaded.lock.locked():
            thread = loaded.thread
        else:
            with self.using(thread_id) as loaded:
                async with loaded.lock:
                    thread = await self.load(loaded)
        if not thread.seq:
            raise no_thread(thread_id)
        return thread

    async def tree(self, thread_id: str) -> AsyncIterator[Thread | ThreadStatus]:
        """A thread and all that are open below it, parents first. One that cannot be read comes as its status."""
        ids = [thread_id]
        for id in ids:
            try:
                thread = await self.state(id)
            except (NotFound, Damaged) as error:
                if id == thread_id:
                    raise
                if isinstance(error, NotFound):  # Its parent has yet to deliver the input that makes it.
                    yield ThreadStatus(id=id, parent=parent_of(id), status="running")
                else:
                    yield ThreadStatus(id=id, parent=parent_of(id), status="failed", error=str(error))
            else:
                ids += thread.children
                yield thread

    async def is_cancelled(self, thread_id: str) -> bool:
        """Whether a thread above has been stopped or closed, though word of that may not have come down yet."""
        for parent, child in pairwise(lineage(thread_id)):
            link = (await self.state(parent)).children.get(child)
            if link is None or link.cancelled:
                return True
        return False

    async def status(self, session_id: str) -> SessionStatus:
        glimpses, root = [], None
        async for found in self.tree(session_id):
            glimpses.append(Glimpse.of(found) if isinstance(found, Thread) else Glimpse(status=found))
            if root is None and isinstance(found, Thread):
                root = found
        assert root is not None
        return session_status(root, glimpses)

    async def context(self, loaded: Loaded) -> tuple[Thread, Context]:
        async with loaded.lock:
            thread = await self.load(loaded)
            if loaded.context is None:
                loaded.context = await self._context(thread.id, thread.base, thread.keep_from, thread.seq)
            return thread, loaded.context

    async def _context(self, thread_id: str, base: int, start: int, end: int) -> Context:
        """The context that records `start` to `end` make, of which those up to `base` are the parent's."""
        context = None
        if (parent_id := parent_of(thread_id)) and start <= base:
            parent = self.loaded.get(parent_id)
            if parent and parent.context and parent.thread and parent.thread.keep_from == start:
                context = parent.context.fork(base)
            context = context or await self._context(parent_id, (await self.state(parent_id)).base, start, base)
        context = context or Context()
        async for page in pages(self.conversations, thread_id, max(start, base + 1), end):
            for commit in page:
                for seq, record in commit.numbered():
                    if start <= seq <= end:
                        context.apply(seq, commit.at, record)
        return context

    async def entries(self, thread_id: str, start: int, end: int) -> list[Entry]:
        """The thread's own messages among those records."""
        commits = await self.conversations.read(thread_id, start, end) if start <= end else []
        return [entry for commit in commits for entry in entries_of(commit) if start <= entry.seq <= end]

    async def history(self, thread_id: str, limit: int | None = None, before: int | None = None) -> list[Entry]:
        """The newest `limit` messages, oldest first."""
        thread, found, count = await self.state(thread_id), [], 0
        base, end = thread.base, thread.seq if before is None else min(thread.seq, before - 1)
        size = min(2 * (limit or PAGE_RECORDS) + 10, PAGE_RECORDS)
        while end > base and (limit is None or count < limit):
            found.append(await self.entries(thread_id, max(base, end - size) + 1, end))
            end, count = end - size, count + len(found[-1])
        return [entry for page in reversed(found) for entry in page][-(limit or count) :]


def ends_with(thread: Thread, commits: list[Commit]) -> bool:
    """Whether the first of these is the last that the thread has applied."""
    return bool(commits) and (commits[0].last, commits[0].at) == (thread.seq, thread.updated)


def entries_of(commit: Commit) -> list[Entry]:
    return [Entry(seq, commit.at, record) for seq, record in commit.numbered() if isinstance(record, Message)]
