"""`Threads`: the threads that are in memory, and all reading of threads, whether they are in memory or not."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

from infinity_daemon.core.context import Context
from infinity_daemon.core.ids import is_within, lineage, parent_of, session_of
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.messages import Entry, Message
from infinity_daemon.core.records import Commit
from infinity_daemon.core.status import SessionStatus, ThreadStatus, ThreadSummary, overruled, session_status
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Damaged, Locked, NotFound
from infinity_daemon.stores.base import no_thread
from infinity_daemon.system.dependencies import Dependencies
from infinity_daemon.system.events.bus import EventBus
from infinity_daemon.system.paging import PAGE_RECORDS, in_pages
from infinity_daemon.system.thread_log import ThreadLog


class Threads:
    def __init__(self, dependencies: Dependencies, bus: EventBus) -> None:
        self._dependencies = dependencies
        self.conversations = dependencies.conversations
        self.bus = bus
        self.logs: dict[str, ThreadLog] = {}
        """The threads that are in memory."""
        self.broken: dict[str, str] = {}
        """The error of each thread whose last step raised. No log can show that, since the commit is what failed."""
        self.on_unused: Callable[[ThreadLog], object] = self.drop

    # Keeping threads in memory

    @contextmanager
    def using(self, thread_id: str) -> Iterator[ThreadLog]:
        """Keep a thread in memory meanwhile. This does not load it."""
        log = self.logs.get(thread_id)
        if log is None:
            log = self.logs[thread_id] = ThreadLog(thread_id, self._dependencies, self.bus)
        log.users += 1
        try:
            yield log
        finally:
            log.users -= 1
            if not log.users:
                self.on_unused(log)

    def drop(self, log: ThreadLog) -> None:
        if self.logs.get(log.id) is log:
            del self.logs[log.id]

    async def unload(self, thread_id: str) -> None:
        """Forget this thread and those below it, whose logs have been changed or removed from outside."""
        self.broken = {other: error for other, error in self.broken.items() if not is_within(other, thread_id)}
        for log in [log for log in self.logs.values() if is_within(log.id, thread_id)]:
            async with log.lock:
                log.unload()

    # States

    async def state(self, thread_id: str) -> Thread:
        """Return a thread as of its latest commit. Raises NotFound or Damaged.

        This is the object that the next decision changes, so read what you need of it before you await anything.
        """
        log = self.logs.get(thread_id)
        if log and log.thread and not log.lock.locked():
            thread = log.thread
        else:
            with self.using(thread_id) as log:
                async with log.lock:
                    thread = await log.load()
        if not thread.seq:
            raise no_thread(thread_id)
        return thread

    async def tree(self, top_id: str) -> AsyncIterator[Thread | ThreadStatus]:
        """Yield a thread and all that are open below it, parents first. One that cannot be read comes as its status."""
        top = await self.state(top_id)
        below = list(top.children)
        yield top
        for thread_id in below:
            try:
                thread = await self.state(thread_id)
            except NotFound:  # Its parent has yet to deliver the input that makes it.
                yield ThreadStatus(id=thread_id, parent=parent_of(thread_id), status="running")
            except (Damaged, Locked) as error:
                yield ThreadStatus(id=thread_id, parent=parent_of(thread_id), status="failed", error=str(error))
            else:
                below += thread.children
                yield thread

    async def is_cancelled(self, thread_id: str) -> bool:
        """Return whether a thread above has been stopped or closed, though word of that may not have come down yet."""
        for parent_id, child_id in pairwise(lineage(thread_id)):
            parent = await self.state(parent_id)
            link = parent.children.get(child_id)
            if link is None or link.cancelled:
                return True
        return False

    async def jobs_above(self, thread_id: str) -> list[tuple[str, Job]]:
        """Return the jobs that this thread is a run of, or is below a run of, each with the thread that has it."""
        found = []
        for parent_id, child_id in pairwise(lineage(thread_id)):
            parent = await self.state(parent_id)
            link = parent.children.get(child_id)
            if link and link.run and link.call in parent.jobs:
                found.append((parent_id, parent.jobs[link.call]))
        return found

    async def status(self, session_id: str) -> SessionStatus:
        summaries = []
        root = None
        async for found in self.tree(session_id):
            if isinstance(found, Thread):
                root = root or found
                summaries.append(ThreadSummary.of(found))
            else:
                summaries.append(ThreadSummary(status=found))
        assert root is not None
        status = session_status(root, summaries)
        for thread_id, error in self.broken.items():
            if session_of(thread_id) == session_id:
                status = overruled(status, thread_id, "failed", error)
        return status

    # The model's view

    async def context(self, log: ThreadLog) -> tuple[Thread, Context]:
        """Return a thread's state and the model's view of its history, as of one commit."""
        if log.thread and log.context and not log.lock.locked():
            return log.thread, log.context
        async with log.lock:
            thread = await log.load()
            if log.context is None:
                log.context = await self._fold_context(thread, thread.keep_from, thread.seq)
            return thread, log.context

    async def _fold_context(self, thread: Thread, start: int, end: int) -> Context:
        """Return the context of the records `start` to `end`, of which those up to its `base` are the parent's."""
        stretches = thread.context_records.stretches(max(start, thread.base + 1), end)
        parent_id = parent_of(thread.id)
        if parent_id and start <= thread.base:
            context = await self._inherited_context(parent_id, start, thread.base)
        else:
            context = Context()
        for first, last in in_pages(stretches):
            for commit in await self.conversations.read(thread.id, first, last):
                for seq, record in commit.numbered():
                    if first <= seq <= last:
                        context.apply(seq, commit.at, record)
        return context

    async def _inherited_context(self, parent_id: str, start: int, end: int) -> Context:
        log = self.logs.get(parent_id)
        if log and log.context and log.thread and log.thread.keep_from == start:
            copy = log.context.fork(end)
            if copy:
                return copy
        return await self._fold_context(await self.state(parent_id), start, end)

    # Messages

    async def entries(self, thread_id: str, start: int, end: int) -> list[Entry]:
        """Return the thread's own messages among the records `start` to `end`."""
        if start > end:
            return []
        commits = await self.conversations.read(thread_id, start, end)
        return [entry for commit in commits for entry in entries_of(commit) if start <= entry.seq <= end]

    async def history(self, thread_id: str, limit: int | None = None, before: int | None = None) -> list[Entry]:
        """Return the newest `limit` messages before the record `before`, oldest first."""
        thread = await self.state(thread_id)
        end = thread.seq if before is None else before - 1
        # About every second record is a message.
        page_records = min(2 * (limit or PAGE_RECORDS) + 10, PAGE_RECORDS)
        newest_first: list[Entry] = []
        for first, last in reversed(thread.messages.stretches(thread.base + 1, end)):
            while last >= first and (limit is None or len(newest_first) < limit):
                page = await self.entries(thread_id, max(first, last - page_records + 1), last)
                newest_first += reversed(page)
                last -= page_records
        return newest_first[:limit][::-1]


def entries_of(commit: Commit) -> list[Entry]:
    return [Entry(seq, commit.at, record) for seq, record in commit.numbered() if isinstance(record, Message)]
